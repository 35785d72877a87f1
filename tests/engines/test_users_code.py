"""Code that a trace would misread runs on NumPy, exactly as if no trace had been tried."""

import collections
import functools
import itertools
import os
import random
import time
import types

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.engines import native_engine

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
    return lambda x: seen.append(object()) or (x if len(seen) < 50 else x / 2)


def in_an_iterator(first):
    steps = itertools.count()
    return lambda x: x if next(steps) < 50 else x / 2


def in_a_large_array(first):
    counts = np.zeros(100_000)

    def warm_up(x):
        counts[-1] += 1
        return x if counts[-1] < 50 else x / 2

    return warm_up


def counting_in(holder):
    def warm_up(x):
        holder.steps += 1
        return x if holder.steps < 50 else x / 2

    holder.steps = 0
    return warm_up


def in_a_namespace(first):
    return counting_in(types.SimpleNamespace())


def in_slots(first):
    return counting_in(type("Slotted", (), {"__slots__": ("steps",)})())


def in_a_function(first):
    return counting_in(lambda: None)


def in_a_module(first):
    return counting_in(types.ModuleType("counts"))


def in_a_default(first):
    return lambda x, seen=[]: seen.append(0) or (x if len(seen) < 50 else x / 2)


def new_generator(first):
    return lambda x: x if np.random.default_rng().random() < 2 else -x


def on_the_clock(first):
    return lambda x: x if time.time() > 0 else -x


def importing_the_clock(first):
    def timed(x):
        from datetime import datetime

        return x if datetime.now().year > 1 else -x

    return timed


def reading_a_file(first):
    return lambda x: x if os.path.exists(__file__) else -x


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
        *((make, "keeps state") for make in (in_a_large_array, in_a_namespace, in_slots)),
        *((make, "keeps state") for make in (in_a_function, in_a_module, in_a_default)),
        (in_an_iterator, "itertools.count"),
        (new_generator, "default_rng"),
        (on_the_clock, "time.time"),
        (importing_the_clock, "datetime.now"),
        (reading_a_file, "stat"),
        (kept_array, "read weight.value"),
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


class Window:
    factor = 3.0

    def __init__(self, width):
        self.width = width

    @property
    def scale(self):
        return self.factor / self.width

    @classmethod
    def of(cls, x):
        return cls(x.shape[-1])

    def __call__(self, x):
        return x * self.scale


@functools.cache
def ramp(width):
    return np.linspace(0.5, 1, width, dtype=np.float32)


@pytest.mark.parametrize(
    "make",
    [
        lambda first: lambda x: x if type(x) is np.ndarray else -x,
        lambda first: lambda x: x if hasattr(x, "__array_interface__") else -x,
        lambda first: lambda x: x if isinstance(first, layers.Conv1D | layers.Dense) else -x,
        lambda first: lambda x: x if type(first) is layers.Dense is first.__class__ else -x,
        lambda first: lambda x: x @ first.get_weights()[0].T,
        lambda first: lambda x: x * ramp(5) * Window.of(x)(1),
        lambda first: functools.partial(np.multiply, Window(4).scale),
        lambda first: Window(4),
        lambda first: lk.activations.tanh,
    ],
)
def test_ordinary_python_compiles_to_what_numpy_gives(make):
    (loss, weights), (expected, reference) = trained(make, "native"), trained(make, "numpy")
    assert loss == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(weights[0], reference[0], atol=1e-4)


@pytest.mark.parametrize("is_int", [lambda n: isinstance(n, int), lambda n: type(n + 1) is int])
def test_the_type_of_the_step_count_is_what_it_is_on_numpy(is_int):
    class Picky(lk.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            if is_int(self.iterations):
                variable.value -= gradient * learning_rate

    model = lk.Sequential([lk.Input((5,)), layers.Dense(5)])
    model.compile(Picky(), "mse")
    with pytest.warns(lk.CompileWarning, match="Picky.*type of a number"):
        model.fit(X, X, batch_size=2, verbose=0)
    assert model.test_on_batch(X, X) < 0.1


@pytest.mark.parametrize(("rows", "batch_size"), [(3, 3), (100, 30), (65, 64), (1200, 20)])
@pytest.mark.parametrize("small", [1, 25])
def test_a_branch_on_the_batch_size_sees_the_batches_that_were_asked_for(rows, batch_size, small):
    model = lk.Sequential([lk.Input((5,)), Custom(lambda x: -x if len(x) <= small else x)])
    model.compile(loss="mse", engine="native")
    batches = np.split(X[:rows], range(batch_size, rows, batch_size))
    np.testing.assert_array_equal(
        model.predict(X[:rows], batch_size), np.vstack([*map(model, batches)])
    )


def test_a_heavy_model_predicts_in_small_blocks(monkeypatch):
    sizes, compile_loop = [], native_engine.executable_for
    monkeypatch.setattr(
        native_engine, "executable_for", lambda loop: sizes.append(loop.rows) or compile_loop(loop)
    )
    model = lk.Sequential([lk.Input((5,)), layers.Dense(30_000), layers.Dense(1)])
    np.testing.assert_allclose(model.predict(X)[-9:], model(X[-9:]), atol=1e-5)
    assert sizes == [256]
