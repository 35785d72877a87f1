"""How to build each built-in layer and loss: one line a class. The contract test needs them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hypothesis import strategies as st

from layerkit import layers, losses, ops
from layerkit.layers import Layer, activations
from layerkit.testing.adapters import Attending, Stepping


@dataclass(frozen=True)
class Entry:
    """Strategies for a constructor's arguments, and the input that the layer takes.

    Attributes:
        rank: The number of axes, with the batch, or None for any.
        merges: Whether it takes a list of inputs.
        mixes_rows: Whether, in training, a row's output depends on the other rows.
        adapter: For a layer with several arguments, what makes a layer of one input from it.
        chains: Whether random models may hold it.
    """

    arguments: dict[str, st.SearchStrategy[Any]]
    rank: int | None
    merges: bool
    mixes_rows: bool
    adapter: Callable[[Layer], Layer] | None = None
    chains: bool = True
    pairs: bool = False  # it merges exactly two


def entry(
    rank: int | None = None, merges: bool = False, mixes_rows: bool = False, **choices: Any
) -> Entry:
    """Make an entry from a list of choices for each argument, with the simplest first."""
    arguments = {name: st.sampled_from(values) for name, values in choices.items()}
    return Entry(arguments, rank, merges, mixes_rows)


def sequential(rank: int, adapter: Callable[[Layer], Layer] | None = None, **choices: Any) -> Entry:
    """Make an entry for a layer of sequences. A choice that is a function makes a new argument."""
    arguments = {
        name: st.sampled_from(values).map(lambda value: value() if callable(value) else value)
        for name, values in choices.items()
    }
    return replace(entry(rank), arguments=arguments, adapter=adapter, chains=False)


Choices = dict[str, Any]

_FLAG = [True, False]
_ACTIVATIONS = list(activations.NAMES)
_KERNEL: Choices = {"activation": _ACTIVATIONS, "use_bias": _FLAG}
_STANDARD: Choices = {"center": _FLAG, "scale": _FLAG, "epsilon": [1e-3, 0.1]}
_CONVOLUTION: Choices = {"filters": [1, 2, 3], "dilation_rate": [1, 2], **_KERNEL}
_PADDINGS = ["same", "valid"]
_SIZES_1D, _SIZES_2D = [1, 2, 3], [1, 2, (2, 3), (3, 1)]
_POOL_1D: Choices = {"pool_size": [2, 1, 3], "strides": [None, *_SIZES_1D], "padding": _PADDINGS}
_POOL_2D: Choices = {"pool_size": _SIZES_2D, "strides": [None, *_SIZES_2D], "padding": _PADDINGS}
_CROSSENTROPY: Choices = {"from_logits": _FLAG, "label_smoothing": [0.0, 0.2]}
_CELL: Choices = {"units": [2, 1, 3], "activation": ["tanh", "elu"], "use_bias": _FLAG}
_CELL |= {"dropout": [0.0, 0.3], "recurrent_dropout": [0.0, 0.3]}
_GATED: Choices = {"recurrent_activation": ["sigmoid", "softmax"], **_CELL}
_LOOP: Choices = {"return_sequences": _FLAG, "go_backwards": [False, True]}
_CELLS = [
    lambda: layers.GRUCell(2, dropout=0.3),
    lambda: [layers.LSTMCell(2, recurrent_dropout=0.3), layers.SimpleRNNCell(3)],
]
_DIRECTED = [
    lambda: layers.LSTM(2),
    lambda: layers.GRU(2, dropout=0.3, return_sequences=True),
    lambda: layers.RNN(layers.SimpleRNNCell(2), return_sequences=True),
]
_PER_STEP = [
    lambda: layers.Dense(2, "softmax"),
    lambda: layers.LayerNormalization(axis=1),
    lambda: layers.Lambda(ops.sin),
]
_ATTENTION: Choices = {"use_scale": _FLAG, "dropout": [0.0, 0.3]}

CATALOG: dict[type[Layer], Entry] = {
    layers.Identity: entry(),
    layers.Dense: entry(units=[1, 2, 3, 5], **_KERNEL),
    layers.Activation: entry(activation=_ACTIVATIONS),
    layers.Sigmoid: entry(),
    layers.Tanh: entry(),
    layers.Softmax: entry(axis=[-1, 1]),
    layers.ReLU: entry(max_value=[None, 0.8, 2.0], negative_slope=[0.0, 0.1], threshold=[0.0, 0.3]),
    layers.LeakyReLU: entry(negative_slope=[0.3, 2.0]),
    layers.ELU: entry(alpha=[1.0, 0.4, -0.5]),
    layers.SELU: entry(),
    layers.GELU: entry(),
    layers.SiLU: entry(),
    layers.Softplus: entry(),
    layers.Exponential: entry(),
    layers.Dropout: entry(rate=[0.4, 0.0], noise_shape=[None, (None,)]),
    layers.Embedding: entry(input_dim=[1, 3, 7], output_dim=[1, 2, 3]),
    layers.Masking: replace(entry(mask_value=[-100.0]), chains=False),
    layers.Lambda: entry(function=[ops.sin, ops.square]),
    layers.Flatten: entry(),
    layers.Reshape: entry(target_shape=[(-1,), (1, -1), (-1, 1, 1)]),
    layers.Rescaling: entry(scale=[0.5, -3.0], offset=[0.0, 2.0]),
    layers.Normalization: entry(axis=[-1, None], mean=[1.0], variance=[3.0, 0.0], invert=_FLAG),
    layers.BatchNormalization: entry(mixes_rows=True, axis=[-1, 1], **_STANDARD),
    layers.LayerNormalization: entry(axis=[-1, 1, (1, 2), (1, 3)], **_STANDARD),
    layers.Add: entry(merges=True),
    layers.Subtract: replace(entry(merges=True), pairs=True),
    layers.Average: entry(merges=True),
    layers.Multiply: entry(merges=True),
    layers.Dot: replace(entry(merges=True, axes=[-1, 1, (1, -1)]), pairs=True),
    layers.Concatenate: entry(merges=True, axis=[-1, 1]),
    layers.Conv1D: entry(
        3, kernel_size=_SIZES_1D, strides=_SIZES_1D, padding=[*_PADDINGS, "causal"], **_CONVOLUTION
    ),
    layers.Conv2D: entry(
        4, kernel_size=_SIZES_2D, strides=_SIZES_2D, padding=_PADDINGS, **_CONVOLUTION
    ),
    layers.MaxPooling1D: entry(3, **_POOL_1D),
    layers.MaxPooling2D: entry(4, **_POOL_2D),
    layers.AveragePooling1D: entry(3, **_POOL_1D),
    layers.AveragePooling2D: entry(4, **_POOL_2D),
    layers.GlobalMaxPooling1D: entry(3, keepdims=_FLAG),
    layers.GlobalMaxPooling2D: entry(4, keepdims=_FLAG),
    layers.GlobalAveragePooling1D: entry(3, keepdims=_FLAG),
    layers.GlobalAveragePooling2D: entry(4, keepdims=_FLAG),
    layers.ZeroPadding1D: entry(3, padding=[1, (0, 2), (2, 0)]),
    layers.ZeroPadding2D: entry(4, padding=[1, (0, 2), ((1, 0), (2, 3))]),
    layers.SimpleRNNCell: sequential(2, Stepping, **_CELL),
    layers.LSTMCell: sequential(2, Stepping, **_GATED),
    layers.GRUCell: sequential(2, Stepping, reset_after=_FLAG, **_GATED),
    layers.StackedRNNCells: sequential(2, Stepping, cells=_CELLS[1:]),
    layers.RNN: sequential(3, cell=_CELLS, **_LOOP),
    layers.SimpleRNN: sequential(3, **_CELL, **_LOOP),
    layers.LSTM: sequential(3, **_GATED, **_LOOP),
    layers.GRU: sequential(3, reset_after=_FLAG, **_GATED, **_LOOP),
    layers.Bidirectional: sequential(
        3, layer=_DIRECTED, merge_mode=["concat", "sum", "mul", "ave"]
    ),
    layers.TimeDistributed: sequential(3, layer=_PER_STEP),
    layers.RepeatVector: sequential(2, n=[2, 1, 3]),
    layers.Attention: sequential(3, Attending, score_mode=["dot", "concat"], **_ATTENTION),
    layers.AdditiveAttention: sequential(3, Attending, **_ATTENTION),
    layers.MultiHeadAttention: sequential(
        3,
        Attending,
        num_heads=[2, 1],
        key_dim=[2, 3],
        value_dim=[None, 1],
        dropout=[0.0, 0.3],
        use_bias=_FLAG,
        output_shape=[None, 2, (2, 3)],
    ),
    losses.MeanSquaredError: entry(),
    losses.MeanAbsoluteError: entry(),
    losses.Huber: entry(delta=[1.0, 0.2]),
    losses.Poisson: entry(),
    losses.KLDivergence: entry(),
    losses.BinaryCrossentropy: entry(**_CROSSENTROPY),
    losses.CategoricalCrossentropy: entry(**_CROSSENTROPY),
    losses.SparseCategoricalCrossentropy: entry(**_CROSSENTROPY),
}
