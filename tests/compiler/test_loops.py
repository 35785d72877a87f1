"""`scan` on random bodies: the compiled loop and its gradient, against steps taken one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerkit as lk
from layerkit import layers, ops

MOVES = [
    lambda a, b, w: np.tanh(a @ w + b),
    lambda a, b, w: np.tanh(a @ w.T) * np.tanh(b),
    lambda a, b, w: 0.5 * (a + b),
    lambda a, b, w: np.where(a > 0.1, b, 0.5 * a),
    lambda a, b, w: a - a.mean(axis=1, keepdims=True),
    lambda a, b, w: 0.5 * (a + b.mean(axis=0)),  # rows depend on each other
    lambda a, b, w: a[:, ::-1],
    lambda a, b, w: np.concatenate([a, b], axis=1)[:, 1 : 1 + len(w)],
    lambda a, b, w: np.tanh(a.T.reshape(a.shape) + b),
    lambda a, b, w: ops.softmax(a) + 0.5 * b,
    lambda a, b, w: np.take(w, np.argmax(a + 1e-6 * w[0], axis=1), axis=0) + 0.5 * b,  # no ties
    lambda a, b, w: np.broadcast_to(w[0], a.shape),
    lambda a, b, w: a,
]


class RandomLoops(layers.Layer):
    """One or two scans in a row, each with up to three carries."""

    def __init__(self, seed, moves=MOVES, dtype="float64"):
        super().__init__(dtype=dtype)
        self.moves = moves
        choose = np.random.default_rng(seed).integers
        self.loops = [
            (choose(0, 100, (choose(1, 7), 3)).tolist(), choose(0, 100, choose(2, 5)).tolist())
            for _ in range(choose(1, 3))
        ]
        self.reverse = choose(0, 2, 2).tolist()

    def build(self, shape):
        self.w = self.add_weight((shape[-1], shape[-1]))

    def call(self, x):
        xs = np.swapaxes(x, 0, 1)
        for (moves, results), reverse in zip(self.loops, self.reverse, strict=False):
            init = [xs[0], np.zeros_like(xs[0]), xs[-1] @ self.w][: len(results) - 1]
            last, ys = ops.scan(self.body(moves, results), init, xs, reverse=bool(reverse))
            xs = np.tanh(ys + sum(last))
        return np.swapaxes(xs, 0, 1)

    def body(self, moves, results):
        def step(carry, x):
            made = [x, *carry]
            for move, a, b in moves:
                pair = made[-1 - a % 2], made[b % len(made)]
                made.append(self.moves[move % len(self.moves)](*pair, self.w.value))
            y, *new = (made[-1 - number % 3] for number in results)
            return new, y

        return step


def compare(seed):
    random = np.random.default_rng(seed)
    rows, steps, width = (
        int(random.choice(each)) for each in ([1, 3, 16, 70], [1, 2, 5, 12], [2, 5, 16, 40])
    )
    x, y = random.normal(size=(2, rows, steps, width))
    found = []
    for engine in "numpy", "native":
        lk.utils.set_random_seed(seed)
        mix = layers.Dense(width, dtype="float64")
        model = lk.Sequential([lk.Input((steps, width)), mix, RandomLoops(seed)], dtype="float64")
        model.compile(lk.optimizers.SGD(1.0), "mse", engine=engine)
        found.append([model.train_on_batch(x, y), *model.get_weights()])
        assert model.engine == engine
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**31))
def test_random_loops_train_as_on_numpy(seed):
    compare(seed)


def test_the_program_does_not_grow_with_the_steps():
    def lines(steps):
        model = lk.Sequential([lk.Input((steps, 3)), layers.LSTM(4)])
        model.compile("sgd", "mse")
        return model.explain(np.zeros((8, steps, 3)), np.zeros((8, 4)), stage="trace").count("\n")

    assert lines(1000) == lines(10_000)


def test_a_carry_must_keep_its_shape():
    with pytest.raises(ValueError, match="must keep its shapes"):
        ops.scan(lambda carry, x: (x, None), 0.0, np.ones((3, 2)))


def test_a_length_stands_for_xs():
    last, ys = ops.scan(lambda carry, _: (2 * carry, carry), 1.0, length=3)
    assert (last, ys.tolist()) == (8, [1, 2, 4])


@settings(max_examples=15)
@given(seed=st.integers(0, 2**31))
def test_random_loops_export_to_onnx(seed, tmp_path_factory):
    runtime, path = pytest.importorskip("onnxruntime"), tmp_path_factory.mktemp("loop") / "m.onnx"
    keeps_rows_apart = [move for number, move in enumerate(MOVES) if number not in (5, 8)]
    model = lk.Sequential([lk.Input((4, 6)), RandomLoops(seed, keeps_rows_apart, "float32")])
    model.export(path)
    x = np.random.default_rng(seed).normal(size=(5, 4, 6)).astype(np.float32)
    session = runtime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, model(x), atol=1e-4)


def test_a_body_that_changes_what_is_outside_it_is_not_compiled():
    class Collecting(layers.Layer):
        def call(self, x):
            seen = []
            ops.scan(lambda carry, row: (seen.append(carry) or carry + row, None), x.T[0], x.T)
            return np.stack(seen, axis=1)

    model, x = lk.Sequential([lk.Input((3,)), Collecting()]), np.float32([[1, 2, 3]])
    assert model(x).tolist() == [[1, 2, 4]]
    model.compile("sgd", "mse", engine="native")
    with pytest.raises(lk.CompileError, match="part of the carry"):
        model.predict(x)
