"""Padding a masked sequence changes nothing, and a mask is never dropped in silence."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers as L
from layerkit import ops
from layerkit.testing import check_gradients

IDS = np.array([[1, 2, 3], [4, 2, 1]])
PADDED = np.array([[1, 2, 3, 0, 0], [0, 4, 0, 2, 1]])
REAL = PADDED != 0
LABELS = np.array([[0, 1, 2], [2, 2, 1]])


def padded(values):
    found = np.zeros(PADDED.shape, values.dtype)
    found[REAL] = values.ravel()
    return found


class Block(L.Layer):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = L.MultiHeadAttention(2, 2), L.LayerNormalization()

    def call(self, x):
        return self.norm(x + self.attention(x, x))


class Mean(L.Layer):
    def call(self, x, mask=None):
        real = ops.ones_like(x) if mask is None else ops.cast(mask, x.dtype)[:, :, None]
        return ops.sum(x * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1)


class Tagger(lk.Model):
    def __init__(self):
        super().__init__(dtype="float64")
        self.table, self.gru = L.Embedding(5, 4, mask_zero=True), L.GRU(3, return_sequences=True)
        self.last = L.Dense(3, "softmax")

    def call(self, ids):
        return self.last(self.gru(2 * self.table(ids)))


def stack(*middle):
    first = [lk.Input((None,), dtype="int32"), L.Embedding(5, 4, mask_zero=True)]
    return lk.Sequential([*first, *middle, L.Dense(3, "softmax")], dtype="float64")


def merged():
    x = lk.Input((None, 4))
    return lk.Model(x, L.Concatenate()([x + L.Dense(4, "tanh")(x), x]))


def scored():
    x = lk.Input((None, 4))
    return lk.Model(x, L.Multiply()([L.Attention()([x, x]), L.AdditiveAttention()([x, x])]))


MODELS = {
    "recurrent": lambda: stack(L.Bidirectional(L.GRU(2, return_sequences=True)), L.SimpleRNN(2)),
    "attention": lambda: stack(Block(), L.GlobalAveragePooling1D()),
    "nested": lambda: stack(merged(), L.BatchNormalization(), L.GlobalMaxPooling1D()),
    "own": lambda: stack(L.ReLU(), Mean()),
    "steps": lambda: stack(L.TimeDistributed(L.BatchNormalization())),
    "subclassed": Tagger,
    "backwards": lambda: stack(L.LSTM(2, return_sequences=True, go_backwards=True), L.GRU(2)),
    "scored attention": lambda: stack(scored()),
}


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("name", MODELS)
def test_padding_changes_nothing(name, engine):
    found = []
    for x in IDS, PADDED:
        lk.utils.set_random_seed(0)
        model = MODELS[name]()
        loss, chosen = "sparse_categorical_crossentropy", engine if x is PADDED else "numpy"
        model.compile(lk.optimizers.SGD(0.5), loss, metrics=["accuracy"], engine=chosen)
        predicted, y = model.predict(x, verbose=0), LABELS[:, 0]
        if predicted.ndim == 3:
            predicted, y = predicted[x != 0], LABELS if x is IDS else padded(LABELS)
        logs = model.fit(x, y, epochs=2, shuffle=False, verbose=0).history
        scores = model.evaluate(x, y, batch_size=1, verbose=0)
        found.append([predicted, scores, logs["loss"], logs["accuracy"], *model.get_weights()])
    for short, long in zip(*found, strict=True):
        np.testing.assert_allclose(long, short, atol=1e-9)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_metric_that_ranks_skips_padding(engine):
    model = lk.Sequential([L.Embedding(5, 4, mask_zero=True), L.Dense(1, "sigmoid")])
    model.build((None, None))
    model.compile("sgd", "binary_crossentropy", metrics=[lk.metrics.AUC()], engine=engine)
    y = (LABELS > 1) * 1.0
    short = model.evaluate(IDS, y[..., None], verbose=0)
    assert model.evaluate(PADDED, padded(y)[..., None], verbose=0) == pytest.approx(short, 1e-5)


def test_gradient_tape_losses_and_metrics():
    model, found = Tagger(), []
    for x, y in (IDS, LABELS), (PADDED, padded(LABELS)):
        with lk.GradientTape() as tape:
            predicted = model(x)
            loss = lk.losses.SparseCategoricalCrossentropy()(y, predicted)
            accuracy = lk.metrics.SparseCategoricalAccuracy()(y, predicted)
        found.append([loss, accuracy, *tape.gradient(loss, model.trainable_weights)])
    for short, long in zip(*found, strict=True):
        np.testing.assert_allclose(np.asarray(long), np.asarray(short), atol=1e-9)


@pytest.mark.parametrize(
    ("merge", "mean"), [(L.Add, 15 / 3), (L.Multiply, 22 / 3), (L.Concatenate, 15 / 6)]
)
def test_a_merged_step_is_real_if_it_is_in_any_input(merge, mean):
    a, b = np.array([[2.0, 3, 0, 0], [0, 5, 5, 0]])[:, None, :, None]
    merged = merge()([L.Masking()(a), L.Masking()(b)])
    assert L.GlobalAveragePooling1D()(merged).mean() == pytest.approx(mean)


def test_the_gradient_of_a_product_of_masked_factors():
    inputs = [lk.Input((5,), dtype="int32") for _ in range(2)]
    product = L.Multiply()([L.Embedding(5, 2, mask_zero=True)(ids) for ids in inputs])
    assert check_gradients(lk.Model(inputs, product), [PADDED, PADDED[::-1]]).checked


def test_layers_called_on_arrays():
    x = np.array([[[1.0], [-1.0], [-3.0]], [[-1.0], [-1.0], [-1.0]]])
    assert L.GlobalAveragePooling1D()(L.Masking(-1)(x)).tolist() == [[-1], [0]]
    assert L.GlobalMaxPooling1D()(L.Masking(1)(x)).tolist() == [[-1], [-1]]


@pytest.mark.parametrize("name", MODELS)
def test_nothing_but_padding_is_finite(name):
    model, x = MODELS[name](), np.zeros_like(PADDED)
    model.compile("sgd", "mse")
    logs = model.fit(x, np.ones_like(model(x)), verbose=0).history
    assert all(np.isfinite(each).all() for each in [logs["loss"], *model.get_weights()])


@pytest.mark.parametrize("after", [lambda: [L.GRU(2)], list], ids=["layer", "loss"])
@pytest.mark.parametrize(
    "make", [lambda: L.Conv1D(2, 1, name="culprit"), lambda: L.Lambda(ops.sin, name="culprit")]
)
def test_a_lost_mask_names_the_layer(make, after):
    model = stack(make(), L.Dense(2), *after())
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="'culprit' cannot carry a mask"):
        model.evaluate(PADDED, np.ones((2, 3) if after() else (2, 5, 3)), verbose=0)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_slice_in_call_loses_the_mask(engine):
    class Sliced(Tagger):
        def call(self, ids):
            return self.last(self.gru(self.table(ids))[:, ::-1])

    model = Sliced()
    model.compile("sgd", "sparse_categorical_crossentropy", engine=engine)
    with pytest.raises(Exception, match="cannot carry a mask"):
        model.fit(PADDED, padded(LABELS), verbose=0)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_weight_for_each_step(engine):
    model = lk.Sequential([lk.Input((3, 1)), L.Identity()])
    model.compile("sgd", "mse", weighted_metrics=["mae"], engine=engine)
    x, weight = IDS[..., None].astype(float), LABELS
    expected = [(IDS**2 * weight).mean(), np.average(IDS, weights=weight)]
    np.testing.assert_allclose(
        model.evaluate(x, 0 * x, sample_weight=weight, verbose=0), expected, 1e-6
    )
    assert lk.losses.MeanSquaredError()(0 * x, x, weight) == pytest.approx(expected[0])


def test_files_keep_the_mask(tmp_path):
    model = stack(L.Masking(7.0), L.GlobalAveragePooling1D())
    model.save(tmp_path / "model.lk")
    table, masking, *_ = lk.models.load_model(tmp_path / "model.lk").layers[-4:]
    assert (table.mask_zero, masking.mask_value) == (True, 7.0)


def test_onnx_keeps_the_mask(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    first = [lk.Input((5,), dtype="int32"), L.Embedding(5, 4, mask_zero=True)]
    model = lk.Sequential([*first, Block(), L.GlobalAveragePooling1D()])
    model.export(path := str(tmp_path / "model.onnx"), format="onnx")
    session = runtime.InferenceSession(path)
    (y,) = session.run(None, {session.get_inputs()[0].name: PADDED.astype("int32")})
    np.testing.assert_allclose(y, model(PADDED), atol=1e-5)


def test_pad_sequences():
    rows = [[1, 2, 3], [4], []]
    assert lk.utils.pad_sequences(rows, 2).tolist() == [[2, 3], [0, 4], [0, 0]]
    found = lk.utils.pad_sequences(rows, 2, padding="post", truncating="post", value=9)
    assert found.tolist() == [[1, 2], [4, 9], [9, 9]]


class MaskedSum(L.Layer):
    def forward(self, x, training=False, mask=None):
        self.real = np.ones_like(x) if mask is None else (mask != 0)[..., None]
        return (x * self.real).sum(axis=1)

    def backward(self, dy):
        return dy[:, None] * self.real


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize(
    "kind",
    [L.GlobalAveragePooling1D, L.GlobalMaxPooling1D, L.BatchNormalization, L.Multiply, MaskedSum],
)
def test_a_mask_that_is_passed_trains_as_one_that_is_carried(kind, engine):
    def trained(is_passed):
        lk.utils.set_random_seed(0)
        ids, real = lk.Input((5,)), lk.Input((5,))
        x, mask = L.Embedding(5, 3, mask_zero=not is_passed)(ids), real
        x, mask = ([x, x], [mask, mask]) if kind is L.Multiply else (x, mask)
        y = kind()(x, mask=mask) if is_passed else kind()(x)
        if len(y.shape) == 3:
            y = L.GRU(3)(y, mask=real)
        model = lk.Model([ids, real], L.Add()([y, L.Dense(3)(real)]))
        model.compile(lk.optimizers.SGD(1.0), "mse", engine=engine)
        model.fit([PADDED, REAL], LABELS, verbose=0)
        return model.get_weights()

    for passed, carried in zip(trained(True), trained(False), strict=True):
        np.testing.assert_allclose(passed, carried, atol=1e-6)


def test_a_passed_mask_of_floats_can_be_merged():
    x = L.Embedding(5, 3, mask_zero=True)(PADDED)
    y = L.GRU(3, return_sequences=True)(x, mask=REAL.astype(float))
    pooled = L.GlobalAveragePooling1D()(L.Add()([x, y]))
    np.testing.assert_allclose(pooled[0], np.asarray(x + y)[0, :3].mean(axis=0), atol=1e-6)


def test_multiply_takes_a_mask_for_each_input():
    with pytest.raises(ValueError, match="list of 2 masks"):
        L.Multiply()([np.ones((2, 5, 3))] * 2, mask=REAL)


@pytest.mark.parametrize("value", [-99.9, np.float64(-99.9), np.float32(-99.9)])
def test_masking_compares_in_the_dtype_of_its_input(value):
    model = lk.Sequential([L.Masking(value), L.GlobalAveragePooling1D()])
    x = np.where(REAL, 1.0, value)[..., None]
    np.testing.assert_allclose(model(x), 1)
    np.testing.assert_allclose(model.predict(x, verbose=0), 1)


@pytest.mark.parametrize("hidden", [-1e9, -np.inf])
def test_an_additive_attention_mask_is_refused(hidden):
    class Causal(Block):
        def call(self, x):
            return self.attention(x, x, attention_mask=np.triu(np.full((5, 5), hidden), 1))

    x = np.ones((2, 5, 4))
    with pytest.raises(ValueError, match="added to scores"):
        Causal()(x)
    with pytest.raises(ValueError, match="added to scores"):
        lk.Sequential([lk.Input((5, 4)), Causal()])


def test_pad_sequences_cuts_off_no_fractions():
    rows = [[0.5, 2.0], [], [1.0]]
    with pytest.raises(ValueError, match="dtype='float32'"):
        lk.utils.pad_sequences(rows)
    assert lk.utils.pad_sequences(rows, dtype="float32")[0, 0] == 0.5
    assert lk.utils.pad_sequences(rows[1:]).tolist() == [[0], [1]]


class Positions(L.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = L.Embedding(5, 4, mask_zero=True), L.Embedding(10, 4)

    def call(self, ids):
        return self.words(ids) + self.places(ops.arange(ops.shape(ids)[1]))


def test_a_short_table_of_positions_is_saved_with_a_free_axis(tmp_path):
    model = lk.Sequential([lk.Input((None,), dtype="int32"), Positions()])
    model.save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", custom_objects={"Positions": Positions})
    np.testing.assert_array_equal(loaded(PADDED), model(PADDED))
