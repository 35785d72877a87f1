"""Training one case on Keras and on an engine, from the same weights."""

import functools

import numpy as np
import pytest

import layerkit as lk
from tests.parity.cases import CASES, compiled, train
from tests.parity.own_code import OWN_CODE
from tests.parity.sequence_cases import SEQUENCE_CASES

keras = pytest.importorskip("keras")

EVERY_CASE = CASES | OWN_CODE | SEQUENCE_CASES
TOLERANCE = {"rtol": 2e-5, "atol": 2e-6}


@functools.cache
def on_keras(name):
    keras.utils.set_random_seed(0)
    model = compiled(keras, EVERY_CASE[name])
    # Zeros and ones would hide a bias or a scale that is misplaced.
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + generator.normal(0, 0.05, weight.shape))
    start = model.get_weights()
    return start, train(keras, EVERY_CASE[name], model), model.get_weights()


def assert_same_numbers(name, engine):
    start, expected_history, expected_weights = on_keras(name)
    model = compiled(lk, EVERY_CASE[name], engine=engine)
    model.set_weights(start)
    history = train(lk, EVERY_CASE[name], model)

    assert model.engine == engine, model.engine
    assert history.keys() == expected_history.keys(), list(history)
    for key, values in history.items():
        np.testing.assert_allclose(values, expected_history[key], err_msg=key, **TOLERANCE)
    for weight, expected in zip(model.weights, expected_weights, strict=True):
        np.testing.assert_allclose(weight.value, expected, err_msg=weight.name, **TOLERANCE)
