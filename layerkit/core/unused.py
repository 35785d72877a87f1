"""Spares NumPy the gradient for a model's input, which training would only throw away."""

import dis
import functools
import sys
from contextvars import ContextVar
from types import CodeType, FrameType

from layerkit.core.sandbox import trusted

# The frame that has called a layer's `backward`, and will drop what it returns.
DROPPED_BY: ContextVar[FrameType | None] = ContextVar("dropped_by", default=None)


@trusted
def is_unused() -> bool:
    """Whether the caller's result goes straight from `return` to `return` until it is dropped."""
    if (last := DROPPED_BY.get()) is None:
        return False
    frame: FrameType | None = sys._getframe(2)
    while frame and frame is not last:
        name = frame.f_code.co_name
        if frame.f_globals.get("__package__") == last.f_globals["__package__"]:
            passes_on = name in ("pop", "backward")  # the tape's own
        else:
            passes_on = name == "backward" and _returns_next(frame.f_code, frame.f_lasti)
        frame = frame.f_back if passes_on else None
    return frame is last


@functools.lru_cache(maxsize=1024)
def _returns_next(code: CodeType, offset: int) -> bool:
    later = (each.opname for each in dis.get_instructions(code) if each.offset > offset)
    return next(later) == "RETURN_VALUE"
