"""When "auto" compiles. Programs are counted here; `benchmarks auto` has the times."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from tests.samples import line, regressor

native_engine = pytest.importorskip("layerkit.engines.native_engine")


def test_a_few_predictions_of_many_lengths_compile_only_a_few(compiled):
    model = lk.Sequential([lk.Input((None, 2)), layers.Conv1D(3, 2), layers.GlobalMaxPooling1D()])
    for length in range(2, 52):
        x = np.random.default_rng(length).normal(size=(1, length, 2))
        np.testing.assert_allclose(model.predict(x), model(x), atol=1e-5)
    assert 1 <= len(compiled) <= 4


def test_steps_on_varying_row_counts_compile_only_what_keeps_coming(compiled):
    model, (x, y) = regressor(engine="auto"), line(300)
    for rows in range(1, 300):
        model.train_on_batch(x[:rows], y[:rows])
    assert not compiled
    for _ in range(1000):
        model.train_on_batch(x[:32], y[:32])
    assert ([loop.rows for loop in compiled], model.engine) == ([32], "native")


@pytest.mark.parametrize("hook", ["on_epoch_end", "on_train_batch_end"])
def test_an_annealed_number_becomes_an_input(compiled, hook):
    def train(engine):
        def anneal(*_):
            dropout.rate *= 0.97

        model = regressor(layers.Dense(4), dropout := layers.Dropout(0.5, seed=0), engine=engine)
        model.set_weights([np.full(weight.shape, 0.1) for weight in model.weights])
        watcher = lk.callbacks.LambdaCallback(**{hook: anneal})
        model.fit(*line(64), epochs=8, callbacks=[watcher], verbose=0)
        return model.get_weights()[0]

    np.testing.assert_allclose(train("native"), train("numpy"), atol=1e-5)
    assert len(compiled) == 2


def test_a_model_that_is_slow_to_compile_waits_for_enough_work(compiled):
    model = regressor(*(layers.Dense(4, "tanh") for _ in range(150)), engine="auto")
    model.fit(*line(640), epochs=2, verbose=0)
    assert not compiled


def test_a_wide_window_trains(engine):
    stack = [layers.Conv2D(2, 3, padding="same"), layers.AveragePooling2D(32), layers.Flatten()]
    model = lk.Sequential([lk.Input((32, 32, 1)), *stack])
    model.compile(lk.optimizers.SGD(0.1), "mse", engine=engine)
    x = np.random.default_rng(0).random((8, 32, 32, 1))
    losses = model.fit(x, np.ones((8, 2)), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 100


@pytest.mark.parametrize("fault", [RecursionError, ZeroDivisionError, ValueError])
def test_a_fault_in_the_compiler_falls_back(monkeypatch, fault):
    def fail(loop):
        raise fault

    monkeypatch.setattr(native_engine, "executable_for", fail)
    with pytest.warns(lk.CompileWarning, match=fault.__name__) as caught:
        history = regressor(engine="auto").fit(*line(4000), 4, epochs=2, verbose=0)
    assert history.history["loss"][-1] < 1e-3
    assert len(caught) == 1
    with pytest.raises(lk.CompileError, match=fault.__name__):
        regressor(engine="native").predict(line()[0])
