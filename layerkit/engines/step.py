"""The unit of work that both engines run."""

from collections.abc import Callable
from typing import NamedTuple

from layerkit.core.parameter import Array


class Step(NamedTuple):
    """A function of one batch, in NumPy.

    Attributes:
        function: Takes one batch of each data array, in the caller's dtypes, and returns arrays. It
            reaches layers and weights through `seen`, and may change the values of parameters.
        unsummed: How many of the last results have a row for each example, and are kept whole.
    """

    function: Callable[[list[Array]], list[Array]]
    unsummed: int = 0
