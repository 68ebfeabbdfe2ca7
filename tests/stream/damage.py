"""Ways to damage a stream, and what decoding and salvaging then do."""

import tempfile
from contextlib import suppress
from pathlib import Path

from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.format.reader import reading


def _span(data, rng):
    start = int(rng.integers(len(data)))
    return start, min(len(data), start + int(rng.geometric(0.05)))


def _entries(data):
    """Where each record lies, with its blobs."""
    with reading(data) as reader:
        return [(slot.start, slot.end) for slot in reader.slots.values()]


def _swap(data, first, second):
    (a, b), (c, d) = sorted([first, second])
    return data[:a] + data[c:d] + data[b:c] + data[a:b] + data[d:] if b <= c else data


def flipped_bit(data, twin, rng):
    at = int(rng.integers(len(data)))
    return data[:at] + bytes([data[at] ^ 1 << int(rng.integers(8))]) + data[at + 1 :]


def cut(data, twin, rng):
    return data[: rng.integers(len(data))]


def zeroed_run(data, twin, rng):
    start, end = _span(data, rng)
    return data[:start] + bytes(end - start) + data[end:]


def deleted_run(data, twin, rng):
    start, end = _span(data, rng)
    return data[:start] + data[end:]


def inserted_run(data, twin, rng):
    start, end = _span(data, rng)
    return data[:start] + rng.bytes(end - start) + data[start:]


def swapped_runs(data, twin, rng):
    return _swap(data, _span(data, rng), _span(data, rng))


def swapped_records(data, twin, rng):
    return _swap(data, *map(tuple, rng.choice(_entries(data), 2, replace=False)))


def run_of_another_stream(data, twin, rng):
    start, end = _span(data, rng)
    return data[:start] + twin[start:end] + data[end:]


KINDS = (
    flipped_bit,
    cut,
    zeroed_run,
    deleted_run,
    inserted_run,
    swapped_runs,
    swapped_records,
    run_of_another_stream,
)


class Subject:
    """A stream with what it decodes to, and a twin that has the same names and other points."""

    def __init__(self, folder, **options):
        for seed, name in enumerate(("stream", "twin")):
            survey = samples.survey(folder / name, seed)
            hpc.encode(survey, config=samples.small_gopcs(2), **options)
        self.data, self.twin = ((folder / name).read_bytes() for name in ("stream.hpc", "twin.hpc"))
        hpc.decode(self.data, folder / "back")
        self.expected = samples.contents(folder / "back")

    def damaged(self, kind, rng):
        while (data := kind(self.data, self.twin, rng)) == self.data:
            pass
        return data

    def is_refused(self, data):
        """Does decoding raise the clear kind of error, and leave nothing behind?"""
        with tempfile.TemporaryDirectory() as folder:
            try:
                hpc.decode(data, Path(folder, "back"))
            except hpc.CodecError:
                return not samples.contents(folder)
        return False

    def salvage(self, data):
        """How many entries come back right, how many wrong, and whether any go missing unreported."""
        with tempfile.TemporaryDirectory() as folder:
            back, lost = Path(folder, "back"), True
            with suppress(hpc.CodecError):
                lost = hpc.decode(data, back, salvage=True).lost
            found = samples.contents(back)
        right = sum(self.expected.get(name, ...) == content for name, content in found.items())
        return right, len(found) - right, right < len(self.expected) and not lost
