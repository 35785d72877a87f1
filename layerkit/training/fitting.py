"""The loop over epochs."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.callbacks import Callback, CallbackList, History
from layerkit.parameter import Array
from layerkit.training.batches import Batches, Part
from layerkit.training.guard import Guard
from layerkit.training.objective import Layout, Objective, StepFunction, evaluation_step, train_step
from layerkit.training.pacing import Pace, sum_over
from layerkit.training.progress import Progress
from layerkit.training.runner import Runner
from layerkit.training.streams import Stream
from layerkit.training.tally import Tally
from layerkit.training.targets import Data, relabel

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
    batches: Batches | Stream
    epochs: range
    validation: Part | Stream | None
    validation_freq: int

    def run(self, callbacks: Sequence[Callback] | None, verbosity: int) -> History:
        """Train, and return the history."""
        model, steps = self.model, self.batches.steps
        if isinstance(self.batches, Stream):
            self.batches.source.require_epochs(len(self.epochs))
        if isinstance(self.validation, Stream):
            every = self.validation_freq
            due = self.epochs.stop // every - self.epochs.start // every
            self.validation.source.require_epochs(due)
        names = self.objective.log_names()
        names += [f"val_{name}" for name in names if self.validation]
        params = {
            "verbose": verbosity,
            "epochs": self.epochs.stop,
            "initial_epoch": self.epochs.start,
            "steps": steps,
            "metrics": names,
        }
        self.callbacks = CallbackList(callbacks, model, params)
        self.pace = Pace(self.objective.cost.step_seconds(self.batches.size), model.count_params())
        validation_size = (self.validation or self.batches).size
        self.validation_pace = Pace(self.objective.cost.step_seconds(validation_size))
        self.logs: Logs = {}
        self._refresh()
        history = model.history = History(params)
        model.stop_training = False
        scored_on = _checksum(self.validation or self.batches)
        model.past.rewind(self.epochs.start if scored_on == model.past.scored_on else 0)
        model.past.scored_on = scored_on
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
        self._runners: dict[tuple[StepFunction, Layout], Runner] = {}

    def _runner(self, function: StepFunction, layout: Layout) -> Runner:
        """Ask the objective only once after a refresh, because users' layers are traced anew."""
        if (runner := self._runners.get((function, layout))) is None:
            runner = self._runners[function, layout] = self.objective.runner(function, layout)
        return runner

    def _run_block(self, first: int, history: History) -> int:
        """Train for one epoch or more, and return how many."""
        batches = self.batches
        self.callbacks.call("on_epoch_begin", first, {})
        if self.callbacks.run_users_code or Stream in (type(batches), type(self.validation)):
            self._refresh()
        # The engine depends only on the step count, so 2 + 2 epochs equal 4 bit for bit.
        on_numpy = self.objective.cost.steps_before_compiling(batches.size)
        remaining = on_numpy - self.model.optimizer.iterations
        pays = not batches.steps or remaining < batches.steps
        if isinstance(batches, Stream):
            count = 1
            with closing(batches.parts(first, self.callbacks.watch_batches)) as parts:
                tally, layout = self._train_in_parts(parts, pays, first)
        else:
            count = self._block_length(batches, first, None if pays else remaining // batches.steps)
            order, data = batches.draw(self.model.shuffler, first, count), batches.data
            if count > 1:
                tally, layout = Tally(), data.layout
                self._train(data, order, batches.size, tally, pays, first)
            else:
                whole = Part(Data(data.arrays, order[0], data.layout), batches.size)
                tally, layout = self._train_in_parts([whole], pays, first)
        block = self.objective.logs(layout, tally)
        self.logs = _last(block)
        last = first + count - 1
        is_validated = self.validation and (last + 1) % self.validation_freq == 0
        if self.callbacks or is_validated or last + 1 == self.epochs.stop:
            self.model.past.logs[last] = self.logs
        if self.validation and is_validated:
            self.validation = _with_rule(self.validation, layout.multi_label)
            logs, _ = evaluate(
                self.objective,
                self.validation,
                pays,
                self.callbacks,
                self.validation_pace,
                self._runner,
            )
            self.logs |= {f"val_{name}": value for name, value in logs.items()}
        try:
            self.callbacks.call("on_epoch_end", last, self.logs)
        finally:
            history.record(first, block, self.logs)
        self.progress.report(first, block, self.logs, self.model.stop_training)
        return count

    def _block_length(self, batches: Batches, first: int, until_compiling: int | None) -> int:
        if self.callbacks:
            return 1
        limits = [
            self.epochs.stop - first,
            self.pace.steps // batches.steps,
            _ROWS_PER_BLOCK // max(batches.rows, len(batches.data.rows)),
            until_compiling or _EPOCHS_PER_BLOCK,
        ]
        if self.validation:
            limits.append(self.validation_freq - first % self.validation_freq)
        return max(1, min(limits))

    def _train_in_parts(
        self, parts: Iterable[Part], pays: bool, epoch: int
    ) -> tuple[Tally, Layout]:
        """Run one epoch, and return its sums, how many rows it reached, and their layout."""
        watched = self.callbacks.watch_batches
        tally, batch = Tally(), 0
        for data, size, may_compile in parts:
            done = 0
            while done < len(data.rows):
                if watched:
                    self.callbacks.call("on_train_batch_begin", batch, {})
                    self._refresh()
                order = data.rows[None, done : done + size * (1 if watched else self.pace.steps)]
                self._train(data, order, size, tally, pays and may_compile, epoch)
                done += order.size
                if watched:
                    logs = _last(self.objective.logs(data.layout, tally))
                    self.callbacks.call("on_train_batch_end", batch, logs)
                    batch += 1
                if self.model.stop_training:
                    return tally, data.layout
        return tally, data.layout

    def _train(
        self, data: Data, order: Array, size: int, tally: Tally, pays: bool, epoch: int
    ) -> None:
        runner = self._runner(train_step, data.layout)
        steps = len(order) * -(-order.shape[1] // size)
        try:
            with self.pace.timing(steps):
                sums = Guard(runner).run(data.arrays, order, size, tally.start, pays, epoch)
        finally:
            self.model.engine = runner.engine
        tally.add(sums, runner.step.unsummed, order.shape[1])
        self.progress.advance(steps)


def one_step(model: Model, objective: Objective, data: Data) -> Logs:
    """Train on the data as one batch, and return its logs."""
    runner, rows = objective.runner(train_step, data.layout), len(data.rows)
    pays = objective.cost.compiling_pays(model.optimizer.iterations + 1, rows)
    sums = Guard(runner).run(data.arrays, data.rows[None], rows, None, pays, None)
    (tally := Tally()).add(sums, runner.step.unsummed, rows)
    model.engine = runner.engine
    return _last(objective.logs(data.layout, tally))


def evaluate(
    objective: Objective,
    feed: Part | Stream,
    pays: bool,
    callbacks: CallbackList,
    pace: Pace | None = None,
    runner_for: Callable[[StepFunction, Layout], Runner] | None = None,
    any_size: bool = False,
) -> tuple[Logs, str]:
    """Return the loss and the metrics, and the engine that measured them."""
    callbacks.call("on_test_begin", {})
    if callbacks.run_users_code:
        objective.refresh()
    if callbacks.run_users_code or runner_for is None:
        runner_for = objective.runner
    pace = pace or Pace(objective.cost.step_seconds(feed.size))
    tally, layout = Tally(), None
    with ExitStack() as ending:
        parts = ending.enter_context(closing(feed.parts())) if isinstance(feed, Stream) else [feed]
        for data, size, may_compile in parts:
            if data.layout != layout:
                runner, layout = runner_for(evaluation_step, data.layout), data.layout
            runs = objective.pieces(data.rows, size) if any_size and pays else [(data.rows, size)]
            for run, run_size in runs:
                sum_over(runner, data.arrays, run, run_size, pace, pays and may_compile, tally)
    logs = _last(objective.logs(data.layout, tally))
    callbacks.call("on_test_end", logs)
    return logs, runner.engine


def _with_rule(validation: Part | Stream, multi_label: tuple[bool, ...]) -> Part | Stream:
    """Make "accuracy" mean what it means in training."""
    if isinstance(validation, Stream):
        validation.multi_label = multi_label
    elif validation.data.layout.multi_label != multi_label:
        return validation._replace(data=relabel(validation.data, multi_label))
    return validation


def _checksum(feed: Batches | Part | Stream) -> int:
    """Tell one set of rows from another, by a few of its targets."""
    if isinstance(feed, Stream):
        return 0
    rows = feed.data.rows[:: len(feed.data.rows) // 64 + 1]
    targets = feed.data.arrays[-len(feed.data.layout.multi_label) * (1 + feed.data.layout.weighted)]
    return zlib.crc32(targets[rows].astype(np.float32).tobytes(), len(feed.data.rows))


def _last(block: Block) -> Logs:
    return {name: values[-1] for name, values in block.items()}
