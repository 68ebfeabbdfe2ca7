"""LAS files as one, under the header of the first and with the records of all."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import convert, las, las_fields, structs
from hybridinr_jax.files import las_header as at
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.files.las_header import Record, Shell
from hybridinr_jax.files.mismatch import refusal, require_alike

_DESCRIPTION = (b"LASF_Spec", 3)  # of the file, in words
_FINER = 10.0 ** -np.arange(4)  # Offsets may differ by less than the scale.


def _shell(cloud: Cloud) -> Shell:
    return las.details_of(cloud.layout).shell


def _clocks(clouds: Mapping[str, Cloud]) -> dict[str, int]:
    timed = (name for name, cloud in clouds.items() if np.any(cloud.attributes.get("gps_time", 0)))
    return {name: _shell(clouds[name])[at.ENCODING] & at.STANDARD_TIME for name in timed}


def require_one_clock(clouds: Mapping[str, Cloud]) -> None:
    require_alike(
        _clocks(clouds), f"one has week time and one standard time as {convert.remedy(['gps_time'])}"
    )


def require_one_family(clouds: Mapping[str, Cloud]) -> None:
    """No dropping of fields makes the older point formats agree with the newer."""
    cause = "LAS point formats 0 to 5 and 6 to 10 have different fields; choose .ply or .npy, or a folder"
    require_alike({name: _shell(cloud).point_format >= 6 for name, cloud in clouds.items()}, cause)


def _is_standard(record: Record) -> bool:
    """Whether it says how to read the points, so that a file can have only one of its kind."""
    return record.user == b"LASF_Spec" and record.extra_name == "vlrs" and record[:2] != _DESCRIPTION


def _contents(records: list[Record]) -> set[tuple[int, bytes]]:
    return {(record.number, record.payload.rstrip(b"\0")) for record in records}


def _require_agreement(clouds: Mapping[str, Cloud], shells: Mapping[str, Shell]) -> None:
    for name, cloud in clouds.items():
        if "trailer" in las.extras(cloud).others:
            raise CodecError(f"{name}: a merged file cannot hold {convert.remedy(['trailer'])}")
        if np.any(cloud.attributes.get("wavepacket_index", 0)):  # They point into each file's own waveforms.
            raise CodecError(f"{name}: a merged file cannot hold {convert.remedy(['wavepacket_*'])}")
    for extra_name, chosen in ("crs", lambda record: record.is_crs), ("vlrs", _is_standard):
        found = {name: _contents(list(filter(chosen, shell.records))) for name, shell in shells.items()}
        require_alike(found, f"they differ in {convert.remedy([extra_name])}")
    require_alike(
        {name: (shell.point_format, las_fields.extra_meanings(shell)) for name, shell in shells.items()},
        "their point formats, or the types or scales of their extra bytes, differ; choose .ply or .npy",
    )


def _united(shells: Mapping[str, Shell]) -> Shell:
    shell = next(iter(shells.values()))
    seen, added = {(r.user, r.number, r.payload) for r in shell.records}, []
    for name, other in shells.items():
        for record in other.records:
            key = record.user, record.number, record.payload
            if record.extra_name != "vlrs" or _is_standard(record) or key in seen:
                continue
            if len(record.payload) > 0xFFFF:
                raise CodecError(f"{name}: a merged file cannot hold {convert.remedy(['vlrs'])}")
            seen.add(key)
            added.append(record if record in other.vlrs else at.new_record(*key))
    shell = las_fields.described(shell.keeping(lambda _: True, added), las_fields.unbounded(shell))
    return (
        shell if len({other[at.SOURCE_ID] for other in shells.values()}) == 1 else shell.set(at.SOURCE_ID, 0)
    )


def _on_one_axis(clouds: Mapping[str, Cloud], axis: int, rounding: bool) -> tuple[np.ndarray, float, float]:
    """The integers of one coordinate of all points, with their scale and offset."""
    scales, offsets = np.array([(cloud.scale[axis], cloud.offset[axis]) for cloud in clouds.values()]).T
    finest = int(np.abs(scales).argmin())
    offset, noise = offsets[finest], 4 * np.spacing(np.abs(offsets).max())

    def misfits(scale: float) -> np.ndarray:
        factors, shifts = scales / scale, (offsets - offset) / scale
        return (np.abs(factors / factors.round() - 1) > 1e-14) | (
            np.abs((shifts - shifts.round()) * scale) > noise
        )

    exact = [scale for scale in scales[finest] * _FINER if not misfits(scale).any()]
    for scale in exact[:1] + [scales[finest]] * rounding:
        pieces = zip(clouds.values(), scales / scale, (offsets - offset) / scale, strict=True)
        cells = np.concatenate(
            [np.rint(c.positions[:, axis] * factor + shift) for c, factor, shift in pieces]
        )
        middle = 0 if np.abs(cells).max() < 2**31 else np.rint(cells.min() / 2 + cells.max() / 2)
        if np.abs(cells - middle).max() < 2**31:
            return (cells - middle).astype(np.int32), float(scale), float(offset + middle * scale)
    names, odd = np.array(list(clouds)), misfits(scales[finest])
    if odd.any() and not rounding:
        cause = f"no one scale and offset hold {convert.remedy([convert.PRECISION])}"
        raise refusal([names[finest], *names[odd]], cause)
    raise refusal(names.tolist(), "together they span more than LAS can hold; choose a smaller box, or .ply")


def merged(clouds: Mapping[str, Cloud], rounding: bool) -> Cloud:
    """`clouds` have the same attributes, and at least one point between them."""
    shells = {name: _shell(cloud) for name, cloud in clouds.items()}
    _require_agreement(clouds, shells)
    shell = _united(shells)
    for clock in _clocks(clouds).values():
        shell = shell.set(at.ENCODING, (shell[at.ENCODING] & ~at.STANDARD_TIME) | clock)
    rows = b"".join(
        piece
        for name, cloud in clouds.items()
        for piece in structs.write(cloud, las_fields.record_of(cloud, shells[name]))
    )
    whole = structs.read(rows, 0, sum(map(len, clouds.values())), las_fields.record(shell))
    cells, scale, offset = zip(*(_on_one_axis(clouds, axis, rounding) for axis in range(3)), strict=True)
    return replace(
        whole, positions=np.stack(cells, 1), layout=las.new_layout(shell), scale=scale, offset=offset
    )
