"""Decode a stream and compare it with its inputs."""

import os
from collections import deque
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from pathlib import Path

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud, NotACloud
from hybridinr_jax.format.container import Kind, Slot, within
from hybridinr_jax.format.names import check_names, file_id, some, suffix_of
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Entry, File, Folder, Frame, Link
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.readings import Hints, Readings
from hybridinr_jax.jobs.sources import FileSource, list_sources
from hybridinr_jax.packing import discarding
from hybridinr_jax.packing.types import Mode


def followed_links(mode: Mode) -> Callable[[Path], bool]:
    """A stream of geometry alone keeps no links, so there a link to a cloud is that cloud."""
    return lambda path: mode.geometry_only and files.has_cloud_suffix(path)


def verify(decoder: Decoder, inputs: Sequence[Path]) -> None:
    """With a folder among the inputs, they must be all of the stream. Files alone are checked one by one."""
    reader = decoder.reader
    with within(reader.name):
        check_names((slot.name, slot.kind == Kind.FOLDER) for slot in reader.entries)
    if not inputs:
        deque(decoder.map(lambda entry: _decode_only(decoder, entry), reader.entries), maxlen=0)
        return
    sources = list_sources(inputs, followed_links(reader.notes.mode))
    notes, stored = reader.notes, {slot.name for slot in reader.entries}
    slots = reader.entries
    if not any(path.is_dir() for path in inputs):
        is_only = reader.single and len(sources) == len(stored) == 1
        renamed = [replace(s, name=min(stored) if is_only else _entry_of(s, stored)) for s in sources]
        if len(names := {source.name for source in renamed}) == len(renamed):
            sources, slots = renamed, [slot for slot in slots if slot.name in names]
    readings = Readings(sources, Hints(tuple((notes.columns or "").splitlines()), notes.decimal), alone=False)
    kept = [s for s in sources if s.name in stored or _belongs(reader, s, readings)]
    compare(decoder, kept or sources, slots)


def _entry_of(source: FileSource, stored: Set[bytes]) -> bytes:
    """The name of the entry that a file stands for: the one that has most of the end of its path."""
    parts = os.fsencode(os.path.abspath(source.path)).split(b"/")  # noqa: PTH100 (links keep their own names)
    ends = [b"/".join(parts[start:]) for start in range(len(parts))]
    if whole := [end for end in ends if end in stored]:
        return whole[0]
    for end in ends:
        if len(alike := [name for name in stored if name.endswith(b"/" + end)]) > 1:
            raise CodecError(f"{source.path} could be {some(sorted(alike))}; put it in a folder of that name")
        if alike:
            return alike[0]
    return source.name


def compare(decoder: Decoder, sources: Sequence[FileSource], slots: Sequence[Slot]) -> None:
    """Raise an error that names whatever differs, or is on one side only."""
    by_name = {source.name: source for source in sources}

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


def _belongs(reader: Reader, source: FileSource, readings: Readings) -> bool:
    """Would an encode in this mode have stored it? The stream itself may lie in the folder."""
    if file_id(source.status) == reader.file_id:
        return False
    if not reader.notes.geometry_only:
        return True
    if not (source.is_file and files.has_cloud_suffix(source.path)):
        return False
    try:
        files.read(source.read(), suffix_of(source.name), readings.options(source))
    except NotACloud:
        return False
    except CodecError:  # Release 1.0 skipped many of the files that are now kept whole.
        return reader.version > 1
    return reader.version > 1 or files.holds_points(source.path)


def _decode_only(decoder: Decoder, entry: Entry) -> None:
    if isinstance(entry, Frame) and entry.file_check is None:
        decoder.cloud(entry)
    elif isinstance(entry, Frame | File):
        deque(decoder.file_bytes(entry), maxlen=0)


def _same(decoder: Decoder, entry: Entry, source: FileSource) -> bool:
    notes = decoder.reader.notes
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
    if not decoded.layout.format:
        return _is_written_from(decoded, data, source.path.suffix.lower())
    if notes.mode == Mode():
        return files.matches(decoded, data)
    deque(files.write(decoded), maxlen=0)  # What cannot be written is not safe either.
    try:
        original = decoder.read(data, entry)
    except CodecError:
        return False
    return discarding.matches(original, decoded, notes.mode)


def _is_written_from(arrays: Cloud, data: bytes, suffix: str) -> bool:
    """Arrays came from no file, so the one to compare is what they decode to in the format of `suffix`."""
    try:
        written = b"".join(files.write(arrays, suffix))
        return written == data or (suffix == ".laz" and files.matches(files.read(written, suffix), data))
    except CodecError:
        return False
