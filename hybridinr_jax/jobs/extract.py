"""The decode job: choose entries, rebuild them in a workspace, and move them into place."""

import errno
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import and_
from pathlib import Path
from typing import TypeVar

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import merge
from hybridinr_jax.files.cloud import Buffer
from hybridinr_jax.format.container import Kind, Slot, within
from hybridinr_jax.format.names import printable, suffix_of
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Entry, File, Frame, Link, Stat
from hybridinr_jax.format.summary import Extracted, unread
from hybridinr_jax.jobs import outputs
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.selection import Selection, check_drop, named, reaching, relative_paths, select

T = TypeVar("T")
_NO_LINKS = errno.EPERM, errno.ENOTSUP, errno.ENOSYS  # as FAT and some network file systems answer
_NO_PRIVILEGE = 1314  # as Windows answers outside its developer mode
Lost = list[str] | None  # None for an ordinary decode. A salvage adds whatever fails, and goes on.


def extract(
    decoder: Decoder, output: Path, selection: Selection, force: bool, lost: Lost, as_folder: bool = False
) -> Extracted:
    """`as_folder` keeps a selection from becoming one file, whatever the output's extension."""
    reader = decoder.reader
    if reader.single and [slot.kind for slot in reader.entries] not in ([Kind.FRAME], [Kind.FILE]):
        raise CodecError(f"{reader.name}: should hold one file, and does not")
    may_be_file = reader.single or (selection.is_partial and not (as_folder or output.is_dir()))
    left_out = _unread(reader, selection, output.suffix.lower() if may_be_file else "")
    slots = select(reader, selection)
    check_drop(decoder, slots, selection.drop)
    if may_be_file and (sources := slots if reader.single else _one_file(slots, output)):
        done = _to_file(decoder, sources, output, selection, force, lost)
    else:
        done = _to_folder(decoder, reaching(reader, slots, selection.box), output, selection, force, lost)
    return replace(done, unread=left_out)


def _unread(reader: Reader, selection: Selection, suffix: str) -> tuple[str, ...]:
    """The files whose points are asked for, and were never read. It is an error if there are no others."""
    slots = named(reader.entries, selection.only) if selection.only else reader.entries
    converts = suffix in files.SUFFIXES and [suffix_of(slot.name) for slot in slots] != [suffix]
    if not (selection.box or selection.suffix or selection.drop or selection.frames or converts):
        return ()
    if (found := unread(reader, slots)) and all(slot.kind != Kind.FRAME for slot in slots):
        raise CodecError(f"{reader.name}: {found[0]}")
    return found


def _one_file(slots: list[Slot], output: Path) -> list[Slot]:
    """The entries that make up the output, if its extension asks for one file of them."""
    suffix = output.suffix.lower()
    if len(slots) == 1 and slots[0].kind == Kind.FILE and suffix and suffix == suffix_of(slots[0].name):
        return slots
    return [slot for slot in slots if slot.kind == Kind.FRAME and suffix in files.SUFFIXES]


def _attempts(
    decoder: Decoder, work: Callable[[Entry], T], slots: Sequence[Slot], lost: Lost
) -> list[tuple[Entry, T]]:
    """Each entry with the result of its work, but for those that a salvage loses."""
    reader = decoder.reader

    def attempt(entry: Entry) -> tuple[Entry, T] | None:
        try:
            return entry, work(entry)
        except CodecError as error:
            if lost is None:
                raise
            lost.append(f"{reader.label(reader.slots[entry.number])} ({error})")
            return None

    done = list(filter(None, decoder.map(attempt, slots)))
    if lost and slots and all(reader.slots[entry.number].kind == Kind.FOLDER for entry, _ in done):
        raise CodecError(f"{reader.name}: nothing in it is intact")
    return done


def _file_suffix(output: Path, selection: Selection, slots: list[Slot]) -> str | None:
    """The format that an output file is to have, or None for its frame's own."""
    if selection.suffix and output.suffix and not output.name.lower().endswith(selection.suffix):
        raise CodecError(f"{output}: its extension contradicts --format; give only one of them")
    if not output.name.lower().endswith(files.COPC_SUFFIX):
        return selection.suffix or output.suffix.lower() or None
    as_it_was = len(slots) == 1 and slots[0].name.lower().endswith(os.fsencode(files.COPC_SUFFIX))
    return ".laz" if as_it_was and not selection.box else files.COPC_SUFFIX


def _to_file(
    decoder: Decoder, slots: list[Slot], output: Path, selection: Selection, force: bool, lost: Lost
) -> Extracted:
    reader = decoder.reader
    selection = replace(selection, suffix=_file_suffix(output, selection, slots))
    _check_targets({output: slots[0]}, output, force, reader)
    with outputs.workspace(output) as space:
        if len(slots) > 1:
            frames, points = _merge(decoder, slots, space.draft, selection, lost)
        else:
            [(_, count)] = _attempts(
                decoder, lambda e: _rebuild(decoder, e, space.draft, selection), slots, lost
            )
            frames, points = int(slots[0].kind == Kind.FRAME), count or 0
        outputs.publish(space.draft, output, force)
    return Extracted(str(output), 1, frames, points, tuple(lost or ()))


def _merge(
    decoder: Decoder, slots: list[Slot], path: Path, selection: Selection, lost: Lost
) -> tuple[int, int]:
    """Write the frames as one file. Counts those that have points for it, and the points."""
    assert selection.suffix
    reader = decoder.reader
    near = reaching(reader, slots, selection.box) or slots[:1]  # A file of no points still needs a header.
    done = _attempts(decoder, lambda entry: decoder.cloud(entry, selection.box), near, lost)
    done = [(entry, cloud) for entry, cloud in done if len(cloud)] or done[:1]
    permissions = reduce(and_, (_permissions(entry, reader) for entry, _ in done))
    if len(done) == 1:
        with reader.blame(reader.slots[done[0][0].number]):
            _write(path, files.write(done[0][1], selection.suffix, selection.drop), permissions)
    else:
        with within(reader.name):
            clouds = {printable(entry.name): cloud for entry, cloud in done}
            _write(path, merge.write(clouds, selection.suffix, selection.drop), permissions)
    return sum(bool(len(cloud)) for _, cloud in done), sum(len(cloud) for _, cloud in done)


def _to_folder(
    decoder: Decoder, slots: list[Slot], output: Path, selection: Selection, force: bool, lost: Lost
) -> Extracted:
    reader, exists = decoder.reader, output.is_dir()
    names = relative_paths(reader, slots, selection)
    if exists:
        _check_targets({output / names[slot.number]: slot for slot in slots}, output, force, reader)
    elif os.path.lexists(output):
        raise CodecError(f"{output} is a file, and the stream holds a folder; choose another --output")
    new_folders = {
        s.number for s in slots if s.kind == Kind.FOLDER and not (output / names[s.number]).exists()
    }

    with outputs.workspace(output / "decode" if exists else output) as space:
        # Every folder exists before any link does, so nothing can be written through a link. A box takes no
        # links, and needs only the folders of the frames that turn out to have points in it.
        folders = {names[s.number] if s.kind == Kind.FOLDER else names[s.number].parent for s in slots}
        for folder in {Path()} if selection.box else folders:
            (space.draft / folder).mkdir(parents=True, exist_ok=True)

        def rebuild(entry: Entry) -> int | None:
            return _rebuild(decoder, entry, space.draft / names[entry.number], selection, skip_empty=True)

        done = [(e, points) for e, points in _attempts(decoder, rebuild, slots, lost) if points is not None]
        kinds = [reader.slots[entry.number].kind for entry, _ in done]
        if exists:
            for (entry, _), kind in zip(done, kinds, strict=True):
                target = output / names[entry.number]
                (target if kind == Kind.FOLDER else target.parent).mkdir(parents=True, exist_ok=True)
                if kind != Kind.FOLDER:
                    outputs.publish(space.draft / names[entry.number], target, force)
        else:
            space.draft.rename(output)
    for entry, _ in reversed(done):
        if entry.number in new_folders:  # last, because filling a folder changes its time
            _restore_folder(output / names[entry.number], entry.stat)
    if not exists:
        _restore_folder(output, reader.notes.root)
    files_written, points = len(kinds) - kinds.count(Kind.FOLDER), sum(points for _, points in done)
    return Extracted(str(output), files_written, kinds.count(Kind.FRAME), points, tuple(lost or ()))


def _check_targets(targets: dict[Path, Slot], output: Path, force: bool, reader: Reader) -> None:
    """Find every conflict with what exists before decoding anything."""
    folders = {parent for path in targets for parent in path.parents if output in parent.parents}
    for folder in sorted(folders | {path for path, slot in targets.items() if slot.kind == Kind.FOLDER}):
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            raise CodecError(
                f"{folder} is a link or a file where the stream has a folder; choose another --output"
            )
    for path, slot in targets.items():
        if slot.kind != Kind.FOLDER:
            outputs.check_target(path, force, [reader.file_id] if reader.file_id else [])


def _rebuild(
    decoder: Decoder, entry: Entry, path: Path, selection: Selection, skip_empty: bool = False
) -> int | None:
    """Write one entry, and count its points. None if it is skipped for having none in the box."""
    points = entry.points or 0
    if isinstance(entry, Link):
        if b"\0" in entry.target:
            raise CodecError("the target of its link is not a path")
        _link(entry, path)
    elif isinstance(entry, Frame | File):
        own = suffix_of(entry.name)
        if entry.points is not None and (
            selection.suffix not in (None, own) or selection.box or selection.drop
        ):
            cloud = decoder.cloud(entry, selection.box)
            if selection.box and skip_empty:
                if not len(cloud):
                    return None
                path.parent.mkdir(parents=True, exist_ok=True)
            points, chunks = len(cloud), files.write(cloud, selection.suffix or own, selection.drop)
        else:
            chunks = decoder.file_bytes(entry)
        _write(path, chunks, _permissions(entry, decoder.reader))
    else:
        return 0
    _restore_time(path, entry.stat)
    return points


def _link(entry: Link, path: Path) -> None:
    """Where no link can be made, do as Git does, so that the other files still come back."""
    try:
        os.symlink(entry.target, path)  # noqa: PTH211
    except OSError as error:
        if error.errno not in _NO_LINKS and getattr(error, "winerror", None) != _NO_PRIVILEGE:
            raise
    if not path.is_symlink():  # Wine reports a success, and makes nothing.
        _write(path, [entry.target], 0o666)
        logging.getLogger(__name__).warning(
            f"{printable(entry.name)}: links cannot be made here, so this is a file that holds its target"
        )


def _permissions(entry: Entry, reader: Reader) -> int:
    return entry.stat.permissions if entry.stat else (reader.permissions & 0o666) | 0o600


def _write(path: Path, chunks: Iterable[Buffer], permissions: int) -> None:
    try:
        with outputs.create(path, permissions) as file:
            file.writelines(chunks)
    except CodecError:  # A salvage goes on, and must not leave half a file.
        path.unlink()
        raise


def _restore_time(path: Path, stat: Stat | None) -> None:
    if stat:
        with suppress(PermissionError):  # Some file systems keep no times.
            if not (link := path.is_symlink()) or os.utime in os.supports_follow_symlinks:
                os.utime(path, ns=(stat.modified,) * 2, follow_symlinks=not link)


def _restore_folder(path: Path, stat: Stat | None) -> None:
    _restore_time(path, stat)
    if stat:
        with suppress(PermissionError):
            path.chmod(path.stat().st_mode & (stat.permissions | 0o7700))
