"""The text of `derive_backward` is run as a user would: pasted into a subclass."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from layerkit import layers, ops
from layerkit.testing import DerivationError, check_gradients, check_layer, derive_backward


class Affine(layers.Layer):
    def build(self, input_shape):
        self.w = self.add_weight((input_shape[-1], 3), name="w")
        self.b = self.add_weight((3,), "zeros", name="b")

    def forward(self, x):
        z = x @ self.w.value + self.b.value
        y = np.tanh(z)
        return y


class Residual(layers.Layer):
    def build(self, input_shape):
        self.dense, self.drop = layers.Dense(4), layers.Dropout(0.3)

    def call(self, x):
        hidden = ops.relu(self.dense(x))
        return x + self.drop(hidden)


class Recurrent(layers.Layer):
    def build(self, input_shape):
        self.cells = [layers.Dense(4, "tanh")]

    def call(self, x):
        state = ops.zeros_like(x[:, 0])
        for step in range(x.shape[1]):
            state = self.cells[0](state + x[:, step])
        self.cells[0](state)  # a call whose result is dropped must still be answered
        return state


class Attention(layers.Layer):
    def build(self, input_shape):
        self.wq, self.wk = (self.add_weight((4, 2)) for _ in range(2))

    def call(self, x):
        queries, keys = x @ self.wq, x @ self.wk
        scores = ops.einsum("bqd,bkd->bqk", queries, keys) / 2**0.5
        attention = ops.softmax(scores)
        return attention @ x


class Gate(layers.Layer):
    def call(self, query, value):
        scores = ops.sigmoid(query)
        return {"y": scores * value, "scores": scores}


class Pair(layers.Layer):
    def build(self, input_shape):
        self.merge = layers.Multiply()

    def call(self, inputs):
        left, right = inputs
        return self.merge([left, ops.sin(right)]), left - right


class Constants(layers.Layer):
    def __init__(self):
        super().__init__()
        self.scale, self.order = np.linspace(1, 2, 4), np.array([2, 0, 0, 3])

    def forward(self, x):
        return (x * self.scale.astype(x.dtype))[:, self.order] * np.float32([1, 2, 3, 5])


class Lookup(layers.Layer):
    index_limit = 5

    def build(self, input_shape):
        self.table = self.add_weight((5, 2))

    def call(self, ids):
        return ops.take(self.table, ops.cast(ids, "int32"), axis=0) ** 2


class Noisy(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = lk.random.SeedGenerator(1)

    def call(self, x, training=False):
        return x * lk.random.normal(x.shape, 1, 0.1, seed=self.seeds) if training else x


class Pinball(lk.losses.Loss):
    def call(self, y_true, y_pred):
        error = y_true - y_pred
        return ops.mean(ops.maximum(0.9 * error, -0.1 * error), axis=-1)


def computing(function):
    class Function(layers.Layer):
        def call(self, x):
            return function(x)

    return Function


def written_in_place(x):
    y = x * x
    y[:, 1:] += np.sin(y[:, :-1])
    y[:, 0] = 1
    return y


def pasted(kind, text):
    names = {"np": np}
    exec(text, names)
    return type(kind.__name__, (kind,), {"backward": names["backward"]})


def batch(rows, *shape):
    return np.random.default_rng([rows, *shape]).normal(size=(rows, *shape))


FUNCTIONS = {
    "slices": lambda x: x[:, ::-2] * x[:, 1:3],
    "joined": lambda x: np.concatenate([x, np.exp(x[:, :2])], 1) ** 3,
    "reshaped": lambda x: np.sin(x.reshape(-1, 2).T.reshape(len(x), 4)),
    "batch_statistics": lambda x: (x - x.mean(0)) / x.std(0, ddof=1),
    "pairs": lambda x: np.tanh(x @ x.T * (1 / len(x))) @ x,
    "windows": lambda x: sliding_window_view(x, 2, 1).max(-1),
    "largest": lambda x: np.take_along_axis(x * x, x.argmax(1)[:, None], 1),
    "products": lambda x: x.prod(1, keepdims=True) + abs(x),
    "in_place": written_in_place,
}
CASES = {
    **{name: (computing(function), (), (4,)) for name, function in FUNCTIONS.items()},
    **{kind.__name__: (kind, (), (4,)) for kind in (Affine, Residual, Constants, Noisy)},
    **{kind.__name__: (kind, (), (3, 4)) for kind in (Recurrent, Attention)},
    "Dense": (layers.Dense, (3, "tanh"), (4,)),
    "Dense of one": (layers.Dense, (1,), (2, 1)),
    "LayerNormalization": (layers.LayerNormalization, (), (4,)),
    "BatchNormalization": (layers.BatchNormalization, (), (4,)),
    "Softmax": (layers.Softmax, (), (4,)),
    "Conv1D": (layers.Conv1D, (2, 3), (6, 4)),
    "MaxPooling2D": (layers.MaxPooling2D, (), (4, 4, 2)),
    "GlobalAveragePooling1D": (layers.GlobalAveragePooling1D, (), (3, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_text_is_right_for_another_batch_size_and_compiles(name):
    kind, arguments, shape = CASES[name]
    text = derive_backward(kind(*arguments), batch(5, *shape))
    written = pasted(kind, text)
    training = True if "training=True" in text else None
    check_gradients(written(*arguments), batch(7, *shape), training=training)

    def step(kind, engine):
        lk.utils.set_random_seed(0)
        model = lk.Sequential([lk.Input(shape), layers.Dense(shape[-1]), kind(*arguments)])
        model.compile("sgd", "mse", engine=engine)
        model.train_on_batch(batch(6, *shape), batch(6, *model.output_shape[1:]))
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    pytest.importorskip("llvmlite")
    np.testing.assert_allclose(step(written, "native"), step(kind, "numpy"), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Gate, lambda rows: [(batch(rows, 1), batch(rows, 4))]),
        (Pair, lambda rows: [[batch(rows, 4), batch(rows, 4) + 1]]),
        (Lookup, lambda rows: [np.arange(3 * rows).reshape(rows, 3) % 5]),
        (Pinball, lambda rows: [batch(rows, 4), batch(rows, 4)[::-1] + 0.1]),
        (lk.losses.Huber, lambda rows: [batch(rows, 4), batch(rows, 4)[::-1] + 0.1]),
        (
            lk.losses.SparseCategoricalCrossentropy,
            lambda rows: [0.5 + 0.1 * batch(rows, 4), np.arange(rows) % 4],
        ),
    ],
)
def test_several_arrays_indices_and_losses(kind, data):
    text = derive_backward(kind(), *data(5))
    assert check_gradients(pasted(kind, text)(), *data(7)).checked


@pytest.mark.parametrize("kind", [Affine, Residual, Lookup])
def test_the_pasted_layer_keeps_the_whole_contract(kind):
    text = derive_backward(kind(), np.ones((2, 4), int if kind is Lookup else float))
    check_layer(pasted(kind, text), shapes=(3, 4), examples=2, native_examples=1)


AFFINE = """\
def backward(self, dy):
    # For an input of shape (b, 4).
    (x,) = self.forward_arrays()
    z = np.einsum("bi,io->bo", x, self.w.value) + self.b.value
    y = np.tanh(z)
    d_z = dy * (1 - y * y)
    self.b.grad += d_z.sum(axis=0)
    self.w.grad += np.einsum("bi,bo->io", x, d_z)
    return np.einsum("bo,io->bi", d_z, self.w.value)
"""
RESIDUAL = """\
def backward(self, dy):
    # For an input of shape (b, 4).
    _, _, hidden, _ = self.forward_arrays()
    d_hidden = self.drop.backward(dy)
    d_dense_out = d_hidden * (hidden > 0)
    d_dense_in = self.dense.backward(d_dense_out)
    return dy + d_dense_in
"""
DENSE = """\
def backward(self, dy):
    # For an input of shape (b, 4).
    x, _ = self.forward_arrays()
    d_z = self.activation.backward(dy)
    self.bias.grad += d_z.sum(axis=0)
    self.kernel.grad += np.einsum("bi,bo->io", x, d_z)
    return np.einsum("bo,io->bi", d_z, self.kernel.value)
"""


@pytest.mark.parametrize(
    ("make", "text"),
    [(Affine, AFFINE), (Residual, RESIDUAL), (lambda: layers.Dense(3), DENSE)],
    ids=["Affine", "Residual", "Dense"],
)
def test_the_exact_text(make, text):
    assert derive_backward(make(), batch(5, 4)) == text


def test_the_layer_is_left_as_it_was():
    fresh, built = Residual(), Residual()
    built(batch(5, 4))
    before = pickle.dumps([fresh, built])
    assert derive_backward(fresh, batch(5, 4)) == derive_backward(built, batch(5, 4))
    assert pickle.dumps([fresh, built]) == before


def test_the_text_names_its_mode_only_if_the_modes_differ():
    assert "training=True" in derive_backward(Noisy(), batch(5, 4))
    assert "training=False" in derive_backward(Noisy(), batch(5, 4), training=False)
    assert "training" not in derive_backward(Residual(), batch(5, 4))


class Penalized(layers.Layer):
    def call(self, x):
        self.add_loss(ops.sum(x * x))
        return x


class Decaying(layers.Layer):
    def build(self, input_shape):
        self.scale = self.add_weight((4,), "ones", trainable=False)

    def call(self, x):
        y = x * self.scale
        self.scale.assign(0.5 * self.scale)
        return y


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Penalized, "add_loss"),
        (Decaying, "overwrites self.scale"),
        (computing(lambda x: x if x.sum() > 0 else -x), "branches on an array's values"),
        (computing(lambda x: x * float(np.log(len(x)))), "batch size"),
        (computing(lambda x: x * (2 if len(x) > 50 else 3)), "other numbers"),
        (computing(lambda x: x * np.linspace(1, 2, 4)), "is float64"),
    ],
)
def test_what_cannot_be_written_rightly_is_refused(kind, reason):
    with pytest.raises(DerivationError, match=reason):
        derive_backward(kind(), batch(5, 4))
