"""Colours in the form that each format's readers expect."""

from collections.abc import Callable, Mapping

import numpy as np

from hybridinr_jax.files import structs

Columns = dict[str, np.ndarray]
RGB = ("red", "green", "blue")
_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}  # in PCL's packed number
_CHANNELS = {"rgb": RGB, "rgba": (*RGB, "alpha")}


def packed(columns: Mapping[str, np.ndarray]) -> dict[str, tuple[str, ...]]:
    """The column, if any, that has a colour in the bits of one number as PCL does, with its channels."""
    names = [name for name in _CHANNELS if name in columns and columns[name].itemsize == 4]
    return {name: _CHANNELS[name] for name in names[:1] if set(RGB).isdisjoint(columns)}


def separate(columns: Mapping[str, np.ndarray]) -> list[str]:
    """The columns of red, green and blue, in any case, as far as they are there."""
    names = {name.lower(): name for name in reversed(list(columns))}
    return [names[channel] for channel in RGB if channel in names]


def _replaced(columns: Columns, old: list[str], new: Columns) -> Columns:
    """With `new` where the first of `old` stood."""
    result: Columns = {}
    for name, column in columns.items():
        result |= new if name in old else {name: column}
    return result


def without(columns: Columns, dropped: Callable[[str], bool]) -> Columns:
    """A packed colour goes when all its channels do. Until then, those that are dropped are zero."""
    columns = {name: column for name, column in columns.items() if not dropped(name)}
    for name, channels in packed(columns).items():
        if all(map(dropped, channels)):
            del columns[name]
        elif mask := sum(0xFF << _SHIFTS[channel] for channel in channels if dropped(channel)):
            columns[name] = (columns[name].view(np.uint32) & ~np.uint32(mask)).view(columns[name].dtype)
    return columns


def unpack(columns: Columns) -> Columns:
    for name in packed(columns):
        bits = columns[name].view(np.uint32)
        channels = {channel: (bits >> shift).astype(np.uint8) for channel, shift in _SHIFTS.items()}
        if "alpha" in columns or not channels["alpha"].any():
            del channels["alpha"]
        columns = _replaced(columns, [name], channels)
    return columns


def to_16_bits(columns: Columns) -> Columns:
    """The LAS specification has a channel of 8 bits multiplied by 256."""
    names = separate(columns)
    if any(columns[name].dtype != np.uint8 for name in names):
        return columns
    return columns | {name: columns[name].astype(np.uint16) << 8 for name in names}


def to_8_bits(columns: Columns, rounding: bool) -> Columns:
    """Colours stay as they are if they use more than 8 bits, unless `rounding` allows the loss."""
    names = separate(columns)
    if not names or (values := structs.exactly(np.stack([columns[n] for n in names]), ["u2"])) is None:
        return columns
    high, low = np.divmod(values, 256)
    # Programs put 8 bits into 16 as they are, times 256, or times 257.
    if high.any() and low.any() and not np.array_equal(high, low) and not rounding:
        return columns
    return columns | dict(zip(names, (high if high.any() else low).astype(np.uint8), strict=True))


def pack(columns: Columns, rounding: bool) -> Columns:
    """As PCL's point types take a colour: `rgb` in a float, or `rgba` in an integer."""
    names = separate(columns)
    if len(names) < len(RGB) or _CHANNELS.keys() & columns.keys():
        return columns
    columns = to_8_bits(columns, rounding)
    if any(columns[name].dtype != np.uint8 for name in names):
        return columns
    has_alpha = "alpha" in columns and columns["alpha"].dtype == np.uint8
    names += ["alpha"] * has_alpha
    bits = np.bitwise_or.reduce([columns[n].astype(np.uint32) << _SHIFTS[n.lower()] for n in names])
    return _replaced(columns, names, {"rgba": bits} if has_alpha else {"rgb": bits.view(np.float32)})
