"""Trying a step once, so that it builds the weights, slots and totals that it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import READER, Array, Parameter


def rehearse(step: Callable[[list[Array]], Any], batch: list[Array]) -> dict[Parameter, bool]:
    """Run the step on NumPy and undo it. Returns the parameters used, and which changed."""
    before: dict[Parameter, Array] = {}

    def read(parameter: Parameter) -> Array:
        if parameter not in before:
            before[parameter] = parameter.array.copy()
        return parameter.array

    token = READER.set(read)
    try:
        with LAYER_LOCK, np.errstate(all="ignore"):
            step([np.array(array) for array in batch])
        return {each: each.array.tobytes() != old.tobytes() for each, old in before.items()}
    finally:
        READER.reset(token)
        for parameter, array in before.items():
            parameter.array[...] = array
