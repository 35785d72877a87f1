"""From the same weights, Keras and each engine log the same numbers and end at the same weights."""

import functools
import inspect

import numpy as np
import pytest

import layerkit as lk
from layerkit.core.config import sharing
from tests.parity.cases import CASES, compiled, train

keras = pytest.importorskip("keras")

TOLERANCE = {"rtol": 2e-5, "atol": 2e-6}


@functools.cache
def on_keras(name):
    keras.utils.set_random_seed(0)
    model = compiled(keras, CASES[name])
    # Zeros and ones would hide a bias or a scale that is misplaced.
    generator = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight.numpy() + generator.normal(0, 0.05, weight.shape))
    start = model.get_weights()
    return start, train(keras, CASES[name], model), model.get_weights()


@pytest.mark.parametrize("name", CASES)
def test_same_numbers_as_keras(name, engine):
    start, expected_history, expected_weights = on_keras(name)
    model = compiled(lk, CASES[name], engine=engine)
    model.set_weights(start)
    history = train(lk, CASES[name], model)

    assert model.engine == engine
    assert history.keys() == expected_history.keys()
    for key, values in history.items():
        np.testing.assert_allclose(values, expected_history[key], err_msg=key, **TOLERANCE)
    for weight, expected in zip(model.weights, expected_weights, strict=True):
        np.testing.assert_allclose(weight.value, expected, err_msg=weight.name, **TOLERANCE)


def test_everything_that_is_exported_has_a_case():
    used = set()
    for case in CASES.values():
        model = compiled(lk, case)
        with sharing() as described:
            model.get_config()
            model.get_compile_config()
        used |= {type(thing) for _, thing in described.values()} | set(map(type, model.layers))
    bases = {
        lk.layers: lk.Layer,
        lk.losses: lk.losses.Loss,
        lk.metrics: lk.metrics.Metric,
        lk.optimizers: lk.optimizers.Optimizer,
        lk.optimizers.schedules: lk.optimizers.schedules.LearningRateSchedule,
        lk.regularizers: lk.regularizers.Regularizer,
    }
    exported = {
        cls
        for module, base in bases.items()
        for cls in vars(module).values()
        if inspect.isclass(cls) and issubclass(cls, base) and cls is not base
    }
    abstract = {lk.losses.Crossentropy, lk.metrics.MeanMetric, lk.metrics.ThresholdMetric}
    assert exported - abstract - used == set()
