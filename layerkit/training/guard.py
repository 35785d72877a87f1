"""Training that either succeeds or leaves the model as it was."""

import numpy as np

from layerkit.checks import is_finite
from layerkit.errors import DivergenceError
from layerkit.parameter import Array, Parameter
from layerkit.training.runner import Runner


class Guard:
    """Runs training steps. After divergence, Ctrl-C or an error, it undoes that call's steps."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.parameters = list(runner.step.parameters())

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
        saved = [parameter.storage.copy() for parameter in self.parameters]
        try:
            sums = self.runner.accumulate(arrays, order, batch_size, start, pays)
            if not is_finite(sums[0]) or not all(map(_stayed_finite, saved, self.parameters)):
                raise DivergenceError(_advice(sums[0], first_epoch))
        except BaseException:
            for parameter, value in zip(self.parameters, saved, strict=True):
                parameter.storage[...] = value
                parameter.clear_grad()
            raise
        return sums


def _stayed_finite(before: Array, parameter: Parameter) -> bool:
    return before.dtype.kind != "f" or is_finite(parameter.storage) or not is_finite(before)


def _advice(losses: Array, first_epoch: int | None) -> str:
    spoiled = np.flatnonzero(~np.isfinite(losses))
    what, offset = ("the loss", spoiled[0]) if len(spoiled) else ("a weight", len(losses) - 1)
    when = "on this batch" if first_epoch is None else f"in epoch {first_epoch + offset + 1}"
    return (
        f"Training diverged {when}: {what} became infinite or NaN. The model keeps finite weights "
        "from before that. Scale x and y to about unit size (see layers.Normalization), lower the "
        "learning rate, or give the optimizer a clipnorm."
    )
