"""Models that define `call`, `compute_loss`, `train_step` or `test_step`, and Keras's metrics."""

import copy

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 4)).astype(np.float32)
LABELS = RANDOM.integers(3, size=40)
WEIGHTS = RANDOM.uniform(0.5, 2, 40)
WORDS = RANDOM.integers(9, size=(40, 5))


class Classifier(lk.Model):
    def __init__(self, units=5, **options):
        super().__init__(**options)
        self.hidden = layers.Dense(units, "tanh", kernel_regularizer="l2")
        self.last = layers.Dense(3, "softmax")

    def call(self, x):
        return self.last(self.hidden(x))


class WithLoss(Classifier):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        return super().compute_loss(x, y, y_pred, sample_weight)


class WithSteps(Classifier):
    def train_step(self, data):
        x, y, weights = lk.utils.unpack_x_y_sample_weight(data)
        with lk.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred, sample_weight=weights)
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        for metric in self.metrics:
            if metric.name == "loss":
                metric.update_state(loss, len(x))
            else:
                metric.update_state(y, y_pred, sample_weight=weights)
        return {metric.name: metric.result() for metric in self.metrics}


class Graph(lk.Model):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.steps = lk.metrics.Sum("steps")

    def train_step(self, data):
        self.steps.update_state(1)
        return super().train_step(data)


def functional(kind=lk.Model):
    inputs = lk.Input((4,))
    hidden = layers.Dense(5, "tanh", kernel_regularizer="l2")(inputs)
    return kind(inputs, layers.Dense(3, "softmax")(hidden))


class Largest(lk.metrics.Metric):
    def __init__(self, name="largest"):
        super().__init__(name=name)
        self.value = self.add_weight(shape=(), initializer="zeros", name="value")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(ops.maximum(self.value, ops.max(y_pred)))

    def result(self):
        return self.value


class ClassOne(lk.metrics.Precision):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_true == 1, 2 * y_pred[:, 1], sample_weight)


class Adversaries(lk.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.maker = lk.Sequential([layers.Dense(6, "relu"), layers.Dense(4)])
        self.judge = lk.Sequential([layers.Dense(6, "tanh"), layers.Dense(1, "sigmoid")])
        self.seeds, self.tracker = lk.random.SeedGenerator(0), lk.metrics.Mean("judge_loss")

    def compile(self, maker_optimizer, judge_optimizer, engine):
        super().compile(engine=engine)
        self.optimizers = maker_optimizer, judge_optimizer

    def train_step(self, real):
        loss = lk.losses.BinaryCrossentropy()
        ones = ops.ones((len(real), 1))
        with lk.GradientTape(persistent=True) as tape:
            fake = self.judge(self.maker(lk.random.normal((len(real), 2), seed=self.seeds)))
            losses = loss(ones, fake), loss(0 * ones, fake) + loss(ones, self.judge(real))
        for place, part in (1, self.judge), (0, self.maker):
            weights = part.trainable_weights
            self.optimizers[place].apply(tape.gradient(losses[place], weights), weights)
        self.tracker.update_state(losses[1])
        return {"maker_loss": losses[0], "judge_loss": self.tracker.result()}


class Reader(lk.Model):
    def __init__(self):
        super().__init__()
        self.table, self.last = layers.Embedding(9, 3), layers.Dense(3)

    def call(self, inputs):
        words = ops.mean(self.table(inputs["words"]), axis=1)
        return {"class": self.last(words), "size": ops.sum(words * inputs["x"][:, :3], axis=1)}


CUSTOM = {name: item for name, item in globals().items() if isinstance(item, type)}


def compiled(make, engine, metrics=("accuracy", "sparse_categorical_crossentropy")):
    lk.utils.set_random_seed(0)
    model = make()
    loss = "sparse_categorical_crossentropy"
    model.compile(lk.optimizers.Adam(0.05), loss, metrics=list(metrics), engine=engine)
    return model


def history(model, *data, **options):
    options = {"batch_size": 16, "epochs": 3, "shuffle": False, "verbose": 0} | options
    return model.fit(*data or (X, LABELS), **options).history


def assert_same_logs(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def adversaries(engine):
    lk.utils.set_random_seed(0)
    model = Adversaries()
    model.compile(lk.optimizers.Adam(0.01), lk.optimizers.SGD(0.1, 0.9), engine)
    return model


@pytest.mark.parametrize("make", [Classifier, WithLoss, WithSteps, lambda: functional(Graph)])
@pytest.mark.parametrize(
    "options",
    [
        {"validation_split": 0.2},
        {"sample_weight": WEIGHTS, "validation_data": (X[:9], LABELS[:9])},
        {"class_weight": {0: 3.0}},
    ],
)
def test_every_way_to_write_a_model_trains_alike(make, options, engine):
    reference, model = compiled(functional, "numpy"), compiled(make, engine)
    model(X)
    model.set_weights(reference.get_weights())
    found = history(model, **options)
    assert model.engine == engine
    assert found.pop("steps", [3])[-1] in (2, 3)
    found.pop("val_steps", None)
    assert_same_logs(found, history(reference, **options))
    np.testing.assert_allclose(model.predict(X), reference.predict(X), atol=1e-5)
    assert model.test_on_batch(X, LABELS)[:3] == pytest.approx(
        reference.test_on_batch(X, LABELS), 1e-4
    )


@pytest.mark.parametrize("make", [functional, WithSteps])
def test_metrics_that_keep_state(make, engine):
    model = compiled(make, engine, [Largest(), ClassOne(name="one")])
    logs = history(model, validation_data=(X[:9], LABELS[:9]))
    y = model.predict(X[:9])
    assert logs["val_largest"][-1] == pytest.approx(y.max())
    assert logs["val_one"][-1] == pytest.approx(
        lk.metrics.Precision()(LABELS[:9] == 1, 2 * y[:, 1])
    )
    assert logs["largest"][-1] != logs["val_largest"][-1]


@pytest.mark.parametrize("kind", [lk.metrics.AUC, lk.metrics.Recall, lk.metrics.R2Score])
def test_built_in_metrics_can_be_updated(kind):
    metric, y, scores = kind(), X[:, 0] > 0, 1 / (1 + np.exp(X[:, 1] - X[:, 0]))
    metric.update_state(~y, scores)
    metric.reset_state()
    for part in slice(10), slice(10, None):
        metric.update_state(y[part], scores[part], WEIGHTS[part])
    assert metric.result() == pytest.approx(kind()(y, scores, WEIGHTS))


def test_a_metric_in_a_layer_is_logged(engine):
    class Watching(layers.Layer):
        def __init__(self):
            super().__init__()
            self.size = lk.metrics.Mean("size")

        def call(self, x):
            self.size.update_state(abs(x))
            return x

    model = compiled(lambda: lk.Sequential([Watching(), Classifier()]), engine, [])
    assert history(model)["size"] == pytest.approx([np.abs(X).mean()] * 3)


def test_two_optimizers_compile_whole():
    pytest.importorskip("llvmlite")
    assert_same_logs(*(history(adversaries(engine), X) for engine in ("native", "numpy")))


@pytest.mark.parametrize("make", [Classifier, WithSteps, lambda: functional(Graph), None])
def test_a_saved_model_carries_on_exactly(make, engine, tmp_path):
    model, data = (compiled(make, engine), (X, LABELS)) if make else (adversaries(engine), (X,))
    history(model, *data)
    model.save(tmp_path / "model.lk")
    twins = lk.models.load_model(tmp_path / "model.lk", CUSTOM), copy.deepcopy(model)
    expected = history(model, *data, shuffle=True)
    for twin in twins:
        assert history(twin, *data, shuffle=True) == expected


def test_a_value_that_is_no_metrics_result_is_averaged(engine):
    class Averaging(lk.Model):
        def test_step(self, data):
            return {"mean": ops.mean(data)}

    model = Averaging()
    model.compile(engine=engine)
    assert model.evaluate(X, batch_size=16, verbose=0) == pytest.approx(X.mean(), 1e-5)


def test_a_model_can_learn_from_added_losses_alone(engine):
    class Coder(lk.Model):
        def build(self, input_shape):
            self.layer = layers.Dense(input_shape[-1])

        def call(self, x):
            self.add_loss(ops.mean(ops.square((y := self.layer(x)) - x)))
            return y

    model = Coder()
    model.compile(lk.optimizers.Adam(0.1), engine=engine)
    batches = (X[:8] for _ in range(300))
    assert model.fit(batches, epochs=3, steps_per_epoch=100, verbose=0).history["loss"][-1] < 1e-3


def test_dicts_whole_numbers_and_other_lengths(engine, tmp_path):
    model, x = Reader(), {"x": X, "words": WORDS}
    losses = {"size": "mse", "class": lk.losses.SparseCategoricalCrossentropy(from_logits=True)}
    model.compile("adam", losses, metrics={"class": "accuracy"}, engine=engine)
    logs = history(model, x, {"class": LABELS, "size": X[:, 0]})
    assert list(logs) == ["loss", "class_loss", "size_loss", "class_accuracy"]
    longer = {"x": X, "words": np.tile(WORDS, 2)}
    np.testing.assert_allclose(model.predict(longer)["class"], model(x)["class"], atol=1e-6)
    model.save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", CUSTOM)
    np.testing.assert_allclose(loaded.predict(x)["size"], model.predict(x)["size"], atol=1e-6)
    with pytest.raises(ValueError, match="indices for"):
        model.predict({"x": X, "words": WORDS + 1})


def test_build_summary_nesting_and_export(tmp_path, capsys):
    runtime = pytest.importorskip("onnxruntime")
    model = Classifier()
    model.build((None, 4))
    assert model.count_params() == 43
    model.summary()
    assert "(None, 5)" in capsys.readouterr().out
    np.testing.assert_allclose(lk.Sequential([lk.Input((4,)), model])(X), model(X))
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(found, model(X), atol=1e-6)
    with pytest.raises(ValueError, match="cannot take input"):
        model.predict(X[:, :3])


def test_a_custom_step_that_diverges_is_undone(engine):
    model = compiled(WithSteps, engine)
    model(X)
    model.optimizer.learning_rate = 1e38
    with pytest.raises(lk.DivergenceError):
        history(model)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_a_label_out_of_range_is_an_error_in_a_custom_step(engine):
    with pytest.raises((IndexError, ValueError), match=r"out of range|labels must"):
        history(compiled(WithSteps, engine), X, np.r_[LABELS[:-1], 3])


def test_unfreezing_in_a_callback_reaches_a_custom_step(engine):
    model = compiled(WithSteps, engine)
    model(X)
    model.hidden.trainable, seen = False, []

    def unfreeze(epoch, logs):
        seen.append(model.hidden.kernel.numpy())
        model.hidden.trainable = epoch > 0

    history(model, callbacks=[lk.callbacks.LambdaCallback(on_epoch_end=unfreeze)])
    assert np.array_equal(seen[0], seen[1])
    assert not np.array_equal(seen[1], seen[2])


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (Classifier, "predict_step"),
        (Classifier, "make_train_function"),
        (lk.losses.MeanSquaredError, "__call__"),
        (Largest, "reset_states"),
        (lk.optimizers.SGD, "apply_gradients"),
    ],
)
def test_an_override_that_would_be_ignored_is_refused(base, name):
    part = type("Mine", (base,), {name: lambda self, *args: None})()
    model = part if isinstance(part, lk.Model) else Classifier()
    kinds = {"loss": lk.losses.Loss, "metrics": lk.metrics.Metric, "optimizer": lk.optimizers.SGD}
    given = {key: part for key, kind in kinds.items() if isinstance(part, kind)}
    with pytest.raises(TypeError, match=f"Mine.{name} would never be called"):
        model.compile(**{"loss": "mse"} | given)


def test_call_on_a_graph_is_refused():
    with pytest.raises(TypeError, match="would be ignored"):
        functional(type("Mine", (lk.Model,), {"call": lambda self, x: x}))


def test_every_built_in_metric_gives_the_same_in_a_custom_step(engine):
    def logs(kind):
        lk.utils.set_random_seed(0)
        inputs = lk.Input((4,))
        model = kind(inputs, layers.Dense(1, "sigmoid")(inputs))
        names = "accuracy", "precision", "rmse", "r2_score", "mape", "false_negatives", "bce"
        areas = [lk.metrics.AUC(20, "PR"), lk.metrics.AUC(20), *["auc"] * (engine == "numpy")]
        model.compile("sgd", "bce", metrics=names, weighted_metrics=areas, engine=engine)
        return history(model, X, LABELS > 0, sample_weight=WEIGHTS)

    found = logs(Graph)
    del found["steps"]
    assert_same_logs(found, logs(lk.Model))


def test_data_frames_are_matched_by_name(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcd"))
    history(model := compiled(WithSteps, "numpy"), frame, LABELS)
    model.save(tmp_path / "model.lk")
    model.save_weights(tmp_path / "weights.lk")
    (fresh := WithSteps()).build((None, 4))
    fresh.load_weights(tmp_path / "weights.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", CUSTOM)
    for each in model, fresh, loaded, copy.deepcopy(model):
        for run in each, each.predict:
            np.testing.assert_allclose(run(frame[list("dcba")]), model(X), atol=1e-6)


def test_a_gradient_penalty_through_convolutions_compiles():
    pytest.importorskip("llvmlite")

    class Critic(lk.Model):
        def compute_loss(self, x, y, y_pred, sample_weight):
            moved = x * lk.random.uniform((len(x), 1, 1))
            with lk.GradientTape() as tape:
                score = self(tape.watch(moved), training=True)
            return ops.mean(ops.square(tape.gradient(score, moved)))

    def logs(engine):
        lk.utils.set_random_seed(0)
        inputs = x = lk.Input((6, 2))
        for layer in (
            layers.Conv1D(3, 2, activation="tanh"),
            layers.MaxPooling1D(),
            layers.Flatten(),
        ):
            x = layer(x)
        model = Critic(inputs, layers.Dense(1)(layers.Dropout(0.2)(x)))
        model.compile(lk.optimizers.SGD(1.0), engine=engine)
        return history(model, X.reshape(-1, 2)[:78].reshape(13, 6, 2))

    assert_same_logs(found := logs("native"), logs("numpy"))
    assert found["loss"][-1] < found["loss"][0]
