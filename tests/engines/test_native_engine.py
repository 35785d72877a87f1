"""The native engine gives the NumPy engine's results, or says why it cannot run."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerkit as lk
from layerkit import layers
from layerkit.compiler.runtime import executable as runtime
from tests.samples import Gain

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2000, 5), np.float32), RNG.standard_normal((2000, 2), np.float32)
FACTOR = 2.0


class Apply(layers.Layer):
    """Applies a function of (layer, x), and passes gradients straight through."""

    def __init__(self, function):
        super().__init__(name="suspect")
        self.function = function
        self.calls, self.log, self.table = 0, [], np.ones(5, np.float32)

    def forward(self, x, training=False):
        return self.function(self, x)

    def backward(self, dy):
        return dy


def model_with(*middle, engine, optimizer="adam"):
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input((5,)), layers.Dense(5), *middle, layers.Dense(2)])
    model.compile(optimizer, "mse", engine=engine)
    return model


def assert_close_weights(one, other, tolerance):
    for a, b in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


@pytest.fixture
def compilations(monkeypatch):
    made, make = [], runtime.Executable
    monkeypatch.setattr(runtime, "_KEPT", type(runtime._KEPT)())
    monkeypatch.setattr(runtime, "Executable", lambda *args: made.append(1) or make(*args))
    return made


ENDINGS = {
    "mse": (None, lambda rng, rows, units: rng.standard_normal((rows, units))),
    "binary_crossentropy": (
        "sigmoid",
        lambda rng, rows, units: rng.integers(2, size=(rows, units)),
    ),
    "categorical_crossentropy": (
        "softmax",
        lambda rng, rows, units: rng.dirichlet([1] * units, rows),
    ),
    "sparse_categorical_crossentropy": (
        "softmax",
        lambda rng, rows, units: rng.integers(units, size=rows),
    ),
}
WIDTHS = st.sampled_from([1, 2, 3, 10, 16, 17, 33, 64, 70, 150])


@given(
    widths=st.lists(WIDTHS, min_size=2, max_size=4),
    activation=st.sampled_from(["sigmoid", "tanh", "relu", "softmax", "gelu"]),
    loss=st.sampled_from(list(ENDINGS)),
    batch_size=st.sampled_from([1, 2, 7, 16, 32, 65, 300, 1100]),
    batches=st.floats(1, 3.9),
    dtype=st.sampled_from(["float32", "float64"]),
    regularized=st.booleans(),
)
def test_both_engines_reach_the_same_weights(
    widths, activation, loss, batch_size, batches, dtype, regularized
):
    rng, rows, units = np.random.default_rng(0), int(batches * batch_size), widths[-1] + 1
    ending, make_targets = ENDINGS[loss]
    x, y = rng.standard_normal((rows, widths[0])), make_targets(rng, rows, units)
    trained = []
    for engine in ("numpy", "native"):
        lk.utils.set_random_seed(1)
        hidden = []
        for width in widths[1:-1]:
            hidden += [layers.Dense(width, activation), *[layers.Dropout(0.2)] * regularized]
        model = lk.Sequential(
            [lk.Input(widths[:1]), *hidden, layers.Dense(units, ending)], dtype=dtype
        )
        # With its usual epsilon, Adam would turn the rounding in a zero gradient into a full step.
        optimizer = (
            lk.optimizers.Adam(0.01, epsilon=1e-2) if regularized else lk.optimizers.SGD(0.01)
        )
        model.compile(optimizer, loss, engine=engine)
        model.fit(x, y, batch_size, epochs=2, verbose=0)
        assert model.engine == engine
        trained.append(model)
    tolerance = 100 * np.finfo(dtype).eps
    assert_close_weights(*trained, tolerance)
    losses = [model.history.history["loss"] for model in trained]
    np.testing.assert_allclose(*losses, rtol=tolerance)


def test_a_users_layer_compiles_with_no_further_code():
    models = [model_with(Gain(), engine=engine) for engine in ("numpy", "native")]
    for model in models:
        model.fit(X[:100], Y[:100], epochs=3, verbose=0)
    assert models[1].engine == "native"
    assert not np.allclose(models[1].layers[1].gain.value, 1)
    assert_close_weights(*models, 1e-5)


def count_calls(layer, x):
    layer.calls += 1
    return x


def keep_log(layer, x):
    layer.log.append(x.mean())
    return x


def count_in_array(layer, x):
    layer.table += 1
    return x


def use_scratch(layer, x):
    scratch = np.zeros(x.shape, x.dtype)
    scratch[:] = x
    return scratch


UNCOMPILABLE = [
    (lambda layer, x: x if x.max() > 0 else -x, "branches on an array's values"),
    (lambda layer, x: np.sort(x), "calls np.sort"),
    (lambda layer, x: x / float(abs(x).max() + 1), "into a Python number"),
    (lambda layer, x: x * (np.random.rand(5) < 2 * np.random.rand()) + np.random.rand(), "random"),  # noqa: NPY002
    (use_scratch, "into an ordinary array"),
    (count_calls, "keeps state in Python"),
    (keep_log, "keeps state in Python"),
    (count_in_array, "keeps state in Python"),
]


@pytest.mark.parametrize(("function", "cause"), UNCOMPILABLE)
def test_what_cannot_compile_is_named(function, cause):
    message = f"Apply 'suspect' cannot be compiled: .*{cause}"
    with pytest.raises(lk.CompileError, match=message):
        model_with(Apply(function), engine="native").fit(X, Y, verbose=0)

    model = model_with(Apply(function), engine="auto")
    with pytest.warns(lk.CompileWarning, match=message) as caught:
        model.fit(X, Y, batch_size=4, epochs=2, validation_split=0.2, verbose=0)
        model.predict(X)
    assert model.engine == "numpy"
    assert len(caught) == 1


@pytest.mark.parametrize("function", [count_calls, keep_log, count_in_array])
def test_a_failed_trace_leaves_no_mark(function):
    kept = []
    for engine in ("numpy", "auto"):
        layer = Apply(function)
        with warnings.catch_warnings(action="ignore"):
            model_with(layer, engine=engine).fit(X, Y, batch_size=4, verbose=0)
        kept.append((layer.calls, layer.log, layer.table.tolist()))
    assert kept[0] == kept[1]


def test_whatever_a_users_layer_reads_takes_effect_at_the_next_call(monkeypatch):
    layer = Apply(lambda layer, x: x * layer.table * FACTOR + len(layer.log))
    model = lk.Sequential([lk.Input((5,)), layer])
    model.compile(loss="mse", engine="native")
    np.testing.assert_array_equal(model.predict(X), 2 * X)
    layer.table[:] = 2
    np.testing.assert_array_equal(model.predict(X), 4 * X)
    monkeypatch.setitem(globals(), "FACTOR", 4.0)
    np.testing.assert_array_equal(model.predict(X), 8 * X)
    layer.log.append(0)
    np.testing.assert_array_equal(model.predict(X), 8 * X + 1)


def test_changes_to_a_built_in_layer_take_effect_at_the_next_call(monkeypatch):
    model = lk.Sequential([lk.Input((5,)), relu := layers.ReLU()])
    for _ in range(3):
        np.testing.assert_array_equal(model.predict(X[:1]), np.maximum(X[:1], 0))
    relu.max_value = 0.5
    np.testing.assert_array_equal(model.predict(X[:1]), np.clip(X[:1], 0, 0.5))
    monkeypatch.setattr(layers.ReLU, "forward", lambda self, x, training=False: -x)
    np.testing.assert_array_equal(model.predict(X[:1]), -X[:1])
    assert model.engine == "native"


def test_a_callback_can_change_a_layer_between_epochs():
    models = [model_with(layers.Dropout(0.1, seed=0), engine=e) for e in ("numpy", "native")]
    for model in models:

        def change(epoch, logs, model=model):
            model.layers[1].rate += 0.2
            model.layers[0].kernel.trainable = epoch % 2 == 1

        callback = lk.callbacks.LambdaCallback(on_epoch_end=change)
        model.fit(X[:64], Y[:64], epochs=3, callbacks=[callback], verbose=0)
    assert_close_weights(*models, 1e-5)


def test_rate_weights_and_row_count_do_not_recompile(compilations):
    model = model_with(layers.Dropout(0.1), Gain(), engine="native")
    model.fit(X[:128], Y[:128], verbose=0)
    for rows in (1, 8, 64, 1024):
        model.predict(X[:rows])
    before = len(compilations)
    model.optimizer.learning_rate = 0.5
    model.set_weights([weight / 2 for weight in model.get_weights()])
    model.fit(X[:640], Y[:640], verbose=0)
    for rows in (2, 9, 63, 65, 1000, 1999):
        np.testing.assert_allclose(model.predict(X[:rows]), model(X[:rows]), rtol=1e-4, atol=1e-4)
    assert len(compilations) == before == 5


@pytest.mark.parametrize(
    "function",
    [
        lambda layer, x: x - x.mean(axis=0),
        lambda layer, x: x / len(x),
        lambda layer, x: x[::-1],
        lambda layer, x: x + np.arange(len(x), dtype=x.dtype)[:, None],
    ],
)
def test_a_layer_that_depends_on_the_batch_sees_the_batches_that_were_asked_for(function):
    models = [model_with(Apply(function), engine=engine) for engine in ("numpy", "native")]
    outputs = [model.predict(X[:100], batch_size=30) for model in models]
    np.testing.assert_allclose(*outputs, rtol=1e-5, atol=1e-5)


def test_repeated_evaluation_compiles_only_its_full_batches(compilations):
    model, reference = model_with(engine="auto"), model_with(engine="numpy")
    for rows in range(2000, 512, -2):
        ours, expected = (m.evaluate(X[:rows], Y[:rows], verbose=0) for m in (model, reference))
        assert ours == pytest.approx(expected, rel=1e-5)
    assert model.engine == "native"
    assert len(compilations) <= 3


def test_another_schedule_or_weight_decay_does_not_recompile(compilations):
    for rate, decay in ((0.01, 0.1), (0.02, 0.5)):
        models = []
        for engine in ("numpy", "native"):
            schedule = lk.optimizers.schedules.CosineDecay(rate, decay_steps=int(1 / rate))
            models.append(model_with(engine=engine, optimizer=lk.optimizers.AdamW(schedule, decay)))
            models[-1].fit(X[:320], Y[:320], verbose=0)
        assert_close_weights(*models, 1e-5)
    assert len(compilations) == 1


def test_an_index_out_of_range_is_an_error_on_both_engines(engine):
    layer = Apply(lambda layer, x: np.take_along_axis(x, (x > 2).astype(int) * 10**9, axis=1))
    model = model_with(layer, engine=engine)
    before = model.get_weights()
    with pytest.raises(IndexError):
        model.fit(X, Y, verbose=0)
    with pytest.raises(IndexError):
        model.predict(X)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.hstack([x, x])[:, :5],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int8),
        lambda x: np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
)
def test_any_arrangement_in_memory_gives_the_same_result(arrange, monkeypatch):
    monkeypatch.setattr("layerkit.engines.native_engine.CHUNK_BYTES", 4000)
    x = np.rint(X[:1500])
    plain, other = model_with(engine="native"), model_with(engine="native")
    plain.fit(x, Y[:1500], epochs=2, verbose=0)
    other.fit(arrange(x), Y[:1500], epochs=2, verbose=0)
    assert_close_weights(plain, other, 1e-6)
    for rows in (3, 1500):
        np.testing.assert_allclose(other.predict(arrange(x)[:rows]), plain(x[:rows]), atol=1e-5)


@pytest.mark.parametrize("y", [None, Y])
def test_explain_shows_each_stage_and_changes_nothing(y):
    model = model_with(engine="auto")
    before = model.get_weights()
    words = {
        "trace": "add.reduce(",
        "kernels": "vectors along",
        "llvm": "define",
        "assembly": "run:",
    }
    for stage, word in words.items():
        assert word in model.explain(X, y, stage=stage)
    np.testing.assert_equal(model.get_weights(), before)


def test_many_epochs_on_a_small_table_by_columns_take_few_calls(monkeypatch):
    calls, run = [], runtime.Frame.run
    monkeypatch.setattr(runtime.Frame, "run", lambda frame: calls.append(1) or run(frame))
    monkeypatch.setattr("layerkit.training.pacing.time.perf_counter", lambda: 0.0)
    model_with(engine="native").fit(np.asfortranarray(X[:32]), Y[:32], epochs=1000, verbose=0)
    assert len(calls) < 10


def test_denormals_are_back_after_a_call():
    model_with(engine="native").fit(X[:64], Y[:64], verbose=0)
    assert (np.float32(1e-38) / np.float32(100)).view(np.int32) != 0


def test_without_llvmlite_everything_runs_on_numpy():
    script = """
import sys
sys.modules["llvmlite"] = None
import numpy as np, layerkit as lk
x = np.ones((5000, 2))
model = lk.Sequential([lk.Input((2,)), lk.layers.Dense(2)])
model.compile("sgd", "mse")
model.fit(x, x, batch_size=2, verbose=0)
print(model.engine, np.allclose(model.predict(x), 1, atol=1e-3), model.engine)
model.compile("sgd", "mse", engine="native")
try:
    model.fit(x, x)
except lk.CompileError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-Werror", "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("numpy True numpy\nThe native engine is not available"), (
        done.stderr
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_many_rows_are_checked_for_values_that_a_layer_would_hide(bad, engine):
    model = lk.Sequential([lk.Input((70,)), lk.layers.Dense(3, "tanh")])
    model.compile("sgd", "mse", engine=engine)
    x = np.ones((5000, 70), np.float32)
    np.testing.assert_allclose(model.predict(x), model(x), atol=1e-5)
    for row in 0, 2500, 4999:
        x[row, 69] = bad
        with pytest.raises(ValueError, match=f"in row {row}, column 69"):
            model.predict(x)
        x[row] = 1
