"""The encode job. Inputs stream through it: prepare, gather into GoPCs, code, write, and verify."""

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace as replace_fields

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.container import Kind, Slot, within
from hybridinr_jax.format.names import check_names, some
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.summary import Info, Tally
from hybridinr_jax.format.writer import Writer
from hybridinr_jax.jobs import destinations, grouping, outputs, prepare
from hybridinr_jax.jobs.arrays import Snapshot, Snapshots
from hybridinr_jax.jobs.coding import code_all
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.destinations import Destination
from hybridinr_jax.jobs.entries import EntryWriter
from hybridinr_jax.jobs.prepare import Prepared
from hybridinr_jax.jobs.readings import Hints, Readings
from hybridinr_jax.jobs.recipe import Recipe
from hybridinr_jax.jobs.sources import FileSource, Source, check_unchanged, list_sources
from hybridinr_jax.jobs.verify import compare, followed_links
from hybridinr_jax.jobs.workers import Workers
from hybridinr_jax.kernels.backends import fault_of
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.packing.sensors.search import Fits
from hybridinr_jax.packing.types import Mode

ARRAYS_TAG = 0xA55A  # of a stream whose names are not known when it starts


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    mode: Mode
    hints: Hints
    verify: bool
    workers: Workers


class Stored(NamedTuple):
    """Bytes that a Python caller adds as a file."""

    name: bytes
    data: bytes


class Encoder:
    """Adds entries to a destination. Each is decoded and compared with its input soon after it is written."""

    def __init__(
        self,
        destination: Destination,
        job: Job,
        root: records.Stat | None = None,
        readings: Readings | None = None,
    ) -> None:
        self._destination, self._job, self._writer = destination, job, destination.writer
        mode, hints = job.mode, job.hints
        self._readings = readings or Readings((), hints, alone=False)
        switches = (
            mode.geometry_only,
            mode.step,
            mode.any_order,
            "\n".join(hints.columns) or None,
            hints.decimal,
        )
        self._notes = destination.earlier or records.Notes(*switches, root=root)
        self.entries = EntryWriter(self._writer, mode, job.workers, self._notes)
        self._tally, self._checked, self._start = Tally(), self._writer.number, self._writer.position
        self._earlier_entries = sum(slot.is_entry for slot in self._writer.slots)
        self._unshared, self._fits = 1.0, Fits()
        self._decoder: Decoder | None = None

    def prepare(self, source: Source, turn: int | None = None) -> Prepared:
        """Sources that are prepared side by side bring a `turn` from the fits, taken in their order."""
        job, turn = self._job, self._fits.next_turn() if turn is None else turn
        effort, sensor_of = job.recipe.effort, partial(self._fits.choose, turn)
        packer = partial(pack, pool=job.workers, effort=effort, sensor_of=sensor_of)
        with self._fits.passing(turn):
            return prepare.prepare(source, job.mode, packer, self._readings, job.workers)

    def encode(self, sources: Iterable[Source], total_size: int | None, if_empty: str) -> None:
        """Write and check all these, and see that none went missing on the way."""
        names: list[bytes] = []

        def noted(source: Source) -> tuple[Source, int]:
            names.append(source.name)
            return source, self._fits.next_turn()

        prepared = self._job.workers.ahead(
            lambda item: self.prepare(*item), map(noted, sources), lambda item: prepare.memory(item[0])
        )
        try:
            self.write(prepared, total_size)
        finally:
            self._fits.end_turns()
        stored = {slot.name for slot in self._writer.slots} | set(map(os.fsencode, self.entries.skipped))
        if self._job.mode.geometry_only:
            stored |= self.entries.folders
        if missing := [name for name in names if name not in stored]:
            with _forgetting_on_error(self._destination):
                raise CodecError(f"the new stream: missing from the stream: {some(missing)}")
        if not (self.entries.frames or self.entries.unread or self._destination.earlier):
            raise CodecError(if_empty)
        self._job.workers.report(1)

    def write(self, items: Iterable[Prepared | Stored], total_size: int | None) -> None:
        """`total_size` is that of all their sources, or None if it is not known."""
        recipe, workers = self._job.recipe, self._job.workers
        gopcs = grouping.gather(
            self._frames(items), total_size or 1, recipe.config.gopc, recipe.config.gopc_points
        )
        if total_size is None:
            gopcs = map(self._with_share, gopcs)
        for gopc, coded in code_all(gopcs, recipe, workers, self._destination.journal, workers.report):
            self.entries.add(gopc, coded)
            self._check([prepared.source for prepared in gopc.finished])

    def commit(self) -> None:
        """Make all that was written part of the stream, unless it is already."""
        slots, entries = self._writer.slots, self.entries
        if slots and slots[-1].kind == Kind.INDEX:
            return
        self._notes = replace_fields(
            self._notes, discarded=entries.discarded, max_error=entries.max_error or None
        )
        self._writer.finish(self._notes)
        self._check([])
        self._destination.commit()

    def info(self, output: Path | BinaryIO) -> Info:
        """Of what this encoder added."""
        return replace(
            self._tally.info(self._writer.position - self._start, self._notes, self._writer.single),
            output=str(output) if isinstance(output, Path) else None,
            skipped=tuple(self.entries.skipped),
            resumed=self.entries.resumed,
            earlier_entries=self._earlier_entries,
        )

    def _frames(self, items: Iterable[Prepared | Stored]) -> Iterator[Prepared]:
        """Bytes are written at once, so that they never wait in memory for a GoPC to fill."""
        for item in items:
            if isinstance(item, Stored):
                self.entries.add_bytes(*item)
                self._check([])
            else:
                yield item

    def _with_share(self, gopc: grouping.Gopc) -> grouping.Gopc:
        """With no end in sight, each GoPC has half of the time budget and progress bar that are left."""
        gopc.share = self._unshared = self._unshared / 2
        return gopc

    def _check(self, sources: Sequence[Source]) -> None:
        """Read back the records since the last check, which hold these sources."""
        slots = self._writer.slots[self._checked :]
        self._checked = self._writer.number
        with _forgetting_on_error(self._destination), self._destination.written() as reader:
            reader.notes = self._notes
            reader.slots.update((slot.number, slot) for slot in slots)
            reader.entries = [slot for slot in slots if slot.is_entry]
            for slot in slots:
                self._read_back(reader, slot)
            if self._job.verify and reader.entries:
                self._verify(reader, sources)

    def _read_back(self, reader: Reader, slot: Slot) -> None:
        with reader.blame(slot):
            self._tally.add(slot, reader.record(slot.number, records.Record))
            if slot.kind == Kind.INDEX:
                reader.check_index(slot, self._writer.slots)

    def _verify(self, reader: Reader, sources: Sequence[Source]) -> None:
        decoder = self._decoder = self._decoder or Decoder(
            reader, _checking(self._job.workers), lambda _: None
        )
        stored = {slot.name for slot in reader.entries}
        if files := [source for source in sources if isinstance(source, FileSource)]:
            compare(decoder, [source for source in files if source.name in stored], reader.entries)
            return
        snapshots = {source.name: source for source in sources if isinstance(source, Snapshot)}

        def differs(entry: records.Entry) -> bool:
            if isinstance(entry, records.File):  # Its checksum was taken from the caller's bytes.
                deque(decoder.file_bytes(entry), maxlen=0)
                return False
            return not snapshots[entry.name].matches(decoder.cloud(entry))

        verdicts = zip(reader.entries, decoder.map(differs, reader.entries), strict=True)
        if wrong := [slot.name for slot, bad in verdicts if bad]:
            raise CodecError(f"{reader.name}: differ from the inputs: {some(wrong)}")


@contextmanager
def _forgetting_on_error(destination: Destination) -> Iterator[None]:
    try:
        yield
    except CodecError:
        if destination.journal:  # The next run would reuse what failed.
            shutil.rmtree(destination.journal, ignore_errors=True)
        raise


def _checking(workers: Workers) -> Workers:
    """An accelerator may repeat its own mistake when it decodes, so the CPU checks it, if that works."""
    return workers if fault_of("cpu") else workers.with_runtime(backend="cpu")


def encode_files(paths: Sequence[Path], output: Path | BinaryIO, force: bool, append: bool, job: Job) -> Info:
    def listing() -> list[FileSource]:
        ignored = outputs.workspace_path(output) if isinstance(output, Path) else None
        return list_sources(paths, followed_links(job.mode), ignore=ignored)

    if isinstance(output, Path):
        outputs.check_target(output, force=True)
        append &= os.path.lexists(output)
    sources, named = listing(), [path.stat() for path in paths]
    if isinstance(output, Path):
        outputs.check_target(output, force or append, {outputs.file_id(s.status) for s in sources})
    single = len(sources) == 1 and sources[0].named and not sources[0].is_folder
    readings = Readings(sources, job.hints, single)
    readings.check_globs()
    whole_folder = len(paths) == 1 and not single and not job.mode.geometry_only
    permissions = _permissions([*named, *(source.status for source in sources)])
    opening: AbstractContextManager[Destination]
    if append:
        opening = destinations.growing(output, lambda reader: admit(reader, job, sources))
    else:
        tag = records.checksum(b"".join(source.name for source in sources)) & 0xFFFF
        opening = destinations.new(output, force, single, tag, permissions)
    links = any(source.is_link for source in sources)
    remedy = "links in a folder are not followed, so name them directly" if links else "check the path"
    size = sum(source.size for source in sources)
    with opening as destination:
        if append and isinstance(output, Path):
            _restrict(output, permissions)
        folders = {slot.name for slot in destination.writer.slots if slot.kind == Kind.FOLDER}
        encoder = Encoder(destination, job, records.Stat.of(named[0]) if whole_folder else None, readings)
        fresh = [source for source in sources if source.name not in folders]
        encoder.encode(fresh, size, f"{some(paths)}: holds no point cloud; {remedy}")
        with _forgetting_on_error(destination):
            check_unchanged(sources, listing())
        encoder.commit()
    return replace(encoder.info(output), input_bytes=size)


def encode_clouds(clouds: Snapshots, output: Path | BinaryIO, force: bool, job: Job) -> Info:
    with destinations.new(output, force, clouds.single, ARRAYS_TAG) as destination:
        return _encode_clouds(clouds, destination, job).info(output)


def encode_in_memory(clouds: Snapshots, job: Job) -> bytes:
    file = BytesIO()
    _encode_clouds(clouds, Destination(file, Writer(file, clouds.single, ARRAYS_TAG)), job)
    return file.getvalue()


def _encode_clouds(clouds: Snapshots, destination: Destination, job: Job) -> Encoder:
    encoder = Encoder(destination, job)
    encoder.encode(clouds.sources, clouds.size, "the input: holds no point cloud; give at least one")
    encoder.commit()
    return encoder


def admit(reader: Reader, job: Job, sources: Sequence[FileSource] = ()) -> None:
    """Refuse to add to a stream that keeps other things than the job would, or has one of its names."""
    if reader.notes.mode != job.mode:
        made, given = (" ".join(mode.switches) or "no switch" for mode in (reader.notes.mode, job.mode))
        raise CodecError(f"{reader.name}: was made with {made}, and not with {given}; append with the same")
    kept = {slot.name: slot.kind == Kind.FOLDER for slot in reader.entries}
    if taken := [s.name for s in sources if s.name in kept and not (s.is_folder and kept[s.name])]:
        raise CodecError(f"{reader.name}: already holds {some(taken)}; rename what you add, or leave it out")
    with within(reader.name):
        check_names((kept | {source.name: source.is_folder for source in sources}).items())


def _permissions(inputs: Iterable[os.stat_result]) -> int:
    """A stream is no more public than the most private of its inputs."""
    return min(0o666 if s.st_mode & 0o004 else 0o660 if s.st_mode & 0o040 else 0o600 for s in inputs)


def _restrict(path: Path, permissions: int) -> None:
    if (mode := path.stat().st_mode) & ~permissions & 0o066:
        with suppress(PermissionError):  # It is another user's, who chose to share it.
            path.chmod(mode & permissions)
