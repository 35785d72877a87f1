"""The loop over epochs."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from layerkit.callbacks import Callback, CallbackList, History
from layerkit.callbacks.past import Logs
from layerkit.data.feed import Feed, Rows
from layerkit.optimizers import LBFGS
from layerkit.training.custom import CustomObjective
from layerkit.training.evaluating import evaluate, last_of
from layerkit.training.full_batch import FullBatch
from layerkit.training.objective import Objective
from layerkit.training.pacing import Pace
from layerkit.training.progress import Progress
from layerkit.training.rollback import Rollback
from layerkit.training.tally import Tally

_MOST_EPOCHS_AT_ONCE = 2**13  # bounds the metrics' totals


def stepper_for(model: Any, objective: Objective | CustomObjective) -> Rollback | FullBatch:
    """Return what trains on some rows, and leaves finite weights whatever happens."""
    rollback = objective.ready_optimizer()
    return FullBatch(model, objective) if isinstance(model.optimizer, LBFGS) else rollback


@dataclass
class Fit:
    """One call of `fit`. Many epochs run at once, as long as nothing needs to see each.

    Attributes:
        model: What callbacks see. It keeps the `history`, the `past` and `stop_training`.
    """

    model: Any
    objective: Objective | CustomObjective
    feed: Feed
    epochs: range
    validation: Feed | None
    validation_freq: int

    def run(self, callbacks: Sequence[Callback] | None, verbosity: int) -> History:
        """Train, and return the history."""
        model, epochs, steps, objective = self.model, self.epochs, self.feed.steps, self.objective
        self.feed.require_epochs(len(epochs))
        self.runner = objective.prepare(True, self.feed.form, self.feed.sample)
        names = objective.names
        if self.validation:
            runner = objective.prepare(False, self.validation.form, self.validation.sample)
            every, names = self.validation_freq, names + [f"val_{name}" for name in objective.names]
            self.validation.require_epochs(epochs.stop // every - epochs.start // every)
            self.validation_pace = Pace(runner, self.validation.size)
        params = {"verbose": verbosity, "epochs": epochs.stop, "initial_epoch": epochs.start}
        history = History(params | {"steps": steps, "metrics": list(names)})
        self.callbacks = CallbackList(callbacks, model, history.params)
        self.pace = Pace(self.runner, self.feed.size, model.count_params())
        self.logs: Logs = {}
        self.is_settled = False
        self.stepper: Any = None
        model.history, model.stop_training = history, False
        scored_on = (self.validation or self.feed).checksum()
        model.past.rewind(epochs.start if scored_on == model.past.scored_on else 0)
        model.past.scored_on = scored_on
        self.callbacks.call("on_train_begin", {})
        with ExitStack() as ending:
            # Also after Ctrl-C or divergence, so that the best weights are restored.
            ending.callback(lambda: self.callbacks.call("on_train_end", self.logs))
            self.progress = Progress(verbosity, epochs, steps)
            ending.callback(self.progress.close)
            ending.callback(lambda: self.stepper and self.stepper.release())
            epoch = epochs.start
            while epoch < epochs.stop and not model.stop_training:
                count = self._epochs_at_once(epoch)
                self._run_epochs(epoch, count, history)
                epoch += count
        return history

    def _epochs_at_once(self, first: int) -> int:
        if self.callbacks or not self.is_settled or self.objective.keeps_state(self.runner):
            return 1
        limits = [self.epochs.stop - first, self.feed.most_epochs, _MOST_EPOCHS_AT_ONCE]
        if self.validation:
            limits.append(self.validation_freq - first % self.validation_freq)
        return max(1, min(*limits, self.pace.steps // (self.feed.steps or 1)))

    def _run_epochs(self, first: int, count: int, history: History) -> None:
        last, validated = first + count - 1, Logs()
        self.callbacks.call("on_epoch_begin", first, {})
        self.objective.reset()
        epochs = self._logs(tally := self._train(first, count))
        if self.validation and (last + 1) % self.validation_freq == 0:
            options = self.callbacks, self.validation_pace, self.feed.multi_label
            validated, _ = evaluate(self.objective, self.validation, *options)
            if (
                self.validation.multi_label - self.feed.multi_label
                and not self.objective.keeps_state(self.runner)
            ):
                epochs = self._logs(tally)  # a stream's targets are known only now
        self.logs = last_of(epochs) | {f"val_{name}": value for name, value in validated.items()}
        if self.callbacks or validated or last + 1 == self.epochs.stop:
            self.model.past.logs[last] = self.logs
        try:
            self.callbacks.call("on_epoch_end", last, self.logs)
        finally:
            history.record(first, epochs, self.logs)
        self.progress.report(first, epochs, self.logs, self.model.stop_training)

    def _train(self, first: int, count: int) -> Tally:
        watched, batch = self.callbacks.watch_batches, 0
        tally = Tally(runner := self.runner)
        with closing(self.feed.visit(first, count, watched)) as pieces:
            for rows in pieces:
                self._refresh()
                runner.expect(*rows, self.model.optimizer.iterations)
                most = 1 if watched else self.stepper.most_steps(tally, rows)
                for part in self.pace.cut(rows, most):
                    if watched:
                        self.callbacks.call("on_train_batch_begin", batch, {})
                        self._refresh()
                    self._step(tally, part, first)
                    if watched:
                        self.callbacks.call("on_train_batch_end", batch, last_of(self._logs(tally)))
                        batch += 1
                    if self.model.stop_training:
                        return tally
                self.is_settled = runner.is_settled(*rows) and type(self.stepper) is Rollback
        return tally

    def _refresh(self) -> None:
        if self.model.recipe is not self.objective.recipe:
            raise RuntimeError("A model cannot be compiled again during `fit`. Call `fit` twice.")
        self.objective.refresh()
        if self.callbacks:  # which may have unfrozen a layer
            self.objective.prepare(True, self.feed.form, self.feed.sample)
        if self.callbacks or not isinstance(self.stepper, FullBatch):
            self.stepper = stepper_for(self.model, self.objective)

    def _step(self, tally: Tally, rows: Rows, epoch: int) -> None:
        try:
            self.stepper.train(tally, rows, epoch)
        finally:
            self.model.engine = tally.runner.engine
        self.progress.advance(len(rows.order) * -(-rows.order.shape[1] // rows.size))

    def _logs(self, tally: Tally) -> dict[str, list[Any]]:
        # A metric must mean the same on both, whichever of them shows several labels in a row.
        multi_label = self.feed.multi_label | (self.validation or self.feed).multi_label
        return self.objective.logs(tally, multi_label)
