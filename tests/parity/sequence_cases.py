"""Recurrent and attention models that run unchanged on Keras and on layerkit."""

import numpy as np

from tests.parity.cases import ROWS, STEPS, Case, side_by_side

SHORT = STEPS[:, :3]
REAL = np.arange(3) < 1 + np.arange(ROWS)[:, None] % 3
GAPS = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]], bool)[np.arange(ROWS) % 3]


def joined(results, mask=None, **input_options):
    """A model of all that `results(layers, x, mask)` gives, with weights before and after it."""

    def model(k):
        layers, inputs = k.layers, [k.Input((3, 2), **input_options)]
        inputs += [] if mask is None else [k.Input((3,), dtype="bool")]
        parts = results(layers, layers.Dense(3)(inputs[0]), *inputs[1:])
        y = layers.Dense(3)(layers.concatenate([layers.Flatten()(part) for part in parts]))
        return k.Model(inputs[0] if mask is None else inputs, y)

    return Case(model, SHORT if mask is None else [SHORT, mask])


def states(L, x):
    y, h, c = L.LSTM(2, return_state=True)(x)
    decoded = L.LSTM(2, return_sequences=True)(L.RepeatVector(2)(y), initial_state=[c, h])
    return [decoded, *L.GRU(2, return_state=True, go_backwards=True)(x, initial_state=c)]


def both_ways(L, x):
    other = L.GRU(2, return_state=True, go_backwards=True)
    first = L.Bidirectional(L.SimpleRNN(2, return_state=True), None, backward_layer=other)(x)
    second = L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x, initial_state=first[2:])
    merged = [L.Bidirectional(L.SimpleRNN(2), mode)(x) for mode in ("sum", "mul", "ave")]
    return [*first, second, *merged]


def masked(L, x, mask):
    return [
        *L.LSTM(2, return_sequences=True, return_state=True)(x, mask=mask),
        L.GRU(2, return_sequences=True, go_backwards=True, zero_output_for_mask=True)(x, mask=mask),
        L.RNN(L.SimpleRNNCell(2), return_sequences=True)(x, mask=mask),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x, mask=mask),
    ]


def heads(L, x, mask):
    memory, keys = L.Dense(2)(x), L.Dense(4)(x)
    wide = L.MultiHeadAttention(2, 3, 1, output_shape=(2, 2), kernel_regularizer="l2")
    return [
        L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
        *wide(x, memory, keys, value_mask=mask, return_attention_scores=True),
        L.MultiHeadAttention(1, 2, use_bias=False)(x, value=memory, key_mask=mask),
    ]


def scored(L, x, mask):
    values, keys = L.Dense(2)(x), L.Dense(3)(x)
    return [
        L.Attention()([x, keys], use_causal_mask=True),
        *L.Attention(True)([x, values, keys], mask=[mask, mask], return_attention_scores=True),
        L.Attention(True, "concat")([x, keys]),
        L.AdditiveAttention()([x, values, keys], mask=[mask, mask], use_causal_mask=True),
        L.AdditiveAttention(False)([x, keys]),
    ]


# On JAX, Keras's `fit` does not carry the states on, so only calls can be compared.
STATEFUL = joined(lambda L, x: [L.LSTM(2, stateful=True)(x)], batch_size=8)


def padded(k):
    pooled = k.layers.Masking(), k.layers.Dense(4), k.layers.GlobalAveragePooling1D()
    return k.Sequential([k.Input((7, 2)), *pooled, k.layers.Dense(3)])


SEQUENCE_CASES = {
    "padded": Case(padded, STEPS * (STEPS[..., :1] < 1)),
    "recurrent layers": side_by_side(
        SHORT,
        lambda L: [
            L.SimpleRNN(2, "relu", return_sequences=True, recurrent_regularizer="l2"),
            L.LSTM(2, "elu", "softmax", use_bias=False, go_backwards=True, return_sequences=True),
            L.GRU(2, kernel_regularizer="l1", bias_regularizer="l2"),
            L.GRU(2, reset_after=False, unroll=True),
        ],
    ),
    "cells and steps": side_by_side(
        SHORT,
        lambda L: [
            L.RNN(L.StackedRNNCells([L.LSTMCell(2), L.GRUCell(3, use_bias=False)])),
            L.TimeDistributed(L.Dense(2, "tanh")),
            L.TimeDistributed(L.LayerNormalization(axis=1)),
        ],
    ),
    "given and returned states": joined(states),
    "bidirectional": joined(both_ways),
    "masked steps": joined(masked, GAPS),
    "multi-head attention": joined(heads, REAL),
    "scored attention": joined(scored, REAL),
}
