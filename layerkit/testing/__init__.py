"""Checks for hand-written backward passes.

`check_gradients` and `derive_backward` need only NumPy. `check_layer` and `strategies` need the
`testing` extra.
"""

import importlib
from typing import TYPE_CHECKING, Any

from layerkit.core.errors import import_extra
from layerkit.testing.gradients import GradientError, KinkError, Report, check_gradients
from layerkit.testing.printing.method import DerivationError, derive_backward

if TYPE_CHECKING:
    from layerkit.testing import strategies as strategies
    from layerkit.testing.contract import check_layer as check_layer

__all__ = [
    "DerivationError",
    "GradientError",
    "KinkError",
    "Report",
    "check_gradients",
    "derive_backward",
]


def __getattr__(name: str) -> Any:
    if name not in ("check_layer", "strategies"):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    import_extra("hypothesis", "testing")
    if name == "strategies":
        return importlib.import_module(f"{__name__}.strategies")
    return importlib.import_module(f"{__name__}.contract").check_layer
