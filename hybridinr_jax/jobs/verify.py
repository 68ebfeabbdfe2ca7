"""Decode a whole stream and compare it with its inputs."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import NotACloud
from hybridinr_jax.format.container import Kind, within
from hybridinr_jax.format.names import check_names, file_id, some
from hybridinr_jax.format.records import Entry, File, Folder, Frame, Link
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.sources import CloudSource, FileSource, Source, list_sources
from hybridinr_jax.packing import discarding
from hybridinr_jax.packing.types import Mode


def followed_links(mode: Mode) -> Callable[[Path], bool]:
    """A stream of geometry alone keeps no links, so there a link to a cloud is that cloud."""
    return lambda path: mode.geometry_only and files.holds_points(path)


def verify(decoder: Decoder, inputs: Sequence[Path]) -> None:
    reader = decoder.reader
    with within(reader.name):
        check_names((slot.name, slot.kind == Kind.FOLDER) for slot in reader.entries)
    if not inputs:
        deque(decoder.map(lambda entry: _decode_only(decoder, entry), reader.entries), maxlen=0)
        return
    sources = list_sources(inputs, followed_links(reader.notes.mode))
    if reader.single and len(sources) == len(reader.entries) == 1:
        sources = [replace(sources[0], name=reader.entries[0].name)]
    stored = {slot.name for slot in reader.entries}
    compare(decoder, [s for s in sources if s.name in stored or _belongs(decoder, s)])


def compare(decoder: Decoder, sources: Sequence[Source]) -> None:
    """Raise an error that names whatever differs, or is on one side only."""
    by_name, slots = {source.name: source for source in sources}, decoder.reader.entries

    def differs(entry: Entry) -> bool:
        if entry.name in by_name:
            return not _same(decoder, entry, by_name[entry.name])
        _decode_only(decoder, entry)
        return False

    stored = {slot.name for slot in slots}
    problems = {
        "differ from the inputs": [
            s.name for s, bad in zip(slots, decoder.map(differs, slots), strict=True) if bad
        ],
        "missing from the stream": [name for name in by_name if name not in stored],
        "missing from the inputs": [slot.name for slot in slots if slot.name not in by_name],
    }
    if found := [f"{problem}: {some(names)}" for problem, names in problems.items() if names]:
        raise CodecError(f"{decoder.reader.name}: {'; '.join(found)}")


def _belongs(decoder: Decoder, source: FileSource) -> bool:
    """Would an encode in this mode have stored it? The stream itself may lie in the folder."""
    if file_id(source.status) == decoder.reader.file_id:
        return False
    if not decoder.reader.notes.geometry_only:
        return True
    if not (source.is_file and files.holds_points(source.path)):
        return False
    try:
        decoder.read(source.read(), source.name)
    except CodecError as error:
        return not isinstance(error, NotACloud)
    return True


def _decode_only(decoder: Decoder, entry: Entry) -> None:
    if isinstance(entry, Frame) and entry.file_check is None:
        decoder.cloud(entry)
    elif isinstance(entry, Frame | File):
        deque(decoder.file_bytes(entry), maxlen=0)


def _same(decoder: Decoder, entry: Entry, source: Source) -> bool:
    notes = decoder.reader.notes
    if isinstance(source, CloudSource):
        return discarding.matches(source.load(), decoder.cloud(entry), notes.mode)
    if isinstance(entry, Folder):
        return source.is_folder
    if isinstance(entry, Link):
        return source.is_link and source.link_target() == entry.target
    if not source.is_file:
        return False
    assert isinstance(entry, File | Frame)
    if decoder.is_exact(entry):
        return source.equals(decoder.file_bytes(entry))
    decoded, data = decoder.cloud(entry), source.read()
    if notes.mode == Mode() and decoded.layout.format:
        return files.matches(decoded, data)
    if decoded.layout.format:
        deque(files.write(decoded), maxlen=0)  # What cannot be written is not safe either.
    try:
        original = decoder.read(data, entry.name)
    except CodecError:
        return False
    return discarding.matches(original, decoded, notes.mode)
