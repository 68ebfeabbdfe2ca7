"""The groups of context of both signals, and which programs each can serve."""

from hybridinr_jax.kernels.program import CURVE_LOGITS, MOST_CURVES, Earlier, Emit, Input, Program
from hybridinr_jax.signals.occupancy import groups as occupancy
from hybridinr_jax.signals.values import groups as values
from hybridinr_jax.signals.values.table import COLUMNS

CONTEXT_VERSION = 1  # Raise it to change a group; a new group needs only a new name.
GROUPS = occupancy.GROUPS | values.GROUPS
SCHEDULES = (*occupancy.SCHEDULES, values.SCHEDULE)


def check_schedule(schedule: object, program: Program) -> None:
    """Raise ValueError unless the context can serve this program under its schedule."""
    if schedule not in SCHEDULES:
        raise ValueError(f"its schedule is not {' or '.join(SCHEDULES)}")
    known = values.GROUPS if schedule == values.SCHEDULE else occupancy.GROUPS
    if any(known.get(group.name) != group for group in program.inputs):
        raise ValueError("it reads an unknown group of context")
    if schedule != "child" and program.reads_neighbours:
        raise ValueError("layers with 27 taps need the child schedule")
    if schedule == "child" and GROUPS["children"] in program.inputs:
        raise ValueError("the context `children` needs the parity schedule")
    if schedule == values.SCHEDULE:
        _check_columns(program)
    elif program.emits != (1,) * 8:
        raise ValueError("it does not code eight children")


def _check_columns(program: Program) -> None:
    if program.emits not in [(CURVE_LOGITS * (1 + more),) * COLUMNS for more in range(MOST_CURVES)]:
        raise ValueError("it does not give a mixture for each column")
    coded = 0
    for op in program.ops:
        coded += isinstance(op, Emit)
        if isinstance(op, Earlier) or (isinstance(op, Input) and op.name in values.CODED[coded:]):
            raise ValueError("it reads what is not yet coded")
