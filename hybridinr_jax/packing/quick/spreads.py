"""The grouping of a column's residuals by the sizes of those around them, and of a guide's error.

Each residual decides where the next is found, which makes a processor wait. So the column is cut into lanes
that advance together, and the waits overlap.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.quick.groups import Residuals, next_residual
from hybridinr_jax.packing.side_information import ERROR_BITS, SideInformation
from hybridinr_jax.packing.wire import Reader, Writer

LANES = 4
_OWN_LEVELS, _GUIDE_LEVELS = 49, 8
CONTEXTS = 2 * _GUIDE_LEVELS * _OWN_LEVELS
U = np.uint64


def write_residuals(out: Writer, residuals: np.ndarray, side: SideInformation) -> None:
    usual = np.median(np.abs(spaced(side.guides[0].errors, 255)))
    shift = min(max(int(usual).bit_length() - _GUIDE_LEVELS // 2 + 1, ERROR_BITS), 63)
    out.count(shift)
    coded = Residuals.blank(side.rows)
    _run(residuals, side, shift, coded)
    coded.write(out, CONTEXTS)


def read_residuals(source: Reader, residuals: np.ndarray, side: SideInformation) -> None:
    shift, coded = source.count(63), Residuals.read(source, side.rows, CONTEXTS)
    _run(residuals, side, shift, coded)
    coded.check_used()


def _run(residuals: np.ndarray, side: SideInformation, shift: int, coded: Residuals) -> None:
    sides = side.references.rows.reshape(-1), side.guides[0].errors, shift
    _visit(residuals, np.zeros(side.rows + 3, np.uint8), sides, coded.arrays)


@inlined
def _length(value: int) -> int:
    """The number of binary digits in the low 32 bits of a magnitude."""
    return 64 - leading_zeros(abs(value) & 0xFFFFFFFF)


@compiled
def _visit(residuals: np.ndarray, lengths: np.ndarray, sides: tuple, coded: tuple) -> None:
    """With cursors, fill `residuals`. With none, list them and their contexts. `lengths` starts at row -2."""
    references, guide, shift = sides
    listed, contexts, cursors = coded
    span, visited = U((len(residuals) + LANES - 1) // LANES), U(0)
    for step in range(span):
        i = U(step)
        while i < U(len(residuals)):
            reference = U(references[i])
            guided = min(_length(guide[i] >> shift), _GUIDE_LEVELS - 1)
            own = np.int64(lengths[i] + lengths[i + U(1)] + lengths[reference + U(2)]) >> 1
            context = (2 * guided + np.int64(reference + U(1) == i)) * _OWN_LEVELS + own
            if len(cursors):
                residuals[i] = residual = next_residual(listed, cursors, contexts[U(context)])
            else:
                listed[visited] = residual = residuals[i]
                contexts[visited] = context
                visited += U(1)
            lengths[i + U(2)] = _length(residual)
            i += span
