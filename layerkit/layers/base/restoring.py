"""Lets whoever rebuilds a saved model refuse a step before it takes memory."""

from contextvars import ContextVar
from typing import Any

# A `saving.budget.Budget`. While it is set, initializers do not run: saved values will follow.
BUDGET: ContextVar[Any] = ContextVar("budget", default=None)
