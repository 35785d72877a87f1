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
from layerkit.layers.any_cell import StackedRNNCells
from layerkit.layers.attention import AdditiveAttention, Attention
from layerkit.layers.base.calling import ByName
from layerkit.layers.bidirectional import Bidirectional
from layerkit.layers.cells import GRUCell, LSTMCell, SimpleRNNCell
from layerkit.layers.convolution import Conv1D, Conv2D
from layerkit.layers.dense import Dense
from layerkit.layers.dropout import Dropout
from layerkit.layers.embedding import Embedding
from layerkit.layers.functions import Lambda
from layerkit.layers.input import Input, InputLayer
from layerkit.layers.layer import Layer
from layerkit.layers.masking import Masking
from layerkit.layers.merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    multiply,
    subtract,
)
from layerkit.layers.multi_head_attention import MultiHeadAttention
from layerkit.layers.normalization import BatchNormalization, LayerNormalization
from layerkit.layers.padding import ZeroPadding1D, ZeroPadding2D
from layerkit.layers.pooling import (
    AveragePooling1D,
    AveragePooling2D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    MaxPooling1D,
    MaxPooling2D,
)
from layerkit.layers.preprocessing import Normalization, Rescaling
from layerkit.layers.recurrent import GRU, LSTM, SimpleRNN
from layerkit.layers.reshaping import Flatten, RepeatVector, Reshape
from layerkit.layers.rnn import RNN
from layerkit.layers.time_distributed import TimeDistributed

# Keras has these shorter names too.
MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "Activation",
    "Add",
    "AdditiveAttention",
    "Attention",
    "Average",
    "AveragePooling1D",
    "AveragePooling2D",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNormalization",
    "Bidirectional",
    "ByName",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dot",
    "Dropout",
    "Embedding",
    "Exponential",
    "Flatten",
    "GRUCell",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "Identity",
    "Input",
    "InputLayer",
    "LSTMCell",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Masking",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPooling1D",
    "MaxPooling2D",
    "MultiHeadAttention",
    "Multiply",
    "Normalization",
    "ReLU",
    "RepeatVector",
    "Rescaling",
    "Reshape",
    "SiLU",
    "Sigmoid",
    "SimpleRNN",
    "SimpleRNNCell",
    "Softmax",
    "Softplus",
    "StackedRNNCells",
    "Subtract",
    "Tanh",
    "TimeDistributed",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "add",
    "average",
    "concatenate",
    "dot",
    "multiply",
    "subtract",
]
