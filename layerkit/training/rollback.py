"""Training that either succeeds or leaves the model as it was."""

import math
import time
from collections.abc import Collection

import numpy as np

from layerkit.core.checks import is_finite
from layerkit.core.errors import DivergenceError
from layerkit.core.parameter import Array, Parameter
from layerkit.data.feed import Rows
from layerkit.training.tally import Tally

LARGE_BYTES = 2**22
SECONDS_PER_BYTE = 1e-8  # of training before a large copy is renewed, which takes a hundredth of it


class Snapshot:
    """A copy of some parameters, in one block."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self.values = [parameter.array.reshape(-1) for parameter in parameters]
        self.bytes = [values.view(np.uint8) for values in self.values]
        self.size = sum(map(len, self.bytes))
        self.saved: Array | None = None

    def take(self) -> None:
        self.saved = np.concatenate(self.bytes, out=self.saved)  # new pages are slow to touch

    def restore(self) -> None:
        for values, old in zip(self.values, self._parts(), strict=True):
            values[...] = old

    @np.errstate(all="ignore")
    def stayed_finite(self) -> bool:
        if math.isfinite(sum(map(float, map(np.ndarray.dot, self.values, self.values)))):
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
        steps = len(rows.order) * -(-rows.order.shape[1] // rows.size)
        entries = tally.runner.journals(*rows) if self.is_large else {}
        journals = {p: own for p, (own, count) in entries.items() if steps * count <= own.room}
        snapshot = self._snapshot_without(journals.keys())
        if journals or tally.copied[0] is not snapshot or time.monotonic() > tally.copied[1]:
            snapshot.take()
            lasts = SECONDS_PER_BYTE * (snapshot.size - LARGE_BYTES)
            tally.copied = snapshot, time.monotonic() + lasts
        for journal in journals.values():
            journal.clear()
        try:
            tally.add(rows)
            touched = (each.table.take(each.touched(), 0) for each in journals.values())
            if not (all(map(is_finite, (tally.sums[0], *touched))) and snapshot.stayed_finite()):
                raise DivergenceError(advice(tally.sums[0], epoch))
        except BaseException:
            snapshot.restore()
            for journal in journals.values():
                journal.undo()
            raise

    def release(self) -> None:
        self.snapshot.saved = None

    def _snapshot_without(self, left_out: Collection[Parameter]) -> Snapshot:
        if left_out != self._left_out:
            self._left_out = set(left_out)
            self.snapshot = Snapshot([each for each in self.parameters if each not in left_out])
        return self.snapshot


def advice(losses: Array, first_epoch: int | None) -> str:
    spoiled = np.flatnonzero(~np.isfinite(losses))
    what, offset = ("the loss", spoiled[0]) if len(spoiled) else ("a weight", len(losses) - 1)
    when = "on this batch" if first_epoch is None else f"in epoch {first_epoch + offset + 1}"
    return (
        f"Training diverged {when}: {what} became infinite or NaN. The model keeps finite weights "
        "from before that. Scale x and y to about unit size (see layers.Normalization), lower the "
        "learning rate, or give the optimizer a clipnorm."
    )
