"""Compiled code sees a user's objects as Python does, or the step runs on NumPy."""

import collections
import contextlib
import dataclasses
import enum
import functools
import logging
import types
import typing

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from tests.engines.test_users_code import Custom

pytest.importorskip("llvmlite")

X = np.ones((4, 2), np.float32)
SOURCE = {"k": 1.0}


def scaled_by(read):
    model = lk.Sequential([lk.Input((2,)), Custom(lambda x: x * read())])
    model.compile("sgd", "mse", engine="native")
    return model


class Mode(enum.Enum):
    A = 1

    @property
    def k(self):
        return SOURCE["k"]


class Point(typing.NamedTuple):
    x: float = 1.0

    def k(self):
        return self.x * SOURCE["k"]


class AttributeDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


@dataclasses.dataclass(frozen=True)
class Settings:
    k: float = 1.0


@contextlib.contextmanager
def setting():
    yield SOURCE["k"]


def through_a_context_manager():
    with setting() as k:
        return k


def matched(mapping):
    match mapping:
        case {"k": k}:
            return k
    return 0


@pytest.mark.parametrize(
    "read",
    [
        lambda: Mode.A.k,
        Point().k,
        through_a_context_manager,
        functools.partial(matched, collections.ChainMap(SOURCE)),
        lambda settings=Settings(): dataclasses.replace(settings, k=SOURCE["k"]).k,
        lambda settings=Settings(): dataclasses.is_dataclass(settings) * SOURCE["k"],
        lambda: logging.getLogger(__name__).debug("scaling") or SOURCE["k"],
    ],
)
def test_code_behind_any_kind_of_object_is_followed(read, monkeypatch):
    model = scaled_by(read)
    np.testing.assert_array_equal(model.predict(X), X)
    monkeypatch.setitem(SOURCE, "k", 2.0)
    np.testing.assert_array_equal(model.predict(X), 2 * X)


def attribute_of(holder):
    return lambda: getattr(holder, "k", 1.0), lambda: setattr(holder, "k", 2.0)


def default():
    def read(k=1.0):
        return k

    return read, lambda: setattr(read, "__defaults__", (2.0,))


def entry():
    options = AttributeDict(k=1.0)
    return lambda: options.k, lambda: options.update(k=2.0)


def cached():
    source = [1.0]
    read = functools.cache(lambda: source[0])
    read()
    source[0] = 2.0
    return read, read.cache_clear


@pytest.mark.parametrize(
    "make",
    [
        lambda: attribute_of(types.ModuleType("settings")),
        lambda: attribute_of(lambda: None),
        lambda: attribute_of(lk.Parameter(0.0)),
        default,
        entry,
        cached,
    ],
)
def test_a_change_takes_effect_at_the_next_call(make):
    read, change = make()
    model = scaled_by(read)
    np.testing.assert_array_equal(model.predict(X), X)
    change()
    np.testing.assert_array_equal(model.predict(X), 2 * X)


class Noise(enum.Enum):
    NORMAL = 1

    def draw(self):
        return np.random.normal()  # noqa: NPY002


class Capped:
    def __set__(self, owner, value):
        vars(owner)["k"] = value

    def __get__(self, owner, kind):
        return min(vars(owner)["k"], 1.0)


class Limited:
    k = Capped()

    def __init__(self):
        self.k = 3.0


class Intercepting:
    k = 3.0

    def __getattribute__(self, name):
        return 1.0 if name == "k" else super().__getattribute__(name)


@pytest.mark.parametrize(
    "read",
    [
        Noise.NORMAL.draw,
        functools.partial(functools.singledispatch(lambda _: Noise.NORMAL.draw()), 0),
        functools.partial(getattr, Limited(), "k"),
        functools.partial(getattr, Intercepting(), "k"),
    ],
)
def test_what_cannot_be_followed_is_refused(read):
    with pytest.raises(lk.CompileError):
        scaled_by(read).predict(X)


def test_an_optimizer_may_know_weights_by_id():
    class Skipping(lk.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            if id(variable) != self.skipped:
                super().update_step(gradient, variable, learning_rate)

    model = lk.Sequential([lk.Input((2,)), dense := layers.Dense(2)])
    model.compile(Skipping(), "mse", engine="native")
    model.optimizer.skipped, (kernel, bias) = id(dense.kernel), model.get_weights()
    model.train_on_batch(X, X)
    np.testing.assert_array_equal(dense.kernel.value, kernel)
    assert (dense.bias.value != bias).all()
