"""The fields of a LAS point. laspy knows the standard ones, and reads the descriptions of extra bytes."""

import io
import struct
from collections.abc import Iterable, Set
from contextlib import suppress

import laspy
import numpy as np
from laspy.point import dims

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import las_header as at
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer, Cloud
from hybridinr_jax.files.las_header import Shell

DESCRIPTION_BYTES = 192  # of each field in the extra bytes
_HAS_RANGE = 0b110  # in the options of such a description
_FAMILIES = range(6), range(6, 11)  # Point formats of one family agree on the fields that they share.


def _fitting(shells: Iterable[Shell]) -> laspy.PointFormat:
    """The point format of the first whose description of the extra bytes fits them."""
    for shell in shells:
        with suppress(
            laspy.LaspyException, ArithmeticError, LookupError, TypeError, ValueError, struct.error
        ):
            found = laspy.LasHeader.read_from(io.BytesIO(shell.coherent().head)).point_format
            if found.dtype().itemsize == shell[at.RECORD_SIZE]:
                return found
    raise CodecError("its point format and record length do not agree; the header is damaged")


def _first_description_or_none(shell: Shell) -> list[Shell]:
    return [shell.keeping(lambda record: record.is_extra_bytes), shell.keeping(lambda _: False)]


def record(shell: Shell, format1: bool = False) -> np.dtype:
    """The columns that a stream stores. Only the first VLR of extra bytes names any of them.

    An extra field called x, y or z is renamed, lest it pass for a coordinate as it did in format 1.
    """
    fields = structs.fields(_fitting(_first_description_or_none(shell)).dtype())
    renamed = {} if format1 else {axis: f"({axis})" for axis in "xyz"}
    return structs.flat((renamed.get(name, name), dtype) for name, dtype in fields.items())


def record_of(cloud: Cloud, shell: Shell) -> np.dtype:
    return record(shell, format1=not cloud.attributes.keys().isdisjoint("XYZ"))


def descriptions(shell: Shell) -> list[bytes]:
    """One for each extra field. Some programs write a record for each, or put them after the points."""
    data = b"".join(record.payload for record in shell.records if record.is_extra_bytes)
    return [data[start : start + DESCRIPTION_BYTES] for start in range(0, len(data), DESCRIPTION_BYTES)]


def described(shell: Shell, extra_fields: list[bytes]) -> Shell:
    """With all descriptions in one VLR, where every reader finds them."""
    payload = b"".join(extra_fields)[: 0xFFFF // DESCRIPTION_BYTES * DESCRIPTION_BYTES]
    added = [at.new_record(*at.EXTRA_BYTES, payload)] if payload else []
    return shell.keeping(lambda record: not record.is_extra_bytes, added)


def point_format(shell: Shell) -> laspy.PointFormat:
    """What the bytes of a point mean."""
    whole = described(shell.keeping(lambda _: False), descriptions(shell))
    return _fitting([whole, *_first_description_or_none(shell)])


def extra_meanings(shell: Shell) -> list[object]:
    """What two files must agree on, for their extra bytes to mean the same."""
    fields = point_format(shell).extra_dimensions
    return [
        (f.name, f.dtype, *(np.ravel(v).tolist() for v in (f.scales, f.offsets, f.no_data))) for f in fields
    ]


def unbounded(shell: Shell) -> list[bytes]:
    """The descriptions without their least and greatest values. Type 0 has a size in place of options."""
    return [
        d[:3] + bytes([d[3] & ~_HAS_RANGE]) + d[4:] if len(d) > 3 and d[2] else d for d in descriptions(shell)
    ]


def points(cloud: Cloud, shell: Shell) -> laspy.PackedPointRecord:
    rows = bytearray().join(structs.write(cloud, record_of(cloud, shell)))
    fields = point_format(shell)
    return laspy.PackedPointRecord(np.frombuffer(rows, fields.dtype()), fields)


def meanings(cloud: Cloud, shell: Shell) -> dict[str, np.ndarray]:
    """The attributes as laspy gives them. Only extra bytes need the slow step of rebuilding the records."""
    standard = laspy.PointFormat(shell.point_format)
    bits, columns = dims.get_sub_fields_dict(standard.id), {}
    for name in list(standard.dimension_names)[3:]:
        if name in bits:
            byte, field = bits[name]
            columns[name] = np.asarray(dims.SubFieldView(cloud.attributes[byte], field.mask))
        else:
            columns[name] = cloud.attributes[name]
    if shell[at.RECORD_SIZE] > standard.size:
        records = points(cloud, shell)
        for extra in records.point_format.extra_dimensions:
            names = column_names(extra)
            values = np.asarray(records[extra.name]).reshape(len(cloud), len(names))
            columns |= dict(zip(names, values.T, strict=True))
    return columns


def column_names(field: laspy.DimensionInfo) -> list[str]:
    count = field.num_elements
    return [field.name] if count == 1 else [f"{field.name}_{index}" for index in range(count)]


def without(cloud: Cloud, shell: Shell, names: Set[str]) -> tuple[Buffer, Shell]:
    """The rows and the shell, in the smallest point format that has the other fields.

    A field that this format cannot do without is zero.
    """
    old = points(cloud, shell)
    fields, kept = old.point_format, set()
    for field in fields.dimensions:
        dropped = [name in names for name in column_names(field)]
        if not all(dropped):
            kept.add(field.name)
        if any(dropped) and field.name not in old.array.dtype.names:
            old[field.name] = np.zeros(len(old), np.uint8)  # some bits of a byte
        elif any(dropped):
            old.array[field.name][(slice(None), dropped)[: old.array[field.name].ndim]] = 0

    needed = kept & set(fields.standard_dimension_names)
    family = map(laspy.PointFormat, _FAMILIES[fields.id >= 6])
    new = min((f for f in family if needed <= set(f.dimension_names)), key=lambda f: f.size)
    extra = list(fields.extra_dimensions)
    new.dimensions += [field for field in extra if field.name in kept]
    if any(field.name not in kept for field in extra):
        pairs = zip(extra, descriptions(shell), strict=False)
        shell = described(shell, [description for field, description in pairs if field.name in kept])
    rows = np.zeros(len(old), new.dtype())
    for name in structs.fields(rows.dtype):
        rows[name] = old.array[name]
    shell = shell.set(at.POINT_FORMAT, new.id | (shell[at.POINT_FORMAT] & at.COMPRESSED))
    return rows.view(np.uint8).data, shell.set(at.RECORD_SIZE, rows.itemsize)
