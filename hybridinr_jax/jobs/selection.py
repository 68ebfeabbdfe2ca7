"""Which entries a decode takes, and the names that they get."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from sys import platform

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import convert
from hybridinr_jax.format.container import Kind, Slot, within
from hybridinr_jax.format.names import check_names, for_windows, matches_glob, printable, some, suffix_of
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Entry
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.packing.box import reaches
from hybridinr_jax.packing.types import Box

_COPC = os.fsencode(files.COPC_SUFFIX)


@dataclass(frozen=True)
class Selection:
    """What to decode, and into what."""

    frames: slice | None = None
    only: Sequence[str] = ()
    box: Box | None = None
    suffix: str | None = None  # converts frames to this format
    drop: Sequence[str] = ()

    @property
    def is_partial(self) -> bool:
        return bool(self.frames or self.only or self.box)


def select(reader: Reader, selection: Selection) -> list[Slot]:
    slots = reader.frames[selection.frames] if selection.frames else reader.entries
    if selection.box:
        slots = [slot for slot in slots if slot.kind == Kind.FRAME]
    if selection.only:
        slots = named(slots, selection.only)
    if not slots:
        raise CodecError(
            f"{reader.name}: none of its {len(reader.frames):,} frames is selected; `info` lists them"
        )
    return slots


def named(slots: list[Slot], globs: Sequence[str]) -> list[Slot]:
    return [slot for slot in slots if any(matches_glob(slot.name, os.fsencode(glob)) for glob in globs)]


def reaching(reader: Reader, slots: list[Slot], box: Box | None) -> list[Slot]:
    """Without the frames whose bounds show that they have no point in the box."""

    def may_reach(slot: Slot, box: Box) -> bool:
        with reader.blame(slot):
            bounds = reader.record(slot.number, Entry).bounds
        return bounds is None or reaches(bounds, box)

    return [slot for slot in slots if may_reach(slot, box)] if box else slots


def check_drop(decoder: Decoder, slots: list[Slot], drop: Sequence[str]) -> None:
    """Refuse a name that no frame has, which would leave in what was meant to be left out."""
    unknown, known = [name for name in drop if name not in convert.ALWAYS_DROPPABLE], dict[str, None]()
    for slot in slots:
        if unknown and slot.kind == Kind.FRAME:
            with suppress(CodecError):  # Decoding the frame reports that.
                known |= dict.fromkeys(
                    files.droppable(decoder.outline(decoder.reader.record(slot.number, Entry)))
                )
            unknown = [name for name in unknown if not any(convert.listed(own, [name]) for own in known)]
    if unknown:
        choices = f"choose from {some(known, 60)}" if known else "they hold only positions, so leave it out"
        cause = f"--drop names {printable(unknown[0])}, which no selected frame has"
        raise CodecError(f"{decoder.reader.name}: {cause}; {choices}")


def relative_paths(reader: Reader, slots: list[Slot], selection: Selection) -> dict[int, Path]:
    """Where each entry goes in the output folder, by its number."""
    names = {s.number: _frame_name(s.name, selection) if s.kind == Kind.FRAME else s.name for s in slots}
    if platform == "win32":
        names = {number: for_windows(name) for number, name in names.items()}
    with within(reader.name):
        check_names((names[slot.number], slot.kind == Kind.FOLDER) for slot in slots)
    return {number: Path(os.fsdecode(name)) for number, name in names.items()}


def _frame_name(name: bytes, selection: Selection) -> bytes:
    suffix = os.fsencode(selection.suffix or suffix_of(name))
    if selection.box and name.lower().endswith(_COPC):  # A part of a COPC file is plain LAZ.
        return name[: -len(_COPC)] + suffix
    return name if name.lower().endswith(suffix) else os.path.splitext(name)[0] + suffix  # noqa: PTH122
