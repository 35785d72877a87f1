"""The steps that involve a loss: forward, score, backward, update."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit import regularizers
from layerkit.models.graph import Graph, Tape, add_gradient
from layerkit.parameter import Array, Parameter
from layerkit.training.cost import Cost
from layerkit.training.head import Head, Measure, check_squashing
from layerkit.training.predictor import make_step, roomy_batch
from layerkit.training.recipe import Recipe
from layerkit.training.runner import Runner
from layerkit.training.snapshot import Snapshot
from layerkit.training.step import LAYER_LOCK
from layerkit.training.tally import Tally

if TYPE_CHECKING:
    from layerkit.models.network import Network


@dataclass(frozen=True)
class Layout:
    """What a batch holds: the inputs, the targets and, if `weighted`, weights for each output.

    Attributes:
        multi_label: For each output, whether several of its classes can be right at once.
    """

    weighted: bool
    multi_label: tuple[bool, ...]


@dataclass
class Selection:
    """The weights that are being trained, and the penalties on them."""

    weights: list[Parameter]
    penalties: list[tuple[Parameter, regularizers.Regularizer]]


@dataclass
class Pass:
    """The outcome of a forward pass, with the gradients that start a backward one."""

    sums: list[Array]
    tape: Tape
    values: list[Any]
    gradients: dict[int, Array]


StepFunction = Callable[["Objective", Layout, list[Array]], list[Array]]


class Objective:
    """A model with its losses and metrics. It keeps a runner for each kind of step."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        topology = network.require_topology()
        self.network, self.recipe = network, recipe
        self.graph = Graph(topology, network.dtype, expose_logits=True)
        self.roomy_batch = roomy_batch(self.graph)
        ports = self.outputs = topology.outputs
        outputs = zip(
            self.graph.outputs,
            ports.names,
            ports.tensors,
            recipe.losses,
            recipe.loss_weights,
            strict=True,
        )
        self.heads = [
            Head(self.graph, value, name, tensor.shape, loss, factor)
            for value, name, tensor, loss, factor in outputs
        ]
        self.selection = Selection([], [])
        self.wanted: frozenset[int] = frozenset()
        self.weights = network.weights
        self._snapshot: Snapshot | None = None
        self._runners: dict[tuple[StepFunction, Layout], Runner] = {}
        self._measures: dict[tuple[bool, ...], list[list[Measure]]] = {}
        self.cost = Cost(self.graph, network.count_params())
        self.measures((False,) * len(self.heads))

    def refresh(self) -> None:
        """Notice frozen layers, changed regularizers and changed activations."""
        if self._snapshot and self._snapshot.still_holds():
            return
        self.graph.note_sublayers()
        check_squashing(self.graph)
        for head in self.heads:
            head.check()
            head.loss_family = head.loss.family()
        weights = self.network.trainable_weights
        penalties = {
            weight: regularizer
            for layer in self.network.family()
            for weight in layer.own_weights()
            if (regularizer := regularizers.get(vars(layer).get(f"{weight.name}_regularizer")))
        }
        selection = Selection(weights, [(w, penalties[w]) for w in weights if w in penalties])
        if selection != self.selection:
            vars(self.selection).update(vars(selection))
            self.wanted = self.graph.affected_by(weights)
            self.weights = self.network.weights
        with LAYER_LOCK:
            self._snapshot = Snapshot([*self.graph.layers, *self.recipe.losses])

    def require_learning(self) -> None:
        """Refuse to train where that would have no effect, or spoil another model's optimizer."""
        if self.weights and not self.selection.weights:
            raise ValueError(
                f"Every weight of '{self.network.name}' is frozen, so training would change "
                "nothing. Set trainable = True on the model, or on the layers that should learn."
            )
        assert self.recipe.optimizer is not None
        self.recipe.optimizer.serve(self.weights)

    def runner(self, function: StepFunction, layout: Layout) -> Runner:
        """Return the runner for one kind of step, up to date and ready to run."""
        optimizer = self.recipe.optimizer if function is train_step else None
        if optimizer:
            optimizer.build(self.selection.weights)
        if (function, layout) not in self._runners:
            metrics = [m.metric for measures in self.measures(layout.multi_label) for m in measures]
            parts = [*self.graph.layers, *self.recipe.losses, *metrics, self.selection]
            step = make_step(
                functools.partial(function, self, layout), [*parts, *filter(None, [optimizer])]
            )
            if function in (train_step, evaluation_step):
                step = replace(step, unsummed=3 * sum(metric.ranks for metric in metrics))
            self._runners[function, layout] = Runner(step, self.recipe.engine)
        runner = self._runners[function, layout]
        runner.refresh()
        return runner

    def measures(self, multi_label: tuple[bool, ...]) -> list[list[Measure]]:
        """Return each output's metrics."""
        if multi_label not in self._measures:
            taken = self.loss_names()
            self._measures[multi_label] = [
                list(self._measures_of(index, flag, taken))
                for index, flag in enumerate(multi_label)
            ]
        return self._measures[multi_label]

    def _measures_of(self, index: int, multi_label: bool, taken: list[str]) -> Iterator[Measure]:
        head = self.heads[index]
        prefix = f"{head.name}_" if len(self.heads) > 1 else ""
        for weighted, choices in (False, self.recipe.metrics), (True, self.recipe.weighted_metrics):
            for choice in choices[index]:
                own = choice if isinstance(choice, str) else choice.name
                candidates = [own, *[f"weighted_{own}"] * weighted]
                candidates += [f"{own}_{count + 1}" for count in range(len(taken))]
                taken.append(next(prefix + c for c in candidates if prefix + c not in taken))
                yield head.measure(choice, taken[-1], weighted, multi_label)

    def loss_names(self) -> list[str]:
        """Return the names of the total loss and, with several outputs, of each one's."""
        return ["loss", *(f"{head.name}_loss" for head in self.heads if len(self.heads) > 1)]

    def log_names(self) -> list[str]:
        """Return the names of everything that a step measures."""
        of_outputs = self.measures((False,) * len(self.heads))
        return self.loss_names() + [measure.name for each in of_outputs for measure in each]

    def logs(self, layout: Layout, tally: Tally) -> dict[str, list[Any]]:
        """Turn a step's results into the loss and the metrics of each epoch."""
        totals, rankings = iter(tally.sums), iter(tally.rankings)
        logs = {name: (next(totals) / tally.rows).tolist() for name in self.loss_names()}
        for measure in (each for of_head in self.measures(layout.multi_label) for each in of_head):
            if measure.metric.ranks:
                epochs = ([total[None] for total in each.totals()] for each in next(rankings))
                result = np.concatenate([measure.metric.result(epoch) for epoch in epochs])
            else:
                result = measure.metric.result([next(totals) for _ in range(measure.count)])
            logs[measure.name] = np.asarray(result).tolist()
        return logs

    def pieces(self, rows: Array, batch_size: int) -> list[tuple[Array, int]]:
        """Cut rows into runs of whole batches of a few fixed sizes, each with its size.

        Then a new number of rows needs no new machine code. Only built-in layers and losses are
        known not to care about the size of a batch.
        """
        if self.recipe.engine == "numpy" or not (self._snapshot and self._snapshot.complete):
            return [(rows, batch_size)]
        runs: list[tuple[Array, int]] = []
        for size in (batch_size, 16, 1):
            whole = len(rows) - len(rows) % size
            runs, rows = [*runs, (rows[:whole], size)], rows[whole:]
        return [run for run in runs if len(run[0])]

    def forward(
        self,
        layout: Layout,
        batch: list[Array],
        training: bool,
        scale: float | None,
        measure: bool = True,
    ) -> Pass:
        """Run the model and its losses. Gradients are those of `scale` times the summed loss."""
        inputs, outputs = self.graph.input_count, len(self.heads)
        tape: Tape = []
        values = self.graph.forward(batch[:inputs], training, None if scale is None else tape)
        gradients: dict[int, Array] = {}
        losses: list[Array] = []
        totals: list[Array] = []
        ranked: list[Array] = []
        for index, head in enumerate(self.heads):
            y_true = head.loss.cast(batch[inputs + index], self.graph.dtype)
            scores, value, backward = head.score(values, y_true)
            weight = ones = np.ones_like(scores, dtype=self.graph.dtype)
            if layout.weighted:
                weight = self.graph.cast(batch[inputs + outputs + index])
                scores = scores * weight
            losses.append(scores.sum())
            if scale is not None:
                add_gradient(gradients, value, backward(weight * (scale * head.factor)))
            for each in self.measures(layout.multi_label)[index] if measure else ():
                counted = weight if each.weighted else ones
                results = head.totals(each, y_true, values[head.value], counted)
                (ranked if each.metric.ranks else totals).extend(results)
        parts = [
            loss if head.factor == 1 else loss * head.factor
            for loss, head in zip(losses, self.heads, strict=True)
        ]
        total = sum(parts[1:], parts[0])
        for parameter, penalty in self.selection.penalties:
            total = total + penalty(parameter.value) * batch[0].shape[0]
        return Pass(
            [total, *(losses if outputs > 1 else ()), *totals, *ranked], tape, values, gradients
        )

    def weight_gradients(self, done: Pass, penalty_scale: float = 1) -> list[Array]:
        """Finish the backward pass, and return the gradient of each trainable weight."""
        self.graph.backward(done.tape, done.values, done.gradients, self.wanted)
        for weight, penalty in self.selection.penalties:
            pull = penalty.gradient(weight.value)
            weight.grad = weight.grad + (pull if penalty_scale == 1 else pull * penalty_scale)
        return [weight.grad for weight in self.selection.weights]


@contextmanager
def fresh_gradients(weights: Sequence[Parameter]) -> Iterator[None]:
    """Start from zero gradients, and release them at the end."""
    for weight in weights:
        weight.clear_grad()
    try:
        yield
    finally:
        for weight in weights:
            weight.clear_grad()


def train_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    """Update the weights from one batch, and return its sums."""
    optimizer = objective.recipe.optimizer
    assert optimizer is not None
    with fresh_gradients(objective.weights):
        done = objective.forward(layout, batch, training=True, scale=1 / batch[0].shape[0])
        optimizer.step(objective.weight_gradients(done), objective.selection.weights)
    return done.sums


def evaluation_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    """Return one batch's sums."""
    return objective.forward(layout, batch, training=False, scale=None).sums
