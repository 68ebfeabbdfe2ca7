"""The refusal of clouds that cannot be merged."""

from collections.abc import Mapping, Sequence

from hybridinr_jax.errors import CodecError

_MOST_NAMES = 5


def refusal(names: Sequence[str], cause: str) -> CodecError:
    """The first of `names` cannot be merged with the others."""
    first, *others = names
    more = f" and {len(others) - _MOST_NAMES:,} more" * (len(others) > _MOST_NAMES)
    return CodecError(f"{first} cannot be merged with {', '.join(others[:_MOST_NAMES])}{more}: {cause}")


def require_alike(values: Mapping[str, object], cause: str) -> None:
    """`values` has one for each cloud's name."""
    names = list(values)
    if odd := [name for name in names if values[name] != values[names[0]]]:
        raise refusal([names[0], *odd], cause)
