"""The unit of work that both engines run."""

import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from layerkit.core.parameter import Array

# Layers cache on themselves and may be shared between models, so one thread at a time calls them.
LAYER_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LAYER_LOCK.acquire,
        after_in_parent=LAYER_LOCK.release,
        after_in_child=LAYER_LOCK.release,
    )


class Step(NamedTuple):
    """A function of one batch, in NumPy.

    Attributes:
        function: Takes one batch of each data array, in the caller's dtypes, and returns arrays. It
            reaches layers and weights through `seen`, and may change the values of parameters.
        unsummed: How many of the last results have a row for each example, and are kept whole.
    """

    function: Callable[[list[Array]], list[Array]]
    unsummed: int = 0
