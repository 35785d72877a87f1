"""Where a mask cannot be carried, what needs it is an error, and all else goes on working."""

import pickle

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers as L
from layerkit import ops

# As many steps as features, so that no shape tells the two apart.
IDS = np.array([[1, 2, 3, 0], [0, 4, 0, 2]])
REAL, LOST = IDS != 0, "cannot carry a mask"


class Doubled(L.Layer):
    """Has its own `backward`, and doubles what one layer gives to the next."""

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second, self.index_limit = first, second, first.index_limit

    def build(self, input_shape):
        self.second.ensure_built(self.first.compute_output_shape(input_shape))

    def forward(self, x, training=False):
        return self.second.forward(2 * self.first.forward(x))

    def backward(self, dy):
        return self.first.backward(2 * self.second.backward(dy))


class HandingOn(Doubled):
    def forward(self, x, training=False, mask=None):
        return self.second.forward(2 * self.first.forward(x), mask=mask)

    backward = Doubled.backward


class Squeeze(L.Layer):
    def forward(self, x, training=False):
        return x[..., 0]

    def backward(self, dy):
        return dy[..., None]


class MaskedSqueeze(Squeeze):
    supports_masking = True


def table():
    return L.Embedding(5, 4, mask_zero=True)


def evaluated(layers, engine, ids=IDS):
    model = lk.Sequential([lk.Input(ids.shape[1:], dtype="int32"), *layers])
    model.compile("sgd", "mse", engine=engine)
    return model.evaluate(ids, np.ones(model(ids).shape), verbose=0)


WRONG = {
    "Flatten": lambda: [L.Dense(1), L.Flatten()],
    "Flatten of features": lambda: [L.Flatten()],
    "an activation after it": lambda: [L.Dense(1), L.Reshape((4,)), L.Activation("tanh")],
    "a softmax after it": lambda: [L.Dense(1), L.Flatten(), L.Softmax(), L.Dropout(0.1)],
    "after a convolution": lambda: [L.Conv1D(1, 2), L.Flatten()],
    "a shorter sequence": lambda: [L.Conv1D(2, 2, activation="relu"), L.GRU(2)],
    "and back": lambda: [L.Flatten(), L.Reshape((4, 4)), L.GRU(2)],
    "squeeze": lambda: [L.Dense(1), L.Lambda(lambda x: ops.squeeze(x, -1))],
    "one feature": lambda: [L.Lambda(lambda x: x[..., 0])],
    "sum of features": lambda: [L.GRU(4, return_sequences=True), L.Lambda(lambda x: x.sum(-1))],
    "own squeeze": lambda: [L.Dense(1), Squeeze()],
    "arithmetic before a layer": lambda: [Doubled(L.Dense(4), L.GRU(2))],
    "arithmetic before the loss": lambda: [Doubled(L.Dense(4), L.Dense(2))],
}
RIGHT = {
    "Flatten and Dense": lambda: [L.Flatten(), L.BatchNormalization(), L.Dense(4)],
    "as wide as before": lambda: [L.Dense(1), L.Flatten(), L.Dense(4, "tanh")],
    "new steps": lambda: [L.Flatten(), L.Dense(16), L.Reshape((4, 4)), L.GRU(4)],
    "last output": lambda: [L.GRU(4), L.Flatten()],
    "first step": lambda: [L.GRU(4, return_sequences=True), L.Lambda(lambda x: x[:, 0])],
    "last step": lambda: [L.Lambda(lambda x: x[:, -1:]), L.Flatten()],
    "kept axis": lambda: [L.GlobalMaxPooling1D(keepdims=True), L.Flatten()],
    "arithmetic on a summary": lambda: [Doubled(L.GRU(4), L.RepeatVector(4)), L.GRU(4)],
    "arithmetic on new steps": lambda: [
        Doubled(lk.Sequential([L.GRU(4), L.RepeatVector(3)]), L.GRU(4))
    ],
    "folded steps": lambda: [L.TimeDistributed(L.LayerNormalization(axis=1)), L.GRU(4)],
    "multiplied directions": lambda: [L.Bidirectional(L.GRU(4, return_sequences=True), "mul")],
}


@pytest.mark.parametrize("name", WRONG)
def test_a_loss_never_counts_padding(name, engine):
    with pytest.raises(Exception, match=LOST):
        evaluated([table(), *WRONG[name]()], engine)


@pytest.mark.parametrize("name", RIGHT)
def test_a_mask_ends_with_its_steps(name, engine):
    assert np.isfinite(evaluated([table(), *RIGHT[name]()], engine))


@pytest.mark.parametrize("second", [lambda: L.GRU(2), L.Identity])
def test_a_mask_that_starts_inside_a_layer_is_not_dropped(second, engine):
    with pytest.raises(Exception, match=LOST):
        evaluated([Doubled(table(), second())], engine)


@pytest.mark.parametrize(
    "layers", [lambda: [L.Dense(1), MaskedSqueeze()], lambda: [HandingOn(L.Dense(4), L.GRU(2))]]
)
def test_the_repairs_that_the_error_names(layers, engine):
    found = []
    for ids in np.array([[1, 2, 3]]), np.array([[0, 1, 2, 0, 3]]):
        lk.utils.set_random_seed(0)
        found.append(evaluated([table(), *layers()], engine, ids))
    assert found[1] == pytest.approx(found[0], 1e-5)


@pytest.mark.parametrize("is_taped", [False, True])
@pytest.mark.parametrize("change", [lambda y: y.reshape(-1, 4), lambda y: y.reshape(2, -1)])
def test_a_loss_that_is_called_on_reshaped_steps(change, is_taped):
    def loss():
        y = change(table()(IDS))
        return lk.losses.MeanSquaredError()(np.ones(y.shape), y)

    with pytest.raises(ValueError, match=LOST):
        loss() if not is_taped else taped(loss)


def taped(function):
    with lk.GradientTape():
        return function()


@pytest.mark.parametrize("make", [table, lambda: lk.Sequential([lk.Input((4,)), table()])])
def test_arithmetic_outside_any_pass(make):
    x, gru = make()(IDS), L.GRU(2)
    bare = np.asarray(x)
    np.testing.assert_array_equal(gru(np.tanh(2 * x) + x), gru(np.tanh(2 * bare) + bare, mask=REAL))
    for changed in x[:, ::-1], np.concatenate([x, x], -1), x @ np.ones((4, 4)):
        with pytest.raises(ValueError, match=LOST):
            L.GRU(2)(changed)
    for rows in x[:, -1], x[REAL], x.mean(axis=1):
        lk.losses.MeanSquaredError()(np.ones(rows.shape), rows)
    assert repr(x) == repr(bare)
    assert type(pickle.loads(pickle.dumps(x))) is np.ndarray
    assert isinstance(x.sum(), np.floating)


def test_targets_at_padding_are_harmless_or_refused():
    model = lk.Sequential([lk.Input((4,), dtype="int32"), table(), L.Dense(3, "softmax")])
    y = np.where(REAL[..., None], np.ones((2, 4, 3)), np.nan)
    for score in lk.losses.MeanSquaredError(), lk.metrics.MeanAbsoluteError():
        assert score(y, model(IDS)) == score(np.nan_to_num(y, nan=-1), model(IDS))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"(?i)nan"):
        model.fit(IDS, y, verbose=0)
    model.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match="-1"):
        model.fit(IDS, np.where(REAL, 1, -1), verbose=0)


def test_dot_loses_the_mask_unless_it_sums_the_steps():
    x, loss = table()(IDS), lk.losses.MeanSquaredError()
    summary = L.GRU(4)(x)
    assert loss(summary, L.Dot(1)([x, summary])) > 0
    with pytest.raises(ValueError, match=LOST):
        loss(summary, L.Dot(-1)([summary, x]))
