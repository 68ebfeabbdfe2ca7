"""The CPU time of each step of a call, told from the file that is running. The codec holds no timers."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import hybridinr_jax
from hybridinr_jax.jobs import coding

FILES, PACKING, OCTREE, NEIGHBOURS, CONTEXT = (
    "files",
    "grid and tiles",
    "sort and octree",
    "neighbours",
    "context",
)
NETWORK, CHECKSUMS, OVERFITTING, REST = "network and range coder", "checksums", "overfitting", "all else"
# How the paths of each step's files begin. Time in any other file goes to the step that called it.
STEPS = {
    FILES: ("files/", "jobs/sources", "jobs/extract"),
    PACKING: ("packing/",),
    OCTREE: ("signals/occupancy/octree",),
    NEIGHBOURS: ("signals/occupancy/level", "signals/occupancy/nearest."),
    CONTEXT: (
        "signals/occupancy/context",
        "signals/occupancy/nearest_context",
        "signals/occupancy/viewpoint",
    ),
    NETWORK: ("kernels/", "signals/occupancy/tail"),
    CHECKSUMS: ("format/checks",),
    OVERFITTING: (),
    REST: ("api", "jobs/", "format/", "signals/"),
}


@cache
def _step_of(filename: str) -> str | None:
    path = filename.removeprefix(f"{Path(hybridinr_jax.__file__).parent}/")
    return next((step for step, starts in STEPS.items() if path.startswith(starts)), None)


def profile(function: Callable[[], object]) -> dict[str, float]:
    """Seconds by step. The function must do its work on this thread."""
    seconds: dict[str, float] = defaultdict(float)
    stack, last, fit = [REST], time.process_time(), coding.fit

    def charge(step: str) -> None:
        nonlocal last
        now = time.process_time()
        seconds[step], last = seconds[step] + now - last, now

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            stack.append(_step_of(frame.f_code.co_filename) or stack[-1])
            if stack[-1] != stack[-2]:
                charge(stack[-2])
        elif event == "return" and (step := stack.pop()) != stack[-1]:
            charge(step)

    def unwatched_fit(*arguments: Any, **options: Any) -> Any:
        """Overfitting is one step, and watching JAX's many calls would slow it."""
        sys.setprofile(None)
        charge(stack[-1])
        try:
            return fit(*arguments, **options)
        finally:
            charge(OVERFITTING)
            sys.setprofile(watch)

    with mock.patch.object(coding, "fit", unwatched_fit):
        sys.setprofile(watch)
        try:
            function()
        finally:
            sys.setprofile(None)
    charge(REST)
    return {step: seconds[step] for step in STEPS if step in seconds}
