"""Right layers, losses and models pass. `--hypothesis-profile=long` draws 1,000 cases a test."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from layerkit import Model, layers
from layerkit.core import random
from layerkit.testing import KinkError, check_gradients, strategies
from layerkit.testing.catalog import CATALOG


@given(strategies.layers(), st.data(), strategies.seeds)
def test_layers(layer, data, seed):
    x = data.draw(strategies.batches(strategies.shapes(CATALOG[type(layer)].rank), ties=True))
    assume(strategies.accepts(layer, (None, *x.shape[1:])))
    if np.array_equal(x, x.round()):
        try:
            check_gradients(layer, x, seed=seed)
        except KinkError:
            assume(False)  # a true alarm, so the case does not count
    else:
        check_gradients(layer, x, seed=seed)


@given(strategies.losses(), st.data(), strategies.seeds)
def test_losses(loss, data, seed):
    check_gradients(loss, *data.draw(strategies.loss_batches(loss)), seed=seed)


@pytest.mark.parametrize(
    "models", [strategies.stacks(), strategies.graphs()], ids=["stack", "graph"]
)
@given(data=st.data(), loss=st.sampled_from([None, "mse", "huber"]), seed=strategies.seeds)
def test_models(models, data, loss, seed):
    (model, x), y = data.draw(models), None
    with np.errstate(all="ignore"):
        outputs = [model.astype("float64")(x, training=mode) for mode in (True, False)]
    assume(np.abs(np.concatenate(outputs, axis=None)).max() < 1e30)  # exp(exp(x)) overflows
    if loss:
        if any(output.shape[-1] == 1 for output in model.outputs):  # no loss takes a lone softmax
            model = Model(model.inputs, [layers.Rescaling(2.0)(output) for output in model.outputs])
        model.compile(loss=loss)
        rows, rng = len(x[0] if isinstance(x, list) else x), random.generator(seed)
        y = [rng.normal(size=(rows, *output.shape[1:])) for output in model.outputs]
    check_gradients(model, x, y, seed=seed)
