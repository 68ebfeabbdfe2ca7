"""The look that all figures share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

INK, GREY = "#22262b", "#868e96"
COLOURS = ("#1c6fb8", "#e8862a", "#2f9e6e", "#c94a5b", "#7d5bb5", "#8c6d46", "#31a7bd", "#b0a526")
STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#e9ecef",
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # A file's name may hold a dollar sign.
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


@contextmanager
def drawing(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches, which is saved once it is drawn."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure
        figure.savefig(path)


@contextmanager
def panels(path: Path, titles: Sequence[str]) -> Iterator[list[Any]]:
    """A drawing with one titled panel for each of `titles`, three in a row."""
    columns, rows = min(len(titles), 3), -(-len(titles) // 3)
    with drawing(path, max(4.4 * columns, 6), 3.6 * rows) as figure:
        yield [figure.add_subplot(rows, columns, i + 1, title=title) for i, title in enumerate(titles)]


def log_x(axes: Any) -> None:
    """A logarithmic x axis with plain numbers. Call it once the data is drawn."""
    low, high = axes.dataLim.intervalx
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
