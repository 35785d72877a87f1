"""Keras-style neural networks for CPUs, in readable NumPy that compiles to machine code."""

import importlib
from types import ModuleType

from layerkit import (
    activations,
    callbacks,
    initializers,
    layers,
    losses,
    metrics,
    mixed_precision,
    models,
    ops,
    optimizers,
    random,
    regularizers,
    utils,
)
from layerkit.core.einsum import einsum
from layerkit.core.errors import CompileError, CompileWarning, DivergenceError, NoGradientError
from layerkit.core.parameter import Parameter
from layerkit.layers import Input, Layer
from layerkit.layers.base.gradient_tape import GradientTape
from layerkit.layers.base.weights import Variable
from layerkit.models import Model, Sequential

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "CompileWarning",
    "DivergenceError",
    "GradientTape",
    "Input",
    "Layer",
    "Model",
    "NoGradientError",
    "Parameter",
    "Sequential",
    "Variable",
    "activations",
    "callbacks",
    "einsum",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "mixed_precision",
    "models",
    "ops",
    "optimizers",
    "random",
    "regularizers",
    "utils",
]

# These are imported on first use, because some of them need heavy or optional packages.
_ON_DEMAND = "datasets", "estimators", "saving", "tables", "testing"


def __getattr__(name: str) -> ModuleType:
    if name in _ON_DEMAND:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
