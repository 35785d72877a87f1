import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerkit import losses, special
from tests.differences import assert_gradients

CASES = {
    **losses.NAMES,
    "binary logits": lambda: losses.BinaryCrossentropy(True, label_smoothing=0.2),
    "categorical logits": lambda: losses.CategoricalCrossentropy(True, label_smoothing=0.2),
    "sparse logits": lambda: losses.SparseCategoricalCrossentropy(True),
    "narrow huber": lambda: losses.Huber(0.2),
}


@pytest.mark.parametrize("case", CASES)
@given(shape=st.lists(st.integers(1, 3), min_size=2, max_size=3), seed=st.integers(0, 2**32))
def test_gradient(case, shape, seed):
    loss, rng = CASES[case](), np.random.default_rng(seed)
    y_pred, dy = rng.uniform(0.05, 0.95, shape), rng.normal(size=shape[0])
    y_true = rng.integers(shape[-1], size=shape[:-1]) if loss.takes_labels else rng.random(shape)
    assert loss.forward(y_true, y_pred).shape == dy.shape
    assert_gradients(lambda: loss.forward(y_true, y_pred) @ dy, [y_pred], [loss.backward(dy)])


@pytest.mark.parametrize(
    ("name", "y_true", "expected"),
    [
        ("mse", [[0, 1]], 0.0625),
        ("mae", [[0, 1]], 0.25),
        ("huber", [[3, 1]], (2.25 + 0.03125) / 2),
        ("poisson", [[0, 2]], (1 - 2 * math.log(0.75)) / 2),
        ("kld", [[0.5, 0.5]], 0.5 * math.log(2) + 0.5 * math.log(2 / 3)),
        ("binary_crossentropy", [[0, 1]], -math.log(0.75)),
        ("categorical_crossentropy", [[1, 0]], math.log(4)),
        ("sparse_categorical_crossentropy", [0], math.log(4)),
    ],
)
def test_value(name, y_true, expected):
    assert losses.get(name)(y_true, [[0.25, 0.75]]) == pytest.approx(expected, rel=1e-6)


def test_logits_and_probabilities_agree():
    logits, y = np.array([[0.3, -1.0, 2.0]]), [[0, 1, 0]]
    for kind, squash in (
        (losses.BinaryCrossentropy, special.sigmoid),
        (losses.CategoricalCrossentropy, special.softmax),
    ):
        assert kind(from_logits=True)(y, logits) == pytest.approx(kind()(y, squash(logits)))


def test_a_column_is_aligned_with_a_vector_and_nothing_else_is():
    assert losses.MeanSquaredError()([1, 2], [[1], [2]]) == 0
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 2\)"):
        losses.MeanSquaredError()([1, 2], np.ones((2, 2)))


def test_a_plain_function_is_refused_with_advice():
    with pytest.raises(TypeError, match="subclass Loss"):
        losses.get(lambda y_true, y_pred: y_pred)
