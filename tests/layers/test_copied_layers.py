"""A user's copy of a sequence layer takes the same path as the built-in one."""

import inspect
import sys
import types

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers

IDS = np.array([[1, 2, 3, 0], [0, 4, 0, 2]])


def pasted(name, monkeypatch):
    """Return the class from a module of the user's, into which its source and its cell's went."""
    module = types.ModuleType("pasted")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for each in (name + "Cell", name):
        if kind := getattr(layers, each, None):
            source = inspect.getsource(sys.modules[kind.__module__])
            exec(source.replace("from layerkit.layers.cells import", "# "), vars(module))
    return getattr(module, name)


def subclassed(name, monkeypatch):
    return type("Own", (getattr(layers, name),), {"__module__": __name__})


def trained(kind, name):
    lk.utils.set_random_seed(0)
    ids = lk.Input((4,), dtype="int32")
    x = layers.Embedding(5, 3, mask_zero=True)(ids)
    y = kind(2, 2)(x, x) if name == "MultiHeadAttention" else kind(3, return_sequences=True)(x)
    model = lk.Model(ids, y)
    model.compile("sgd", "mse", engine="native")
    logs = model.fit(IDS, np.ones((2, 4, 3)), epochs=2, verbose=0).history
    assert model.engine == "native"
    return [logs["loss"], *model.get_weights()]


@pytest.mark.parametrize("copied", [pasted, subclassed])
@pytest.mark.parametrize("name", ["LSTM", "GRU", "MultiHeadAttention"])
def test_a_copy_compiles_to_the_same_results(name, copied, monkeypatch):
    kind = copied(name, monkeypatch)
    assert not kind.__module__.startswith("layerkit")
    for own, given in zip(trained(kind, name), trained(getattr(layers, name), name), strict=True):
        np.testing.assert_array_equal(own, given)
