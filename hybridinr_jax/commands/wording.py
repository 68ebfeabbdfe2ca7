"""What the codec command prints."""

from collections.abc import Sequence
from dataclasses import asdict

from hybridinr_jax.format.names import printable, some
from hybridinr_jax.format.summary import EntryInfo, Extracted, Info

LISTED_ENTRIES = 20
QUOTE = '"'


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def contents(info: Info) -> str:
    kinds = [entry.kind for entry in info.entries]
    stored = sum(entry.kind == "frame" and entry.stored_as_bytes for entry in info.entries)
    phrases = [count(info.frames, "frame") + f" ({stored:,} stored as bytes)" * bool(stored)]
    phrases += [count(kinds.count("file"), "other file")] * ("file" in kinds)
    phrases += [count(kinds.count("link"), "link") + " (not followed)"] * ("link" in kinds)
    return ", ".join([*phrases, count(info.points, "point")])


def size(info: Info) -> str:
    ratios = [f"{info.bits_per_point:.3f} bits a point"] if info.bits_per_point else []
    ratios += [f"{info.bytes / info.input_bytes:.2%} of the input"] if info.input_bytes else []
    return count(info.bytes, "byte") + f" ({', '.join(ratios)})" * bool(ratios)


def losses(info: Info, limit: int) -> str:
    moved = f"; points moved by at most {info.max_error:.6g}" if info.mode.step else ""
    return f"discarded {some(info.discarded, limit) or 'nothing'}{moved}"


def _first(lines: Sequence[str], limit: int) -> list[str]:
    more = f"and {len(lines) - limit:,} more such files; `info --list` shows them all"
    return [*lines[:limit], *[more] * (len(lines) > limit)]


def remarks(info: Info) -> list[str]:
    """A line for each file that was not treated as its user may expect."""
    return [
        printable(f"{entry.name}{' is stored as bytes' * (entry.points is None)}: {entry.remark}")
        for entry in info.entries
        if entry.remark
    ]


def encoded(info: Info, seconds: float) -> str:
    skipped = f"; skipped {some(info.skipped)}" if info.skipped else ""
    resumed = f"; resumed {count(info.resumed, 'GoPC')}" if info.resumed else ""
    added = "added " * bool(info.earlier_entries)
    written = f"{printable(info.output or '-')}: {added}{contents(info)} in {size(info)}"
    summary = f"{written}, {seconds:.1f} s; {losses(info, 10)}{skipped}{resumed}"
    return "\n".join([summary, *_first(remarks(info), 10)])


def decoded(result: Extracted, seconds: float) -> str:
    others = f", {count(result.files - result.frames, 'other file')}" * (result.files > result.frames)
    written = f"{count(result.frames, 'frame')}{others}, {count(result.points, 'point')}"
    joined = f"; the file holds further streams, which are in {some(result.joined)}" * bool(result.joined)
    summary = f"{printable(result.output)}: {written}, {seconds:.1f} s{joined}"
    return "\n".join([summary, *_first(result.unread, 10)])


def _details(frame: EntryInfo) -> str:
    corners = [",".join(f"{value:.15g}" for value in corner) for corner in frame.bounds or ()]
    attributes = "unknown" if frame.attributes is None else ",".join(frame.attributes) or "none"
    phrases = [f"bounds {' to '.join(corners) or 'unknown'}", f"attributes {attributes}"]
    if frame.crs:  # Well-known text is long, and starts with the system's name.
        phrases.append(f"CRS {frame.crs.split(QUOTE)[1] if frame.crs.count(QUOTE) > 1 else frame.crs}")
    return "; ".join(phrases)


def report(info: Info, name: str, everything: bool) -> str:
    unflushed = (
        f"{count(info.unflushed_bytes, 'byte')} follow the last flush; `decode --salvage` reads those too"
    )
    lines = [
        f"{name}: {contents(info)} in {size(info)}",
        f"mode: {' '.join(info.mode.switches) or 'lossless'}; {losses(info, len(info.discarded))}",
        f"models: {some(info.models) or 'none'}; {count(info.gopcs, 'refiner')}",
        *[unflushed] * bool(info.unflushed_bytes),
        *_first(remarks(info), len(info.entries) if everything else LISTED_ENTRIES),
        "",
        f"{'bytes':>15} {'share':>13}  part",
        *(f"{n:>15,} {n / info.bytes:>13.1%}  {part}" for part, n in asdict(info.parts).items() if n),
        "",
        f"{'bytes':>15} {'points':>13}  name",
    ]
    shown = info.entries if everything else info.entries[:LISTED_ENTRIES]
    for entry in shown:
        points = entry.kind if entry.points is None else f"{entry.points:,}"
        remark = " (stored as bytes)" * entry.stored_as_bytes + f" ({entry.tiles} tiles)" * (entry.tiles > 1)
        lines.append(f"{entry.bytes:>15,} {points:>13}  {entry.name}{remark}")
        lines += [" " * 33 + _details(entry)] * (everything and entry.kind == "frame")
    if len(shown) < len(info.entries):
        lines.append(f"and {len(info.entries) - len(shown):,} more; --list shows them all")
    return "\n".join(map(printable, lines))
