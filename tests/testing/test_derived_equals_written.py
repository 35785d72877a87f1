"""Each built-in backward pass equals the one that is derived from its forward."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import layerkit as lk
from layerkit.core import random
from layerkit.layers.base.wrapping import derived_backward
from layerkit.testing import strategies
from layerkit.testing.catalog import CATALOG
from layerkit.testing.subjects import subject_for


def derived(layer):
    """Return a copy in which no layer has a backward pass of its own."""
    twin = layer.astype("float64")
    for member in twin.family():
        kind = type(member)
        forward = next(vars(k)["forward"] for k in kind.__mro__ if "forward" in vars(k))
        while hasattr(forward, "__wrapped__"):
            forward = forward.__wrapped__
        member.__class__ = type(kind.__name__, (kind,), {"forward": forward})
        assert type(member).backward is derived_backward
    return twin


@pytest.mark.parametrize("kind", CATALOG, ids=lambda kind: kind.__name__)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), training=st.booleans(), seed=strategies.seeds)
def test_derived_equals_written(kind, data, training, seed):
    entry, rng = CATALOG[kind], np.random.default_rng(seed)
    layer, y = data.draw(strategies.layers([kind])).astype("float64"), None
    shapes = strategies.shapes(entry.rank, min_side=2)
    if issubclass(kind, lk.losses.Loss):
        x, y = data.draw(strategies.loss_batches(layer, shapes))
    elif entry.merges:
        x = data.draw(strategies.batch_lists(shapes, pairs=entry.pairs))
        assume(strategies.accepts(layer, [(None, *each.shape[1:]) for each in x]))
    else:
        x = data.draw(strategies.batches(shapes, layer.index_limit))
        assume(strategies.accepts(layer, (None, *x.shape[1:])))
    with random.isolated(seed):
        written = subject_for(layer, x, y, training)
        for weight in written.weights:  # zeros lie on kinks, and ones hide slips
            weight.assign(rng.normal(size=weight.shape))
        written.restore()
        other = subject_for(derived(layer), x, y, training)
        written = subject_for(layer, x, y, training)  # so that both have run equally often
        np.testing.assert_allclose(other.outputs(), written.outputs(), rtol=1e-9, atol=1e-12)
        dy = rng.normal(size=written.outputs().shape)
        for ours, theirs in zip(other.gradients(dy), written.gradients(dy), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)
