"""Machine code is never stale, and recording it disturbs nothing."""

import sys
import threading
import types
from contextlib import contextmanager

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.engines import recording
from layerkit.layers.convolution import Convolution
from tests.samples import Gain

pytest.importorskip("llvmlite")

X = np.random.default_rng(0).standard_normal((40, 4), np.float32)
SETTINGS, TABLE, OFFSET = {"scale": 1.0}, np.zeros(100_000, np.float32), 0.0
OPTIONS = types.SimpleNamespace(sign=1.0)


def helper(x):
    return x + OFFSET


class Base(layers.Layer):
    power = 1

    def forward(self, x, training=False):
        return helper(x) ** self.power


class Reader(Base):
    def __init__(self):
        super().__init__()
        self.nested = {"terms": [0.0]}
        self.inner = lk.Sequential([lk.Input((4,)), layers.Dense(4)])

    @property
    def shift(self):
        return sum(self.nested["terms"]) + TABLE[-1] + getattr(self, "extra", 0)

    def forward(self, x, training=False):
        return self.inner(super().forward(x) * SETTINGS["scale"] * OPTIONS.sign + self.shift)


def native(*stack, shape=(4,)):
    model = lk.Sequential([lk.Input(shape), *stack])
    model.compile("sgd", "mse", engine="native")
    return model


def negated(self, x, training=False):
    return -x


@pytest.fixture
def recordings(monkeypatch):
    made, record = [], recording.record
    monkeypatch.setattr(recording, "record", lambda *given: made.append(1) or record(*given))
    return made


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    "change",
    [
        lambda patch, layer: patch.setitem(globals(), "OFFSET", 1.0),
        lambda patch, layer: patch.setitem(globals(), "helper", np.tanh),
        lambda patch, layer: patch.setitem(globals(), "sum", lambda terms: 2.0),
        lambda patch, layer: patch.setitem(SETTINGS, "scale", 2.0),
        lambda patch, layer: patch.setattr(OPTIONS, "sign", -1.0),
        lambda patch, layer: patch.setattr(helper, "__code__", (lambda x: -x).__code__),
        lambda patch, layer: patch.setattr(Base, "power", 2),
        lambda patch, layer: patch.setattr(Base, "forward", negated),
        lambda patch, layer: patch.setattr(Reader, "shift", property(lambda self: 3.0)),
        lambda patch, layer: patch.setattr("layerkit.layers.dense.einsum", lambda _, x, w: x + 0),
        lambda patch, layer: patch.setitem(vars(layer), "power", 2),
        lambda patch, layer: setattr(layer, "extra", 1.0),
        lambda patch, layer: setattr(layer, "forward", lambda x, training: -x),
        lambda patch, layer: layer.nested["terms"].append(1.0),
        lambda patch, layer: layer.inner.add(layers.Tanh()),
        lambda patch, layer: np.add.at(TABLE, -1, 1),
    ],
)
def test_whatever_a_step_has_read_takes_effect_at_the_next_call(change, rows, monkeypatch):
    model = native(layer := Reader())
    before = model.predict(X[:rows])
    np.testing.assert_allclose(before, model(X[:rows]), atol=1e-5)
    change(monkeypatch, layer)
    np.testing.assert_allclose(model.predict(X[:rows]), model(X[:rows]), atol=1e-5)
    assert not np.allclose(model.predict(X[:rows]), before)


def test_patching_an_inherited_method_of_a_built_in_layer(monkeypatch):
    model, x = native(layers.Conv1D(1, 1), shape=(4, 1)), X[..., None]
    model.predict(x)
    monkeypatch.setattr(Convolution, "forward", negated)
    np.testing.assert_array_equal(model.predict(x), -x)


class Mine(layers.Dense):
    pass


def absolute_error(y_true, y_pred):
    return abs(y_true - y_pred)


def test_users_code_is_recorded_once_like_any_other(recordings):
    model = lk.Sequential([lk.Input((4,)), Mine(4), Gain(), Base()])
    model.layers[-1].backward = lambda dy: dy
    model.compile("adam", "mse", metrics=[absolute_error], engine="native")
    watcher = lk.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)
    for _ in range(3):
        model.predict(X[:1])
        model.train_on_batch(X, X)
        model.fit(X, X, 40, epochs=2, callbacks=[watcher], verbose=0)
        model.layers[0].note = object()  # which no step reads
    assert len(recordings) == 2


@contextmanager
def predicting_in_another_thread(model):
    stop, errors = threading.Event(), []

    def predict():
        try:
            while not stop.is_set():
                model.predict(X)
        except Exception as error:
            errors.append(error)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=predict)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert not errors


def test_nothing_that_another_thread_writes_during_a_recording_is_lost(monkeypatch):
    monkeypatch.setitem(globals(), "SETTINGS", settings := {"scale": 1.0})
    model = native(Reader())
    with predicting_in_another_thread(model):
        for count in range(200):
            model.set_weights([np.full((4, 4), count), np.zeros(4)])
            settings[count] = count
            model(X[:1])
            assert model.get_weights()[0][0, 0] == count
    assert list(settings) == ["scale", *range(200)]
