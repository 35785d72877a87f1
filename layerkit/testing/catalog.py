"""How to build each built-in layer and loss: one line a class. The contract test needs them all."""

from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from layerkit import layers, losses, ops
from layerkit.layers import Layer, activations


@dataclass(frozen=True)
class Entry:
    """Strategies for a constructor's arguments, and the input that the layer takes.

    Attributes:
        rank: The number of axes, with the batch, or None for any.
        merges: Whether it takes a list of inputs.
        mixes_rows: Whether, in training, a row's output depends on the other rows.
    """

    arguments: dict[str, st.SearchStrategy[Any]]
    rank: int | None
    merges: bool
    mixes_rows: bool


def entry(
    rank: int | None = None, merges: bool = False, mixes_rows: bool = False, **choices: Any
) -> Entry:
    """Make an entry from a list of choices for each argument, with the simplest first."""
    arguments = {name: st.sampled_from(values) for name, values in choices.items()}
    return Entry(arguments, rank, merges, mixes_rows)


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
    layers.Lambda: entry(function=[ops.sin, ops.square]),
    layers.Flatten: entry(),
    layers.Reshape: entry(target_shape=[(-1,), (1, -1), (-1, 1, 1)]),
    layers.Rescaling: entry(scale=[0.5, -3.0], offset=[0.0, 2.0]),
    layers.Normalization: entry(axis=[-1, None], mean=[1.0], variance=[3.0, 0.0], invert=_FLAG),
    layers.BatchNormalization: entry(mixes_rows=True, axis=[-1, 1], **_STANDARD),
    layers.LayerNormalization: entry(axis=[-1, 1, (1, 2), (1, 3)], **_STANDARD),
    layers.Add: entry(merges=True),
    layers.Subtract: entry(merges=True),
    layers.Average: entry(merges=True),
    layers.Multiply: entry(merges=True),
    layers.Dot: entry(merges=True, axes=[-1, 1, (1, -1)]),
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
    losses.MeanSquaredError: entry(),
    losses.MeanAbsoluteError: entry(),
    losses.Huber: entry(delta=[1.0, 0.2]),
    losses.Poisson: entry(),
    losses.KLDivergence: entry(),
    losses.BinaryCrossentropy: entry(**_CROSSENTROPY),
    losses.CategoricalCrossentropy: entry(**_CROSSENTROPY),
    losses.SparseCategoricalCrossentropy: entry(**_CROSSENTROPY),
}
