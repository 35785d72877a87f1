"""What makes a function of arrays into an op."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.config import register_op
from layerkit.core.parameter import Parameter, unwrapped
from layerkit.core.sandbox import trusted
from layerkit.layers import Lambda
from layerkit.layers.base.symbolic import is_tensor
from layerkit.layers.base.wiring import next_name
from layerkit.program.eager import entering


def op(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """Let a function take weights for their values, and on symbolic tensors become a layer."""

    @functools.wraps(function, assigned=["__doc__", "__name__"], updated=[])
    def apply(*args: Any, **options: Any) -> Any:
        leaves = trees.leaves((args, options))
        if any(map(is_tensor, leaves)):
            return Lambda(apply, name=next_name(f"{apply.__name__}_op"))(*args, **options)
        weights = [each for each in leaves if isinstance(each, Parameter)]
        args, options = entering(trees.mapped(unwrapped, (args, options)), may_return=False)
        result = function(*args, **options)
        return trees.mapped(functools.partial(_apart, weights), result) if weights else result

    apply.__name__ = apply.__qualname__ = name or function.__name__
    apply.__module__ = "layerkit.ops"
    register_op(apply)
    return trusted(apply)


def _apart(weights: list[Parameter], result: Any) -> Any:
    """A result must not change when a weight later does."""
    is_view = type(result) is np.ndarray and any(
        np.may_share_memory(result, weight.array) for weight in weights
    )
    return result.copy() if is_view else result
