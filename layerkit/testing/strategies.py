"""Hypothesis strategies for shapes, batches, layers and models. Each shrinks towards small ones."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from layerkit.core import random
from layerkit.core.parameter import Array
from layerkit.layers import Add, Concatenate, Dense, Embedding, Input, Layer, Multiply
from layerkit.layers.base.symbolic import Tensor
from layerkit.losses import (
    Crossentropy,
    Huber,
    KLDivergence,
    Loss,
    MeanAbsoluteError,
    MeanSquaredError,
)
from layerkit.models import Model, Sequential
from layerkit.testing.catalog import CATALOG

__all__ = [
    "batch_lists",
    "batches",
    "graphs",
    "layers",
    "loss_batches",
    "losses",
    "shapes",
    "stacks",
]

Sizes = tuple[int, ...]
Shapes = Sizes | st.SearchStrategy[Sizes]

seeds = st.integers(0, 2**32 - 1)


@st.composite
def shapes(
    draw: st.DrawFn,
    rank: int | None = None,
    max_rows: int = 4,
    min_side: int = 1,
    max_side: int = 5,
) -> Sizes:
    """The shape of a batch. `rank` counts the batch axis, and is 2 to 4 by default."""
    axes = (rank or draw(st.integers(2, 4))) - 1
    sides = [draw(st.integers(min_side, max_side)) for _ in range(axes)]
    return draw(st.integers(1, max_rows)), *sides


@st.composite
def batches(
    draw: st.DrawFn, shape: Shapes | None = None, index_limit: int | None = None, ties: bool = False
) -> Array:
    """Normal float64 numbers at one of several scales or, with `index_limit`, indices below it.

    Args:
        ties: Round some batches, so that they hold zeros and equal values, which lie on kinks.
    """
    sizes, rng = _sizes(draw, shape), np.random.default_rng(draw(seeds))
    if index_limit:
        return rng.integers(index_limit, size=sizes)
    x = rng.normal(size=sizes) * draw(st.sampled_from([1, 3, 0.1]))
    return x.round() if ties and draw(st.integers(0, 3)) == 3 else x


@st.composite
def batch_lists(
    draw: st.DrawFn, shape: Shapes | None = None, ties: bool = False, pairs: bool = False
) -> list[Array]:
    """One to three batches that broadcast: some have an axis of 1, or lack the second axis.

    Args:
        pairs: Always make two.
    """
    rows, *sides = _sizes(draw, shape)
    variants = [sides, [*sides[:-1], 1], [1, *sides[1:]], sides[1:] or sides]
    count = 1 if pairs else draw(st.sampled_from([1, 2, 0]))
    others = [draw(st.sampled_from(variants)) for _ in range(count)]
    chosen = draw(st.permutations([sides, *others]))
    return [draw(batches((rows, *variant), ties=ties)) for variant in chosen]


@st.composite
def loss_batches(
    draw: st.DrawFn, loss: Loss, shape: Shapes | None = None, ties: bool = False
) -> tuple[Array, Array]:
    """Predictions and targets. Both lie between 0 and 1, unless the loss is known to take more.

    Args:
        ties: Make one prediction exact in some batches, for a loss that takes any number.
    """
    sizes = _sizes(draw, shapes(min_side=2) if shape is None else shape)
    rng = np.random.default_rng(draw(seeds))
    unbounded = isinstance(loss, MeanSquaredError | MeanAbsoluteError | Huber)
    if unbounded or getattr(loss, "from_logits", False):
        y_pred = draw(batches(sizes))
    else:
        y_pred = rng.uniform(0.02, 0.98, sizes)
        if isinstance(loss, Crossentropy | KLDivergence) and draw(st.booleans()):
            y_pred = 1.5 * y_pred - 0.25  # some of these are clipped
    y_true = rng.integers(sizes[-1], size=sizes[:-1]) if loss.takes_labels else rng.random(sizes)
    if ties and unbounded and draw(st.booleans()):
        y_true.flat[0] = y_pred.flat[0]
    return y_pred, y_true


@st.composite
def layers(draw: st.DrawFn, kinds: Sequence[type[Layer]] | None = None) -> Layer:
    """A new built-in layer with drawn options. By default, any that takes one batch of numbers.

    A cell or an attention layer comes inside a layer that makes its arguments from one batch.
    """
    kind = draw(st.sampled_from(_chainable() if kinds is None else kinds))
    arguments = draw(st.fixed_dictionaries(CATALOG[kind].arguments))
    with random.isolated(draw(seeds)):
        layer, adapter = kind(**arguments), CATALOG[kind].adapter
        return adapter(layer) if adapter else layer


def losses() -> st.SearchStrategy[Layer]:
    """A new built-in loss with drawn options."""
    return layers([kind for kind in CATALOG if issubclass(kind, Loss)])


@st.composite
def stacks(
    draw: st.DrawFn, shape: Shapes | None = None, max_layers: int = 4
) -> tuple[Model, Array]:
    """A `Sequential` model of built-in layers, and a batch for it."""
    x = draw(batches(shape))
    model = Sequential([Input(x.shape[1:])])
    for _ in range(draw(st.integers(1, max_layers))):
        layer = draw(layers(_chainable(len(model.output_shape))))
        if accepts(layer, model.output_shape):
            with random.isolated(draw(seeds)):
                model.add(layer)
    assume(model.layers)
    return model, x


@st.composite
def graphs(draw: st.DrawFn, max_layers: int = 6) -> tuple[Model, list[Array]]:
    """A model with two inputs, branches, shared layers and up to two outputs, and its batches."""
    rows, width = draw(shapes(2))
    tensors: list[Tensor] = [Input((width,)), Input((width,))]
    pool: list[Callable[[Any], Any]] = []

    def recent() -> Tensor:
        return draw(st.sampled_from(tensors[::-1]))

    with random.isolated(draw(seeds)):
        for _ in range(draw(st.integers(1, max_layers))):
            move = draw(st.sampled_from(["new", "merge", "share"]))
            if move == "merge":
                y = draw(st.sampled_from([Add, Multiply, Concatenate]))()([recent(), recent()])
            elif move == "share" and pool:
                y = draw(st.sampled_from(pool))(recent())
            else:
                layer = draw(layers(_chainable(2)))
                pool.append(layer if accepts(layer, (None, width)) else Dense(width))
                y = pool[-1](recent())
            if len(y.shape) == 2:
                tensors.append(y if y.shape[1] == width else Dense(width)(y))
        assume(len(tensors) > 2)
        outputs = dict.fromkeys([tensors[-1], draw(st.sampled_from(tensors[:1:-1]))])
        model = Model(tensors[:2], list(outputs))
    return model, [draw(batches((rows, width))) for _ in range(2)]


def accepts(layer: Layer, input_shape: Any) -> bool:
    """Whether a copy of the layer takes input of this shape, whose first size is None."""
    try:
        with random.isolated(0):
            copy.deepcopy(layer).compute_output_shape(input_shape)
    except ValueError:
        return False
    return True


def _chainable(rank: int | None = None) -> list[type[Layer]]:
    return [
        kind
        for kind, entry in CATALOG.items()
        if entry.chains
        and not (entry.merges or issubclass(kind, Loss | Embedding))
        and (rank is None or entry.rank in (None, rank))
    ]


def _sizes(draw: st.DrawFn, shape: Shapes | None) -> Sizes:
    return shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
