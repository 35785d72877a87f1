"""Keras's names for choosing mixed precision. See docs/precision.md."""

from layerkit.core.precision import Policy, global_policy, set_global_policy

__all__ = ["Policy", "global_policy", "set_global_policy"]
