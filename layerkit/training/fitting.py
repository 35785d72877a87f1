"""The loop over epochs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from layerkit.callbacks import Callback, CallbackList, History
from layerkit.parameter import Array
from layerkit.training.batches import Batches
from layerkit.training.guard import Guard
from layerkit.training.objective import Objective, evaluation_step, train_step
from layerkit.training.pacing import Pace, sum_over
from layerkit.training.progress import Progress
from layerkit.training.runner import Runner
from layerkit.training.targets import Data

if TYPE_CHECKING:
    from layerkit.models.model import Model

Logs = dict[str, Any]
Block = dict[str, list[Any]]  # the logs of several epochs

_ROWS_PER_BLOCK = 2**17  # keeps the row numbers in cache
_EPOCHS_PER_BLOCK = 2**13  # and for metrics' totals


@dataclass
class Fit:
    """One call of `fit`. Epochs run in blocks, as long as nothing needs to see them one by one."""

    model: Model
    objective: Objective
    batches: Batches
    epochs: range
    validation: Data | None
    validation_batch_size: int
    validation_freq: int

    def run(self, callbacks: Sequence[Callback] | None, verbosity: int) -> History:
        """Train, and return the history."""
        model, steps = self.model, self.batches.steps
        names = self.objective.log_names(self.batches.data.layout)
        names += [f"val_{name}" for name in names if self.validation]
        params = {
            "verbose": verbosity,
            "epochs": self.epochs.stop,
            "steps": steps,
            "metrics": names,
        }
        self.callbacks = CallbackList(callbacks, model, params)
        self.pace = Pace(self.objective.step_seconds(self.batches.size))
        self.validation_pace = Pace(self.objective.step_seconds(self.validation_batch_size))
        self.logs: Logs = {}
        self._refresh()
        history = model.history = History(params)
        model.stop_training = False
        self.callbacks.call("on_train_begin", {})
        with ExitStack() as ending:
            # Also after Ctrl-C or divergence, so that the best weights are restored.
            ending.callback(lambda: self.callbacks.call("on_train_end", self.logs))
            self.progress = Progress(verbosity, self.epochs, steps)
            ending.callback(self.progress.close)
            epoch = self.epochs.start
            while epoch < self.epochs.stop and not model.stop_training:
                epoch += self._run_block(epoch, history)
        return history

    def _refresh(self) -> None:
        if self.model.recipe is not self.objective.recipe:
            raise RuntimeError("A model cannot be compiled again during `fit`. Call `fit` twice.")
        self.objective.refresh()
        self.guard = Guard(self.objective.runner(train_step, self.batches.data.layout))
        self.validation_runner = (
            self.objective.runner(evaluation_step, self.validation.layout)
            if self.validation
            else None
        )

    def _run_block(self, first: int, history: History) -> int:
        """Train for one epoch or more, and return how many."""
        batches = self.batches
        self.callbacks.call("on_epoch_begin", first, {})
        if self.callbacks.run_users_code:
            self._refresh()
        # The engine depends only on the step count, so 2 + 2 epochs equal 4 bit for bit.
        remaining = (
            self.objective.steps_before_compiling(batches.size) - self.model.optimizer.iterations
        )
        pays = remaining < batches.steps
        count = self._block_length(first, None if pays else remaining // batches.steps)
        order = batches.draw(self.model.shuffler, first, count)
        if count > 1:
            sums, rows = self._train(order, None, pays, first), batches.rows
        else:
            sums, rows = self._train_in_parts(order, pays, first)
        block = self.objective.logs(batches.data.layout, sums, rows)
        self.logs = _last(block)
        last = first + count - 1
        if self.validation and (last + 1) % self.validation_freq == 0:
            logs, _ = evaluate(
                self.objective,
                self.validation,
                self.validation_batch_size,
                pays,
                self.callbacks,
                self.validation_pace,
                self.validation_runner,
            )
            self.logs |= {f"val_{name}": value for name, value in logs.items()}
        try:
            self.callbacks.call("on_epoch_end", last, self.logs)
        finally:
            history.record(first, block, self.logs)
        self.progress.report(first, block, self.logs, self.model.stop_training)
        return count

    def _block_length(self, first: int, until_compiling: int | None) -> int:
        if self.callbacks:
            return 1
        limits = [
            self.epochs.stop - first,
            self.pace.steps // self.batches.steps,
            _ROWS_PER_BLOCK // max(self.batches.rows, len(self.batches.data.rows)),
            until_compiling or _EPOCHS_PER_BLOCK,
        ]
        if self.validation:
            limits.append(self.validation_freq - first % self.validation_freq)
        return max(1, min(limits))

    def _train_in_parts(self, order: Array, pays: bool, epoch: int) -> tuple[list[Array], int]:
        """Run one epoch, and return its sums and how many rows it reached."""
        size, watched = self.batches.size, self.callbacks.watch_batches
        sums: list[Array] = []
        done = 0
        while done < self.batches.rows:
            if watched:
                self.callbacks.call("on_train_batch_begin", done // size, {})
                self._refresh()
            part = order[:, done : done + size * (1 if watched else self.pace.steps)]
            sums = self._train(part, [total[0] for total in sums] or None, pays, epoch)
            batch, done = done // size, done + part.shape[1]
            if watched:
                logs = _last(self.objective.logs(self.batches.data.layout, sums, done))
                self.callbacks.call("on_train_batch_end", batch, logs)
            if self.model.stop_training:
                break
        return sums, done

    def _train(
        self, order: Array, start: list[Array] | None, pays: bool, epoch: int
    ) -> list[Array]:
        size = self.batches.size
        steps = len(order) * -(-order.shape[1] // size)
        try:
            with self.pace.timing(steps):
                sums = self.guard.run(self.batches.data.arrays, order, size, start, pays, epoch)
        finally:
            self.model.engine = self.guard.runner.engine
        self.progress.advance(steps)
        return sums


def one_step(model: Model, objective: Objective, data: Data) -> Logs:
    """Train on the data as one batch, and return its logs."""
    runner, rows = objective.runner(train_step, data.layout), len(data.rows)
    pays = objective.compiling_pays(model.optimizer.iterations + 1, rows)
    sums = Guard(runner).run(data.arrays, data.rows[None], rows, None, pays, None)
    model.engine = runner.engine
    return _last(objective.logs(data.layout, sums, rows))


def evaluate(
    objective: Objective,
    data: Data,
    batch_size: int,
    pays: bool,
    callbacks: CallbackList,
    pace: Pace | None = None,
    runner: Runner | None = None,
) -> tuple[Logs, str]:
    """Return the loss and the metrics, and the engine that measured them."""
    callbacks.call("on_test_begin", {})
    if callbacks.run_users_code:
        objective.refresh()
    if callbacks.run_users_code or runner is None:
        runner = objective.runner(evaluation_step, data.layout)
    pace = pace or Pace(objective.step_seconds(batch_size))
    sums = sum_over(runner, data.arrays, data.rows, batch_size, pace, pays)
    logs = _last(objective.logs(data.layout, sums, len(data.rows)))
    callbacks.call("on_test_end", logs)
    return logs, runner.engine


def _last(block: Block) -> Logs:
    return {name: values[-1] for name, values in block.items()}
