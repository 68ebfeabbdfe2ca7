"""Several clouds as one file. Clouds that differ in more than their points are refused, by name."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import colours, convert, structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras
from hybridinr_jax.files.colours import Columns
from hybridinr_jax.files.mismatch import refusal, require_alike


def write(clouds: Mapping[str, Cloud], suffix: str, drop: Collection[str]) -> Iterator[Buffer]:
    """The pieces of a file with the points of each named cloud in turn, less what `drop` names."""
    target = files.target_format(suffix)
    surveys = {name: cloud for name, cloud in clouds.items() if files.is_las(cloud.layout.format)}
    if surveys:
        from hybridinr_jax.files import las_merge  # loads laspy

        if not convert.listed("gps_time", drop):
            las_merge.require_one_clock(surveys)
        if len(surveys) == len(clouds) and files.is_las(target):
            las_merge.require_one_family(clouds)
            kept = {name: _without(cloud, drop) for name, cloud in clouds.items()}
            _require_same_names({name: files.attribute_types(cloud) for name, cloud in kept.items()})
            return files.write(las_merge.merged(kept, convert.PRECISION in drop), suffix)

    comments: dict[bytes, None] = {}
    for name, cloud in clouds.items():
        extras = files.other_contents(cloud)
        if lost := [other for other in extras.others if not convert.listed(other, drop)]:
            raise CodecError(f"{name}: a merged .{target} cannot hold {convert.remedy(lost)}")
        comments |= dict.fromkeys(extras.comments)
    plain = {name: files.to_convert(cloud, target) for name, cloud in clouds.items()}
    return files.export(_joined(plain, drop), Extras(tuple(comments)), target, drop)


def _without(survey: Cloud, drop: Collection[str]) -> Cloud:
    kept = files.without(survey, drop)
    assert kept is not None
    return kept


def _require_same_names(attributes: Mapping[str, Columns]) -> None:
    everywhere = set.intersection(*map(set, attributes.values()))
    odd = list({name: None for columns in attributes.values() for name in columns if name not in everywhere})
    names = {name: set(columns) for name, columns in attributes.items()}
    require_alike(names, f"not all have {convert.remedy(odd)}")


def _joined(clouds: Mapping[str, Cloud], drop: Collection[str]) -> Cloud:
    dropped = partial(convert.listed, drop=drop)
    attributes = {name: colours.without(cloud.attributes, dropped) for name, cloud in clouds.items()}
    if len({frozenset(columns) for columns in attributes.values()}) > 1:  # Some may have packed colours.
        attributes = {name: colours.without(colours.unpack(c), dropped) for name, c in attributes.items()}
    _require_same_names(attributes)
    first = next(iter(attributes.values()))
    channels = colours.separate(first)
    depths = {name: {c[n].dtype == np.uint8 for n in channels} for name, c in attributes.items()}
    require_alike(depths, f"they differ in the depth of {convert.remedy(channels)}")
    for packed in colours.packed(first):  # Its bits count, whichever type a file gives them.
        attributes = {n: c | {packed: c[packed].view(first[packed].dtype)} for n, c in attributes.items()}

    rounding = convert.PRECISION in drop
    positions = _column({n: cloud.positions for n, cloud in clouds.items()}, convert.PRECISION, rounding)
    columns = {key: _column({n: c[key] for n, c in attributes.items()}, key, rounding) for key in first}
    return replace(next(iter(clouds.values())), positions=positions, attributes=columns)


def _column(pieces: Mapping[str, np.ndarray], title: str, rounding: bool) -> np.ndarray:
    """In a type that holds every piece."""
    cause = f"no one type holds {convert.remedy([title])}"
    require_alike(
        {name: piece.dtype.kind in "biufO" or piece.dtype.kind for name, piece in pieces.items()}, cause
    )
    common = np.result_type(*pieces.values())
    cast = pieces if common.kind == "f" and not rounding else {}
    if odd := [name for name, piece in cast.items() if structs.exactly(piece, [common]) is None]:
        raise refusal([next(name for name in pieces if name != odd[0]), odd[0]], cause)
    return np.concatenate(list(pieces.values()))
