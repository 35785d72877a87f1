"""What each stage achieves, on a step that is written here in plain NumPy."""

import gc
import weakref

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.compiler.emit.module import write_module
from layerkit.compiler.runtime import jit
from layerkit.compiler.schedule.plan import make_plan
from layerkit.compiler.target import Target, current_target
from layerkit.program.program import UnsupportedError
from layerkit.program.simplify import simplify

from .guarded import loop_for, run_natively
from .test_against_numpy import compare

AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32)
NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16, 32)


def step(x, w1, w2):
    h = np.tanh(x @ w1)
    dy = h @ w2 - 1
    dh = (dy @ w2.T) * (1 - h * h)
    dh @ w1.T  # nothing needs the gradient for x
    w2 -= 0.1 * (h.T @ dy)
    w1 -= 0.1 * (x.T @ dh)
    return []


def loop(rows, inputs=48, hidden=64, outputs=32):
    shapes = (rows, inputs), (inputs, hidden), (hidden, outputs)
    return loop_for(step, [np.zeros(shape, np.float32) for shape in shapes], many_steps=True)


def kernels(plan):
    return [kernel for phase in plan.phases for kernel in phase.kernels]


def test_simplify_drops_repeats_and_neutral_operations():
    def wasteful(x):
        return [(np.zeros_like(x) + np.exp(x)[:, None][:, 0] * 1) * np.exp(x) ** 1]

    program = simplify(loop_for(wasteful, [np.zeros(3)]).program)
    assert [node.op for node in program.nodes() if node.args] == ["exp", "multiply"]
    assert "v3: float64[3] = multiply(v2, v2)" in str(program)


def test_a_step_is_one_kernel_for_each_product():
    plan = make_plan(loop(16), AVX512)
    work = [kernel for kernel in kernels(plan) if not kernel.transposes]
    assert [kernel.term is not None for kernel in work] == [True] * 5
    assert "reduced = add of" in str(plan)


def test_a_narrow_layer_is_laid_out_along_the_batch():
    plan = make_plan(loop(64, hidden=3, outputs=2), AVX512)
    (first,) = (kernel for kernel in kernels(plan) if kernel.extents == (64, 3, 48))
    assert first.tiling.lane == 0


def test_a_large_batch_keeps_activations_for_one_block_only():
    plan = make_plan(loop(10_000), AVX512)
    assert plan.phases[0].threaded or plan.phases[1].threaded
    activations = [buffer for buffer in plan.arena.offsets if 10_000 in buffer.shape]
    assert activations
    assert all(buffer.layout.size <= 256 * 64 for buffer in activations)


def test_tasks_that_all_read_a_prepared_batch_each_prepare_it():
    def scaled_step(x, w):
        x = x * 0.5
        w -= x.T @ np.floor(x @ w)
        return []

    rng = np.random.default_rng(0)
    arrays = [rng.integers(-2, 3, shape).astype(np.float32) for shape in ((16, 600), (600, 256))]
    plan = make_plan(loop_for(scaled_step, arrays, many_steps=True), AVX512)
    assert any(phase.threaded and phase.kernels[0] not in phase.split for phase in plan.phases)
    actual = run_natively(scaled_step, arrays, many_steps=True)
    scaled_step(*arrays)
    np.testing.assert_equal(actual, arrays)


def test_a_write_that_numpy_may_or_may_not_share_is_refused():
    def ambiguous(x):
        x.reshape(-1)[0] = 1
        return [x]

    with pytest.raises(UnsupportedError, match="may share memory"):
        run_natively(ambiguous, [np.zeros((2, 3))])


@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])
def test_older_processors(cpu, monkeypatch):
    from llvmlite import binding

    if not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this machine cannot run that code")
    monkeypatch.setenv("LAYERKIT_CPU", cpu)
    for seed in range(40):
        compare(seed, moves=8, many_steps=seed % 2 == 0)


def test_machine_code_in_a_reference_cycle_is_freed():
    for _ in range(3):
        code = jit.MachineCode(write_module(make_plan(loop(2), target := current_target())), target)
        code.itself, alive = code, weakref.ref(code._engine)
        del code
        gc.collect()
        assert alive() is None or alive().closed


def test_code_for_arm_uses_its_vector_multiply_add():
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        jit.target_machine(NEON)
    except RuntimeError:
        pytest.skip("this llvmlite was built without AArch64")
    assert "fmla" in jit.assembly(write_module(make_plan(loop(2000), NEON)), NEON)


@pytest.mark.parametrize(
    "make",
    [lambda n: layers.Conv1D(8, n), layers.MaxPooling1D, lambda n: layers.MaxPooling1D(n, 3)],
)
def test_the_program_does_not_grow_with_a_windows_taps(make):
    def lines(taps):
        model = lk.Sequential([lk.Input((2048, 2)), layers.Dense(3), make(taps)])
        model.compile("sgd", "mse")
        x = np.zeros((2, 2048, 2), np.float32)
        return model.explain(x, model(x), batch_size=2, stage="trace").count("\n")

    assert lines(1024) == lines(8)


def test_plans_use_the_cores_that_there_are():
    def step(w, v, x):
        hidden = np.tanh(x @ w)
        v -= hidden.T @ np.tanh(hidden @ v)
        return [hidden.sum()]

    loop = loop_for(
        step, [np.zeros(shape, np.float32) for shape in [(1024, 1024)] * 2 + [(256, 1024)]]
    )
    for threads in 2, 8, 16:
        assert make_plan(loop, AVX512, threads).speedup(threads) > 0.65 * threads


def test_threads_are_timed_on_arm():
    def step(w, x):
        return [np.tanh(x @ w)]

    plan = make_plan(loop_for(step, [np.zeros((128, 128), np.float32)] * 2), NEON)
    pytest.importorskip("llvmlite.binding").initialize_all_targets()
    pytest.importorskip("llvmlite.binding").initialize_all_asmprinters()
    assert "cntvct_el0" in jit.assembly(write_module(plan), NEON).lower()
