"""Ways to train or predict wrongly without noticing. Each gives the right result, or an error."""

import copy
from collections import OrderedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import layerkit as lk
from layerkit import layers
from tests.samples import Apply, assert_same_weights, blobs, classifier, line, regressor


def test_moving_statistics_keep_no_trace_of_their_start(engine):
    x, y = line(960)
    model = regressor(layers.BatchNormalization(), engine=engine)
    loss = model.fit(x + 100, y, epochs=7, verbose=0).history["loss"][-1]
    assert model.evaluate(x + 100, y, verbose=0) < loss
    np.testing.assert_allclose(model.layers[0].moving_mean.value, 100, atol=0.1)


@pytest.mark.parametrize(
    ("establish", "start"),
    [
        (lambda layer: layer.set_weights(layer.get_weights()), 0),
        (lambda layer: layer.moving_mean.assign(np.full(4, 5)), 5),
        (lambda layer: layer.moving_mean.value.fill(5), 5),
    ],
)
def test_statistics_that_were_set_are_established(engine, establish, start):
    model = regressor(layer := layers.BatchNormalization(), engine=engine)
    establish(layer)
    model.train_on_batch(np.full((2, 4), 100.0), np.zeros(2))
    np.testing.assert_allclose(layer.moving_mean.value, 0.99 * start + 1, rtol=1e-6)


def test_a_copy_or_a_file_of_an_untrained_model_has_no_established_statistics(tmp_path):
    (model := regressor(layers.BatchNormalization())).save(tmp_path / "new.lk")
    for twin in copy.deepcopy(model), lk.models.load_model(tmp_path / "new.lk"):
        twin.train_on_batch(np.full((2, 4), 100.0), np.zeros(2))
        np.testing.assert_allclose(twin.layers[0].moving_mean.value, 100)


@pytest.mark.parametrize("kind", [lk.optimizers.SGD, lk.optimizers.Adam])
def test_an_optimizer_that_has_trained_one_model_refuses_another(kind, engine):
    optimizer = kind(lk.optimizers.schedules.CosineDecay(0.1, 2))
    first, second = (regressor(optimizer=optimizer, engine=engine) for _ in range(2))
    first.fit(*line(), verbose=0)
    for train in second.fit, second.train_on_batch, lambda *batch: second.fit(iter([batch])):
        with pytest.raises(ValueError, match="Make a new optimizer"):
            train(*line())
    larger = lk.Sequential([first, layers.Dense(1)])
    larger.compile(optimizer, "mse", engine=engine)
    larger.fit(*line(), verbose=0)
    assert optimizer.iterations == 4


def test_a_frozen_model_is_not_trained(engine):
    model = regressor(layers.BatchNormalization(), engine=engine)
    model.trainable = False
    for train in model.fit, model.train_on_batch:
        with pytest.raises(ValueError, match=r"frozen.*trainable = True"):
            train(*line())
    assert model.test_on_batch(*line()) > 0


@pytest.mark.parametrize("call", ["fit", "evaluate", "predict"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_normalization_needs_statistics(call, nested, engine):
    scale, (x, y) = layers.Normalization(), line()
    model = regressor(lk.Sequential([scale]) if nested else scale, engine=engine)
    arguments = (x,) if call == "predict" else (x, y)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"adapt\(x\)"):
            getattr(model, call)(*arguments, verbose=0)
    scale.set_weights(scale.get_weights())
    assert getattr(model, call)(*arguments, verbose=0) is not None


@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        (lambda: [layers.Dense(3, "softmax"), layers.Softmax()], "categorical_crossentropy"),
        (lambda: [layers.Softmax(), layers.Dropout(0.1), layers.Activation("softmax")], "mse"),
        (lambda: [lk.Sequential([layers.Softmax()]), layers.Softmax(), layers.Dense(3)], "mse"),
        (lambda: [layers.Dense(3, "sigmoid"), layers.Softmax()], "categorical_crossentropy"),
        (lambda: [layers.Dense(3, "sigmoid"), layers.Sigmoid()], "binary_crossentropy"),
    ],
)
def test_probabilities_are_not_squashed_again(ending, loss, engine):
    x, labels = blobs()
    model = lk.Sequential([lk.Input((4,)), layers.Dense(3), *ending()])
    model.compile("sgd", loss, engine=engine)
    with pytest.raises(ValueError, match="Remove one of the two"):
        model.fit(x, np.eye(3)[labels], verbose=0)


def test_softmaxes_along_different_axes_may_follow_each_other():
    model = lk.Sequential([lk.Input((2, 2)), layers.Softmax(1), layers.Softmax(), layers.Dense(1)])
    model.compile("sgd", "mse")
    assert model.train_on_batch(np.ones((3, 2, 2)), np.ones((3, 2, 1))) > 0


@pytest.mark.parametrize("change", [lambda inner: inner.add(layers.Tanh()), lk.Sequential.pop])
def test_a_nested_model_cannot_change_under_its_user(change, engine):
    inner = lk.Sequential([layers.Dense(4), layers.Dense(4)])
    model, (x, y) = regressor(inner, engine=engine), line()
    with pytest.raises(ValueError, match="part of another model"):
        change(inner)
    error = np.mean((model.predict(x)[:, 0] - y) ** 2)
    assert model.test_on_batch(x, y) == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_weights_come_in_the_order_of_keras_with_dicts_of_tensors(kind, tmp_path):
    keras = pytest.importorskip("keras")

    def make(library):
        dense, table = library.layers.Dense, library.Input((4,))
        pair = {key: library.Input((2,), name=key) for key in "rl"}
        inner = library.Model(pair, library.layers.Subtract()([dense(2)(t) for t in pair.values()]))
        hidden = inner({key: dense(2)(table) for key in "rl"})
        return library.Model(table, kind((key, dense(1)(hidden)) for key in "za"))

    theirs, ours, x = make(keras), make(lk), line()[0]
    ours.save(tmp_path / "model.lk")
    for model in ours, lk.models.load_model(tmp_path / "model.lk"):
        model.set_weights(theirs.get_weights())
        for key, values in model.predict(x).items():
            np.testing.assert_allclose(values, theirs(x)[key], atol=1e-5)


@pytest.mark.parametrize("with_targets", [False, True])
def test_input_gradients_follow_the_columns_of_the_frame(with_targets, engine):
    (x, y), model = blobs(), classifier(engine=engine)
    frame, y_given = pd.DataFrame(x, columns=list("abcd")), y if with_targets else None
    model.fit(frame, y, verbose=0)
    model = model if with_targets else lk.Model(model.input, model.layers[0].output)
    expected = model.input_gradients(frame, y_given)[:, [1, 2, 3, 0]]
    np.testing.assert_array_equal(model.input_gradients(frame[list("bcda")], y_given), expected)


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm"])
@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 1e20), ("float32", 1e37), ("float64", 1e200)]
)
def test_a_huge_gradient_is_clipped_to_the_norm(option, dtype, size, engine):
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = lk.Sequential([lk.Input((2,)), dense], dtype=dtype)
    model.compile(lk.optimizers.SGD(1.0, **{option: 0.01}), "mae", engine=engine)
    model.train_on_batch(np.array([[3.0, 4.0]]) * size, [1.0])
    np.testing.assert_allclose(dense.kernel.value[:, 0], [0.006, 0.008], rtol=1e-5)


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch])
def test_an_arrow_table_is_read_like_a_data_frame(convert, engine):
    x, y = line()
    frame = pd.DataFrame(x, columns=list("abcd"))
    ours, reference = regressor(engine=engine), regressor(engine=engine)
    ours.fit(convert(frame), pa.array(y), verbose=0)
    reference.fit(frame, y, verbose=0)
    assert_same_weights(ours, reference)
    reordered = convert(frame[list("dcba")])
    np.testing.assert_array_equal(reference.predict(reordered), reference.predict(frame))


def halves_added(x):
    whole = x.astype(np.int64)
    np.add.at(whole, np.arange(len(x)), np.full(x.shape, -0.5))
    return whole


POWERS = [*(2.0 ** np.arange(24)), *(10.0 ** np.arange(8))]


@pytest.mark.parametrize(
    ("function", "values", "compiles"),
    [
        (lambda x: np.floor(np.log2(x)), POWERS, False),
        (lambda x: np.ceil(np.log10(x)), POWERS, False),
        (lambda x: (np.log(x) / np.log(2)).astype(int), POWERS, False),
        (lambda x: np.log2(x).max(axis=1, keepdims=True) // 1, POWERS, False),
        (lambda x: np.log2(x), 2.0 ** np.arange(-30, 30), True),
        (lambda x: np.log10(x) >= 1, [9.99, 10, 11], True),
        (lambda x: np.floor(np.sqrt(x)), np.arange(4096) ** 2, True),
        (lambda x: np.ceil(np.sqrt(x)), np.arange(4096) ** 2, True),
        (lambda x: np.hstack([x, x + 1]).mean(1, np.int32, keepdims=True), [2, -3], True),
        (halves_added, [1, 2, 3], False),
    ],
)
def test_whole_numbers_are_numpys_or_are_not_compiled(function, values, compiles):
    pytest.importorskip("llvmlite")
    x, model = np.float32(values)[:, None], lk.Sequential([lk.Input((1,)), Apply(function)])
    model.compile(engine="native")
    if compiles:
        np.testing.assert_array_equal(model.predict(x), function(x))
    else:
        with pytest.raises(lk.CompileError, match=r"logarithm|add\.at"):
            model.predict(x)
