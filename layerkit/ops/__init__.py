"""Keras's `ops`: NumPy's functions, for arrays, weights and symbolic tensors alike."""

# ruff: noqa: F403
from layerkit.ops import image as image
from layerkit.ops import nn as nn
from layerkit.ops.creating import *
from layerkit.ops.nn import *
from layerkit.ops.numeric import *
from layerkit.ops.shaping import *
