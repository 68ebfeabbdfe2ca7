"""What `info` can say of each frame beyond its record: the attributes and the CRS in its header."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import crs
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Entry, File, Frame
from hybridinr_jax.format.summary import EntryInfo, Info
from hybridinr_jax.jobs.workers import Runtime, Workers
from hybridinr_jax.packing.preamble import read_preamble
from hybridinr_jax.packing.types import Parts

MAX_STORED_BYTES = 64 << 20  # A frame that is stored as bytes must be read whole, so larger ones are not.


def with_details(reader: Reader, info: Info) -> Info:
    entries = list(info.entries)
    for index, slot in enumerate(reader.entries):
        if entries[index].kind == "frame":
            with suppress(CodecError):  # Finding damage is the job of `verify`.
                entries[index] = _detailed(reader, reader.record(slot.number, Entry), entries[index])
    return replace(info, entries=tuple(entries))


def _detailed(reader: Reader, entry: Entry, info: EntryInfo) -> EntryInfo:
    if isinstance(entry, Frame):
        # A small file that was alone in its stream has no box. Format 1 has neither a box nor a reading.
        unbounded = entry.reading is not None and not entry.bounds and len(entry.tiles) == 1
        cloud = _decoded(reader, entry) if unbounded else read_preamble(Parts(*entry.preamble).header)[0]
    elif isinstance(entry, File) and sum(chunk.original_size for chunk in entry.chunks) <= MAX_STORED_BYTES:
        cloud = _decoded(reader, entry)
    else:
        return info
    plain = files.plain(cloud)
    finite = plain.positions[np.isfinite(plain.positions).all(axis=1)].astype(float)
    if len(finite) and not info.bounds and entry.reading is not None:
        low, high = finite.min(axis=0).tolist(), finite.max(axis=0).tolist()
        info = replace(info, bounds=(tuple(low), tuple(high)))
    return replace(info, attributes=tuple(plain.attributes), crs=crs.describe(cloud))


def _decoded(reader: Reader, entry: Entry) -> Cloud:
    from hybridinr_jax.jobs.decoder import Decoder  # which loads Numba

    with Workers(Runtime(threads=1)) as workers:
        return Decoder(reader, workers).cloud(entry)
