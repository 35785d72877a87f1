"""The layers. Each is a few lines of NumPy, with its own backward pass."""

from layerkit.layers.activations import (
    ELU,
    GELU,
    SELU,
    Activation,
    Exponential,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from layerkit.layers.dense import Dense
from layerkit.layers.dropout import Dropout
from layerkit.layers.embedding import Embedding
from layerkit.layers.input import Input, InputLayer
from layerkit.layers.layer import Layer
from layerkit.layers.merging import Add, Concatenate, Multiply, add, concatenate, multiply
from layerkit.layers.normalization import BatchNormalization, LayerNormalization
from layerkit.layers.preprocessing import Normalization, Rescaling
from layerkit.layers.reshaping import Flatten, Reshape

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "Add",
    "BatchNormalization",
    "Concatenate",
    "Dense",
    "Dropout",
    "Embedding",
    "Exponential",
    "Flatten",
    "Identity",
    "Input",
    "InputLayer",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Multiply",
    "Normalization",
    "ReLU",
    "Rescaling",
    "Reshape",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "add",
    "concatenate",
    "multiply",
]
