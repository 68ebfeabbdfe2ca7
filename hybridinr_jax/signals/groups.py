"""The groups of context of both signals, and which programs each can serve."""

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.program import CURVE_LOGITS, MOST_CURVES, Earlier, Emit, Input, Program
from hybridinr_jax.signals.occupancy import groups as occupancy
from hybridinr_jax.signals.occupancy.features import VARIABLE, own_features
from hybridinr_jax.signals.values import groups as values
from hybridinr_jax.signals.values.table import COLUMNS

CONTEXT_VERSION = 1  # Raise it to change a group; a new group needs only a new name.
GROUPS = occupancy.GROUPS | values.GROUPS
SCHEDULES = (*occupancy.SCHEDULES, values.SCHEDULE)


def group_named(name: str, schedule: str) -> Input:
    """One of the groups that the signal of this schedule offers."""
    known = values.GROUPS if schedule == values.SCHEDULE else occupancy.GROUPS
    if name not in known and schedule != values.SCHEDULE:
        known = known | {own: feature.group for own, feature in own_features().items()}
    if name not in known:
        remedy = "" if schedule == values.SCHEDULE else f", or set {VARIABLE} to the file that defines it"
        raise CodecError(f"the model reads the unknown context {name!r}; use {', '.join(known)}{remedy}")
    return known[name]


def check_schedule(schedule: object, program: Program) -> None:
    """Raise ValueError unless the context can serve this program under its schedule."""
    if schedule not in SCHEDULES:
        raise ValueError(f"its schedule is not {' or '.join(SCHEDULES)}")
    if any(group_named(group.name, str(schedule)) != group for group in program.inputs):
        raise ValueError("it reads a group of context at another width")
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
