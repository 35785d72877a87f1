"""Running a model's own `train_step` and `test_step`."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import seen
from layerkit.engines.cost import Cost
from layerkit.engines.runner import Runner
from layerkit.engines.step import Step
from layerkit.layers import Layer
from layerkit.layers.base.following import Following
from layerkit.layers.base.tape import Tape
from layerkit.metrics.metric import Total
from layerkit.program.program import in_order
from layerkit.program.scope import plain
from layerkit.program.tracer.stand_in import StandIn, lift
from layerkit.training.measures import flattened
from layerkit.training.recipe import Recipe
from layerkit.training.rehearsal import rehearse
from layerkit.training.rollback import Rollback
from layerkit.training.selection import require_held_variables
from layerkit.training.tally import Tally


class CustomStep:
    """One of the two methods, for data of one form.

    What it logs from a metric is kept as the last batch leaves it. Anything else is averaged over
    the rows, so that `evaluate` does not report the last batch alone.

    Attributes:
        kept: For each name in the logs, where its latest value goes, or None if it is averaged.
    """

    def __init__(self, model: Any, method: str, form: Any) -> None:
        self.model, self.method, self.form = model, method, form
        self.kept: dict[str, Total | None] | None = None
        self.used: list[Parameter] = []
        self._called: list[Layer] = []

    def rehearse(self, batch: list[Array]) -> None:
        self.kept, newest = None, Layer(name="newest")._serial_number
        self.used = list(rehearse(self, batch))
        held = self.model.family()
        for layer in self._called:
            if layer._serial_number > newest and layer not in held and layer.trainable_weights:
                raise ValueError(
                    f"'{layer.name}' is made anew in each step, so it would never learn. Make it "
                    "in __init__ or build, and keep it in an attribute."
                )
        self._called = []

    def __call__(self, batch: list[Array]) -> list[Any]:
        """Return the sum of the losses, and then each averaged value times the number of rows."""
        model, rows = seen(self.model), len(batch[0])
        with Tape(for_backward=False) as tape, Following():
            arrays = (a.astype(self.model.dtype) if a.dtype.kind == "f" else a for a in batch)
            logs = getattr(model, self.method)(trees.filled(self.form, map(lift, arrays)))
            if not isinstance(logs, dict) or not logs:
                raise TypeError(f"{self.method} must return a dict of numbers, such as its loss.")
            if self.kept is None:
                self.kept, self._called = _places_for(flattened(logs)), tape.returned
                if self.method == "train_step" and not self.model._overrides("train_step"):
                    require_held_variables(tape, list(map(seen, self.model.weights)))
            logs = {name: lift(value) for name, value in flattened(logs).items()}
            if logs.keys() != self.kept.keys():
                raise ValueError(f"{self.method} logged {[*self.kept]} first, and now {[*logs]}.")
            results = [sum((v.sum() for name, v in logs.items() if "loss" in name), lift(0.0))]
            for name, total in self.kept.items():
                if total:
                    seen(total).assign(logs[name])
                else:
                    results.append(logs[name] * np.float64(rows))
        return trees.mapped(plain, results)  # type: ignore[no-any-return]

    def logs(self, tally: Tally) -> dict[str, list[Any]]:
        sums = iter(tally.sums[1:])
        return {
            name: [total.array.tolist()] if total else (next(sums) / tally.rows).tolist()
            for name, total in (self.kept or {}).items()
        }


class CustomObjective:
    """Stands in for an `Objective`, for a model that has steps of its own."""

    repeatable: Runner | None = None

    def __init__(self, model: Any, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        self.names: list[str] = []
        self._runners: dict[tuple[bool, str], tuple[Runner, list[Parameter]]] = {}
        self._step: CustomStep | None = None

    def prepare(self, training: bool, form: Any, sample: Callable[[], list[Array]]) -> Runner:
        """Return the runner for such data, and set `names`. `sample` gives a batch of it."""
        key, method = (training, repr(form)), "train_step" if training else "test_step"
        runner, trained = self._runners.get(key, (None, None))
        if runner is None:
            step = Step(CustomStep(self.model, method, form))
            purpose = "training" if training else "evaluation"
            runner = Runner(step, self.recipe.engine, purpose, Cost.of_layer(self.model, training))
        custom: Any = runner.step.function
        if trained != self.model.trainable_weights:  # more weights may need more slots
            custom.rehearse(sample())
            runner.accounts.guess = Cost.of_layer(self.model, training)
            runner.forget()
        self._runners[key] = runner, self.model.trainable_weights
        self.names, self._step = list(custom.kept), custom if training else self._step
        return runner

    def keeps_state(self, runner: Runner) -> bool:
        return any(runner.step.function.kept.values())  # type: ignore[attr-defined]

    def reset(self) -> None:
        self.model.reset_metrics()

    def refresh(self, thoroughly: bool = False) -> None:
        """The guards of a custom step cover all that it reads."""
        self.repeatable = None if thoroughly else self.repeatable

    def require_learning(self) -> None:
        """A custom step may change weights in any way."""

    def ready_optimizer(self) -> Rollback:
        assert self._step
        used = [each for each in self._step.used if not isinstance(each, Total)]
        return Rollback(used or [Parameter(0.0)])

    def loss(self, tally: Tally) -> float:
        if "loss" not in (logs := self.logs(tally, ())):
            raise ValueError("With LBFGS, train_step must return what it minimises as 'loss'.")
        return float(logs["loss"][0])

    def logs(self, tally: Tally, multi_label: Collection[int]) -> dict[str, list[Any]]:
        return tally.runner.step.function.logs(tally)  # type: ignore[attr-defined, no-any-return]


def _places_for(logs: dict[str, Any]) -> dict[str, Total | None]:
    return {
        name: None if _is_of_the_batch(value) else Total(np.zeros(np.shape(value)), name, False)
        for name, value in logs.items()
    }


def _is_of_the_batch(value: Any) -> bool:
    """Whether it can be seen to owe nothing to a metric's state."""
    if not isinstance(value, StandIn):
        return False
    return not any(isinstance(node.detail, Total) for node in in_order([value.node]))
