"""From the same weights, Keras and each engine log the same numbers and end at the same weights."""

import inspect

import numpy as np
import pytest

import layerkit as lk
from layerkit.core.config import sharing
from tests.parity.cases import CASES, compiled
from tests.parity.comparing import EVERY_CASE, TOLERANCE, assert_same_numbers, keras
from tests.parity.sequence_cases import SEQUENCE_CASES, STATEFUL


# Keras passes a given mask on, and warns where it ends.
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("name", CASES | SEQUENCE_CASES)
def test_same_numbers_as_keras(name, engine):
    assert_same_numbers(name, engine)


def test_states_are_carried_on_as_in_keras(engine):
    theirs, ours = compiled(keras, STATEFUL), compiled(lk, STATEFUL, engine=engine)
    ours.set_weights(theirs.get_weights())
    expected = np.concatenate([theirs(batch) for batch in np.split(STATEFUL.x, 3)])
    np.testing.assert_allclose(ours.predict(STATEFUL.x), expected, **TOLERANCE)


def test_everything_that_is_exported_has_a_case():
    used = set()
    for case in EVERY_CASE.values():
        model = compiled(lk, case)
        with sharing() as described:
            model.get_config()
            model.get_compile_config()
        used |= {type(thing) for _, thing in described.values()} | set(map(type, model.layers))
        used |= set(map(type, [*vars(model).values(), model.loss]))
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
    assert exported - abstract - used == {lk.optimizers.LBFGS}  # which Keras lacks
