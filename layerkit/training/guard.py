"""Training that either succeeds or leaves the model as it was."""

import math

import numpy as np

from layerkit.checks import is_finite
from layerkit.errors import DivergenceError
from layerkit.parameter import Array
from layerkit.training.runner import Runner


class Guard:
    """Runs training steps. After divergence, Ctrl-C or an error, it undoes that call's steps."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.parameters = runner.parameters

    def run(
        self,
        arrays: list[Array],
        order: Array,
        batch_size: int,
        start: list[Array] | None,
        pays: bool,
        first_epoch: int | None,
    ) -> list[Array]:
        """Return what `Runner.accumulate` does."""
        storages = [parameter.storage for parameter in self.parameters]
        saved = [storage.copy() for storage in storages]
        try:
            sums = self.runner.accumulate(arrays, order, batch_size, start, pays)
            if not is_finite(sums[0]) or not _stayed_finite(saved, storages):
                raise DivergenceError(_advice(sums[0], first_epoch))
        except BaseException:
            for parameter, value in zip(self.parameters, saved, strict=True):
                parameter.storage[...] = value
                parameter.clear_grad()
            raise
        return sums


def _stayed_finite(before: list[Array], after: list[Array]) -> bool:
    if math.isfinite(sum(map(float, map(np.vdot, after, after)))):
        return True
    return all(is_finite(new) or not is_finite(old) for old, new in zip(before, after, strict=True))


def _advice(losses: Array, first_epoch: int | None) -> str:
    spoiled = np.flatnonzero(~np.isfinite(losses))
    what, offset = ("the loss", spoiled[0]) if len(spoiled) else ("a weight", len(losses) - 1)
    when = "on this batch" if first_epoch is None else f"in epoch {first_epoch + offset + 1}"
    return (
        f"Training diverged {when}: {what} became infinite or NaN. The model keeps finite weights "
        "from before that. Scale x and y to about unit size (see layers.Normalization), lower the "
        "learning rate, or give the optimizer a clipnorm."
    )
