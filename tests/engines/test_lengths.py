"""Batches of many lengths share machine code, and get NumPy's results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from layerkit import layers, ops
from layerkit.engines import lengths
from layerkit.program.evaluate import value_of
from layerkit.program.padding import grown, padded
from layerkit.program.program import UnsupportedError, known, rewrite
from layerkit.program.tracer import trace
from tests.compiler.test_loops import RandomLoops


def written(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def scattered(x):
    table = np.zeros_like(x)
    np.add.at(table, np.argmax(x[:, 0], axis=1) % len(x), x)
    return table


# Each takes and returns (rows, steps, 3).
MOVES = [
    lambda x: x[:, ::-1],
    lambda x: x[:, 1:] - x[:, :-1],
    lambda x: x[:, ::2],
    lambda x: x + x[:, -1:],
    lambda x: x - x.mean(axis=1, keepdims=True),
    lambda x: x - x.max(axis=(0, 1)),
    lambda x: x / (1 + x.var()),
    lambda x: 1 / (x * x),  # infinite at padding
    lambda x: np.tanh(np.einsum("bqf,bkf->bqk", x, x)) @ x,
    lambda x: np.concatenate([x, 2 * x], axis=1),
    lambda x: np.concatenate([x[..., 1:], x[..., :1]], axis=2),
    lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)]),
    lambda x: np.pad(x, [(0, 0), (2, 1), (0, 0)], constant_values=1),
    lambda x: sliding_window_view(x, 2, 1).sum(axis=-1),
    lambda x: np.tanh(x.reshape(-1, 3)).reshape(x.shape),
    lambda x: x.swapaxes(0, 1).reshape(x.shape),
    lambda x: x + np.arange(x.shape[1])[:, None],
    lambda x: np.take_along_axis(x, np.argmax(x, axis=1)[:, None], 1) * x,
    lambda x: written(x, np.s_[:, -1], 5),
    lambda x: written(x, np.s_[:, 1:], x[:, :-1]),
    lambda x: written(x, np.s_[..., 0], x[..., 1]),
    scattered,
]


@settings(max_examples=150)
@given(
    moves=st.lists(st.sampled_from(MOVES), min_size=1, max_size=3),
    rows=st.integers(2, 4),
    steps=st.integers(9, 16),
)
def test_nothing_in_the_padding_reaches_a_result(moves, rows, steps):
    def function(arrays):
        (x,) = arrays
        for move in moves:
            x = move(x)
        return [x]

    x = np.random.default_rng(0).normal(size=(rows, steps, 3))
    program, twin = (trace(function, [(shape, x.dtype)]) for shape in (x.shape, (4, 16, 3)))
    try:
        general, values = padded(program, twin, 1)
    except UnsupportedError as error:
        assert "several axes" in str(error) or moves[1:]
        return
    longer = np.where(grown(np.ones_like(x), (4, 16, 3)), grown(x, (4, 16, 3)), np.nan)
    given = dict(zip(general.inputs, map(known, [*values, longer]), strict=True))
    (result,) = rewrite(general.results, lambda old, args: given.get(old) or old.with_args(args))
    with np.errstate(all="ignore"):
        (expected,) = function([x])
    found = value_of(result)[tuple(map(slice, expected.shape))]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


class Positions(layers.Layer):
    """It cannot take the next power of two."""

    supports_masking = True

    def build(self, shape):
        self.table = self.add_weight((30, shape[-1]))

    def call(self, x):
        return x + self.table[: ops.shape(x)[1]]


def attending(x):
    x = Positions()(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3, dropout=0.2)(x, x))
    return layers.GlobalAveragePooling1D()(x)


def in_turn(*stack):
    def apply(x):
        for layer in stack:
            x = layer(x)
        return x

    return apply


NETWORKS = {
    "lstm": lambda: in_turn(layers.LSTM(5, dropout=0.2)),
    "both ways": lambda: in_turn(
        layers.Bidirectional(layers.GRU(4, return_sequences=True)), layers.SimpleRNN(3)
    ),
    "attention": lambda: attending,
    "convolution": lambda: in_turn(
        layers.Conv1D(4, 3, padding="same"),
        layers.BatchNormalization(),
        layers.Conv1D(4, 2),
        layers.GlobalMaxPooling1D(),
    ),
    "each step": lambda: in_turn(
        layers.TimeDistributed(lk.Sequential([layers.Dense(4, "tanh"), layers.Dropout(0.1)])),
        layers.GlobalAveragePooling1D(),
    ),
    "random loops": lambda: in_turn(RandomLoops(3), layers.GlobalAveragePooling1D()),
}


def model_of(name, engine):
    lk.utils.set_random_seed(0)
    ids = lk.Input((None,), dtype="int32")
    x = layers.Embedding(9, 6, "random_normal", mask_zero=name in ("both ways", "attention"))(ids)
    model = lk.Model(ids, layers.Dense(1)(NETWORKS[name]()(x)), dtype="float64")
    model.compile(lk.optimizers.SGD(0.01), "mse", metrics=["mae"], engine=engine)
    return model


def batches(steps, rows=(4,)):
    random = np.random.default_rng(0)
    shapes = zip(np.resize(rows, len(steps)), steps, strict=True)
    return [(random.integers(0, 9, shape), random.normal(size=shape[0])) for shape in shapes]


@pytest.mark.parametrize("name", NETWORKS)
def test_many_lengths_share_one_program(name, compiled, monkeypatch):
    monkeypatch.setattr(lengths, "KEPT_APART", 0)
    data, found = batches([30, *range(17, 30)], rows=[3, 4, 7]), []
    for engine in "numpy", "native":
        model = model_of(name, engine)
        logs = model.fit(iter(data), verbose=0).history
        assert model.engine == engine
        found.append([*logs.values(), *model.get_weights()])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    programs = len(compiled)
    assert programs == 1 + 2 * (name == "attention")  # whose longest two are not padded


def test_predictions_of_many_lengths_compile_once_for_each_doubling(compiled):
    model = model_of("lstm", "native")
    for x, _ in batches(range(2, 64)):
        np.testing.assert_allclose(model.predict(x), model(x), rtol=1e-9)
    assert len(compiled) <= 2 + 3 + 2  # the first two, the padded, and 16 and 32 themselves


def test_auto_pools_the_work_of_nearby_lengths(compiled):
    model = model_of("lstm", "auto")
    model.fit(iter(batches(list(range(65, 128)) * 2)), verbose=0)
    assert model.engine == "native" and len(compiled) <= 2


def test_a_length_that_keeps_coming_gets_its_own_program(compiled):
    model = model_of("lstm", "native")
    model.fit(iter(batches([3, 4, 5] + [20] * 40)), verbose=0)
    assert any(node.shape[1:] == (20,) for node in compiled[-1].program.inputs)


def test_an_index_is_checked_against_the_real_length(monkeypatch):
    monkeypatch.setattr(lengths, "KEPT_APART", 0)
    pick = layers.Lambda(lambda x: ops.take_along_axis(x, ops.cast(x[:, :1], "int32"), axis=1))
    model = lk.Sequential([lk.Input((None,)), pick])
    model.compile("sgd", "mse", engine="native")
    assert model.predict(np.float32([[2, 0, 7]])) == 7
    with pytest.raises(IndexError):
        model.predict(np.float32([[3, 0, 7]]))


def test_a_sequential_inside_a_layer_takes_any_length(tmp_path):
    class Block(lk.layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = lk.Sequential([lk.layers.Dense(5, "tanh"), lk.layers.Dense(3)])

        def call(self, x):
            return x + self.inner(x)

    model = lk.Sequential([lk.Input((None, 3)), Block()])
    model.compile("sgd", "mse", engine="native")
    model.save(tmp_path / "m.lk")
    loaded = lk.models.load_model(tmp_path / "m.lk", custom_objects={"Block": Block})
    x = np.random.default_rng(0).normal(size=(2, 9, 3))
    for each in model, loaded:
        np.testing.assert_allclose(each.predict(x[:, :7]), model(x)[:, :7], atol=1e-6)
