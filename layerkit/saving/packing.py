"""A model as JSON values and named arrays, and back. One archive can hold several, by prefix."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from layerkit.core import random, trees
from layerkit.core.config import Config, custom_object_scope, deserialize, serialize, sharing
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Array
from layerkit.layers.base.probing import FREE_SIZES, SHORT_SIZES
from layerkit.layers.rnn import stateful_rows
from layerkit.models import ends, settings
from layerkit.models.model import Model
from layerkit.saving import archive, building, state, version_1
from layerkit.saving.budget import Budget

CustomObjects = Mapping[str, Any] | None


def pack(model: Model, prefix: str = "") -> tuple[Config, dict[str, Array]]:
    """Return a description and arrays, after making sure that `unpack` gives the model back."""
    building.require_built(model)
    try:
        with LAYER_LOCK:
            with sharing() as described:
                description = {"model": serialize(model), "compile": model.get_compile_config()}
                if changed := settings.describe(model):
                    description["settings"] = changed
            if mixed := [n for n, layer in enumerate(model.family()) if layer._is_mixed]:
                description["mixed_bfloat16"] = mixed
            content, named = state.describe(model)
            description |= content | building.describe(model)
            arrays = {prefix + name: array for name, array in named.items()}
            custom = _custom_objects(thing for _, thing in described.values())
            description = archive.decode_json(archive.encode_json(description))
            twin = unpack(description, arrays, custom, prefix=prefix)
            if custom:
                _require_same_outputs(model, twin)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise ValueError(
            f"'{model.name}' was not saved, because it could not be loaded again: {error} "
            "(save_weights needs no description of the model.)"
        ) from error
    return description, arrays


def unpack(
    description: Config,
    arrays: Mapping[str, Array],
    custom_objects: CustomObjects = None,
    compile: bool = True,
    prefix: str = "",
) -> Model:
    """Make the model that `pack` described. Call this inside `archive.blaming`."""
    _require_full_copies(description)
    arrays = {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}
    budget = Budget(sum(array.size for array in arrays.values()))
    if version_1.wrote(description):
        version_1.upgrade_objects(description)
        budget.numbers += version_1.MOST_UNSAVED_WEIGHTS
    with custom_object_scope(custom_objects), sharing(), budget.enforced(), random.isolated(0):
        model = deserialize(description["model"])
        if not isinstance(model, Model):
            raise ValueError(f"it describes a {type(model).__name__}, not a model.")
        building.restore(model, description)
        settings.restore(model, description.get("settings", {}))
        mixed = set(description.get("mixed_bfloat16", ()))
        for number, layer in enumerate(model.family()):
            layer._is_mixed = number in mixed
        if compile and description["compile"] is not None:
            arguments = deserialize(description["compile"])
            given = arguments.get("options", arguments)
            if model._is_graph:
                budget.admit_outputs(
                    model, trees.leaves([given.get("metrics"), given.get("weighted_metrics")])
                )
            model.compile(*arguments.get("args", ()), **given)
    if version_1.wrote(description):
        version_1.initialize_unsaved(model, budget.skipped_initializers)
        description, arrays = version_1.upgrade_state(model, description, arrays)
    state.restore(model, description, arrays)
    return model


def _custom_objects(things: Iterable[Any]) -> dict[str, Any]:
    """Return what `load_model` will have to be given."""
    found: dict[str, Any] = {}
    for thing in things:
        maker = thing if inspect.isfunction(thing) else type(thing)
        if maker is not thing and maker.__module__.partition(".")[0] == "layerkit":
            continue
        if maker.__name__ == "<lambda>":
            raise ValueError("it uses a lambda, which has no name. Define the function with def.")
        if found.setdefault(maker.__name__, maker) is not maker:
            raise ValueError(f"it uses two classes or functions named '{maker.__name__}'.")
    return found


def _require_full_copies(description: Config) -> None:
    """A shared object is written out at each use. Bare references could multiply without bound."""
    first: dict[Any, Config] = {}
    for level in archive.levels(description):
        for item in level:
            is_object = isinstance(item, dict) and {"class_name", "config", "id"} <= item.keys()
            if is_object and archive.encode_json(item) != archive.encode_json(
                first.setdefault(item["id"], item)
            ):
                raise ValueError(f"two different objects have the id {item['id']!r}.")


def _require_same_outputs(model: Model, twin: Model) -> None:
    """Notice a user's layer that computes with something which is neither argument nor weight."""

    def outputs(network: Model) -> list[Array]:
        try:
            return outputs_at(FREE_SIZES[0], network)
        except (ValueError, IndexError):  # as when the model was built
            return outputs_at(SHORT_SIZES[-1], network)

    def outputs_at(free_size: int, network: Model) -> list[Array]:
        generator, rows = np.random.default_rng(0), stateful_rows([model]) or 2

        def example(shape: Any, dtype: Any = None) -> Array:
            return generator.random([size or free_size for size in (rows, *shape)]).astype(dtype)

        with np.errstate(all="ignore"), random.isolated(0):
            if model._is_graph:
                return network._graph.predict([example(t.shape[1:]) for t in twin.inputs])
            if model._signature is None:
                return []
            results = network(ends.given(model._signature, example), training=False)
            return [each for each in trees.leaves(results) if each is not None]

    def agree(first: list[Array], second: list[Array]) -> bool:
        pairs = zip(first, second, strict=True)
        return all(np.allclose(a, b, rtol=1e-4, equal_nan=True) for a, b in pairs)

    # Copies, since a call may change a model. Two of them tell whether its outputs are random.
    expected = outputs(copy.deepcopy(model))
    if not agree(expected, outputs(twin)) and agree(expected, outputs(copy.deepcopy(model))):
        raise ValueError(
            "it would predict differently. Keep all that a layer computes with in its "
            "constructor's arguments or in weights, which may have trainable=False."
        )
