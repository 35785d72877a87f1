"""The steps that involve a loss: forward, score, backward, update."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from layerkit.core.errors import NoGradientError
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Array
from layerkit.core.sandbox import seen
from layerkit.engines.cost import Cost
from layerkit.engines.runner import Runner
from layerkit.engines.step import Step
from layerkit.graph.endings import refuse_squashing_twice
from layerkit.graph.graph import Gradients, Graph, Pass
from layerkit.graph.topology import Ports
from layerkit.layers.base import mask_table
from layerkit.layers.base.tape import Tape, current_tape
from layerkit.losses import steps
from layerkit.training.head import Head
from layerkit.training.measures import new_name, results_of
from layerkit.training.recipe import Recipe
from layerkit.training.rehearsal import rehearse
from layerkit.training.rollback import Rollback
from layerkit.training.selection import Selection, require_held_variables
from layerkit.training.tally import Tally


class Objective:
    """A model with its losses and metrics. It keeps a runner for each of its steps.

    Attributes:
        names: Those of the losses and the metrics, in logs.
        repeatable: A runner whose step `FullBatch` has seen to change nothing.
    """

    repeatable: Runner | None = None

    def __init__(self, network: Any, outputs: Ports, graph: Graph, recipe: Recipe) -> None:
        self.network, self.graph, self.recipe = network, graph, recipe
        shapes = [tensor.shape for tensor in outputs.tensors]
        columns = graph.outputs, outputs.names, shapes, recipe.losses, recipe.loss_weights
        self.heads = [Head(graph, *each) for each in zip(*columns, strict=True)]
        self._loss_names = ["loss"] + [f"{name}_loss" for name in outputs.names if shapes[1:]]
        self.names = list(self._loss_names)
        for head, *lists in zip(self.heads, recipe.metrics, recipe.weighted_metrics, strict=True):
            for weighted, choice in ((bool(n), each) for n in (0, 1) for each in lists[n]):
                name = new_name(self.names, f"{head.name}_" * bool(shapes[1:]), choice, weighted)
                head.add_measure(choice, name, weighted)
        measures = [measure for head in self.heads for measure in head.measures]
        ranked = sum(measure.length for measure in measures if measure.metric.ranks)
        self._stateful = [(m.name, m.metric) for m in measures if m.metric.keeps_state()]
        compiled = [*network._compiled, *(measure.metric for measure in measures)]
        self._stateful += [(each.name, each) for each in network.metrics if each not in compiled]
        self._is_rehearsed = not self._stateful

        def runner(function: Any, unsummed: int = 0, purpose: str = "evaluation") -> Runner:
            guess = Cost.of_graph(graph, trains := function != self._evaluate)
            function = partial(self._with_gradients, function) if trains else function
            return Runner(Step(function, unsummed), recipe.engine, purpose, guess)

        self.training = runner(self._train, ranked, "training")
        self.evaluation = runner(self._evaluate, ranked)
        self.summed_gradients = runner(self._gradients)
        self.each_gradient = runner(lambda batch: [each[None] for each in self._gradients(batch)])
        self.input_gradients = runner(self._input_gradients)
        self._runners = [each for each in vars(self).values() if isinstance(each, Runner)]
        self.selection = Selection(network, graph, recipe.losses)
        self._is_checked = self._is_held = False
        self.shortcuts: dict[Any, Any] = {}  # see `one_batch`
        self._optimized: tuple[object, Any] = None, None

    def prepare(self, training: bool, form: Any, sample: Callable[[], list[Array]]) -> Runner:
        """Return the runner of the training or the evaluation step. `sample` gives a batch."""
        if not self._is_rehearsed:  # metrics make their totals when they first see data
            for mode in True, False:
                rehearse(partial(self._evaluate, training=mode), sample())
            own = {name for name, _ in self._stateful}
            with np.errstate(all="ignore"):  # only the names matter
                results = results_of(self._stateful)
            kept = [name for name in self.names if name in results or name not in own]
            self.names, self._is_rehearsed = list(dict.fromkeys([*kept, *results])), True
        return self.training if training else self.evaluation

    def keeps_state(self, runner: Runner) -> bool:
        """Whether metrics must be reset between epochs."""
        return bool(self._stateful)

    def reset(self) -> None:
        for _, metric in self._stateful:
            metric.reset_state()

    def refresh(self, thoroughly: bool = False) -> None:
        """Notice frozen layers, changed regularizers and changed activations."""
        if self._is_checked and not thoroughly and self.selection.still_holds():
            return
        with LAYER_LOCK:
            for head in self.heads:
                head.check()
            for value in self.graph.producers:
                refuse_squashing_twice(self.graph, value, only="softmax")
            old, new = self.selection, Selection(self.network, self.graph, self.recipe.losses)
            self.selection, self._is_checked, self.repeatable = new, True, None
        before = old.weights, old.trainable, old.penalties
        if before != (new.weights, new.trainable, new.penalties):
            self._optimized = None, None
            self.shortcuts.clear()
            for runner in self._runners:
                runner.forget()

    def require_learning(self) -> None:
        """Refuse to train where that would have no effect."""
        if self.selection.weights and not self.selection.trainable:
            raise ValueError(
                f"Every weight of '{self.network.name}' is frozen, so training would change "
                "nothing. Set trainable = True on the model, or on the layers that should learn."
            )

    def ready_optimizer(self) -> Rollback:
        """Give the optimizer its slots, and return what guards all that a step may change."""
        optimizer: Any = self.recipe.optimizer
        if (slots := optimizer.slots()) != self._optimized[0] or not optimizer.step_count.value:
            optimizer.serve(self.selection.weights)
            optimizer.build(self.selection.trainable)
            self._optimized = slots, Rollback([*self.selection.variables, *optimizer.variables])
        return self._optimized[1]  # type: ignore[no-any-return]

    def loss(self, tally: Tally) -> float:
        return float(tally.sums[0][0] / tally.rows)

    def logs(self, tally: Tally, multi_label: Collection[int]) -> dict[str, list[Any]]:
        """Turn a step's results into the loss and the metrics of each epoch."""
        totals, rankings = iter(tally.sums), iter(tally.rankings)
        logs = {name: (next(totals) / tally.rows).tolist() for name in self._loss_names}
        for number, head in enumerate(self.heads):
            for measure in head.measures:
                if not measure.length:
                    continue
                if measure.metric.ranks:
                    groups = [[total[None] for total in each.totals()] for each in next(rankings)]
                else:
                    groups = [[next(totals) for _ in range(measure.length)]]
                if measure.multi_label in (None, number in multi_label):
                    results = (np.asarray(measure.metric.result(group)) for group in groups)
                    logs[measure.name] = [value for each in results for value in each.tolist()]
        if not self._stateful:
            return logs
        logs |= {name: [np.asarray(r).tolist()] for name, r in results_of(self._stateful).items()}
        return {name: logs[name] for name in self.names}

    def forward(
        self, batch: list[Array], training: bool, scale: float | None, measure: bool = False
    ) -> tuple[list[Array], Pass, Gradients]:
        """Run the model and its losses. Gradients are those of `scale` times the summed loss."""
        graph, count = self.graph, len(self.heads)
        done = graph.forward(batch[: graph.input_count], training)
        targets = batch[graph.input_count :]
        losses, parts, dy, flat, summed, ranked = [], [], [], [], [], []  # type: ignore[var-annotated]
        for number, head in enumerate(self.heads):
            y_true = seen(head.loss).cast(targets[number], graph.dtype)
            y_pred = done.values[head.value]
            is_weighted, measures = len(targets) > count, head.measures if measure else ()
            mask = mask_table.needed_by(f"The loss of '{head.name}'", y_pred)
            weight: Any = graph.cast(targets[count + number]) if is_weighted else None
            ones: Any
            if by_step := mask is not None or (is_weighted and weight.ndim > 1):
                ones, weight = steps.step_weights(y_pred, mask, weight)
                scores, cache = head.score(y_true, y_pred, count=len(ones))
                in_loss = weight * (steps.share(ones) * len(y_pred))  # the mean, for each row
            else:
                scores, cache = head.score(y_true, y_pred, is_weighted and measure)
                ones = np.ones_like(scores, graph.dtype) if scale or measures else None
                in_loss = weight = weight if is_weighted else ones
            losses.append(np.add.reduce(scores * in_loss if is_weighted or by_step else scores))
            parts.append(losses[-1] if head.factor == 1 else losses[-1] * head.factor)
            if scale:
                gradient = head.step_gradient if by_step else head.gradient
                dy.append(gradient(in_loss * (scale * head.factor), y_pred, *cache))
                flat.append(cache[0].derivation and not cache[0].derivation.is_connected)
            for each in measures:
                counts = weight if each.weighted else ones
                totals = head.totals(each, y_true, y_pred, counts, by_step)
                (ranked if each.metric.ranks else summed).extend(totals)
        if scale and all(flat) and not current_tape().added:
            raise NoGradientError(
                f"The loss '{self.heads[0].loss.name}' is flat in y_pred, so nothing could be "
                "learned. It must not reach it only through argmax, round or a comparison."
            )
        for entry in current_tape().added:
            parts.append(entry.value * batch[0].shape[0])
        for parameter, penalty in self.selection.penalties:
            parts.append(seen(penalty)(seen(parameter).value) * batch[0].shape[0])
        results: list[Any] = [sum(parts[1:], parts[0]), *losses * (count > 1), *summed, *ranked]
        return results, done, graph.at_outputs(dy) if dy else {}

    def backward(self, done: Pass, gradients: Gradients, penalty_scale: float = 1) -> list[Array]:
        """Finish the backward pass, and return the gradient of each trainable weight."""
        selection = self.selection
        self.weigh_added_losses(penalty_scale)
        self.graph.backward(done, gradients, selection.wanted)
        if not self._is_held:
            selection.require_held(current_tape().returned, list(map(seen, selection.variables)))
            require_held_variables(current_tape(), list(map(seen, selection.weights)))
            self._is_held = True
        for parameter, penalty in selection.penalties:
            pull = seen(penalty).gradient((weight := seen(parameter)).value)
            weight.grad = weight.grad + (pull if penalty_scale == 1 else pull * penalty_scale)
        return [seen(weight).grad for weight in selection.trainable]

    def weigh_added_losses(self, scale: float) -> None:
        for entry in current_tape().added:
            entry.gradient = np.asarray(scale, self.graph.dtype)

    def _with_gradients(self, function: Callable[[list[Array]], Any], batch: list[Array]) -> Any:
        """Start from zero gradients, and release them and the caches at the end."""
        weights = list(map(seen, self.selection.weights))
        for weight in weights:
            weight.clear_grad()
        try:
            with Tape():
                return function(batch)
        finally:
            for weight in weights:
                weight.clear_grad()

    def _train(self, batch: list[Array]) -> list[Array]:
        optimizer: Any = seen(self.recipe.optimizer)
        results, done, gradients = self.forward(batch, True, 1 / batch[0].shape[0], measure=True)
        optimizer.step(self.backward(done, gradients), list(map(seen, self.selection.trainable)))
        return results

    def _evaluate(self, batch: list[Array], training: bool = False) -> list[Array]:
        with Tape(for_backward=False):
            return self.forward(batch, training, None, measure=True)[0]

    def _gradients(self, batch: list[Array]) -> list[Array]:
        return self.backward(*self.forward(batch, False, 1)[1:], batch[0].shape[0])

    def _input_gradients(self, batch: list[Array]) -> list[Array]:
        _, done, gradients = self.forward(batch, False, 1)
        self.weigh_added_losses(batch[0].shape[0])
        return self.graph.input_gradients(done, gradients)
