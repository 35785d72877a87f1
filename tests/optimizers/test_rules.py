import copy

import numpy as np
import pytest

import layerkit as lk
from layerkit import optimizers
from layerkit.optimizers import schedules
from tests.samples import line, regressor


def descend(optimizer, gradients, start=1.0):
    weight = lk.Parameter(np.full(np.shape(gradients[0]), start))
    for gradient in gradients:
        optimizer.apply_gradients([(np.asarray(gradient, float), weight)])
    return weight.value


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optimizers.SGD(0.1), 1 - 0.2 - 0.2),
        (optimizers.SGD(0.1, 0.5), 1 - 0.2 - 0.3),
        (optimizers.SGD(0.1, 0.5, nesterov=True), 1 - 0.3 - 0.35),
        (optimizers.SGD(0.1, clipvalue=1), 1 - 0.1 - 0.1),
        (optimizers.Adam(0.1, epsilon=0), 1 - 0.1 - 0.1),
        (optimizers.Adam(0.1, epsilon=0, amsgrad=True), 1 - 0.1 - 0.1),
        (optimizers.AdamW(0.1, 0.5, epsilon=0), (0.95 - 0.1) * 0.95 - 0.1),
        (optimizers.RMSprop(0.1, 0.5, epsilon=0), 1 - 0.2 / 2**0.5 - 0.2 / 3**0.5),
        (optimizers.RMSprop(0.1, 0.5, 0.5, 0, centered=True), 1 - 0.2 - 0.1 - 0.2 / 0.75**0.5),
        (optimizers.Adagrad(0.1, 5, epsilon=0), 1 - 0.2 / 3 - 0.2 / 13**0.5),
        (optimizers.SGD(schedules.ExponentialDecay(0.1, 1, 0.5)), 1 - 0.2 - 0.1),
    ],
)
def test_two_steps_worked_by_hand(optimizer, expected):
    assert descend(optimizer, [2, 2]) == pytest.approx(expected)
    assert optimizer.iterations == 2


@pytest.mark.parametrize(
    ("option", "expected"), [("clipnorm", [-1, -1]), ("global_clipnorm", [-0.6, -0.8])]
)
def test_norms_are_clipped(option, expected):
    weights = [lk.Parameter([0.0]), lk.Parameter([0.0])]
    optimizers.SGD(1, **{option: 1}).apply_gradients(
        zip(np.array([[3.0], [4.0]]), weights, strict=True)
    )
    assert [weight.value.item() for weight in weights] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (schedules.ExponentialDecay(8, 2, 0.5, staircase=True), [8, 8, 4, 4, 2, 2]),
        (schedules.CosineDecay(0, 2, 0.5, warmup_target=4, warmup_steps=2), [0, 2, 4, 3, 2, 2]),
        (schedules.PiecewiseConstantDecay([1, 3], [3, 2, 1]), [3, 3, 2, 2, 1, 1]),
    ],
)
def test_schedules(schedule, rates):
    assert [float(schedule(step)) for step in range(6)] == pytest.approx(rates)


def test_a_schedule_is_not_silently_replaced():
    optimizer = optimizers.SGD(schedules.CosineDecay(0.1, 10))
    with pytest.raises(TypeError, match="follows a schedule"):
        optimizer.learning_rate = 0.5


def test_dead_units_never_leave_subnormal_moments():
    optimizer, weight = optimizers.Adam(), lk.Parameter(np.ones(1, np.float32))
    for step in range(1200):
        optimizer.apply_gradients([(np.float32([step == 0]), weight)])
        moment = optimizer.slot(weight, "momentum").item()
        assert moment == 0 or moment >= np.finfo(np.float32).tiny


class SignOfAverage(optimizers.Optimizer):
    def slots(self):
        return {"average": 0.0}

    def update_step(self, gradient, variable, learning_rate):
        average = self.slot(variable, "average")
        average += 0.5 * (gradient - average)
        variable.value -= learning_rate * np.sign(average)


@pytest.mark.parametrize(
    "optimizer",
    [
        SignOfAverage(0.05),
        optimizers.SGD(schedules.CosineDecay(0, 99, warmup_target=0.05, warmup_steps=3), 0.5, True),
        optimizers.AdamW(schedules.ExponentialDecay(0.1, 50, 0.5), amsgrad=True, global_clipnorm=1),
        optimizers.RMSprop(
            schedules.PiecewiseConstantDecay([9], [0.05, 0.02]), momentum=0.5, centered=True
        ),
        optimizers.Adagrad(0.5, clipnorm=2),
    ],
    ids=lambda optimizer: optimizer.name,
)
def test_training_converges(optimizer, engine):
    model = regressor(optimizer=copy.deepcopy(optimizer), engine=engine)
    assert model.fit(*line(), 8, epochs=20, verbose=0).history["loss"][-1] < 0.05
    assert (model.engine, model.optimizer.iterations) == (engine, 100)
