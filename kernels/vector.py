"""Integer vectors for Numba, so that a loop is written once for every instruction set.

A `Vector` has Python's arithmetic and comparisons, lane by lane and wrapping; a plain integer operand is
repeated in every lane. LLVM splits it into the registers that the CPU has. Only `dot` names instructions.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.kernels.processor import has_arm_dot_product

LANES = 16
AHEAD = 24  # nodes between a prefetch and its use
I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _vector_path() -> str:
    # Ask Numba and not the CPU, so that NUMBA_CPU_FEATURES forces a path.
    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    if config.CPU_FEATURES is None and has_arm_dot_product():
        features.add("+dotprod")
    paths = {"+avx512vnni": "avx512vnni", "+avxvnni": "avxvnni", "+avx2": "avx2", "+dotprod": "neon"}
    return next((path for feature, path in paths.items() if feature in features), "plain")


PATH = _vector_path()
TILE = 64 if PATH == "avx512vnni" else 16  # nodes whose sums for four channels fit the registers
# Without an instruction that adds four products, `dot` is twice as quick if it keeps two 16-bit sums a lane.
HALVES = PATH in ("avx2", "plain")


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.int32) -> np.ndarray:
    """Zeros from the start of a cache line, so that no vector straddles two."""
    spare: np.ndarray = np.zeros(prod(shape) + LANES, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][: prod(shape)].reshape(shape)


class Vector(types.Type):
    def __init__(self, lanes: int, bits: int = 32) -> None:
        self.lanes, self.bits = lanes, bits
        self.llvm = ir.VectorType(ir.IntType(bits), lanes)
        super().__init__(f"Vector({lanes}, {bits})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(I32, len(values)), values)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return builder.shuffle_vector(one, one, _indices([0] * lanes))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _lanewise(function: Any, build: Callable[..., Any], *operand_lists: tuple[Any, ...]) -> None:
    """Define `function` for each list of operand types, as `build` on LLVM vectors."""

    def result(*operands: Any) -> Vector | None:
        vectors = {operand for operand in operands if isinstance(operand, Vector)}
        known = all(isinstance(operand, Vector | types.Integer) for operand in operands)
        return vectors.pop() if len(vectors) == 1 and known else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        lane = types.Integer.from_bitwidth(vector.bits)
        operands = [
            value
            if kind == vector
            else _repeat(builder, context.cast(builder, value, kind, lane), vector.lanes)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return build(builder, *operands)

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(function)(lambda _: typers[len(operand_lists[0])])
    for operands in operand_lists:
        lower_builtin(function, *operands)(lower)


def where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where `mask` is not zero."""


def minimum(a: Any, b: Any) -> Any:
    """The smaller in each lane."""


def maximum(a: Any, b: Any) -> Any:
    """The larger in each lane."""


def quotient(a: Any, b: Any) -> Any:
    """`a / b` rounded towards zero, for `b > 0` and both below 2⁵²."""


def root(a: Any) -> Any:
    """The square root rounded down, for `0 <= a < 2⁵²`."""


def logarithm(a: Any) -> Any:
    """`256 * log2(a)` along straight lines between powers of two, rounded down, for `0 < a <= 2²⁴`."""


def _logarithm(builder: Any, a: Any) -> Any:
    # Such numbers are exact as floats, whose exponent and leading bits are this logarithm.
    bits = builder.bitcast(builder.sitofp(a, ir.VectorType(ir.FloatType(), a.type.count)), a.type)
    return builder.sub(builder.lshr(bits, a.type([15] * a.type.count)), a.type([127 << 8] * a.type.count))


def _converts_slowly(vector: Any) -> bool:
    """Before AVX-512, x86 converts between doubles and signed 64-bit integers one lane at a time."""
    return vector.type.element.width == 64 and PATH in ("avx2", "avxvnni")


def _doubles(builder: Any, vector: Any) -> Any:
    """CPUs have no vector division of integers. Below 2⁵², IEEE doubles give the exact integer result."""
    lanes = vector.type.count
    doubles = ir.VectorType(ir.DoubleType(), lanes)
    if not _converts_slowly(vector):
        return builder.sitofp(vector, doubles)
    top = doubles([2.0**52] * lanes)  # The fraction bits of 2⁵² + n are n, unless it is negative.
    return builder.fsub(builder.bitcast(builder.or_(vector, builder.bitcast(top, vector.type)), doubles), top)


def _whole(builder: Any, doubles: Any, like: Any) -> Any:
    """The reverse of `_doubles`, rounding towards zero."""
    if not _converts_slowly(like):
        return builder.fptosi(doubles, like.type)
    lanes = like.type.count
    whole = _call(builder, f"llvm.trunc.v{lanes}f64", doubles.type, doubles)
    raised = builder.fadd(whole, doubles.type([2.0**52] * lanes))
    return builder.and_(builder.bitcast(raised, like.type), like.type([2**52 - 1] * lanes))


def _quotient(builder: Any, a: Any, b: Any) -> Any:
    def divided(a: Any) -> Any:
        return _whole(builder, builder.fdiv(_doubles(builder, a), _doubles(builder, b)), a)

    if not _converts_slowly(a):
        return divided(a)
    sign = builder.sext(builder.icmp_signed("<", a, a.type(None)), a.type)
    return builder.sub(builder.xor(divided(builder.sub(builder.xor(a, sign), sign)), sign), sign)


def _root(builder: Any, a: Any) -> Any:
    doubles = _doubles(builder, a)
    return _whole(builder, _call(builder, f"llvm.sqrt.v{a.type.count}f64", doubles.type, doubles), a)


def _define_operators() -> None:
    pairs = (Vector, Vector), (Vector, types.Integer), (types.Integer, Vector)
    arithmetic = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
    for name, instruction in (arithmetic | {"lshift": "shl", "rshift": "ashr"}).items():
        for dunder in f"__{name}__", f"__i{name}__":
            _lanewise(getattr(operator, dunder), getattr(ir.IRBuilder, instruction), *pairs)
    # A comparison gives 1 or 0 in each lane.
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _lanewise(
            getattr(operator, name), lambda b, x, y, s=sign: b.zext(b.icmp_signed(s, x, y), x.type), *pairs
        )
    for function, sign in (minimum, "<"), (maximum, ">"):
        _lanewise(function, lambda b, x, y, s=sign: b.select(b.icmp_signed(s, x, y), x, y), *pairs)
    _lanewise(quotient, _quotient, *pairs)
    _lanewise(root, _root, (Vector,))
    _lanewise(logarithm, _logarithm, (Vector,))
    _lanewise(operator.neg, lambda b, x: b.sub(x.type(None), x), (Vector,))
    _lanewise(
        abs, lambda b, x: b.select(b.icmp_signed("<", x, x.type(None)), b.sub(x.type(None), x), x), (Vector,)
    )
    _lanewise(
        where,
        lambda b, mask, x, y: b.select(b.icmp_signed("!=", mask, mask.type(None)), x, y),
        (Vector, types.Any, types.Any),
    )


_define_operators()


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _loader(lanes: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        vector = Vector(lanes, max(32, array.dtype.bitwidth))
        stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), lanes)

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            address = _address(context, builder, array, values[0], values[1], stored)
            return builder.zext(builder.load(address, typ=stored, align=1), vector.llvm)

        return vector(array, types.intp), build

    return load


# Consecutive elements of a contiguous array, from a flat index. Narrow ones must be unsigned.
load, load_tile = _loader(LANES), _loader(TILE)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes, cut to the array's type, at a flat index of a contiguous array."""
    stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), vector.lanes)

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], stored)
        builder.store(builder.trunc(values[2], stored), address, align=1)

    return types.none(array, types.intp, vector), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the element at a flat index into the cache. Any index is harmless."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.none(array, types.intp), build


def _resizer(bits: int, instruction: Any) -> Any:
    @intrinsic
    def resize(_: Any, vector: Any) -> Any:
        result = Vector(vector.lanes, bits)
        return result(vector), lambda _, builder, __, values: instruction(builder, values[0], result.llvm)

    return resize


wide, narrow = _resizer(64, ir.IRBuilder.sext), _resizer(32, ir.IRBuilder.trunc)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the 32-bit lanes."""
    name = f"llvm.vector.reduce.add.v{vector.lanes}i32"
    return types.int32(vector), lambda _, builder, __, values: _call(builder, name, I32, values[0])


@intrinsic
def any_lane(_: Any, vector: Any) -> Any:
    """Whether some lane is not zero."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        mask = builder.icmp_signed("!=", values[0], vector.llvm(None))
        return _call(builder, f"llvm.vector.reduce.or.v{vector.lanes}i1", ir.IntType(1), mask)

    return types.boolean(vector), build


@intrinsic
def count_lanes(_: Any, vector: Any) -> Any:
    """How many lanes are not zero."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        mask = builder.icmp_signed("!=", values[0], vector.llvm(None))
        return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(vector.lanes))), ir.IntType(64))

    return types.int64(vector), build


def _native_dot(builder: Any, path: str, sums: Any, inputs: Any, weights: Any) -> Any:
    lanes = sums.type.count
    as_bytes = [builder.bitcast(operand, ir.VectorType(I8, 4 * lanes)) for operand in (inputs, weights)]
    if path.endswith("vnni"):
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", sums.type, sums, *as_bytes)
    if path == "neon":
        # Spelled out, since LLVM refuses its own intrinsic on any processor whose name it does not know.
        binding.initialize_native_asmparser()
        signature = ir.FunctionType(sums.type, [sums.type, *(operand.type for operand in as_bytes)])
        code = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"
        return builder.asm(signature, code, "=w,0,w,w", [sums, *as_bytes], side_effect=False)
    halves = ir.VectorType(I16, 2 * lanes)
    if path == "avx2":
        pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", halves, *as_bytes)
        return builder.bitcast(builder.add(builder.bitcast(sums, halves), pairs), sums.type)
    x, w = (builder.bitcast(operand, halves) for operand in (inputs, weights))
    eight = halves([8] * 2 * lanes)
    even = builder.mul(builder.and_(x, halves([255] * 2 * lanes)), builder.ashr(builder.shl(w, eight), eight))
    odd = builder.mul(builder.lshr(x, eight), builder.ashr(w, eight))
    return builder.bitcast(builder.add(builder.bitcast(sums, halves), builder.add(even, odd)), sums.type)


def _by_register(builder: Any, path: str, native: Callable[..., Any], *vectors: Any) -> Any:
    """Apply `native` to each of a path's registers in turn, and join the results again."""
    lanes, parts = {"avx512vnni": 16, "avxvnni": 8, "avx2": 8}.get(path, 4), []
    for start in range(0, vectors[0].type.count, lanes):
        own = _indices(range(start, start + lanes))
        parts.append(native(builder, *(builder.shuffle_vector(vector, vector, own) for vector in vectors)))
    while len(parts) > 1:
        both = _indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def build_dot(builder: Any, path: str, sums: Any, inputs: Any, word: Any) -> Any:
    """The IR of `dot` on a vector path."""

    def native(builder: Any, sums: Any, inputs: Any) -> Any:
        return _native_dot(builder, path, sums, inputs, _repeat(builder, word, sums.type.count))

    return _by_register(builder, path, native, sums, inputs)


@intrinsic
def dot(_: Any, sums: Any, inputs: Any, word: Any) -> Any:
    """Add to each lane the product of its four bytes (0 to 127) with the four signed bytes of `word`.

    A run of these starts from `opened(sums)` and ends with `closed`. With HALVES, the run's products of the
    lower two bytes must add up to 16 bits at most, and so must those of the upper two.
    """
    return sums(sums, inputs, types.int32), lambda _, builder, __, values: build_dot(builder, PATH, *values)


@intrinsic
def _both_halves(_: Any, vector: Any) -> Any:
    """The sum of each lane's two signed halves."""

    def native(builder: Any, run: Any) -> Any:
        if PATH == "avx2":
            halves = ir.VectorType(I16, 16)
            return _call(
                builder, "llvm.x86.avx2.pmadd.wd", run.type, builder.bitcast(run, halves), halves([1] * 16)
            )
        sixteen = run.type([16] * run.type.count)
        return builder.add(builder.ashr(builder.shl(run, sixteen), sixteen), builder.ashr(run, sixteen))

    return vector(vector), lambda _, builder, __, values: _by_register(builder, PATH, native, *values)


@inlined
def opened(sums: Any) -> Any:
    return sums & 0 if HALVES else sums


@inlined
def closed(sums: Any, run: Any) -> Any:
    return sums + _both_halves(run) if HALVES else run


@inlined
def clip(a: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(a, low), high)


@inlined
def pack(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors, each clipped to 0..127, as the four bytes of each lane."""
    a, b = minimum(maximum(a, 0), 127), minimum(maximum(b, 0), 127)
    return a | b << 8 | minimum(maximum(c, 0), 127) << 16 | minimum(maximum(d, 0), 127) << 24
