"""Training that either succeeds or leaves the model as it was."""

import math
import time
from typing import Any

import numpy as np

from layerkit.core.checks import is_finite
from layerkit.core.errors import DivergenceError
from layerkit.core.parameter import Array, Parameter
from layerkit.data.feed import Rows
from layerkit.training.tally import Tally

SMALL = 4096  # numbers
LARGE_BYTES = 2**22
SECONDS_PER_BYTE = 1e-8  # of training before a large copy is renewed, which takes a hundredth of it


class Snapshot:
    """A copy of some parameters, in one block."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self.values = [parameter.array.reshape(-1) for parameter in parameters]
        self.bytes = [values.view(np.uint8) for values in self.values]
        self.size = sum(map(len, self.bytes))
        self.saved: Array | None = None
        # Many small arrays are quicker to join than to look at one by one.
        floats = [values for values in self.values if values.dtype.kind == "f"]
        self.small = [v.data for v in floats if v.size <= SMALL and v.dtype == np.float32]
        self.large = [v for v in floats if v.size > SMALL or v.dtype != np.float32]

    def take(self) -> None:
        self.saved = np.concatenate(self.bytes, out=self.saved)  # new pages are slow to touch

    def restore(self) -> None:
        for values, old in zip(self.values, self._parts(), strict=True):
            values[...] = old

    def stayed_finite(self) -> bool:
        total = 0.0
        for values in np.frombuffer(b"".join(self.small), np.float32), *self.large:
            total += float(np.vdot(values, values))
        if math.isfinite(total):
            return True
        pairs = zip(self._parts(), self.values, strict=True)
        return all(is_finite(new) or not is_finite(old) for old, new in pairs)

    def _parts(self) -> list[Array]:
        assert self.saved is not None
        parts = np.split(self.saved, np.cumsum([len(each) for each in self.bytes])[:-1])
        return [part.view(values.dtype) for part, values in zip(parts, self.values, strict=True)]


class Rollback:
    """Runs training steps that may change these parameters."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self.parameters = parameters
        self.snapshot, self._left_out = Snapshot(parameters), set[Parameter]()
        self.is_large = self.snapshot.size > LARGE_BYTES

    def most_steps(self, tally: Tally, rows: Rows) -> int | None:
        """Return how many steps a call can take without copying large tables, if that pays."""
        entries = tally.runner.journals(*rows) if self.is_large else {}
        most = min((journal.room // count for journal, count in entries.values()), default=0)
        is_quicker = most * sum(table.array.nbytes for table in entries) >= 32 * LARGE_BYTES
        return most if is_quicker else None

    def train(self, tally: Tally, rows: Rows, epoch: int | None) -> None:
        """Add the rows to the tally. After divergence, Ctrl-C or an error, undo their steps."""
        journals = self._keep_large(tally, rows) if self.is_large else ()
        if not self.is_large:
            self.snapshot.take()
        try:
            tally.add(rows)
            is_sound = is_finite(tally.sums[0]) and self.snapshot.stayed_finite()
            if not is_sound or (journals and not all(each.stayed_finite() for each in journals)):
                raise DivergenceError(_advice(tally.sums[0], epoch))
        except BaseException:
            self.snapshot.restore()
            for journal in journals:
                journal.undo()
            raise

    def release(self) -> None:
        self.snapshot.saved = None

    def _keep_large(self, tally: Tally, rows: Rows) -> list[Any]:
        """Copy what no journal covers, unless a recent copy will do. Return the journals."""
        steps = len(rows.order) * -(-rows.order.shape[1] // rows.size)
        entries = tally.runner.journals(*rows).items()
        journals = {table: own for table, (own, count) in entries if steps * count <= own.room}
        if journals.keys() != self._left_out:
            self._left_out = set(journals)
            self.snapshot = Snapshot([each for each in self.parameters if each not in journals])
        if tally.copied[0] is not self.snapshot or time.monotonic() >= tally.copied[1]:
            self.snapshot.take()
            lasts = 0 if journals else SECONDS_PER_BYTE * (self.snapshot.size - LARGE_BYTES)
            tally.copied = self.snapshot, time.monotonic() + lasts
        for journal in journals.values():
            journal.clear()
        return list(journals.values())


def _advice(losses: Array, first_epoch: int | None) -> str:
    spoiled = np.flatnonzero(~np.isfinite(losses))
    what, offset = ("the loss", spoiled[0]) if len(spoiled) else ("a weight", len(losses) - 1)
    when = "on this batch" if first_epoch is None else f"in epoch {first_epoch + offset + 1}"
    return (
        f"Training diverged {when}: {what} became infinite or NaN. The model keeps finite weights "
        "from before that. Scale x and y to about unit size (see layers.Normalization), lower the "
        "learning rate, or give the optimizer a clipnorm."
    )
