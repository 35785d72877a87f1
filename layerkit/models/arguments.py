"""Turning the data arguments of `fit`, `evaluate` and `predict` into feeds."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core import checks
from layerkit.core.errors import number, one_of, whole_number
from layerkit.core.parameter import Array
from layerkit.data import classes
from layerkit.data.any_examples import AnyExampleReader
from layerkit.data.examples import ExampleReader
from layerkit.data.feed import DEFAULT_SIZE, ArrayFeed, Feed
from layerkit.data.sources import Source, is_stream, source_of
from layerkit.data.streams import x_of
from layerkit.layers.base.symbolic import listed
from layerkit.layers.base.wrapping import defines_call
from layerkit.layers.rnn import stateful_layers, stateful_rows
from layerkit.optimizers import LBFGS

if TYPE_CHECKING:
    from layerkit.models.model import Model


def reader(model: Model, **options: Any) -> ExampleReader | AnyExampleReader:
    """Return a reader for a model that is built. The options are those of `ExampleReader`."""
    if model._runs_steps():
        return AnyExampleReader(model.dtype, partial(_by_name, model), **options)
    predictor = model._predictor_for(None)
    return ExampleReader(predictor.reader, predictor.outputs, listed(model.loss), **options)


def _by_name(model: Model, x: Any, trains: bool) -> Any:
    """A model's own step may take any x. A data frame is taken to be the input of its `call`."""
    if not checks.column_names(x) or not (model._is_graph or defines_call(model)):
        return x
    (array,) = (inputs := model._predictor_for(x).reader).read(x)
    if trains:
        inputs.remember_columns(x)
    return array


def for_fit(
    model: Model,
    training: tuple[Any, Any, Any, int | None, int | None],
    validation: tuple[Any, int | None, int | None],
    validation_split: float,
    class_weight: Mapping[int, float] | None,
    shuffle: bool | str,
) -> tuple[Feed, Feed | None]:
    """Return what to train on and to validate on. Each tuple ends in a batch size and steps."""
    one_of("shuffle", shuffle, True, False, "resample")
    share = number("validation_split", validation_split or 0, below=1)
    (x, y, weights, batch_size, steps), (given, given_size, given_steps) = training, validation
    if given is not None and share:
        raise ValueError("Give `validation_data` or `validation_split`, not both.")
    if given is None and not share and given_steps is not None:
        raise ValueError("`validation_steps` needs `validation_data` or `validation_split`.")
    unwanted = {"y": y, "sample_weight": weights, "batch_size": batch_size}
    unwanted["validation_split"] = share or None
    source = _open(model, x, "steps_per_epoch", steps, unwanted)
    model._current_objective(None, training=True)
    examples = reader(model, trains=True, class_weight=class_weight)
    shuffling = shuffle, model.shuffler
    size = _size(batch_size, stateful_rows([model]) or DEFAULT_SIZE)
    if shuffle and stateful_layers([model]):
        raise ValueError(
            "A stateful layer carries each row on from the batch before, so fit it with "
            "shuffle=False."
        )
    checking = _checking(model, given_size, "validation_steps", given_steps, size)
    if is_whole := isinstance(model.optimizer, LBFGS):
        if source or steps or shuffle == "resample":
            raise ValueError("LBFGS takes all rows in each step, so give it arrays and no steps.")
        shuffling = False, model.shuffler
    if source:
        feed: Feed = examples.stream(source, *shuffling)
    else:
        arrays = examples.read(x, y, weights, multi_label := set[int]())
        pool = np.arange(len(arrays[0]))
        held = classes.held_out(examples.targets(arrays), share) if share else None
        kept = pool if held is None else pool[~held]
        if is_whole and (size := batch_size or len(kept)) < len(kept):
            raise ValueError("LBFGS takes all rows in each step, so leave out `batch_size`.")
        feed = ArrayFeed(arrays, kept, multi_label, size, ("steps_per_epoch", steps), *shuffling)
        feed.form = form = examples.form
        if held is not None:
            if class_weight is not None:
                arrays, form = arrays[:-1], form and form[:2]
            return feed, ArrayFeed(arrays, pool[held], multi_label, *checking).shaped(form)
    if given is None:
        return feed, None
    if is_stream(given):
        names = "validation_data", "validation_steps"
        return feed, reader(model).stream(
            source_of(given, *names, given_steps, validation_batch_size=given_size)
        )
    if model._runs_steps():  # which may have no targets
        given = (
            (*given, None)[: max(len(given), 2)]
            if isinstance(given, list | tuple)
            else (given, None)
        )
    if not isinstance(given, list | tuple) or len(given) not in (2, 3):
        raise ValueError(
            "`validation_data` must be (x, y), (x, y, sample_weight), a generator or a "
            "lk.utils.PyDataset."
        )
    if source and any(map(checks.column_names, listed(given[0]) + listed(given[1]))):
        examples.arrange_batch(source.peek())  # which names the columns that these must match
    return feed, reader(model, prefix="validation ").feed(*(*given, None)[:3], *checking)


def for_evaluation(
    model: Model, x: Any, y: Any, weights: Any, batch_size: int | None, steps: int | None
) -> Feed:
    unwanted = {"y": y, "sample_weight": weights, "batch_size": batch_size}
    source = _open(model, x, "steps", steps, unwanted)
    model._current_objective(None)
    if source:
        return reader(model).stream(source)
    return reader(model).feed(
        x, y, weights, *_checking(model, batch_size, "steps", steps, DEFAULT_SIZE)
    )


def first_batches(arrays: list[Array], batch_size: Any, steps: Any) -> tuple[list[Array], int]:
    """Return the rows of the first `steps` batches, or all, and the batch size."""
    size = _size(batch_size, DEFAULT_SIZE)
    if steps is not None:
        rows = ArrayFeed(arrays, np.arange(len(arrays[0])), set(), size, ("steps", steps)).rows
        arrays = [array[:rows] for array in arrays]
    return arrays, size


def _open(model: Model, x: Any, name: str, steps: Any, unwanted: dict[str, Any]) -> Source | None:
    """Build the model if need be, and return x's source if it is a stream."""
    source = source_of(x, "x", name, steps, **unwanted) if is_stream(x) else None
    if (
        not model._ends
        and model.loss
        and not model._runs_steps()
        and (source or unwanted["y"] is not None)
    ):
        model._predictor_for(x_of(source.peek()) if source else x)
    return source


def _size(batch_size: int | None, default: int) -> int:
    return default if batch_size is None else whole_number("batch_size", batch_size)


def _checking(model: Model, batch_size: Any, name: str, steps: Any, usual: int) -> tuple[Any, ...]:
    """Return a size and steps for `ArrayFeed`. It matters only with steps, or in users' code."""
    is_free = model._runs_steps() or any(loss.takes_any_targets() for loss in listed(model.loss))
    roomy = DEFAULT_SIZE if is_free else model._predictor_for(None).roomy_batch
    return _size(batch_size, roomy if steps is None else usual), (name, steps)
