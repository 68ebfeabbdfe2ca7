"""The CPU's vector paths: each that this machine can run is run, and the others are compiled."""

import math
import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest
from llvmlite import binding, ir
from numba.core.codegen import CPUCodegen

from hybridinr_jax.kernels import vector
from hybridinr_jax.kernels.processor import has_arm_dot_product

HOST = binding.get_host_cpu_features() | {"dotprod": has_arm_dot_product()}
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# A path's triple, the features that force it, and the instruction that it is there for.
PATHS = {
    "avx512vnni": (X86, "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vnni", r"vpdpbusd\s.*zmm"),
    "avxvnni": (X86, "+avx2,+avxvnni", r"\{vex\}\s+vpdpbusd\s.*ymm"),
    "avx2": (X86, "+avx2", r"vpmaddubsw\s.*ymm"),
    "neon": (ARM, "+neon,+dotprod", r"sdot\s"),
    "plain": (binding.get_process_triple(), "", r"mul"),
}
CHECK = """
from hybridinr_jax.kernels import cpu, vector
from hybridinr_jax.kernels.known_answer import Definition, Question, extreme_program
from hybridinr_jax.kernels.program import Program
for seed in range(4):
    program = extreme_program(seed)
    if seed > 1:  # every product as large as it can be
        weights = {name: 0 * t + (127, -127)[seed - 2] for name, t in program.tensors.items() if t.ndim == 2}
        program = Program(program.ops, program.tensors | weights)
    question = Question.random(program, 200, seed)
    assert question.is_answered(cpu.Backend(program), question.encode(Definition(program)))
print(vector.PATH)
"""


@pytest.mark.parametrize("path", [path for path in PATHS if path != vector.PATH])
def test_a_forced_path_gives_the_same_bytes(path):
    features = PATHS[path][1]
    if not all(HOST.get(feature[1:]) for feature in features.split(",") if feature):
        pytest.skip(f"this CPU cannot run {path}")
    forced = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    ran = subprocess.run([sys.executable, "-c", CHECK], env=forced, capture_output=True, text=True)
    assert ran.stdout.strip() == path, ran.stderr


@pytest.mark.parametrize(
    ("has_it", "forced", "path"), [(True, None, "neon"), (False, None, "plain"), (True, "+neon", "plain")]
)
def test_arm_takes_the_dot_product_that_llvm_does_not_list(monkeypatch, has_it, forced, path):
    monkeypatch.setattr(CPUCodegen, "magic_tuple", lambda _: (ARM, "generic", forced or "+neon,+crc"))
    monkeypatch.setattr(vector.config, "CPU_FEATURES", forced)
    monkeypatch.setattr(vector, "has_arm_dot_product", lambda: has_it)
    assert vector._vector_path() == path


def test_wide_quotients_and_roots_are_exact():
    @numba.njit
    def both(a, b, out):
        for i in range(0, len(a), vector.LANES):
            vector.store(out, i, vector.quotient(vector.load(a, i), vector.load(b, i)))
            vector.store(out, len(a) + i, vector.root(abs(vector.load(a, i))))

    rng = np.random.default_rng(0)
    a, b = rng.integers(2**52 - 1, size=(2, 4096)) >> rng.integers(53, size=(2, 4096))
    a[:8], b[:8] = [2**52 - 1, 2**52 - 1, (2**26 - 1) ** 2 - 1, (2**26 - 1) ** 2, 0, 0, 1, 1], 0
    a[::2] *= -1
    both(a, b + 1, out := np.empty((2, len(a)), np.int64))
    assert np.array_equal(out[0], np.sign(a) * (abs(a) // (b + 1)))
    assert out[1].tolist() == [math.isqrt(number) for number in abs(a).tolist()]


@pytest.mark.parametrize("path", PATHS)
def test_a_path_compiles_to_its_instruction(path):
    triple, features, instruction = PATHS[path]
    if path == "neon" and not has_arm_dot_product():
        pytest.skip("llvmlite assembles only for its own processor; tests/machines/arm.sh emulates one")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    module, lanes = ir.Module(), ir.VectorType(vector.I32, vector.LANES)
    function = ir.Function(module, ir.FunctionType(lanes, [lanes, lanes, vector.I32]), "dot")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(vector.build_dot(builder, path, *function.args))
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    assert re.search(instruction, machine.emit_assembly(parsed))
