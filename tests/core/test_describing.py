"""`help` and `repr` say something useful about every public class."""

import doctest
import inspect
import re

import pytest

import layerkit as lk
from layerkit import layers

MODULES = lk.layers, lk.losses, lk.metrics, lk.optimizers, lk.optimizers.schedules, lk.callbacks
CLASSES = {
    f"{module.__name__}.{cls.__name__}": cls
    for module in (*MODULES, lk.initializers, lk.regularizers, lk.models)
    for cls in vars(module).values()
    if inspect.isclass(cls)
    and cls.__module__.startswith(module.__name__)
    and cls.__name__ not in ("_Function", "History", "CallbackList", "LambdaCallback")
}


@pytest.mark.parametrize("name", CLASSES)
def test_help_lists_and_explains_every_argument(name):
    words = set(re.findall(r"\w+", CLASSES[name].__doc__))
    assert set(inspect.signature(CLASSES[name]).parameters) - words == set()


def test_the_example_in_dense_runs():
    assert doctest.testmod(layers.dense) == (0, 1)


def test_repr_shows_what_differs_from_the_defaults():
    dense = layers.Dense(3, "relu", kernel_regularizer=lk.regularizers.L2(0.5), name="d")
    assert (
        repr(dense) == "Dense(units=3, activation='relu', kernel_regularizer=L2(l2=0.5), name='d')"
    )
    model = lk.Sequential([lk.Input((4,)), dense], name="m")
    assert repr(model) == "<Sequential 'm': 1 layer, (None, 4) to (None, 3), 15 weights>"
    assert repr(lk.optimizers.Adam(0.5)) == "Adam(learning_rate=0.5)"
    assert repr(lk.callbacks.EarlyStopping(patience=3)) == "EarlyStopping(patience=3)"
