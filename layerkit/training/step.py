"""The unit of work that both engines run."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layerkit.parameter import Array, Parameter

# Layers cache on themselves and may be shared between models, so one thread at a time calls them.
LAYER_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LAYER_LOCK.acquire,
        after_in_parent=LAYER_LOCK.release,
        after_in_child=LAYER_LOCK.release,
    )


@dataclass(frozen=True, eq=False)
class Step:
    """A function of one batch, in NumPy, with everything that it reads.

    Attributes:
        function: Takes one batch of each data array, in the caller's dtypes, and returns arrays.
            It may update `parameters`, and leaves no other trace: no cache, no gradient.
        parameters: Lists every parameter that `function` may read or write.
        parts: Lists the layers, losses, metrics and optimizer whose attributes `function` reads.
        unsummed: How many of the last results have a row for each example, and are kept whole.
    """

    function: Callable[[list[Array]], list[Array]]
    parameters: Callable[[], Sequence[Parameter]]
    parts: Callable[[], Sequence[object]]
    unsummed: int = 0
