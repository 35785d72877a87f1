"""Training that either succeeds or leaves the model as it was."""

import math

import numpy as np

from layerkit.core.checks import is_finite
from layerkit.core.errors import DivergenceError
from layerkit.core.parameter import Array, Parameter
from layerkit.data.feed import Rows
from layerkit.training.tally import Tally


class Rollback:
    """Runs training steps that may change these parameters."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self.values = [parameter.array.reshape(-1) for parameter in parameters]
        self.bytes = [values.view(np.uint8) for values in self.values]

    def train(self, tally: Tally, rows: Rows, epoch: int | None) -> None:
        """Add the rows to the tally. After divergence, Ctrl-C or an error, undo their steps."""
        saved = np.concatenate(self.bytes, out=tally.spare.get(self))
        if tally.rows:  # an epoch of many parts reuses the block, since new pages are slow to touch
            tally.spare = {self: saved}
        try:
            tally.add(rows)
            if not is_finite(tally.sums[0]) or not self._stayed_finite(saved):
                raise DivergenceError(_advice(tally.sums[0], epoch))
        except BaseException:
            for values, old in zip(self.values, self._split(saved), strict=True):
                values[...] = old
            raise

    def _split(self, saved: Array) -> list[Array]:
        parts = np.split(saved, np.cumsum([len(each) for each in self.bytes])[:-1])
        return [part.view(values.dtype) for part, values in zip(parts, self.values, strict=True)]

    @np.errstate(all="ignore")
    def _stayed_finite(self, saved: Array) -> bool:
        if math.isfinite(sum(map(float, map(np.ndarray.dot, self.values, self.values)))):
            return True
        pairs = zip(self._split(saved), self.values, strict=True)
        return all(is_finite(new) or not is_finite(old) for old, new in pairs)


def _advice(losses: Array, first_epoch: int | None) -> str:
    spoiled = np.flatnonzero(~np.isfinite(losses))
    what, offset = ("the loss", spoiled[0]) if len(spoiled) else ("a weight", len(losses) - 1)
    when = "on this batch" if first_epoch is None else f"in epoch {first_epoch + offset + 1}"
    return (
        f"Training diverged {when}: {what} became infinite or NaN. The model keeps finite weights "
        "from before that. Scale x and y to about unit size (see layers.Normalization), lower the "
        "learning rate, or give the optimizer a clipnorm."
    )
