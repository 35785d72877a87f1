"""Activations and losses in their function forms give Keras's numbers."""

import numpy as np
import pytest

import layerkit as lk
from tests.parity.cases import ACTIVATIONS, STEPS

keras = pytest.importorskip("keras")

LOSSES = [name for name in lk.losses.NAMES if hasattr(lk.losses, name)]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    ours, expected = getattr(lk.activations, name), getattr(keras.activations, name)(STEPS)
    inputs = lk.Input(STEPS.shape[1:])
    for result in ours(STEPS), lk.Model(inputs, ours(inputs)).predict(STEPS):
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_loss(name):
    y_true, y_pred = lk.activations.softmax(STEPS[::-1]), lk.activations.softmax(STEPS)
    if name.startswith("sparse"):
        y_true = y_true.argmax(axis=-1)
    ours, theirs = (getattr(k.losses, name)(y_true, y_pred) for k in (lk, keras))
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


def test_initializers_have_their_snake_case_names():
    aliases = {n: c for n, c in vars(lk.initializers).items() if n.islower() and type(c) is type}
    assert "he_normal" in aliases
    for name, cls in aliases.items():
        assert cls.__name__ == getattr(keras.initializers, name).__name__
