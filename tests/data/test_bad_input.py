"""Bad input gets a clear error before any weight changes, and awkward input just works."""

import numpy as np
import pandas as pd
import pytest

import layerkit as lk
from layerkit import layers, losses
from tests.samples import assert_same_weights, blobs, classifier, line, regressor

X, Y = blobs()


def spoiled(array, index, value):
    array = array.astype(np.float64)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": spoiled(X, (57, 2), np.nan)}, "x has nan in row 57, column 2"),
        ({"x": spoiled(X, (3, 0), 1e39)}, r"1e\+39 in row 3.*float32"),
        ({"y": spoiled(Y, 5, np.inf)}, "y has inf in row 5"),
        ({"y": spoiled(Y, 59, -1)}, "-1.0 in row 59.*0 to 2"),
        ({"y": spoiled(Y, 8, 2.5)}, "2.5 in row 8"),
        ({"y": Y + 1}, "3 in row 2"),
        ({"y": np.eye(3)[Y]}, r"\(60, 3\).*'categorical_crossentropy'"),
        ({"y": Y[:-1]}, "60 rows, but y has 59"),
        ({"y": Y.astype(str)}, "real numbers"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:, :3]}, r"\(60, 3\).*\(None, 4\)"),
        ({"x": [[1, 2, 3, 4], [1]]}, "rectangular"),
        ({"x": np.ma.masked_less(X, 0)}, "masked"),
        ({"validation_data": (spoiled(X, (1, 1), np.nan), Y)}, "validation x has nan in row 1"),
        ({"validation_data": (X, Y - 1)}, "validation y has -1 in row 0"),
        ({"validation_split": 0.999}, "leaves one side"),
        ({"class_weight": {3: 2.0}}, r"key 3.*\[0, 1, 2\]"),
        ({"sample_weight": -np.ones(60)}, "negative"),
        ({"batch_size": 0}, "batch_size"),
        ({"steps_per_epoch": 3}, "only 2 batches"),
        ({"shuffle": "batch"}, "resample"),
    ],
)
def test_fit_refuses(arguments, message, engine, monkeypatch):
    monkeypatch.setattr(lk.core.checks, "CHUNK_ELEMENTS", 32)
    model = classifier(engine=engine)
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        model.fit(**{"x": X, "y": Y, "verbose": 0} | arguments)
    assert_same_weights(model, before)


@pytest.mark.parametrize("before", [[], [layers.Flatten()]])
@pytest.mark.parametrize("index", [-1, 5, 0.5])
def test_embedding_indices_are_checked(before, index):
    model = lk.Sequential([lk.Input((2,)), *before, layers.Embedding(5, 2)])
    with pytest.raises(ValueError, match=rf"{index}.* in row 1, column 1.*0 to 4"):
        model.predict([[0, 1], [2, index]])


@pytest.mark.parametrize(
    ("ending", "loss", "message"),
    [
        ([layers.Dense(3, "softmax")], losses.CategoricalCrossentropy(True), "from_logits=False"),
        ([layers.Dense(1), layers.Sigmoid()], losses.BinaryCrossentropy(True), "from_logits=False"),
        ([layers.Dense(3)], "sparse_categorical_crossentropy", "from_logits=True"),
        ([layers.Dense(1)], "binary_crossentropy", "from_logits=True"),
        ([layers.Dense(1, "softmax")], "binary_crossentropy", "always 1"),
    ],
)
def test_outputs_and_losses_that_do_not_match(ending, loss, message):
    with pytest.raises(ValueError, match=message):
        lk.Sequential([lk.Input((4,)), *ending]).compile(loss=loss)


@pytest.mark.parametrize(
    "after",
    [
        layers.Flatten,
        layers.GlobalAveragePooling1D,
        lambda: layers.Dropout(0.1),
        lambda: layers.Activation("linear"),
    ],
)
@pytest.mark.parametrize(("activation", "from_logits"), [(None, False), ("sigmoid", True)])
def test_a_mismatch_is_seen_through_later_layers(after, activation, from_logits, tmp_path):
    model = lk.Sequential([lk.Input((2, 2)), layers.Dense(3, activation), after()])
    x, y = np.ones((1, 2, 2)), np.ones((1, *model.output_shape[1:]))
    model.compile(loss=losses.BinaryCrossentropy(from_logits))
    with pytest.raises(ValueError, match=f"from_logits={not from_logits}"):
        model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.lk")
    model = lk.models.load_model(tmp_path / "model.lk")
    model.compile(loss=losses.BinaryCrossentropy(not from_logits))
    model.fit(x, y, verbose=0)


def test_standardized_outputs_are_no_probabilities():
    model = lk.Sequential([lk.Input((4,)), layers.Dense(3, "relu"), layers.BatchNormalization()])
    model.compile(loss="categorical_crossentropy")
    with pytest.raises(ValueError, match="from_logits=True"):
        model.fit(X, np.ones((len(X), 3)), verbose=0)


def test_any_numeric_container_gives_the_same_result_and_is_not_modified(engine):
    class Scribbler(layers.Identity):
        def forward(self, x, training=False):
            x *= 2
            return x

    x, y = (X > 0).astype(np.float32), line(60)[1]
    results = []
    for form in (
        x,
        x.astype(bool),
        x.astype(np.uint8),
        x.tolist(),
        pd.DataFrame(x),
        np.asfortranarray(x, float),
    ):
        model = regressor(Scribbler(), engine=engine)
        model.fit(form, pd.Series(y), verbose=0)
        results.append([model.predict(form), model(form)])
    np.testing.assert_allclose(results, [results[0]] * len(results), atol=1e-5)
    assert x.max() == 1


def test_columns_are_matched_by_name():
    frame, model = pd.DataFrame(X, columns=list("abcd")), classifier()
    model.fit(frame, Y, validation_data=(frame[list("dcba")], Y), verbose=0)
    assert model.history.history["val_loss"][0] == pytest.approx(model.evaluate(X, Y, verbose=0)[0])
    np.testing.assert_allclose(model.predict(frame[list("badc")]), model.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match=r"Missing: \['a'\]. Unexpected: \['z'\]"):
        model.predict(frame.rename(columns={"a": "z"}))


def test_parts_and_wrappers_of_a_model_match_columns_too(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    encoder = lk.Sequential([lk.Input((4,)), layers.Dense(2)])
    inputs = lk.Input((4,))
    hidden = layers.Dense(3)(encoder(inputs))
    model, part = lk.Model(inputs, layers.Dense(1)(hidden)), lk.Model(inputs, hidden)
    wrapper = lk.Sequential([model, layers.Sigmoid()])
    model.compile(loss="mse")
    model.fit(frame, Y, verbose=0)
    part.save(tmp_path / "part.lk")
    loaded = lk.models.load_model(tmp_path / "part.lk")
    for each in encoder, part, wrapper, loaded, part.astype("float64"):
        np.testing.assert_allclose(each.predict(frame[list("badc")]), each.predict(X), atol=1e-6)


def test_a_users_loss_gets_aligned_targets(engine):
    class Quartic(losses.Loss):
        def forward(self, y_true, y_pred):
            self.error = y_pred - y_true
            return (self.error**4).mean(axis=-1)

        def backward(self, dy):
            return dy[:, None] * 4 * self.error**3

    model, (x, y) = regressor(loss=Quartic(), engine=engine), line()
    expected = np.mean((model.predict(x)[:, 0] - y) ** 4)
    assert model.train_on_batch(x, y) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=r"\(40, 2\).*\(40, 1\)"):
        model.evaluate(x, x[:, :2])


def test_fit_needs_compile():
    with pytest.raises(ValueError, match="compile"):
        lk.Sequential([layers.Dense(1)]).fit(X, Y)
