"""A step on a large embedding works on the rows that the batch looks up."""

import tracemalloc

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops, optimizers

ROWS = 70_000


class OwnTable(layers.Layer):
    """Two lookups, with a derived gradient."""

    def build(self, shape):
        self.table = self.add_weight((ROWS, 16), "uniform")

    def call(self, x):
        return ops.take(self.table, x[:, :2], axis=0) * ops.take(self.table, x[:, 2:], axis=0)


class Tied(layers.Layer):
    """Its gradient is in every row."""

    def build(self, shape):
        self.table = self.add_weight((ROWS, 2), "uniform")

    def call(self, x):
        rows = ops.take(self.table, x, axis=0)
        return rows * ops.mean(ops.tanh(rows @ self.table.T), axis=-1, keepdims=True)


def build(optimizer, engine="native", table=lambda: layers.Embedding(ROWS, 16)):
    lk.utils.set_random_seed(0)
    stack = [table(), layers.Flatten(), layers.Dense(8, "tanh"), layers.Dense(1)]
    model = lk.Sequential([lk.Input((3,), dtype="int32"), *stack])
    model.compile(optimizer, "mse", engine=engine)
    return model


def data(rows=70):
    rng = np.random.default_rng(0)
    return rng.choice(rng.integers(0, ROWS, 50), (rows, 3)), rng.normal(size=rows)  # with repeats


def state(model):
    return [each.numpy() for each in model.weights + model.optimizer.variables]


SPARSE = {
    "sgd": lambda: optimizers.SGD(0.1),
    "adagrad": lambda: optimizers.Adagrad(0.1),
    "clipnorm": lambda: optimizers.SGD(0.1, clipnorm=0.01),
    "global": lambda: optimizers.Adagrad(0.1, global_clipnorm=0.01),
    "clipvalue": lambda: optimizers.SGD(0.1, clipvalue=0.01),
    "lazy": lambda: optimizers.Adam(0.01, lazy=True),
}
DENSE = {
    "adam": lambda: optimizers.Adam(0.01),
    "amsgrad": lambda: optimizers.Adam(0.01, amsgrad=True, lazy=True),
    "adamw": lambda: optimizers.AdamW(0.01),
    "nesterov": lambda: optimizers.SGD(0.1, 0.9, True),
}
TABLES = {
    "own": OwnTable,
    "tied": Tied,
    "narrow": lambda: layers.Embedding(ROWS, 1),
    "penalized": lambda: layers.Embedding(ROWS, 4, embeddings_regularizer="l2"),
}


@pytest.mark.parametrize(
    ("name", "table"),
    [*((name, None) for name in SPARSE | DENSE), *(("adagrad", table) for table in TABLES)],
)
def test_it_trains_as_on_numpy(name, table):
    found = []
    for engine in "numpy", "native":
        model = build((SPARSE | DENSE)[name](), engine, *filter(None, [TABLES.get(table)]))
        model.fit(*data(), epochs=2, verbose=0)
        found.append(state(model))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("name", SPARSE)
def test_no_loop_runs_over_the_table(name):
    for table in OwnTable, lambda: layers.Embedding(ROWS, 16):
        loops = build(SPARSE[name](), table=table).explain(*data())
        assert f"< {ROWS}" not in loops and f"< {ROWS * 16}" not in loops


def test_adam_holds_no_gradient_or_copy_of_the_table():
    model, (x, y) = build("adam"), data()
    assert [model.explain(x, y).count(f"< {n}") for n in (ROWS, ROWS * 16)] == [0, 1]
    model.fit(x, y, verbose=0)
    (recording,) = {each.largest for each in model._objective.training.accounts.opened.values()}
    assert all(code.executable.arena_size(2) < ROWS * 16 for code in recording.codes.values())
    tracemalloc.start()
    model.fit(x, y, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * model.weights[0].array.nbytes


def test_lazy_adam_leaves_other_rows_alone():
    model = build(optimizers.Adam(0.01, lazy=True), "numpy")
    model.train_on_batch(np.array([[1, 2, 3]]), np.ones(1))
    before = model.get_weights()[0]
    model.train_on_batch(np.array([[3, 4, 4]]), np.ones(1))
    assert np.flatnonzero((model.get_weights()[0] != before).any(axis=1)).tolist() == [3, 4]


@pytest.mark.parametrize("name", ["sgd", "adagrad", "lazy", "adam"])
def test_divergence_is_undone(name):
    model, (x, y) = build((SPARSE | DENSE)[name]()), data()
    model.fit(x, y, verbose=0)
    before, rows = state(model), np.unique(x[:32]) if name == "adam" else ...
    y[10] = 1e30
    with pytest.raises(lk.DivergenceError):
        model.fit(x[:32], y[:32], batch_size=32, shuffle=False, verbose=0)
    for new, old in zip(state(model), before, strict=True):
        assert np.isfinite(new).all()
        part = rows if new.shape[:1] == (ROWS,) else ...  # under Adam, the other rows coast on
        np.testing.assert_equal(new[part], old[part])


@pytest.mark.parametrize(
    "make", [optimizers.Adam, optimizers.AdamW, lambda: optimizers.SGD(weight_decay=0.01)]
)
def test_divergence_leaves_the_other_rows_finite(make):
    model, (x, y) = build(make()), data()
    model.fit(x, y, verbose=0)
    model.optimizer.learning_rate = 3e38
    with pytest.raises(lk.DivergenceError):
        model.fit((x + 1) % ROWS, y, verbose=0)
    assert all(np.isfinite(each).all() for each in state(model))
