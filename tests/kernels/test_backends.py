"""One suite for every backend. Where JAX has an accelerator, XLA and Pallas run on it."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest

from hybridinr_jax.kernels import BACKENDS, autotune, backends, hashing, pallas_layers, xla
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.known_answer import Definition, Question, extreme_program, known_answer
from hybridinr_jax.kernels.pallas_conv import WIDEST, Target
from hybridinr_jax.kernels.program import (
    BIAS_LIMIT,
    LOGIT,
    SIGNED,
    WEIGHT_LIMIT,
    Conv,
    Emit,
    Input,
    Program,
    limit_of,
)


@pytest.fixture(params=[*BACKENDS, "pallas as on a TPU"])
def create(request):
    if request.param in BACKENDS:
        return lambda program: backends.create(request.param, program)
    return lambda program: pallas_layers.backend(program, Target("tpu", interpret=True))


def agrees(backend, program, question):
    return question.is_answered(backend, question.encode(Definition(program)))


@pytest.mark.parametrize("nodes", [1, 63, 64, 65, 256])
def test_any_number_of_nodes(create, nodes):
    program = extreme_program(seed=nodes)
    assert agrees(create(program), program, Question.random(program, nodes, seed=nodes))


@pytest.mark.parametrize("weight", [WEIGHT_LIMIT, -WEIGHT_LIMIT, 0])
@pytest.mark.parametrize("bias", [BIAS_LIMIT, -BIAS_LIMIT])
def test_every_weight_and_input_at_a_limit(create, weight, bias):
    program = extreme_program()
    tensors = {name: np.full_like(t, weight if t.ndim == 2 else bias) for name, t in program.tensors.items()}
    program = Program(program.ops, tensors)
    question = Question.random(program, 100)
    for node, byte in enumerate(SIGNED):
        question.context[:, node] = np.full(4, byte, np.int8).view(np.int32)
        question.neighbours[node] = node
    assert agrees(create(program), program, question)


def gathering_program(width, weight):
    """One logit from all 27 neighbours' inputs, shifted so far that its sum shows unclipped."""
    tensors = {"weight": weight.astype(np.int16), "bias": np.zeros(1, np.int16)}
    layer = Conv((0,), "weight", "bias", 27, 0, 1, 15, LOGIT)
    return Program((Input("numbers", width, bits=False), layer, *[Emit((1,))] * 8), tensors)


@pytest.mark.parametrize("sign", [1, -1])
def test_large_sums_do_not_saturate(create, sign):
    program = gathering_program(100, np.full((2700, 1), sign * WEIGHT_LIMIT))
    question = Question.random(program, 100)
    question.context[:], question.neighbours[:50] = 0x3F3F3F3F, 0
    assert agrees(create(program), program, question)


def test_pallas_leaves_a_layer_that_is_too_wide_to_xla():
    width = WIDEST + 1
    program = gathering_program(width, np.random.default_rng(0).integers(-127, 128, (27 * width, 1)))
    assert agrees(backends.create("pallas", program), program, Question.random(program, 20))


def test_xla_gathers_a_large_stage_in_parts():
    program = gathering_program(3, np.random.default_rng(0).integers(-127, 128, (81, 1)))
    program = Program((program.ops[0], replace(program.ops[1], shift=7), *program.ops[2:]), program.tensors)
    assert agrees(xla.Backend(program), program, Question.random(program, xla.GATHERED_ROWS + 1))


def test_the_known_answer_depends_on_every_tensor():
    program, question, answer = known_answer()
    for name, tensor in program.tensors.items():
        nudged = (tensor - np.sign(tensor) * (1 if tensor.ndim == 2 else 64)).clip(max=limit_of(tensor))
        other = Program(program.ops, program.tensors | {name: nudged})
        assert question.encode(Definition(other)) != answer, name


def test_new_weights_and_sizes_compile_nothing():
    first = extreme_program(1)
    Question.random(first, 10).encode(xla.Backend(first))
    compiled = [segment._cache_size() for _, segment in xla.segments(first.ops, first.inputs, xla.Layers())]
    second = extreme_program(2)
    Question.random(second, 200).encode(xla.Backend(second))
    assert compiled == [
        segment._cache_size() for _, segment in xla.segments(second.ops, second.inputs, xla.Layers())
    ]


def queue_up(backend, pool, calls):
    """Hold the device until every call waits for it."""
    with backend.turn:
        futures = [pool.submit(*call) for call in calls]
        while len(backend.waiting) < len(calls):
            time.sleep(0.001)
    return futures


def test_stages_of_several_frames_share_a_batch_and_keep_their_bytes(monkeypatch):
    program = extreme_program()
    backend, batches = xla.Backend(program), []
    together = backend.code_together
    monkeypatch.setattr(
        backend, "code_together", lambda stages: batches.append(len(stages)) or together(stages)
    )
    *encoded, decoded = (Question.random(program, nodes, seed=nodes) for nodes in (1, 70, 30, 100))
    calls = [(question.encode, backend) for question in encoded]
    with ThreadPoolExecutor(4) as pool:
        futures = queue_up(
            backend, pool, [*calls, (decoded.decode, backend, decoded.encode(Definition(program)))]
        )
    *payloads, codes = (future.result() for future in futures)
    assert batches == [4]
    assert payloads == [question.encode(Definition(program)) for question in encoded]
    assert np.array_equal(codes, decoded.codes)


@pytest.mark.parametrize("as_cells", [(True, True, True), (True, False, True)])
def test_stages_that_give_the_same_cells_do_not_see_each_other(as_cells):
    program, calls, answers = extreme_program(), [], []
    backend = xla.Backend(program)
    for nodes, hashed in zip((70, 30, 100), as_cells, strict=True):
        cells = autotune.rolling_surface(nodes)
        inherited = np.minimum(np.asarray(hashing.kernel_map(cells))[:nodes], nodes)
        question = replace(Question.random(program, nodes, seed=nodes), neighbours=inherited)
        answers.append(question.encode(Definition(program)))
        calls.append(((replace(question, neighbours=cells) if hashed else question).encode, backend))
    with ThreadPoolExecutor(3) as pool:
        assert [future.result() for future in queue_up(backend, pool, calls)] == answers


def test_a_failure_reaches_every_stage_of_its_batch(monkeypatch):
    program, question, answer = known_answer()
    backend = xla.Backend(program)
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(Coder, "code", lambda *_: 1 / 0)
        futures = queue_up(backend, pool, [(question.encode, backend)] * 2)
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures)
    assert question.is_answered(backend, answer)


@pytest.mark.skipif(any(map(backends.find_spec, backends.PLUGINS)), reason="JAX has a plugin here")
def test_auto_imports_no_jax_without_a_plugin():
    script = """
import sys
from hybridinr_jax.kernels import BACKENDS, backends, cpu, known_answer
assert isinstance(backends.create("auto", known_answer.extreme_program()), cpu.Backend)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_fused_layers_lower(absent):
    program, layers, values = extreme_program(), pallas_layers.Layers(absent.target), {}
    question, kernels = Question.random(program, 1024), []
    nodes = question.context, question.neighbours.view(np.int32), question.codes
    for span, segment in xla.segments(program.ops, program.inputs, layers)[:3]:  # these hold every kind of op
        own = xla.parameters_of(program, span, layers)
        kernels.append(absent.kernels_in(segment, own, values, *nodes))
        values |= jax.eval_shape(segment, own, values, *nodes)[1]
    assert kernels == [2, 1, 1]  # for seven layers
