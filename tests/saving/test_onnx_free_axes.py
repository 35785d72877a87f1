"""Every axis of None is free in the file, which is checked at lengths that were never recorded."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops
from tests.saving.runtime import run, session_for

STEPS, IDS, IMAGE = (None, 3), (None,), (None, None, 2)


class Call(layers.Layer):
    def __init__(self, function):
        super().__init__(name="odd")
        self.function = function

    def call(self, x):
        return self.function(x)


class Leaky(layers.Layer):
    state_size = 4

    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(4, "tanh")

    def call(self, inputs, states):
        h = 0.9 * states[0] + self.dense(ops.concatenate([inputs, states[0]], axis=1))
        return h, [h]


class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.table = layers.Embedding(128, 3), self.add_weight((128, 3))

    def call(self, x):
        steps = ops.shape(x)[1]
        return x + self.embedding(ops.arange(steps)) * self.table[:steps]


def chain(*members):
    def apply(x):
        for layer in members:
            x = layer(x)
        return x

    return apply


def masked(ids):
    return layers.Embedding(4, 3, mask_zero=True)(ids)


def encoder_decoder(source, target):
    encoded, *states = layers.LSTM(4, return_sequences=True, return_state=True)(masked(source))
    decoded = layers.LSTM(4, return_sequences=True)(masked(target), initial_state=states)
    return [
        layers.Attention()([decoded, encoded], use_causal_mask=True),
        layers.AdditiveAttention()([decoded, encoded]),
    ]


def transformer(ids):
    x = Positions()(layers.Embedding(4, 3)(ids))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    return layers.GlobalAveragePooling1D()(x)


def u_net(x):
    small = chain(layers.MaxPooling2D(), layers.Conv2D(2, 3, padding="same"))(x)
    large = Call(lambda x: ops.repeat(ops.repeat(x, 2, 1), 2, 2))(small)
    return layers.Concatenate()([x, large])


def written(x):
    y = np.zeros_like(x)
    y[:, ::2, 1] = x[:, ::2, 0]
    return y


ONE = [(1,), (2,), (7,), (20,)]
TWO = [(1, 1), (1, 6), (5, 1), (4, 9), (11, 10)]
# The shapes of the inputs, what is applied to them, and lengths for the axes of None.
MODELS = {
    "recurrent": (
        [STEPS],
        lambda x: [
            layers.SimpleRNN(2, go_backwards=True, return_sequences=True)(x),
            *layers.GRU(2, return_state=True)(layers.Masking()(x)),
            chain(layers.RNN(Leaky()), layers.RepeatVector(3), layers.LSTM(2))(x),
        ],
        [*ONE, (600,)],
    ),
    "bidirectional": (
        [IDS],
        lambda ids: chain(
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.GRU(2, go_backwards=True, return_sequences=True),
            layers.GlobalAveragePooling1D(),
        )(masked(ids)),
        ONE,
    ),
    "encoder and decoder": ([IDS, IDS], encoder_decoder, TWO),
    "transformer": ([IDS], transformer, [*ONE, (128,)]),
    "given mask": (
        [STEPS, STEPS, STEPS, (None, None)],
        lambda q, v, k, mask: layers.MultiHeadAttention(2, 2)(
            q, v, k, attention_mask=mask, return_attention_scores=True
        ),
        [(q, k, k, q, k) for q, k in TWO],
    ),
    "sentences": (
        [(None, None)],
        lambda ids: [
            layers.TimeDistributed(layers.GRU(2))(x)
            for x in (masked(ids), layers.ZeroPadding2D()(layers.Embedding(4, 3)(ids)))
        ],
        TWO,
    ),
    "frames": (
        [(None, 5, 4, 2)],
        lambda x: layers.TimeDistributed(
            lk.Sequential([layers.Conv2D(2, 2), layers.MaxPooling2D(), layers.Flatten()])
        )(x),
        ONE,
    ),
    "same windows": (
        [STEPS],
        lambda x: [
            layers.Conv1D(2, 3, padding="causal", dilation_rate=2)(x),
            layers.Conv1D(2, 5, strides=3, padding="same")(x),
            chain(*(layers.MaxPooling1D(2, padding="same") for _ in range(2)))(x),
            layers.MaxPooling1D(4, padding="same")(x),
            layers.AveragePooling1D(3, padding="same")(x),
            layers.GlobalMaxPooling1D()(x),
        ],
        [(n,) for n in range(1, 14)],
    ),
    "valid windows": (
        [STEPS],
        lambda x: chain(layers.Conv1D(2, 5, strides=16), layers.AveragePooling1D())(x),
        [(n,) for n in range(21, 90)],
    ),
    "images": (
        [IMAGE],
        lambda x: chain(
            layers.Conv2D(3, 3, strides=2, padding="same"),
            layers.MaxPooling2D(),
            layers.Conv2D(2, 2),
            layers.GlobalAveragePooling2D(),
        )(x),
        [(7, 7), (8, 13), (18, 11)],
    ),
    "even images": ([IMAGE], u_net, [(2, 2), (6, 10)]),
    "joined": ([STEPS, STEPS], lambda a, b: layers.Concatenate(1)([a, b, a]), TWO),
    "sinusoids": (
        [STEPS],
        Call(
            lambda x: (
                x
                * ops.sin(ops.arange(x.shape[1], dtype="float32"))[:, None]
                / ops.sqrt(ops.convert_to_tensor(x.shape[1], "float32"))
            )
        ),
        ONE,
    ),
    "numpy": (
        [STEPS],
        lambda x: Call(
            lambda x: [
                np.tril(x @ x.mT) * (1 / x.shape[1]),
                x[:, ::-2] + x[:, -1:],
                x.argmax(1) + x.var(1),
                x.reshape(len(x), -1),
                written(x),
            ]
        )(x),
        ONE,
    ),
}


def model_of(shapes, apply):
    inputs = [lk.Input(shape, name=f"x{n}") for n, shape in enumerate(shapes)]
    outputs = apply(*inputs)
    return lk.Model(inputs, list(outputs) if isinstance(outputs, list | tuple) else [outputs])


@pytest.mark.parametrize("name", MODELS)
def test_any_lengths(name, tmp_path):
    shapes, apply, cases = MODELS[name]
    model, generator = model_of(shapes, apply), np.random.default_rng(0)
    model.set_weights([generator.normal(0, 0.5, w.shape) for w in model.get_weights()])
    model.export(tmp_path / "model.onnx")
    session = session_for((tmp_path / "model.onnx").read_bytes())
    for case in cases:
        for rows in 1, 3:
            lengths = iter(case)
            sizes = [(rows, *(n or next(lengths) for n in shape)) for shape in shapes]
            # Small whole numbers serve as tokens, and have zeros for the masks.
            x = [generator.integers(0, 3, size).astype("float32") for size in sizes]
            expected = model(x)
            expected = expected if isinstance(expected, list) else [expected]
            for ours, theirs in zip(run(session, x), expected, strict=True):
                scale = max(1, abs(theirs).max())
                np.testing.assert_allclose(ours, theirs, 0, 2e-5 * scale, strict=True)


def test_axes_that_must_be_equally_long_share_a_name(tmp_path):
    model = model_of([STEPS] * 3, lambda a, b, c: [a + c, layers.Conv1D(1, 3)(b)])
    model.export(tmp_path / "model.onnx")
    session = session_for((tmp_path / "model.onnx").read_bytes())
    assert [port.shape[1] for port in session.get_inputs()] == [
        "x0_axis_1",
        "x1_axis_1",
        "x0_axis_1",
    ]
    assert session.get_outputs()[1].shape == ["batch", "x1_axis_1-2", 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: sum(x[:, t] for t in range(0, x.shape[1], 50)), "changes its operations"),
        (lambda x: x if x.shape[1] < 2000 else -x, "changes its operations"),
        (lambda x: x * np.sin(np.arange(x.shape[1]))[:, None], "computes a constant"),
        (lambda x: x if x.shape[1] > 1 else -x, "computes in another way"),
        (lambda x: x[:, -5:].sum(1), "computes in another way"),
        (lambda x: x if x.shape[1] > 1 else np.sort(x), "cannot be compiled"),
        (lambda x: x - x.mean((0, 1)), "mixes the rows"),
    ],
)
def test_what_cannot_be_shown_for_all_lengths_is_refused(function, message, tmp_path):
    model = model_of([STEPS], chain(layers.Dense(3), Call(function), layers.Dense(2)))
    with pytest.raises(ValueError, match=f"Call 'odd' {message}"):
        model.export(tmp_path / "model.onnx")
