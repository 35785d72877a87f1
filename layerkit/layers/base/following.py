"""Code whose gradient is derived.

Derived code runs on stand-ins, which note each operation. Hand-written code runs on plain arrays. A
`Derivation` is a derived layer inside hand-written code, and an `OwnBackward` is the reverse.
"""

from __future__ import annotations

from typing import Any, Self

from layerkit.core.lock import LAYER_LOCK
from layerkit.core.sandbox import is_recording
from layerkit.layers.base.own_backward import OwnBackward
from layerkit.layers.base.tape import Method, Tape, current_tape
from layerkit.program.scope import Scope


class Following(Tape):
    """The tape of derived code.

    Args:
        orders: How many derivatives may be taken: 0, 1, or 2 for more.
    """

    follows = True

    def __init__(self, orders: int = 0) -> None:
        outer = current_tape()
        super().__init__(False, outer is not None and outer.releases, outer)
        self.scope = Scope(orders)
        if outer:
            self.running, self.training = outer.running, outer.training
        if outer and outer.follows:  # which releases what layers note on themselves, at its own end
            self._used, self.release = outer._used, lambda: None  # type: ignore[method-assign]

    def __enter__(self) -> Self:
        self.scope.__enter__()
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        with LAYER_LOCK:  # it releases the caches, which another thread may be using
            super().__exit__(*error)
        self.scope.__exit__()

    def run(self, layer: Any, method: Method, args: Any, options: Any) -> Any:
        """Call a layer's derived `forward`. The layers that it calls inherit its mode."""
        mode, self.training = self.training, options.get("training", self.training)
        self.returned += [layer] * bool(self.scope.depth)
        try:
            if self.running is layer:
                return method(*args, **options)
            return self.forward(layer, method, args, options)[0]
        finally:
            self.training = mode

    def apply(
        self, layer: Any, forward: Method, backward: Method | None, args: Any, options: Any
    ) -> Any:
        """Call a layer from derived code. An outermost call replaces the losses that it added."""
        if (is_outermost := self.running is None) and self.added:
            family = layer.family()
            self.added[:] = [each for each in self.added if each.layer not in family]
        with LAYER_LOCK:
            if backward:
                y = OwnBackward(self, layer, forward, backward)(*args, **options)
            else:
                y = self.run(layer, forward, args, options)
        if is_outermost and not is_recording():
            object.__setattr__(layer, "_last_added", list(self.added))
        return y
