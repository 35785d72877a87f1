"""Steps that are large enough to be cut into tasks, windows and passes, on random models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerkit as lk
from layerkit import layers

DOUBLE = {"dtype": "float64"}


def recurrent(x, pick):
    kind = pick(layers.SimpleRNN, layers.GRU, layers.LSTM)
    layer = kind(pick(8, 24, 50), return_sequences=True, go_backwards=pick(True, False), **DOUBLE)
    return pick(layer, layer, layers.Bidirectional(layer, **DOUBLE))(x)


def attention(x, pick):
    layer = layers.MultiHeadAttention(pick(1, 2, 3), pick(5, 16), **DOUBLE)
    return layers.LayerNormalization(**DOUBLE)(x + layer(x, x, use_causal_mask=pick(True, False)))


def convolution(x, pick):
    x = layers.Conv1D(pick(7, 32), pick(1, 3, 5), pick(1, 2), "same", activation="tanh", **DOUBLE)(
        x
    )
    return pick(layers.BatchNormalization(**DOUBLE), layers.AveragePooling1D(2, 1, **DOUBLE))(x)


def dense(x, pick):
    return layers.Dense(pick(9, 70, 200), "tanh", **DOUBLE)(x)


def pooled_or_normalized(x, pick):
    stride = pick(1, 1, 2)
    x = layers.Conv2D(pick(3, 16, 40), pick(2, 3), stride, pick("same", "valid"), **DOUBLE)(x)
    x = pick(layers.BatchNormalization, layers.Identity)(**DOUBLE)(x)
    x = layers.Activation(pick("relu", "tanh"), **DOUBLE)(x)
    pool = pick(layers.MaxPooling2D, layers.MaxPooling2D, layers.AveragePooling2D)
    return pool(*pick((2, 2), (2, 2), (3, 3), (3, 2), (2, 3)), pick("same", "valid"), **DOUBLE)(x)


def drawn(seed):
    """Return a model and one batch for it."""
    rng = np.random.default_rng(seed)
    lk.utils.set_random_seed(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows, steps, width = pick(2, 7, 16, 33, 70), pick(17, 40, 65, 150), pick(3, 16, 40)
    stages = recurrent, recurrent, attention, convolution, dense
    ends = layers.Flatten, layers.GlobalAveragePooling1D, layers.Identity
    if not (kind := pick(0, 1, 2)):
        stages, ends = (pooled_or_normalized,), (layers.Flatten, layers.GlobalAveragePooling2D)
        data = rng.normal(size=(pick(5, 12), pick(64, 70), pick(64, 75), pick(1, 3)))
        x = inputs = lk.Input(data.shape[1:], **DOUBLE)
    elif kind == 1:
        data = rng.integers(0, 50, (rows, steps))
        inputs = lk.Input((steps,), dtype="int64")
        x = layers.Embedding(50, width, **DOUBLE)(inputs)
    else:
        data = rng.normal(size=(rows, steps, width))
        x = inputs = lk.Input((steps, width), **DOUBLE)
    for _ in range(pick(1, 2, 2 + bool(kind))):
        x = pick(*stages)(x, pick)
    outputs = layers.Dense(pick(1, 30), **DOUBLE)(pick(*ends)(**DOUBLE)(x))
    return lk.Model(inputs, outputs), data, rng.normal(size=(len(data), *outputs.shape[1:]))


def outcome(seed, engine):
    model, x, y = drawn(seed)
    model.compile(lk.optimizers.SGD(0.05), "mse", engine=engine)
    return [model.train_on_batch(x, y), model.train_on_batch(x, y), *model.get_weights()]


def compare(seed):
    with pytest.MonkeyPatch.context() as patch:
        found = []
        for threads in "1", "2", "5", "16":
            patch.setenv("LAYERKIT_NUM_THREADS", threads)
            found.append(outcome(seed, "native"))
            np.testing.assert_equal(found[-1], found[0])
    for ours, theirs in zip(found[0], outcome(seed, "numpy"), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)


@settings(max_examples=8)
@given(seed=st.integers(0, 2**31))
def test_random_models_train_as_on_numpy_with_any_number_of_threads(seed):
    compare(seed)


def kernels(shape, rows, *stack):
    model = lk.Sequential([lk.Input(shape), *stack])
    model.compile("sgd", "mse")
    x = np.zeros((rows, *shape), np.float32)
    return model.explain(x, model(x), batch_size=rows, stage="kernels")


def test_products_beside_a_loop_keep_step_with_it():
    assert "i1 < 100 in windows of 8" in kernels((100, 16), 32, layers.LSTM(32))


def test_a_task_takes_its_rows_through_both_passes():
    stack = layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(32)
    phases = kernels((100, 32), 32, *stack).split("\nstep")
    # Three products forwards, two back to the inputs, and three for the weights.
    assert max(phase.count("= multiply(t") for phase in phases if "16 tasks of 2" in phase) >= 8


class WithPositions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = layers.Embedding(9, 6, mask_zero=True)
        self.positions = layers.Embedding(40, 6)

    def call(self, x):
        return self.tokens(x) * 2.5 + self.positions(lk.ops.arange(x.shape[1]))


def test_steps_that_could_be_mistaken_for_the_rows_change_no_result():
    """Padding reads one mask along both, where they are equally long."""
    found = []
    for engine in "numpy", "native":
        lk.utils.set_random_seed(1)
        a, b = (lk.Input((None,), dtype="int32") for _ in "ab")
        both = [layers.GlobalAveragePooling1D()(WithPositions()(a)), WithPositions()(b)]
        model = lk.Model([a, b], layers.Dense(9, "softmax")(layers.Add()(both)))
        metrics = {"metrics": ["accuracy"], "weighted_metrics": ["sparse_categorical_accuracy"]}
        loss, draw = "sparse_categorical_crossentropy", np.random.default_rng(0).integers
        model.compile(lk.optimizers.SGD(0.3), loss, **metrics, engine=engine)
        for rows, one, other in (2, 12, 4), (4, 4, 5), (5, 9, 6), (3, 3, 3):
            x = [draw(1, 9, (rows, one)), draw(1, 9, (rows, other))]
            model.train_on_batch(x, draw(0, 9, (rows, other)))
        found.append(model.get_weights())
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "width", "units"), [(2100, 530, 500), (520, 2100, 515), (40, 700, 3000)]
)
def test_large_products_train_as_on_numpy(rows, width, units):
    """Their weights stay in place, and their long sums are taken in passes."""
    x, found = np.random.default_rng(0).normal(size=(2 * rows, width)), []
    for engine in "numpy", "native":
        lk.utils.set_random_seed(0)
        stack = [layers.Dense(units, "tanh"), layers.Dense(width // 4), layers.Dense(2)]
        model = lk.Sequential([lk.Input((width,)), *stack], dtype="float64")
        model.compile(lk.optimizers.SGD(0.01, 0.9), "mse", engine=engine)
        model.fit(x, x[:, :2], rows, verbose=0)
        found.append([*model.get_weights(), model.predict(x[:100])])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
