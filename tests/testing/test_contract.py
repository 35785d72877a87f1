"""Every exported layer and loss keeps the contract. A new one needs a line in the catalog."""

import inspect

import numpy as np
import pytest
from hypothesis import settings

import layerkit as lk
from layerkit.losses import bridges
from layerkit.testing import check_gradients, check_layer, strategies
from layerkit.testing.catalog import CATALOG

# These have no passes of their own.
BASES = {lk.layers.Layer, lk.layers.InputLayer, lk.losses.Loss, lk.losses.Crossentropy}
BASES |= {lk.losses.FunctionLoss}
EXPORTED = list(
    dict.fromkeys(
        kind
        for module in (lk.layers, lk.losses)
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, lk.Layer) and kind not in BASES
    )
)


class SigmoidToSoftmax(lk.Layer):
    ends = "sigmoid", "softmax"

    def forward(self, x, training=False):
        y, self.back = bridges.BRIDGES[self.ends](x)
        return y

    def backward(self, dy):
        return self.back(dy)


class SoftmaxToSigmoid(SigmoidToSoftmax):
    ends = "softmax", "sigmoid"


BRIDGES = [SigmoidToSoftmax, SoftmaxToSigmoid]


def check_contract(kind, **options):
    options["examples"] = 2 * settings().max_examples
    if kind in BRIDGES:
        return check_layer(kind, shapes=strategies.shapes(min_side=2), **options)
    assert kind in CATALOG, f"Add a line for {kind.__name__} to layerkit/testing/catalog.py."
    entry = CATALOG[kind]
    if kind in (lk.layers.Add, lk.layers.Multiply):  # a missing axis, and a long one
        rng = np.random.default_rng(0)
        check_gradients(kind(), [rng.normal(size=(2, 2, 300)), rng.normal(size=(2, 300))])
    shapes = strategies.shapes(entry.rank, min_side=2 if issubclass(kind, lk.losses.Loss) else 1)
    if not entry.chains:  # a case has many steps, and is as slow as many layers
        shapes = strategies.shapes(entry.rank, max_side=3)
        options |= {"examples": settings().max_examples // 4, "native_examples": 1}
    inputs = strategies.batch_lists(shapes, ties=True) if entry.merges else None
    made = strategies.layers([kind])
    return check_layer(made, shapes=shapes, inputs=inputs, mixes_rows=entry.mixes_rows, **options)


@pytest.mark.parametrize("kind", EXPORTED + BRIDGES, ids=lambda kind: kind.__name__)
def test_contract(kind):
    check_contract(kind)


def test_discovery_finds_the_whole_catalog():
    assert set(CATALOG) <= set(EXPORTED)


def test_a_class_that_the_catalog_lacks_fails():
    with pytest.raises(AssertionError, match="Add a line for Novel"):
        check_contract(type("Novel", (lk.Layer,), {}))


def test_a_softmax_over_one_unit_can_be_checked_though_no_model_may_end_in_one():
    check_layer(lk.layers.Softmax, shapes=(2, 1), examples=2, native_examples=1)
