"""Turning the data arguments of `fit`, `evaluate` and `predict` into batches or streams."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from layerkit import checks
from layerkit.errors import number, one_of, whole_number
from layerkit.layers.symbolic import listed
from layerkit.training import streams, targets
from layerkit.training.batches import DEFAULT_SIZE, Batches, Part, rows_in
from layerkit.training.objective import Objective
from layerkit.training.sources import Source, is_stream, source_of
from layerkit.training.streams import Stream, x_of
from layerkit.training.targets import Data

if TYPE_CHECKING:
    from layerkit.models.model import Model


def for_training(
    model: Model,
    x: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Mapping[int, float] | None,
    batch_size: int | None,
    steps: int | None,
    shuffle: bool | str,
    validation_split: float,
) -> tuple[Objective, Batches | Stream, Data | None]:
    """Return the objective, what to train on, and the rows that `validation_split` holds out."""
    one_of("shuffle", shuffle, True, False, "resample")
    share = number("validation_split", validation_split or 0, below=1)
    if is_stream(x):
        unwanted = {"y": y, "sample_weight": sample_weight, "batch_size": batch_size}
        source = _open_source(
            x, "x", "steps_per_epoch", steps, **unwanted, validation_split=share or None
        )
        objective = _objective_for(model, source, training=True)
        return objective, Stream(model, objective, source, True, shuffle, class_weight), None
    _require_targets(y)
    objective, data = model._prepare(x, y, sample_weight, training=True)
    data, held_out = targets.hold_out(objective, data, share)
    data = targets.weigh_classes(objective, data, class_weight)
    return objective, Batches(data, _size(batch_size, DEFAULT_SIZE), shuffle, steps), held_out


def for_validation(
    model: Model,
    objective: Objective,
    training: Batches | Stream,
    held_out: Data | None,
    given: Any,
    batch_size: int | None,
    steps: int | None,
) -> Part | Stream | None:
    """Return what `fit` validates on, if anything."""
    if given is not None and held_out:
        raise ValueError("Give `validation_data` or `validation_split`, not both.")
    if is_stream(given):
        source = _open_source(
            given, "validation_data", "validation_steps", steps, validation_batch_size=batch_size
        )
        return Stream(model, objective, source)
    if given is not None:
        if not isinstance(given, list | tuple) or len(given) not in (2, 3):
            raise ValueError(
                "`validation_data` must be (x, y), (x, y, sample_weight), a generator or a "
                "lk.utils.PyDataset."
            )
        x, y, weight = (*given, None)[:3]
        if isinstance(training, Stream) and any(map(checks.column_names, listed(x) + listed(y))):
            training.learn_columns()
        inputs = model.predictor().reader.read(x, "validation x")
        held_out = targets.read(objective, inputs, y, weight, "validation ")
    if held_out is None:
        if steps is not None:
            raise ValueError("`validation_steps` needs `validation_data` or `validation_split`.")
        return None
    # Accuracy must mean the same on both, whichever of them shows several labels in a row.
    if isinstance(training, Stream):
        training.multi_label_elsewhere = held_out.layout.multi_label
    else:
        flags = map(max, training.data.layout.multi_label, held_out.layout.multi_label)
        training.data = targets.relabel(training.data, tuple(flags))
    return _first_batches(objective, held_out, batch_size, "validation_steps", steps, training.size)


def for_evaluation(
    model: Model, x: Any, y: Any, sample_weight: Any, batch_size: int | None, steps: int | None
) -> tuple[Objective, Part | Stream]:
    """Return the objective, and what to evaluate on."""
    if is_stream(x):
        unwanted = {"y": y, "sample_weight": sample_weight, "batch_size": batch_size}
        source = _open_source(x, "x", "steps", steps, **unwanted)
        objective = _objective_for(model, source, training=False)
        return objective, Stream(model, objective, source)
    _require_targets(y)
    objective, data = model._prepare(x, y, sample_weight)
    return objective, _first_batches(objective, data, batch_size, "steps", steps, DEFAULT_SIZE)


def is_worth_compiling(objective: Objective, feed: Part | Stream) -> bool:
    """Whether to compile for one evaluation. A stream of unknown length is taken to be long."""
    steps = feed.steps if isinstance(feed, Stream) else len(feed.data.rows) / feed.size
    return not steps or objective.cost.inspecting_pays(steps, feed.size)


def predict_batches(model: Model, x: Any, batch_size: int | None, steps: int | None) -> Any:
    """Return the outputs for a stream, or for the first `steps` batches of arrays."""
    if steps is None or is_stream(x):
        return streams.predict(model, _open_source(x, "x", "steps", steps, batch_size=batch_size))
    arrays = model.predictor(x).reader.arrange(x)
    count = rows_in("steps", steps, _size(batch_size, DEFAULT_SIZE), len(arrays[0]))
    first = model.require_topology().inputs.pack([array[:count] for array in arrays])
    return model.predict(first, batch_size)


def _open_source(x: Any, what: str, steps_name: str, steps: int | None, **unwanted: Any) -> Source:
    """Return a stream's source. The arguments that only suit arrays must be None."""
    for name, value in unwanted.items():
        if value is not None:
            raise ValueError(f"{what} gives whole batches, so leave out `{name}`.")
    return source_of(x, what, steps_name, steps)


def _require_targets(y: Any) -> None:
    """Refuse before x is read, because it may be another library's loader of endless data."""
    if y is None:
        raise ValueError(
            "y is None, but a loss needs targets. If x holds batches, pass iter(x) or make it a "
            "lk.utils.PyDataset."
        )


def _size(batch_size: int | None, default: int) -> int:
    return default if batch_size is None else whole_number("batch_size", batch_size)


def _objective_for(model: Model, source: Source, training: bool) -> Objective:
    model._require_loss(training)
    return model._current_objective(None if model.built else x_of(source.peek()), training)


def _first_batches(
    objective: Objective,
    data: Data,
    batch_size: int | None,
    steps_name: str,
    steps: int | None,
    usual_size: int,
) -> Part:
    if steps is not None:
        count = rows_in(steps_name, steps, _size(batch_size, usual_size), len(data.rows))
        data = replace(data, rows=data.rows[:count])
    return Part(data, _size(batch_size, objective.roomy_batch))
