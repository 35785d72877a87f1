import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, losses
from layerkit.training import pacing
from tests.samples import assert_same_weights, blobs, classifier, line, regressor


def noisy(engine):
    lk.utils.set_random_seed(0)
    return classifier(layers.BatchNormalization(), layers.Dropout(0.2), engine=engine)


class Spy(layers.Identity):
    """Notes the first feature of the rows that it sees in each mode."""

    def __init__(self):
        super().__init__()
        self.seen = {True: [], False: []}

    def forward(self, x, training=False):
        self.seen[training] += x[:, 0].astype(int).tolist()
        return x


def rows_seen(labels, **options):
    spy, x = Spy(), np.arange(len(labels))[:, None] * [1, 0, 0, 0]
    model = lk.Sequential([lk.Input((4,)), spy, layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", engine="numpy")
    model.fit(x, labels, verbose=0, **options)
    return spy.seen[True], spy.seen[False]


def test_a_classifier_learns(engine):
    model = noisy(engine)
    history = model.fit(*blobs(300), epochs=10, validation_data=blobs(), verbose=0)
    assert history.epoch == list(range(10))
    assert history.history["val_accuracy"][-1] > 0.85
    assert model.engine == engine


@pytest.mark.parametrize("shuffle", [True, False, "resample"])
def test_results_do_not_depend_on_how_the_work_is_cut(shuffle, engine, monkeypatch):
    def run(seconds, stops):
        monkeypatch.setattr(pacing, "_SECONDS_PER_CALL", seconds)
        model, logged = noisy(engine), []
        for start, stop in stops:
            history = model.fit(*blobs(17), 4, stop, 0, initial_epoch=start, shuffle=shuffle)
            logged += history.history["loss"]
        return model, logged

    whole, expected = run(100, [(0, 6)])
    for model, logged in run(0, [(0, 6)]), run(100, [(0, 2), (2, 6)]):
        assert_same_weights(model, whole)
        assert logged == expected


def test_auto_switches_engines_at_the_same_step_however_fit_is_called():
    pytest.importorskip("llvmlite")
    whole, parts = noisy("auto"), noisy("auto")
    whole.fit(*blobs(), epochs=300, verbose=0)
    engines = []
    for epochs in 2, 97, 201:
        parts.fit(*blobs(), epochs=epochs, verbose=0)
        engines.append(parts.engine)
    assert (engines[0], engines[-1]) == ("numpy", "native")
    assert_same_weights(whole, parts)


def test_each_way_of_ordering_rows():
    labels = np.zeros(10)
    shuffled, _ = rows_seen(labels, epochs=2, batch_size=4)
    assert sorted(shuffled[:10]) == sorted(shuffled[10:]) == list(range(10))
    assert shuffled[:10] != shuffled[10:]
    short, _ = rows_seen(labels, epochs=3, batch_size=4, steps_per_epoch=1, shuffle=False)
    assert short == [*range(10), 0, 1]
    resampled, _ = rows_seen(labels, batch_size=64, shuffle="resample")
    assert len(resampled) == 64


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    ("labels", "held"),
    [
        (np.arange(20) % 3, [16, 17, 18, 19]),
        (np.repeat([0, 1, 0, 1], 5), [16, 17, 18, 19]),
        (np.repeat([2, 0, 1], [10, 5, 5]), [8, 9, 14, 19]),
        (np.repeat([0, 1, 2], [12, 1, 7]), [10, 11, 19]),
    ],
)
def test_validation_split_takes_the_last_rows_of_all_or_of_each_grouped_class(
    labels, held, shuffle
):
    training, validation = rows_seen(labels, validation_split=0.2, shuffle=shuffle)
    assert validation == held
    assert sorted(training + held) == list(range(20))


@pytest.mark.parametrize(
    ("y", "held"),
    [
        (np.random.default_rng(0).normal(size=20).cumsum(), [16, 17, 18, 19]),
        (np.arange(20) // 5, [16, 17, 18, 19]),
        (np.repeat([1, -1], 10), [8, 9, 18, 19]),
    ],
)
def test_every_model_holds_out_the_same_rows_of_a_series(y, held):
    for seed in 1, 2:
        lk.utils.set_random_seed(seed)
        spy = Spy()
        model = lk.Sequential([lk.Input((4,)), lk.Sequential([spy, layers.Dense(1)])])
        model.compile("adam", "mse", engine="numpy")
        model.fit(np.arange(20)[:, None] * [1, 0, 0, 0], y, validation_split=0.2, verbose=0)
        assert spy.seen[False] == held


def test_a_second_fit_holds_out_the_same_rows():
    spy = Spy()
    model, x = regressor(spy, optimizer="adam"), np.arange(40)[:, None] * [1, 0, 0, 0]
    for _ in range(2):
        model.fit(x, x[:, 0], validation_split=0.25, verbose=0)
    assert not set(spy.seen[True]) & set(spy.seen[False])


def test_evaluation_does_not_depend_on_the_batch_size(engine):
    scores = ["accuracy", "auc", "precision", "recall", "mae", "rmse", "r2_score"]
    model = lk.Sequential([lk.Input((4,)), layers.Dense(1, "sigmoid", kernel_regularizer="l2")])
    model.compile(
        "sgd", "binary_crossentropy", metrics=scores, weighted_metrics=["accuracy"], engine=engine
    )
    x, labels = blobs(3)
    results = [
        model.evaluate(x, labels > 0, size, 0, [1, 2, 3], return_dict=True) for size in (2, 3)
    ]
    assert results[0] == pytest.approx(results[1], abs=1e-6)
    assert list(results[0]) == ["loss", *scores, "weighted_accuracy"]


def test_class_weights_are_sample_weights_by_class(engine):
    (x, y), first, second = blobs(), classifier(engine=engine), classifier(engine=engine)
    first.fit(x, y, class_weight={0: 3, 2: 0.5}, verbose=0)
    second.fit(x, y, sample_weight=np.float32([3, 1, 0.5])[y], verbose=0)
    assert_same_weights(first, second)


def passing_on(width, *ending):
    dense = layers.Dense(width, *ending, kernel_initializer="identity")
    return lk.Sequential([lk.Input((width,)), dense])


@pytest.mark.parametrize(
    ("loss", "outputs", "y", "expected"),
    [
        (losses.BinaryCrossentropy(True), [[0.3], [-0.3]], [1, 0], 1),
        (losses.BinaryCrossentropy(True), [[0.3, 0.2], [-1, 1]], [[1, 1], [0, 0]], 0.75),
        (losses.BinaryCrossentropy(True), [[0.3, 0.2], [1, 2]], [[1, 0], [0, 1]], 1),
        (losses.SparseCategoricalCrossentropy(True), np.eye(3), [[0], [1], [1]], 2 / 3),
        ("mse", np.zeros((3, 3)), np.eye(3), 1 / 3),
    ],
)
def test_accuracy_uses_the_right_rule(loss, outputs, y, expected, engine):
    model = passing_on(len(outputs[0]))
    model.compile(loss=loss, metrics=["accuracy"], engine=engine)
    assert model.evaluate(outputs, y, verbose=0)[1] == pytest.approx(expected)


@pytest.mark.parametrize("form", ["argument", "layer", "nested"])
@pytest.mark.parametrize(
    ("activation", "loss", "expected", "gradient"),
    [
        ("softmax", "categorical_crossentropy", 2000, 1),
        ("sigmoid", "binary_crossentropy", 1000, 0.5),
        ("softmax", "binary_crossentropy", 2000, 1),
    ],
)
def test_huge_logits(form, activation, loss, expected, gradient, engine):
    model = passing_on(2, activation if form == "argument" else None)
    if form != "argument":
        last = layers.activations.Activation(activation)
        model.add(last.activation if form == "layer" else lk.Sequential([last]))
    model.compile(loss=loss, engine=engine)
    x, y = [[1000.0, -1000.0]], [[0, 1]]
    assert model.evaluate(x, y, verbose=0) == expected
    np.testing.assert_allclose(model.input_gradients(x, y), [[gradient, -gradient]])


@pytest.mark.parametrize(
    ("activation", "loss", "shape"),
    [("sigmoid", "binary_crossentropy", (2, 1)), ("softmax", "categorical_crossentropy", (1, 2))],
)
def test_huge_logits_before_a_reshape(activation, loss, shape, engine):
    model = passing_on(2, activation)
    model.add(layers.Reshape(shape))
    model.compile(loss=loss, engine=engine)
    x, y, slope = [[1000.0, -1000.0]], np.reshape([0, 1], (1, *shape)), 1 / shape[0]
    assert model.evaluate(x, y, verbose=0) == 2000 * slope
    np.testing.assert_allclose(model.input_gradients(x, y), [[slope, -slope]])


def test_huge_logits_of_sigmoids_under_categorical_crossentropy(engine):
    model = passing_on(2, "sigmoid")
    model.compile(loss="categorical_crossentropy", engine=engine)
    x, y = [[1000.0, -1000.0]], [[0, 1]]
    assert model.evaluate(x, y, verbose=0) == 1000
    np.testing.assert_allclose(model.input_gradients(x, y), [[0, -1]], atol=1e-30)


@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
@pytest.mark.parametrize("loss", ["binary_crossentropy", "categorical_crossentropy"])
def test_working_from_logits_gives_the_loss_of_the_probabilities(activation, loss, engine):
    model, (x, labels) = passing_on(4, activation), blobs()
    model.compile(loss=loss, engine=engine)
    y = np.eye(4)[labels]
    assert model.evaluate(x, y, verbose=0) == pytest.approx(losses.get(loss)(y, model(x)), rel=1e-5)


def test_divergence_is_reported_and_the_weights_stay_finite(engine):
    model, x = lk.Sequential([layers.Dense(1)]), np.arange(200)
    model.compile(lk.optimizers.SGD(0.001), "mse", engine=engine)
    with pytest.raises(lk.DivergenceError, match=r"epoch 1.*Scale.*learning rate"):
        model.fit(x, 2 * x, batch_size=1, epochs=50, verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_ctrl_c_in_the_middle_of_an_update_leaves_a_step_boundary():
    class Interrupted(lk.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            if self.iterations == 7 and variable.name == "bias":
                signal.raise_signal(signal.SIGINT)
            super().update_step(gradient, variable, learning_rate)

    (x, y), model, reference = line(), regressor(optimizer=Interrupted()), regressor()
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, 8, 9, 0, [lk.callbacks.Callback()], shuffle=False)
    for step in range(model.optimizer.iterations):
        rows = slice(step % 5 * 8, step % 5 * 8 + 8)
        reference.train_on_batch(x[rows], y[rows])
    assert_same_weights(model, reference)
    assert model.history.epoch == [0]


def test_changes_take_effect_at_the_next_call(engine):
    (x, y), scale = line(), layers.Rescaling(1.0)
    model = regressor(scale, engine=engine)
    dense, outputs, loss = model.layers[-1], model.predict(x), model.evaluate(x, y, verbose=0)
    dense.kernel_regularizer = lk.regularizers.L1(1)
    penalty = np.abs(dense.kernel.value).sum()
    assert model.evaluate(x, y, verbose=0) == pytest.approx(loss + penalty)
    scale.scale, dense.activation = 2.0, "tanh"
    np.testing.assert_allclose(model.predict(x), np.tanh(2 * outputs), atol=1e-5)
    model.fit(x, y, verbose=0)
    model.optimizer.learning_rate, before = 0, model.get_weights()
    model.fit(x, y, verbose=0)
    assert_same_weights(model, before)


def test_gradients_on_both_engines(engine):
    (x, y), model = blobs(40), noisy(engine)
    for each, mean in zip(
        model.gradients(x, y, per_example=True), model.gradients(x, y), strict=True
    ):
        np.testing.assert_allclose(each.mean(axis=0), mean, atol=1e-6)
    linear = regressor(engine=engine)
    np.testing.assert_allclose(
        linear.input_gradients(x), np.tile(linear.get_weights()[0].T, (40, 1))
    )


def test_dropout_at_prediction():
    model, (x, _) = classifier(layers.Dropout(0.5)), blobs()
    assert (model(x, training=True) != model(x, training=True)).any()
    np.testing.assert_array_equal(model(x), model.predict(x))


def test_predict_from_several_threads(engine):
    model, (x, _) = classifier(engine=engine), blobs(400)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(model.predict, np.split(x, 200)))
    np.testing.assert_allclose(np.concatenate(parts), model(x), atol=1e-6)


def test_predicting_row_by_row_holds_no_more_memory(engine):
    model, row = classifier(engine=engine), blobs()[0][:1]
    model.predict(row)
    tracemalloc.start()
    for _ in range(5000):
        model.predict(row)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 8 * 5000  # less than a pointer for each call


def test_one_seed_fixes_the_weights_the_split_the_order_and_the_masks(engine):
    first, second = noisy(engine), noisy(engine)
    for model in first, second:
        model.fit(*blobs(), batch_size=8, epochs=2, validation_split=0.25, verbose=0)
    assert_same_weights(first, second.get_weights())


def test_many_epochs_print_few_lines(capsys, engine):
    history = regressor(engine=engine).fit(*line(8), epochs=1234)
    lines = capsys.readouterr().out.splitlines()
    assert [text.split()[1] for text in lines] == [
        f"{n}/1234" for n in (1, *range(100, 1234, 100), 1234)
    ]
    assert len(history.history["loss"]) == 1234


def test_metrics_names_label_what_evaluate_returns():
    model = classifier(weighted_metrics=["accuracy"])
    logs = model.evaluate(*blobs(), verbose=0, return_dict=True)
    assert model.metrics_names == list(logs) == ["loss", "accuracy", "weighted_accuracy"]
    assert lk.Sequential([lk.Input((4,))]).metrics_names == []
