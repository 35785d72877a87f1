"""Code that a trace would misread runs on NumPy, exactly as if no trace had been tried."""

import collections
import random

import numpy as np
import pytest

import layerkit as lk
from layerkit import changes, layers
from layerkit.compiler.tracer import lift
from layerkit.training import native_engine
from layerkit.training.side_effects import SideEffects
from layerkit.training.snapshot import Snapshot

X = np.random.default_rng(0).standard_normal((1200, 5), np.float32)
STEPS = 0


class Custom(layers.Layer):
    calls = 0

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, training=False):
        return self.function(x)

    def backward(self, dy):
        return dy


def in_a_global(first):
    global STEPS
    STEPS = 0

    def warm_up(x):
        global STEPS
        STEPS += 1
        return x if STEPS < 50 else x / 2

    return warm_up


def in_a_closure(first):
    steps = 0

    def warm_up(x):
        nonlocal steps
        steps += 1
        return x if steps < 50 else x / 2

    return warm_up


def in_a_class(first):
    Custom.calls = 0

    def warm_up(x):
        Custom.calls += 1
        return x if Custom.calls < 50 else x / 2

    return warm_up


def in_a_deque(first):
    seen = collections.deque(maxlen=50)
    return lambda x: seen.append(0) or (x if len(seen) < 50 else x / 2)


def own_generator(first):
    rng = np.random.default_rng(0)
    return lambda x: x if rng.random() < 0.97 else -x


def numpys_generator(first):
    np.random.seed(0)  # noqa: NPY002
    return lambda x: x if np.random.rand() < 0.97 else -x  # noqa: NPY002


def pythons_generator(first):
    random.seed(0)
    return lambda x: x if random.random() < 0.97 else -x


def catching(first):
    def careful(x):
        try:
            return np.sort(x)
        except Exception:
            return x

    return careful


def catching_overflow(first):
    def careful(x):
        try:
            with np.errstate(over="raise"):
                return np.minimum(np.exp(60 * x), 1)
        except FloatingPointError:
            return x

    return careful


def with_an_option(first):
    return lambda x: np.divide(1, x, out=np.zeros_like(x), where=abs(x) > 1)


def kept_array(first):
    kernel = first.kernel.value
    return lambda x: x @ (kernel.T / 2)


def copied_weights(first):
    return lambda x: x @ first.get_weights()[0].T


def setting_shape(first):
    def reshape(x):
        y = x.copy()
        y.shape = (len(x), 1, 5)
        return y[:, 0]

    return reshape


def trained(make, engine):
    lk.utils.set_random_seed(0)
    inputs, first = lk.Input((5,)), layers.Dense(5)
    hidden = first(inputs)
    model = lk.Model(inputs, Custom(make(first))(hidden))
    model.compile(lk.optimizers.SGD(0.001), "mse", engine=engine)
    return model.fit(X, X, batch_size=2, verbose=0).history["loss"], model.get_weights()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        *((make, "keeps state") for make in (in_a_global, in_a_closure, in_a_class, in_a_deque)),
        *((make, "random") for make in (own_generator, numpys_generator, pythons_generator)),
        *((make, "read weight.value") for make in (kept_array, copied_weights)),
        (catching, "np.sort"),
        (with_an_option, "gives np.divide the option 'where'"),
        (catching_overflow, "floating-point errors"),
        (setting_shape, "shape"),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting the shape")  # NumPy 2.5 deprecates it; users do it
def test_it_falls_back_to_exactly_what_numpy_gives(make, cause):
    with pytest.warns(lk.CompileWarning, match=cause):
        result = trained(make, "auto")
    np.testing.assert_equal(result, trained(make, "numpy"))
    with pytest.raises(lk.CompileError, match=cause):
        trained(make, "native")


@pytest.mark.parametrize(("rows", "batch_size"), [(3, 3), (100, 30), (65, 64), (1200, 20)])
@pytest.mark.parametrize("small", [1, 25])
def test_a_branch_on_the_batch_size_sees_the_batches_that_were_asked_for(rows, batch_size, small):
    model = lk.Sequential([lk.Input((5,)), Custom(lambda x: -x if len(x) <= small else x)])
    model.compile(loss="mse", engine="native")
    batches = np.split(X[:rows], range(batch_size, rows, batch_size))
    np.testing.assert_array_equal(
        model.predict(X[:rows], batch_size), np.vstack([*map(model, batches)])
    )


def test_a_snapshot_can_be_checked_while_another_thread_traces():
    dense = lk.Sequential([lk.Input((5,)), layers.Dense(5)]).layers[0]
    snapshot = Snapshot([dense])
    dense.kernel.stand_in = lift(dense.kernel.storage)
    changes.note()
    assert not snapshot.still_holds()


def test_what_a_step_cannot_reach_is_left_to_other_threads(monkeypatch):
    class Scaled(layers.Layer):
        def build(self, input_shape):
            self.STEPS = np.random.rand()  # noqa: NPY002

        def forward(self, x, training=False):
            return x * self.STEPS

    effects = SideEffects([Scaled()])
    np.random.rand()  # noqa: NPY002
    monkeypatch.setitem(globals(), "STEPS", -1)
    assert effects.undo() == []


def test_a_heavy_model_predicts_in_small_blocks(monkeypatch):
    sizes, compile_loop = [], native_engine.executable_for
    monkeypatch.setattr(
        native_engine, "executable_for", lambda loop: sizes.append(loop.rows) or compile_loop(loop)
    )
    model = lk.Sequential([lk.Input((5,)), layers.Dense(30_000), layers.Dense(1)])
    np.testing.assert_allclose(model.predict(X)[-9:], model(X[-9:]), atol=1e-5)
    assert sizes == [64]
