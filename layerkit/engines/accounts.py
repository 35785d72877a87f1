"""What each shape of batch has been worth so far, which is how "auto" decides to compile.

The work done on a shape pays in, at the time it would take on NumPy, and recording and compiling
are paid from it. So they never cost much more than NumPy would have, beyond a small allowance that
lets a small model compile at once.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from layerkit.core.errors import CompileError
from layerkit.core.parameter import Array
from layerkit.engines.cost import Cost

if TYPE_CHECKING:
    from layerkit.engines.recording import Recording

# Seconds that may be spent before any work has paid for them, and the least work worth a program.
TERMS = {"training": (0.25, 0.03), "evaluation": (0.05, 0.03), "prediction": (0.15, 0.0)}
MOST_SHAPES = 4096

Form = tuple[tuple[tuple[int, ...], Any], ...]  # the shape and dtype of a row of each array


def form_of(data: Sequence[Array]) -> Form:
    return tuple([(array.shape[1:], array.dtype) for array in data])


@dataclass(eq=False)
class Account:
    form: Form
    cost: Cost
    steps: float = 0
    rows: float = 0
    spent: float = 0
    refusals: int = 0
    misfits: int = 0  # longer shapes that its batches could not be padded to
    is_regular: bool = False  # many of its batches have come in a row
    largest: Recording | None = None  # `cost` is that of this one
    recordings: dict[int, Recording | CompileError] = field(default_factory=dict)  # by rows
    # What has been compiled for shorter batches that are padded to this shape, by program.
    shared: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)
    is_paid: bool = False  # for the first of those

    def add(self, steps: float, rows: float) -> None:
        self.steps, self.rows = self.steps + steps, self.rows + rows


class Accounts:
    """One step's accounts. `guess` is its cost until it has been recorded."""

    def __init__(self, purpose: str, guess: Cost) -> None:
        self.allowance, self.least_work = TERMS[purpose]
        self.guess = guess
        self.opened: dict[tuple[Form, int], Account] = {}

    def of(self, form: Form, rows: int) -> Account:
        if (account := self.opened.get((form, rows))) is None:
            if len(self.opened) >= MOST_SHAPES:
                self.opened.clear()
            # The first two sizes are most likely an epoch's full batches and its short last one.
            is_second = len(self.opened) == 1 and next(iter(self.opened))[0] == form
            account = next(iter(self.opened.values())) if is_second else Account(form, self.guess)
            self.opened[form, rows] = account
        return account

    def charge(self, account: Account, seconds: float) -> bool:
        """Take this much from the account, if it and the allowance have it."""
        work = account.cost.on_numpy(account.steps, account.rows)
        owed = max(account.spent + seconds - work, 0)
        is_slight = self.guess.on_numpy(account.steps, account.rows) < self.least_work
        if is_slight or owed > self.allowance:
            return False
        account.spent, self.allowance = account.spent + seconds - owed, self.allowance - owed
        return True
