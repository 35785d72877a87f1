"""Every layer's backward pass against central differences."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerkit import layers
from layerkit.layers import logits
from tests.differences import check_layer

shapes = st.lists(st.integers(1, 3), min_size=2, max_size=4).map(tuple)
rngs = st.integers(0, 2**32).map(np.random.default_rng)

CASES = [
    *(layers.Identity, layers.Sigmoid, layers.Tanh, layers.Softmax, layers.ReLU, layers.LeakyReLU),
    *(layers.ELU, layers.SELU, layers.GELU, layers.SiLU, layers.Softplus, layers.Exponential),
    *(layers.Flatten, layers.BatchNormalization, layers.LayerNormalization),
    functools.partial(layers.ReLU, 1.0, 0.1, 0.3),
    functools.partial(layers.Softmax, axis=1),
    functools.partial(layers.Activation, "swish"),
    functools.partial(layers.Dense, 3),
    functools.partial(layers.Dense, 2, "tanh", use_bias=False),
    functools.partial(layers.Dropout, 0.4),
    functools.partial(layers.Dropout, 0.4, noise_shape=(None,)),
    functools.partial(layers.BatchNormalization, axis=1, center=False),
    functools.partial(layers.LayerNormalization, axis=1, scale=False),
    functools.partial(layers.Normalization, mean=1.0, variance=4.0),
    functools.partial(layers.Normalization, None, mean=1.0, variance=4.0, invert=True),
    functools.partial(layers.Rescaling, 0.5, 2.0),
    functools.partial(layers.Reshape, (1, -1)),
]
each_case = pytest.mark.parametrize("make", CASES, ids=lambda make: type(make()).__name__)


@each_case
@given(shape=shapes, rng=rngs, training=st.booleans())
def test_one_input(make, shape, rng, training):
    check_layer(make(dtype="float64"), rng.normal(size=shape), rng, training)


@each_case
def test_float32_stays_float32_and_arguments_are_not_modified(make):
    layer, x = make(), np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    x.flags.writeable = False
    dy = np.array(layer(x, training=True))
    dy.flags.writeable = False
    arrays = [dy, layer.backward(dy), *(weight.grad for weight in layer.trainable_weights)]
    assert {array.dtype.name for array in arrays} == {"float32"}


@pytest.mark.parametrize("make", [logits.SigmoidToSoftmax, logits.SoftmaxToSigmoid])
@given(classes=st.integers(2, 5), rng=rngs)
def test_bridges_between_logits(make, classes, rng):
    check_layer(make(dtype="float64"), rng.normal(0, 3, (2, classes)), rng)


@given(rngs)
def test_layer_normalization_over_several_axes(rng):
    layer = layers.LayerNormalization(axis=[1, 3], dtype="float64")
    check_layer(layer, rng.normal(size=(2, 2, 2, 3)), rng)
    assert layer.gamma.shape == (2, 3)


@given(shapes, rngs)
def test_embedding(shape, rng):
    check_layer(layers.Embedding(4, 2, dtype="float64"), rng.integers(4, size=shape), rng)


@pytest.mark.parametrize("make", [layers.Add, layers.Multiply, layers.Concatenate])
@given(shape=shapes, count=st.integers(1, 3), rng=rngs)
def test_merging(make, shape, count, rng):
    x = [rng.normal(size=shape) for _ in range(count)] + [rng.normal(size=(*shape[:-1], 1))]
    if make is not layers.Concatenate:
        x.append(rng.normal(size=(shape[0], shape[-1])))
    check_layer(make(dtype="float64"), x, rng)
