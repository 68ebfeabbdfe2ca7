"""What the titles of a text file's columns say."""

import re

_UNIT = re.compile(r"\s*(\[[^\]]{0,20}\]|\([^)]{0,20}\))")
_SURVEY = (
    "x|e|east(ing)?|lon(g|gitude)?",
    "y|n|north(ing)?|lat(itude)?",
    "z|h|height|elev(ation)?|alt(itude)?|depth",
)
# Patterns for x, y and z, by preference. Format 1 streams rely on the first list as it is.
_FORMAT_1_AXES = [
    ("x", "y", "z"),
    (r"(.*[ _.:])?x", r"(.*[ _.:])?y", r"(.*[ _.:])?z"),
    (r"x[ _.:-].*", r"y[ _.:-].*", r"z[ _.:-].*"),
    ("points:0", "points:1", "points:2"),
    _SURVEY,
]
_AXES = [*_FORMAT_1_AXES, tuple(rf"(points?|positions?|coordinates)[:_]{axis}" for axis in range(3))]
# Vectors that have an x, a y and a z, and are not positions.
_QUANTITY = (
    r"gyr\w*|acc(el\w*)?|mag(net\w*)?|vel(ocity)?|speed|rate|omega|angular|angle|rot(ation)?|euler|quat\w*"
    r"|orientation|normals?|force|torque|gravity|std\w*|sigma|error"
)
_COMPONENT = re.compile(rf"(.*[ _.:])?({_QUANTITY})[ _.:]?[xyz]|[xyz][ _.:-]?({_QUANTITY})")


def without_units(text: str) -> str:
    return _UNIT.sub("", text)


def _matching(titles: list[str], pattern: str | re.Pattern[str]) -> list[int]:
    return [i for i, title in enumerate(titles) if re.fullmatch(pattern, without_units(title).lower())]


def with_axes(titles: list[str], format1: bool = False) -> list[str] | None:
    """The titles with the axes renamed x, y and z, if it is plain which they are."""
    others = set() if format1 else set(_matching(titles, _COMPONENT))
    for patterns in _FORMAT_1_AXES if format1 else _AXES:
        found = [set(_matching(titles, pattern)) - others for pattern in patterns]
        if all(len(columns) == 1 for columns in found):
            axes = {min(columns): axis for columns, axis in zip(found, "xyz", strict=True)}
            return [axes.get(index, title) for index, title in enumerate(titles)]
    return None


def other_quantities(titles: list[str]) -> list[int]:
    """The columns that hold a part of a rate, a normal or another vector that is no position."""
    return _matching(titles, _COMPONENT)


def map_axes(titles: list[str]) -> list[int]:
    """The two columns that place a row on a map, if there are both."""
    east, north = (_matching(titles, pattern) for pattern in _SURVEY[:2])
    return east + north if len(east) == len(north) == 1 else []
