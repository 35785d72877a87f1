"""Generators and `PyDataset` objects, turned into checked arrays a buffer at a time."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.parameter import Array
from layerkit.training import numpy_engine, targets
from layerkit.training.batches import Part
from layerkit.training.gathering import BUFFER_BATCHES, Gatherer, Run
from layerkit.training.objective import Objective
from layerkit.training.sources import Source
from layerkit.training.targets import Data

if TYPE_CHECKING:
    from layerkit.models.model import Model


class Stream:
    """Batches of (x, y) or (x, y, sample_weight), for training or evaluation.

    Attributes:
        multi_label: See `Layout`. The first batches settle it, unless it is set before.
        multi_label_elsewhere: What the validation arrays showed, which counts towards that.
    """

    size = 32  # a guess at the rows in a batch, used only to estimate time

    def __init__(
        self,
        model: Model,
        objective: Objective,
        source: Source,
        training: bool = False,
        shuffle: bool | str = False,
        class_weight: Mapping[int, float] | None = None,
    ) -> None:
        self.model, self.objective, self.source = model, objective, source
        self.training, self.shuffle, self.class_weight = training, shuffle, class_weight
        self.steps, self.reader = source.steps, model.predictor().reader
        self.gatherer = Gatherer(self._arrange, source.what)
        self.multi_label: tuple[bool, ...] | None = None
        self.multi_label_elsewhere = (False,) * len(objective.heads)

    def parts(self, epoch: int = 0, one_by_one: bool = False) -> Generator[Part]:
        """Yield one epoch. Each part is valid until the next is asked for."""
        with closing(self.source.begin(epoch, self.shuffle, self.model.shuffler)) as batches:
            for run in self.gatherer.runs(batches, 1 if one_by_one else BUFFER_BATCHES):
                data = self.gatherer.checked(run, self._check)
                length = len(run.buffers[0])
                class_weights = [np.resize(a, length) for a in data.arrays[len(run.buffers) :]]
                data = replace(data, arrays=run.buffers + class_weights)
                yield Part(data, run.size, run.may_compile)
        self.source.end()

    def learn_columns(self) -> None:
        """Take the names of the columns from the first batch, ahead of training."""
        self._arrange(self.source.peek())

    def _arrange(self, batch: Any) -> list[Array]:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise ValueError("A batch must be a tuple (x, y) or (x, y, sample_weight).")
        x, y, weight = (*batch, None)[:3]
        inputs = self.reader.arrange(x)
        arrays = targets.arrange(self.objective, inputs, y, weight)
        if self.training:
            if self.model.input_columns is None:
                self.model.input_columns = self.reader.columns_of(x)
            targets.remember_columns(self.objective, y, len(inputs[0]))
        return arrays

    def _check(self, arrays: list[Array]) -> Data:
        self.reader.check(arrays[: self.objective.graph.input_count])
        data = targets.check(self.objective, arrays)
        seen, recipe = data.layout.multi_label, self.objective.recipe
        self.multi_label = self.multi_label or tuple(map(max, seen, self.multi_label_elsewhere))
        for output, (now, settled) in enumerate(zip(seen, self.multi_label, strict=True)):
            choices = *recipe.metrics[output], *recipe.weighted_metrics[output]
            if now > settled and any(isinstance(choice, str) for choice in choices):
                raise ValueError(
                    "y has a row with no label or several, but earlier rows had one each, so "
                    "'accuracy' is ambiguous. Use 'binary_accuracy' or 'categorical_accuracy'."
                )
        data = targets.relabel(data, self.multi_label)
        return targets.weigh_classes(self.objective, data, self.class_weight)


def x_of(batch: Any) -> Any:
    """Return the inputs in a batch. As in Keras, a tuple or a list is (x, y, sample_weight)."""
    if not isinstance(batch, tuple | list):
        return batch
    if len(batch) not in (1, 2, 3):
        raise ValueError("A batch must be an array, (x,), (x, y) or (x, y, sample_weight).")
    return batch[0]


def predict(model: Model, source: Source) -> Any:
    """Return the outputs for every batch, joined."""
    predictor = model.predictor(None if model.built else x_of(source.peek()))
    reader, runner = predictor.reader, predictor.runner
    gatherer = Gatherer(lambda batch: reader.arrange(x_of(batch)), source.what)

    def outputs_for(run: Run) -> list[Array]:
        gatherer.checked(run, reader.check)
        arrays = [buffer[: run.rows] for buffer in run.buffers]
        if run.may_compile or runner.choice == "native":
            outputs = runner.collect(arrays, run.size)
            model.engine = runner.engine
            return outputs
        model.engine = "numpy"
        return numpy_engine.collect(runner.step, arrays, run.size)

    pieces: list[list[Array]] = []
    with closing(source.begin(0, False, model.shuffler)) as batches:
        runner.refresh()
        for run in gatherer.runs(batches, BUFFER_BATCHES):
            pieces.append(outputs_for(run))
            first, latest = ([output.shape[1:] for output in pieces[at]] for at in (0, -1))
            if latest != first:
                raise ValueError(
                    f"Batch {run.numbers[0]} of x gives rows of shape {latest}, which cannot be "
                    f"joined to earlier ones of shape {first}. Call `predict` on each batch."
                )
    source.end()
    return predictor.outputs.pack([np.concatenate(each) for each in zip(*pieces, strict=True)])
