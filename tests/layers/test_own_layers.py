"""A user's layer gets the true gradient however it caches, and whatever holds its sublayers."""

import collections
import dataclasses
import gc
import types
import weakref

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, losses
from layerkit.core import einsum
from layerkit.testing import check_gradients
from tests.samples import line, regressor

X, Y = np.random.default_rng(0).normal(size=(2, 6, 3))


def assert_true_gradients(engine, *stack):
    model = lk.Sequential([lk.Input((3,)), layers.Dense(3), *stack], dtype="float64")
    model.compile("sgd", "mse", engine=engine)
    for weight, gradient in zip(model.trainable_weights, model.gradients(X, Y), strict=True):
        losses = []
        for nudge in 1e-6, -2e-6:
            weight.value.flat[0] += nudge
            losses.append(np.mean((model(X) - Y) ** 2))
        weight.value.flat[0] += 1e-6
        assert gradient.flat[0] == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5)
    assert model.engine == engine
    return model


class Repeat(layers.Layer):
    def __init__(self, inner, times):
        super().__init__()
        self.inner, self.times = inner, times

    def forward(self, x, training=False):
        for _ in range(self.times):
            x = self.inner(x, training)
        return x

    def backward(self, dy):
        for _ in range(self.times):
            dy = self.inner.backward(dy)
        return dy


@pytest.mark.parametrize(
    "make",
    [
        lambda dense: [Repeat(dense, 2)],
        lambda dense: [Repeat(Repeat(dense, 2), 3)],
        lambda dense: [dense, Repeat(dense, 2), dense],
        lambda dense: [Repeat(dense, 2)] * 2,
        lambda dense: [Repeat(lk.Sequential([dense, layers.LayerNormalization(), dense]), 2)],
    ],
)
def test_a_sublayer_may_be_called_many_times(make, engine):
    assert_true_gradients(engine, *make(layers.Dense(3, "tanh")))


def test_the_same_holds_outside_a_model():
    check_gradients(Repeat(layers.Dense(3, "tanh"), 3), X)


class Sine(layers.Layer):
    """Keeps x in `self.cache`, by way of two functions."""

    def __init__(self, cache, put, take):
        super().__init__()
        self.cache, self.put, self.take = cache, put, take

    def forward(self, x, training=False):
        self.put(self.cache, x)
        return np.sin(x)

    def backward(self, dy):
        return dy * np.cos(self.take(self.cache))


def by_key(cache, key):
    return Sine(cache, lambda c, x: c.__setitem__(key, x), lambda c: c[key])


@pytest.mark.parametrize("inside_another", [False, True])
def test_a_shared_layer_may_cache_in_a_dict(inside_another, engine):
    sine = by_key({}, "x")
    assert_true_gradients(engine, *([Repeat(sine, 2)] if inside_another else [sine, sine]))
    assert sine.cache == {}


class Context:
    x = None


@dataclasses.dataclass(slots=True)
class Slotted:
    x: object = None


class SlottedSine(layers.Layer):
    __slots__ = ("x",)

    def __init__(self):
        super().__init__()
        self.function, self.kind = self.sine, list[int]  # neither has attributes of its own

    def sine(self, x):
        return np.sin(x)

    def forward(self, x, training=False):
        self.x = x
        return self.function(x)

    def backward(self, dy):
        return dy * np.cos(self.x)


def test_methods_may_be_assigned_after_the_class_statement(engine):
    class Late(layers.Layer):
        pass

    Late.forward = lambda self, x, training=False: setattr(self, "x", x) or np.sin(x)
    Late.backward = lambda self, dy: dy * np.cos(self.x)
    assert_true_gradients(engine, Repeat(Late(), 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda: by_key([None], 0),
        lambda: by_key(collections.UserDict(), "x"),
        lambda: Sine(collections.deque(maxlen=1), collections.deque.append, lambda c: c[0]),
        lambda: Sine([{}], lambda c, x: c[0].update(x=x), lambda c: c[0]["x"]),
        lambda: Sine((Context(),), lambda c, x: setattr(c[0], "x", x), lambda c: c[0].x),
        lambda: Sine(Slotted(), lambda c, x: setattr(c, "x", x), lambda c: c.x),
        SlottedSine,
        lambda: by_key(collections.OrderedDict(), "x"),
        lambda: Sine({"a": {}}, lambda c, x: c["a"].update(x=x), lambda c: c["a"]["x"]),
        lambda: Sine([], list.append, list.pop),
        lambda: Sine(types.SimpleNamespace(), lambda c, x: setattr(c, "x", x), lambda c: c.x),
        lambda: Sine(Context(), lambda c, x: setattr(c, "x", x), lambda c: c.x),
        lambda: Sine(np.zeros((6, 3)), lambda c, x: np.copyto(c[: len(x)], x), lambda c: c),
    ],
)
def test_a_shared_layer_may_cache_anywhere_else(make):
    sine = make()
    assert_true_gradients("numpy", sine, layers.Dense(3), sine, sine)


@dataclasses.dataclass
class Holder:
    layer: layers.Layer


class Bag:
    def __init__(self, layer):
        self.items = [layer]


class Holding(layers.Layer):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.held = kind, HOLDERS[kind][0](layers.Dense(4))

    def forward(self, x, training=False):
        return HOLDERS[self.kind][1](self.held)(x)

    def backward(self, dy):
        return HOLDERS[self.kind][1](self.held).backward(dy)


HOLDERS = {
    "ordered": (lambda layer: collections.OrderedDict(a=layer), lambda held: held["a"]),
    "default": (lambda layer: collections.defaultdict(list, a=[layer]), lambda held: held["a"][0]),
    "user": (lambda layer: collections.UserDict(a=layer), lambda held: held["a"]),
    "deque": (lambda layer: collections.deque([layer]), lambda held: held[0]),
    "set": (lambda layer: {layer}, lambda held: next(iter(held))),
    "named": (collections.namedtuple("Named", "layer"), lambda held: held.layer),
    "namespace": (lambda layer: types.SimpleNamespace(layer=layer), lambda held: held.layer),
    "dataclass": (Holder, lambda held: held.layer),
    "object": (Bag, lambda held: held.items[0]),
    "closure": (lambda layer: lambda: layer, lambda held: held()),
}


@pytest.mark.parametrize("kind", list(HOLDERS)[:-1])
def test_sublayers_in_any_container_are_trained_and_saved(kind, engine, tmp_path):
    model, (x, y) = regressor(Holding(kind), engine=engine), line()
    before = model.get_weights()
    model.fit(x, y, verbose=0)
    assert [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)] == [True] * 4
    model.save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", {"Holding": Holding})
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


def test_a_sublayer_that_cannot_be_found_is_an_error():
    with pytest.raises(ValueError, match="neither trained nor saved"):
        regressor(layers.Dense(4), Holding("closure")).fit(*line(), verbose=0)


class Logged(layers.Sigmoid):
    def forward(self, x, training=False):
        return super().forward(x, training)


class Tempered(layers.Sigmoid):
    def forward(self, x, training=False):
        return super().forward(x / 2)

    def backward(self, dy):
        return super().backward(dy) / 2


class Flat(layers.Flatten):
    pass


class Doubled(losses.BinaryCrossentropy):
    def forward(self, y_true, y_pred):
        return 2 * super().forward(y_true, y_pred)

    def backward(self, dy):
        return super().backward(2 * dy)


@pytest.mark.parametrize(
    ("make", "loss", "factor"),
    [
        (lambda: [Logged()], "bce", 1),
        (lambda: [Logged(), Flat()], "bce", 1),
        (lambda: [layers.Activation(Logged())], "bce", 1),
        (lambda: [Repeat(layers.Dense(1, "sigmoid", kernel_initializer="ones"), 1)], "bce", 1),
        (lambda: [Tempered()], "bce", 0.5),
        (lambda: [layers.Sigmoid()], Doubled(), 2),
    ],
)
def test_cross_entropy_works_from_the_logits_through_users_code(make, loss, factor, engine):
    model = lk.Sequential([lk.Input((1,)), *make()])
    model.compile("sgd", loss, engine=engine)
    assert model.test_on_batch([[60.0]], [0]) == pytest.approx(60 * factor)
    assert model.input_gradients([[60.0]], [0]) == pytest.approx(factor)


def test_a_write_in_place_ends_the_shortcut_to_the_logits(engine):
    class Halved(layers.Sigmoid):
        def forward(self, x, training=False):
            y = super().forward(x)
            y *= 0.5
            return y

    class Tripled(losses.BinaryCrossentropy):
        def backward(self, dy):
            gradient = super().backward(dy)
            gradient *= 3
            return gradient

    halved, plain = (lk.Sequential([lk.Input((1,)), last]) for last in (Halved(), layers.Sigmoid()))
    halved.compile("sgd", "bce", engine=engine)
    assert halved.test_on_batch([[0.0]], [1]) == pytest.approx(np.log(4))
    plain.compile("sgd", Tripled(), engine=engine)
    assert plain.input_gradients([[0.0]], [1]) == pytest.approx(-1.5)


def test_a_subclass_that_changes_the_output_is_not_taken_for_its_parent(engine):
    class LogSoftmax(layers.Softmax):
        def forward(self, x, training=False):
            return np.log(super().forward(x))

    model = lk.Sequential([lk.Input((2,)), LogSoftmax()])
    model.compile(loss=losses.SparseCategoricalCrossentropy(from_logits=True), engine=engine)
    assert model.test_on_batch([[0.0, 0.0]], [1]) == pytest.approx(np.log(2))


@pytest.mark.parametrize("looks", [False, True])
def test_only_a_gradient_that_nothing_reads_is_skipped(looks, monkeypatch):
    class First(layers.Dense):
        def backward(self, dy):
            if looks:
                return super().backward(dy) + 0
            return super().backward(dy)

    def noting(*arguments):
        explicit, plan = real_plan(*arguments)
        return explicit, lambda *arrays: run.append(arguments[0]) or plan(*arrays)

    run, model, real_plan = [], regressor(First(2)), einsum._plan
    monkeypatch.setattr(einsum, "_plan", noting)
    model.train_on_batch(*line())
    assert run.count("...o,io->...i") == 1 + looks


def test_a_reused_layer_keeps_no_discarded_model_alive(engine):
    shared, remains = layers.Dense(4), []
    for _ in range(3):
        model = regressor(layers.Dense(4), shared, engine=engine)
        model.fit(*line(), verbose=0)
        model.predict(line()[0])
        remains += map(weakref.ref, [model, *model.layers[::2], model.weights[0], model.optimizer])
    del model
    gc.collect()
    assert [each() for each in remains] == [None] * len(remains)


def test_a_model_may_grow_again_once_the_model_around_it_is_gone():
    regressor(inner := lk.Sequential([layers.Dense(4)]))
    inner.add(layers.Dense(2))
    assert inner.output_shape == (None, 2)
