"""Recurrent and attention layers: masks, states, users' cells and saving."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops
from layerkit.testing import check_gradients
from tests.parity.cases import VALUES, compiled, train
from tests.parity.sequence_cases import SEQUENCE_CASES, STATEFUL

X = np.random.default_rng(0).normal(size=(4, 3, 2))
MASK = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
H = np.random.default_rng(1).normal(size=(4, 2))
EVERYTHING = {"return_sequences": True, "return_state": True}


class OwnCell(layers.Layer):
    """Its output is none of its states."""

    state_size, output_size = 2, 3

    def __init__(self, **options):
        super().__init__(**options)
        self.dense = layers.Dense(3, "tanh")

    def build(self, input_shape):
        self.mix = self.add_weight((3, 2))

    def call(self, inputs, states):
        y = self.dense(ops.concatenate([inputs, states[0]], axis=1))
        return y, [ops.sin(y @ self.mix)]


SUMMARIES = {
    "LSTM": lambda: layers.LSTM(2),
    "GRU backwards": lambda: layers.GRU(2, go_backwards=True),
    "own cell": lambda: layers.RNN(OwnCell()),
    "stack": lambda: layers.RNN([layers.LSTMCell(2), OwnCell()]),
    "both ways": lambda: layers.Bidirectional(layers.SimpleRNN(2)),
}


@pytest.mark.parametrize("name", SUMMARIES)
def test_padding_changes_no_output_or_gradient(name):
    layer = SUMMARIES[name]().astype("float64")
    real = np.array([False, True, False, True, True, False])
    padded = np.full((4, 6, 2), np.nan)
    padded[:, real] = X

    def results(x, **options):
        x = ops.convert_to_tensor(x, "float64")
        with lk.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, **options)
            loss = ops.sum(ops.sin(y))
        return [each.numpy() for each in (y, *tape.gradient(loss, [x, *layer.weights]))]

    layer(X)
    y, dx, *dw = results(padded, mask=np.tile(real, (4, 1)))
    assert not dx[:, ~real].any()
    for found, expected in zip([y, dx[:, real], *dw], results(X), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "states"),
    [
        (layers.LSTM(2, dropout=0.3, recurrent_dropout=0.3, **EVERYTHING), [H, -H]),
        (layers.LSTM(2, go_backwards=True, zero_output_for_mask=True), [H, -H]),
        (layers.GRU(2, go_backwards=True, zero_output_for_mask=True, **EVERYTHING), H),
        (layers.SimpleRNN(2, return_state=True), [H]),
        (layers.RNN(OwnCell(), **EVERYTHING), [H]),
        (layers.Bidirectional(layers.LSTM(2, **EVERYTHING), "mul"), [H, -H, 2 * H, H * H]),
        (layers.Bidirectional(layers.RNN(OwnCell(), **EVERYTHING), None), [H, -H]),
    ],
)
def test_gradients_with_masks_and_states(layer, states):
    assert "x[1]" in check_gradients(layer, (X, states, MASK)).checked


def test_gradients_of_attention_with_masks():
    pairs = MASK[:, ::-1, None] | MASK[:, None]
    arguments = X, np.sin(X), np.cos(X), MASK, MASK, MASK, pairs
    assert "x[2]" in check_gradients(layers.MultiHeadAttention(2, 2), arguments).checked
    for layer in layers.Attention(True), layers.AdditiveAttention():
        x, mask = lk.Input((3, 2)), lk.Input((3,), dtype="bool")
        results = layer([x, ops.sin(x)], mask=[mask, mask], return_attention_scores=True)
        checked = check_gradients(lk.Model([x, mask], list(results)), [X, MASK]).checked
        assert f"{layer.name}.scale" in checked


def test_attention_ignores_masked_keys_and_gives_zeros_without_any():
    layer = layers.MultiHeadAttention(2, 2)
    y, scores = layer(X, X, value_mask=MASK, return_attention_scores=True)
    np.testing.assert_allclose(y[1:2], layer(X[1:2], X[1:2, MASK[1]]), atol=1e-6)
    np.testing.assert_array_equal(y, layer(X, X, attention_mask=MASK[:, None]))
    assert not scores[3].any()
    assert not y[3].any()


@pytest.mark.parametrize("derived", [False, True])
def test_dropout_has_one_mask_for_a_sequence(derived):
    options = {"dropout": 0.5, "kernel_initializer": "identity", "recurrent_initializer": "zeros"}
    layer = layers.SimpleRNN(16, None, return_sequences=True, **options)
    if derived:
        layer = layers.RNN([layers.SimpleRNNCell(16, None, **options)], return_sequences=True)
    x = np.ones((4, 3, 16))
    y = layer(x, training=True)
    assert set(y.flat) == {0, 2}
    assert (y == y[:, :1]).all()
    assert (y != layer(x, training=True)).any()
    assert (layer(x) == 1).all()


def test_a_stateful_layer_goes_on_where_it_stopped(engine):
    layer, whole = layers.LSTM(2, stateful=True), layers.LSTM(2)
    model = lk.Sequential([lk.Input(batch_shape=(4, None, 2)), layer])
    model.compile(loss="mse", engine=engine)
    whole.build((None, None, 2))
    whole.set_weights(layer.get_weights())
    for _ in range(2):
        model.predict(X[:, :2])
        np.testing.assert_allclose(model.predict(X[:, 2:]), whole(X), atol=1e-6)
        layer.reset_states()
    with pytest.raises(ValueError, match="batches of 4 rows, but got 3"):
        model(X[:3])


def test_the_engines_train_a_stateful_layer_alike():
    def losses(engine):
        lk.utils.set_random_seed(0)
        return train(lk, STATEFUL, compiled(lk, STATEFUL, engine=engine))["loss"]

    np.testing.assert_allclose(losses("native"), losses("numpy"), rtol=1e-5)


def test_a_batch_size_from_the_first_call_is_saved(tmp_path):
    layer = layers.Bidirectional(layers.RNN(OwnCell(), stateful=True))
    model = lk.Sequential([lk.Input((3, 2)), layer])
    first = model(X)
    model.save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", custom_objects={"OwnCell": OwnCell})
    np.testing.assert_array_equal(second := loaded(X), model(X))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("case", [*SEQUENCE_CASES.values(), STATEFUL])
def test_round_trip(case, tmp_path):
    x = [each[:8] for each in case.x] if isinstance(case.x, list) else case.x[:8]
    model = compiled(lk, case, engine="numpy")
    model.train_on_batch(x, VALUES[:8])
    model.save(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk")
    np.testing.assert_array_equal(loaded(x), model(x))


def test_a_new_lstm_remembers():
    layer = layers.LSTM(2, dtype="float64", trainable=False)
    assert layer(X).dtype == "float64"
    assert layer.get_weights()[2].tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    assert not layer.trainable_weights


def test_time_distributed_takes_a_model():
    inner = lk.Sequential([layers.Flatten(), layers.Dense(2)])
    layer, x = layers.TimeDistributed(inner), np.stack([X, -X], axis=-1)
    np.testing.assert_allclose(layer(x)[:, 1], inner(x[:, 1]), atol=1e-6)
    assert "x" in check_gradients(layer, x).checked


def test_only_sequences_keep_their_masks():
    assert layers.LSTM(2).compute_mask(X, MASK) is None
    both = layers.Bidirectional(layers.LSTM(2, **EVERYTHING), None)
    assert [mask is MASK for mask in both.compute_mask(X, MASK)] == [True] * 2 + [False] * 4
    backwards = layers.GRU(2, return_sequences=True, go_backwards=True)
    assert backwards.compute_mask(X, np.array([[True, False]])).tolist() == [[False, True]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.LSTM(2)(H), "batch, steps, features"),
        (lambda: layers.LSTM(2)(X, initial_state=H), "`initial_state` must have the shapes"),
        (lambda: layers.GRU(2)(X, mask=MASK.T), "`mask` must have the shape"),
        (lambda: layers.RNN(layers.Dense(2)), "state_size"),
        (lambda: layers.LSTM(2, kernel_constraint="non_neg"), "kernel_constraint"),
        (lambda: layers.MultiHeadAttention(2, 2, attention_axes=(1, 2)), "attention_axes"),
        (lambda: layers.Attention()(X), "query, value"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_stateful_model_fits_at_its_batch_size_and_only_in_order():
    model = lk.Sequential([lk.Input((3, 2), batch_size=4), layers.GRU(1, stateful=True)])
    model.compile("sgd", "mse")
    x, y = np.ones((12, 3, 2)), np.ones((12, 1))
    with pytest.raises(ValueError, match="shuffle=False"):
        model.fit(x, y, verbose=0)
    model.fit(x, y, shuffle=False, validation_data=(x, y), verbose=0)
    assert int(model.optimizer.iterations) == 3


def test_a_cell_that_adds_a_loss_is_refused():
    class Penalised(OwnCell):
        def call(self, inputs, states):
            self.add_loss(states[0] ** 2)
            return super().call(inputs, states)

    for given in X, lk.Input((3, 2)):
        with pytest.raises(TypeError, match="add_loss, which a cell cannot"):
            layers.RNN(Penalised())(given)


def test_states_in_the_wrong_place_or_number_are_named():
    x = np.ones((2, 5, 3))
    with pytest.raises(ValueError, match="one array as its first argument, but got 3"):
        lk.layers.LSTM(2)(lk.layers.LSTM(2, return_sequences=True, return_state=True)(x))
    with pytest.raises(ValueError, match="must hold 4 arrays"):
        lk.layers.Bidirectional(lk.layers.LSTM(3))(x, initial_state=[x[:, 0]] * 2)
