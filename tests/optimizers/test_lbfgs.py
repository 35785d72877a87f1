import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 5)) * [1, 3, 0.3, 1, 10]
Y = X @ RANDOM.normal(size=(5, 1)) + RANDOM.normal(size=(100, 1))
WAVE = np.sin(2 * X[:, :1])


def network(engine, *middle, dtype=None):
    lk.utils.set_random_seed(0)
    stack = [lk.Input((1,)), layers.Dense(8, "tanh"), *middle, layers.Dense(1)]
    model = lk.Sequential(stack, dtype=dtype)
    model.compile("lbfgs", "mse", metrics=["mae"], engine=engine)
    return model


def test_least_squares_are_solved_exactly(engine):
    model = lk.Sequential([lk.Input((5,)), layers.Dense(1)], dtype="float64")
    model.compile(lk.optimizers.LBFGS(), "mse", engine=engine)
    history = model.fit(X, Y, epochs=80, verbose=0).history
    expected = np.linalg.lstsq(np.c_[X, np.ones(100)], Y)[0]
    np.testing.assert_allclose(np.vstack(model.get_weights()), expected, atol=1e-6)
    assert len(history["loss"]) == model.optimizer.iterations == 80


def test_the_loss_never_rises_and_is_that_after_each_iteration(engine):
    model = network(engine)
    history = model.fit(X[:, :1], WAVE, epochs=150, validation_split=0.1, verbose=0).history
    assert np.diff(history["loss"]).max() <= 0
    final = [history["loss"][-1], history["mae"][-1]]
    assert model.evaluate(X[:90, :1], WAVE[:90], verbose=0) == pytest.approx(final, rel=1e-2)


def test_a_run_does_not_depend_on_how_it_is_divided(engine, tmp_path):
    whole, first = network(engine), network(engine)
    whole.fit(X[:, :1], WAVE, epochs=25, verbose=0)
    first.fit(X[:, :1], WAVE, epochs=13, verbose=0, callbacks=[lk.callbacks.Callback()])
    first.save(tmp_path / "model.lk")
    rest = lk.models.load_model(tmp_path / "model.lk")
    rest.train_on_batch(X[:, :1], WAVE)
    rest.fit(X[:, :1], WAVE, epochs=11, verbose=0)
    assert all(map(np.array_equal, rest.get_weights(), whole.get_weights()))


def test_a_models_own_loss_is_minimised(engine):
    class Valley(lk.Model):
        def __init__(self):
            super().__init__()
            self.point = lk.Variable([-1.2, 1.0], dtype="float64")

        def train_step(self, data):
            with lk.GradientTape() as tape:
                a, b = ops.unstack(self.point)
                loss = (1 - a) ** 2 + 100 * (b - a**2) ** 2
            self.optimizer.apply([tape.gradient(loss, self.point)], [self.point])
            return {"loss": loss}

    model = Valley()
    model.compile("lbfgs", engine=engine)
    model.fit(np.zeros(1), epochs=60, verbose=0)
    np.testing.assert_allclose(model.point.value, 1, atol=1e-6)


@pytest.mark.parametrize("make", [lambda: layers.Dropout(0.1), layers.BatchNormalization])
def test_dropout_and_batch_statistics_are_refused(make, engine):
    model = network(engine, layer := make())
    before = model.get_weights()
    with pytest.raises(ValueError, match=f"LBFGS cannot train '{layer.name}'"):
        model.fit(X[:, :1], WAVE)
    assert all(map(np.array_equal, model.get_weights(), before))


def test_parts_of_the_data_are_refused():
    model = network("numpy")
    with pytest.raises(ValueError, match="leave out `batch_size`"):
        model.fit(X[:, :1], WAVE, batch_size=32)
    with pytest.raises(ValueError, match="give it arrays"):
        model.fit(iter([(X[:, :1], WAVE)]))
    with pytest.raises(TypeError, match="call `fit`"):
        model.optimizer.apply_gradients([(weight.value, weight) for weight in model.weights])


def test_it_gets_about_as_far_as_scipy():
    optimize = pytest.importorskip("scipy.optimize")
    model, x = network("numpy", dtype="float64"), X[:, :1]
    start, shapes = model.get_weights(), [weight.shape for weight in model.weights]

    def loss_and_gradient(vector):
        parts = np.split(vector, np.cumsum([weight.size for weight in start])[:-1])
        model.set_weights(list(map(np.reshape, parts, shapes)))
        return model.test_on_batch(x, WAVE)[0], np.concatenate(model.gradients(x, WAVE), axis=None)

    first, options = np.concatenate(start, axis=None), {"maxiter": 150, "ftol": 0, "gtol": 0}
    theirs = optimize.minimize(loss_and_gradient, first, (), "L-BFGS-B", True, options=options)
    model.set_weights(start)
    assert model.fit(x, WAVE, epochs=200, verbose=0).history["loss"][-1] < theirs.fun
