"""The coordinate reference system that a file declares. Only LAS, LAZ and COPC have a place for one."""

import struct

from msgspec import DecodeError, msgpack

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud

WKT, GEO_KEYS = 2112, 34735  # the numbers of their records
GEOGRAPHIC, PROJECTED, VERTICAL = 2048, 3072, 4096  # GeoTIFF keys whose values are EPSG codes
USER_DEFINED = 32767
_KEY = struct.Struct("<4H")  # its number, where its value is (0 for here), the count and the value


def describe(cloud: Cloud) -> str | None:
    """Its well-known text, or else the EPSG codes of its GeoTIFF keys, as in `EPSG:28992+5709`."""
    if files.FORMATS.get(cloud.layout.format) != "las":
        return None
    from hybridinr_jax.files.las import Details

    try:
        shell = msgpack.decode(cloud.layout.data, type=Details).shell
        found = {record.number: record.payload for record in (*shell.vlrs, *shell.evlrs) if record.is_crs}
    except (DecodeError, IndexError, struct.error):
        raise CodecError("the stored description of the file is damaged") from None
    if text := found.get(WKT, b"").partition(b"\0")[0].strip():
        return text.decode(errors="replace")
    directory = found.get(GEO_KEYS, b"")
    keys = _KEY.iter_unpack(directory[_KEY.size : len(directory) - len(directory) % _KEY.size])
    if not (values := {key: value for key, place, _, value in keys if key and not place}):
        return None
    horizontal, vertical = values.get(PROJECTED) or values.get(GEOGRAPHIC, 0), values.get(VERTICAL, 0)
    if not 0 < horizontal < USER_DEFINED:
        return "user-defined GeoTIFF keys"
    return f"EPSG:{horizontal}" + f"+{vertical}" * (0 < vertical < USER_DEFINED)
