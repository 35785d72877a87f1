"""Gradients for users to look at. These steps run in inference mode, and change nothing."""

import functools

import numpy as np

from layerkit.einsum import keeping_batch
from layerkit.layers import Layer
from layerkit.layers.layer import Promise
from layerkit.models.graph import Graph, Tape, add_gradient
from layerkit.parameter import Array
from layerkit.training.objective import Layout, Objective, fresh_gradients
from layerkit.training.pacing import Pace, sum_over
from layerkit.training.predictor import Predictor, make_step
from layerkit.training.runner import Runner
from layerkit.training.tally import Tally
from layerkit.training.targets import Data

Outcome = tuple[list[Array], str]  # the gradients, and the engine that computed them


def of_weights(objective: Objective, data: Data, per_example: bool) -> Outcome:
    """The gradient of the mean loss, or of each example's, for each trainable weight."""
    if not objective.selection.weights:
        return [], "numpy"
    size, rows = objective.roomy_batch, len(data.rows)
    if not per_example:
        runner = objective.runner(_summed_step, data.layout)
        pace = Pace(objective.cost.step_seconds(size))
        pays = objective.cost.inspecting_pays(rows / size, size)
        tally = Tally()
        for run, run_size in objective.pieces(data.rows, size) if pays else [(data.rows, size)]:
            sum_over(runner, data.arrays, run, run_size, pace, pays, tally)
        return [
            np.asarray(total[0] / rows, objective.graph.dtype) for total in tally.sums
        ], runner.engine
    if all(map(_can_keep_batch, objective.graph.layers)):
        runner = objective.runner(_per_example_step, data.layout)
        return runner.collect(data.arrays, 32), runner.engine
    runner = objective.runner(_one_example_step, data.layout)
    return runner.collect(data.arrays, 1), runner.engine


def of_inputs(objective: Objective, data: Data) -> Outcome:
    """The gradient of the mean loss for each input."""
    runner = objective.runner(_input_step, data.layout)
    gradients = runner.collect(data.arrays, objective.roomy_batch)
    for gradient in gradients:
        gradient /= len(data.rows)
    return gradients, runner.engine


def of_summed_output(predictor: Predictor, arrays: list[Array]) -> Outcome:
    """The gradient of the sum of all outputs for each input."""
    if predictor.gradient_runner is None:
        step = make_step(
            functools.partial(_summed_output_step, predictor.graph), predictor.graph.layers
        )
        predictor.gradient_runner = Runner(step, predictor.engine)
    runner = predictor.gradient_runner
    runner.refresh()
    return runner.collect(arrays, predictor.roomy_batch), runner.engine


def _can_keep_batch(layer: Layer) -> bool:
    return not layer.weights or all(
        Promise.SUMS_BATCH_BY_EINSUM in member.promises or not member.weights
        for member in layer.family()
    )


def _summed_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    with fresh_gradients(objective.weights):
        done = objective.forward(layout, batch, training=False, scale=1, measure=False)
        return objective.weight_gradients(done, penalty_scale=batch[0].shape[0])


def _one_example_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    return [gradient[None] for gradient in _summed_step(objective, layout, batch)]


def _per_example_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    """The layers' own einsums, told not to sum over the batch, give every example's gradient."""
    with fresh_gradients(objective.weights):
        done = objective.forward(layout, batch, training=False, scale=1, measure=False)
        for weight in objective.weights:
            weight.grad = np.zeros_like(weight.value, shape=(batch[0].shape[0], *weight.shape))
        with keeping_batch():
            return objective.weight_gradients(done)


def _input_step(objective: Objective, layout: Layout, batch: list[Array]) -> list[Array]:
    with fresh_gradients(objective.weights):
        done = objective.forward(layout, batch, training=False, scale=1, measure=False)
        return objective.graph.input_gradients(done.tape, done.values, done.gradients)


def _summed_output_step(graph: Graph, batch: list[Array]) -> list[Array]:
    with fresh_gradients([weight for layer in graph.layers for weight in layer.weights]):
        tape: Tape = []
        values = graph.forward(batch, False, tape)
        gradients: dict[int, Array] = {}
        for output in graph.outputs:
            add_gradient(gradients, output, np.ones_like(values[output]))
        return graph.input_gradients(tape, values, gradients)
