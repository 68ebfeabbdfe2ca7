"""The decode job: choose entries, rebuild them in a workspace, and move them into place."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.container import Kind, Reader, Slot, within
from hybridinr_jax.format.names import check_names, suffix_of
from hybridinr_jax.format.records import Entry, File, Frame, Link, Stat
from hybridinr_jax.format.summary import Extracted
from hybridinr_jax.jobs import outputs
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.packing.types import Box


@dataclass(frozen=True)
class Selection:
    """What to decode, and into what."""

    frames: slice | None = None
    only: Sequence[str] = ()
    box: Box | None = None
    suffix: str | None = None  # converts frames to this format
    drop: Sequence[str] = ()


def extract(
    decoder: Decoder, output: Path, selection: Selection, force: bool, lost: list[str] | None
) -> Extracted:
    """`lost` is None for an ordinary decode. A salvage adds to it whatever fails, and goes on."""
    reader = decoder.reader
    slots = _select(reader, selection)
    if reader.single:
        if len(reader.entries) != 1 or not reader.frames:
            raise CodecError(f"{reader.name}: should hold one frame, and does not")
        if selection.suffix and output.suffix.lower() not in ("", selection.suffix):
            raise CodecError(f"{output}: its extension contradicts --format; give only one of them")
        suffix, names = selection.suffix or output.suffix.lower() or None, {slots[0].number: Path()}
    else:
        suffix, names = selection.suffix, _relative_paths(reader, slots, selection.suffix)
    merging = not reader.single and output.is_dir()
    targets = {output / names[slot.number]: slot for slot in slots}
    _check_targets(targets if merging or reader.single else {}, output, force, reader)
    if not (merging or reader.single) and os.path.lexists(output):
        raise CodecError(f"{output} is a file, and the stream holds a folder; choose another --output")

    with outputs.workspace(output / "decode" if merging else output) as space:
        # Every folder exists before any link does, so nothing can be written through a link.
        folders = {names[s.number] if s.kind == Kind.FOLDER else names[s.number].parent for s in slots}
        for folder in () if reader.single else folders:
            (space.draft / folder).mkdir(parents=True, exist_ok=True)

        def rebuild(entry: Entry) -> tuple[Entry, int | None]:
            path = space.draft / names[entry.number]
            try:
                return entry, _rebuild(decoder, entry, path, suffix, selection)
            except CodecError as error:
                if lost is None:
                    raise
                path.unlink(missing_ok=True)
                lost.append(f"{reader.label(reader.slots[entry.number])} ({error})")
                return entry, None

        done = [(entry, points) for entry, points in decoder.map(rebuild, slots) if points is not None]
        kinds = [reader.slots[entry.number].kind for entry, _ in done]
        if lost and all(kind == Kind.FOLDER for kind in kinds):
            raise CodecError(f"{reader.name}: nothing in it is intact")
        if merging or reader.single:
            for (entry, _), kind in zip(done, kinds, strict=True):
                target = output / names[entry.number]
                (target if kind == Kind.FOLDER else target.parent).mkdir(parents=True, exist_ok=True)
                if kind != Kind.FOLDER:
                    outputs.publish(space.draft / names[entry.number], target, force)
        else:
            space.draft.rename(output)
    for (entry, _), kind in zip(reversed(done), reversed(kinds), strict=True):
        if kind == Kind.FOLDER:  # last, because filling a folder changes its time
            _restore_folder(output / names[entry.number], entry.stat)
    if not (merging or reader.single):
        _restore_folder(output, reader.notes.root)
    files_written, points = len(kinds) - kinds.count(Kind.FOLDER), sum(points for _, points in done)
    return Extracted(str(output), files_written, kinds.count(Kind.FRAME), points, tuple(lost or ()))


def _select(reader: Reader, selection: Selection) -> list[Slot]:
    slots = reader.frames[selection.frames] if selection.frames else reader.entries
    if selection.box:
        slots = [slot for slot in slots if slot.kind == Kind.FRAME]
    if selection.only:
        slots = [slot for slot in slots if any(_named(slot.name, os.fsencode(g)) for g in selection.only)]
    if not slots:
        raise CodecError(
            f"{reader.name}: none of its {len(reader.frames):,} frames is selected; `info` lists them"
        )
    return slots


def _named(name: bytes, glob: bytes) -> bool:
    """A pattern matches a whole name, its last part, or a folder above it."""
    glob = glob.rstrip(b"/")
    patterns = glob, b"*/" + glob, glob + b"/*"
    return name == glob or any(fnmatchcase(name, pattern) for pattern in patterns)


def _relative_paths(reader: Reader, slots: list[Slot], suffix: str | None) -> dict[int, Path]:
    names = {slot.number: slot.name for slot in slots}
    for slot in slots:
        if suffix and slot.kind == Kind.FRAME and suffix_of(slot.name) != suffix:
            names[slot.number] = os.path.splitext(slot.name)[0] + os.fsencode(suffix)  # noqa: PTH122
    with within(reader.name):
        check_names((names[slot.number], slot.kind == Kind.FOLDER) for slot in slots)
    return {number: Path(os.fsdecode(name)) for number, name in names.items()}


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


def _rebuild(decoder: Decoder, entry: Entry, path: Path, suffix: str | None, selection: Selection) -> int:
    """Write one entry, and count its points."""
    points = entry.points or 0
    if isinstance(entry, Link):
        if b"\0" in entry.target:
            raise CodecError("the target of its link is not a path")
        os.symlink(entry.target, path)  # noqa: PTH211
    elif isinstance(entry, Frame | File):
        suffix = None if suffix == suffix_of(entry.name) else suffix
        if entry.points is not None and (suffix or selection.box or selection.drop):
            cloud = decoder.cloud(entry, selection.box)
            points, chunks = len(cloud), files.write(cloud, suffix or suffix_of(entry.name), selection.drop)
        else:
            chunks = decoder.file_bytes(entry)
        permissions = entry.stat.permissions if entry.stat else decoder.reader.permissions & 0o666 | 0o600
        with outputs.create(path, permissions) as file:
            file.writelines(chunks)
    else:
        return 0
    _restore_time(path, entry.stat)
    return points


def _restore_time(path: Path, stat: Stat | None) -> None:
    if stat:
        with suppress(PermissionError):  # Some file systems keep no times.
            os.utime(path, ns=(stat.modified,) * 2, follow_symlinks=False)


def _restore_folder(path: Path, stat: Stat | None) -> None:
    _restore_time(path, stat)
    if stat:
        with suppress(PermissionError):
            path.chmod(path.stat().st_mode & (stat.permissions | 0o7700))
