"""A fitted estimator as one data-only .lk file, and back."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from layerkit.core import random
from layerkit.core.config import deserialize, serialize
from layerkit.estimators.base import NetEstimator
from layerkit.estimators.classifier import NetClassifier
from layerkit.estimators.encoder import TableEncoder
from layerkit.estimators.regressor import NetRegressor
from layerkit.models import Model
from layerkit.saving import archive, packing
from layerkit.saving.atomic import FilePath
from layerkit.saving.budget import Budget

_KIND = "estimator"
_TASKS: dict[str, type[NetEstimator]] = {
    "regression": NetRegressor,
    "classification": NetClassifier,
}


def save(estimator: NetEstimator, path: FilePath, metadata: Mapping[str, Any]) -> None:
    """See `NetEstimator.save`."""
    models = list(estimator.networks_)
    if estimator.model is not None:
        # A function cannot be stored, but the untrained network that it makes can.
        with random.isolated(0):
            models.append(estimator._users_network(len(estimator.encoder_.get_feature_names_out())))
    packed = [packing.pack(model, f"{index}/") for index, model in enumerate(models)]
    parameters = estimator.get_params(deep=False) | {"model": None}
    if not isinstance(estimator.random_state, Integral):
        parameters["random_state"] = None
    if estimator.column_roles is not None:
        parameters["column_roles"] = {str(k): v for k, v in estimator.column_roles.items()}
    content = {
        "task": next(task for task, kind in _TASKS.items() if isinstance(estimator, kind)),
        "parameters": serialize(parameters),
        "metadata": dict(metadata),
        "encoder": estimator.encoder_.get_state(),
        "plain_inputs": estimator.plain_inputs_,
        "targets": estimator._target_state(),
        "histories": estimator.histories_,
        "models": [description for description, _ in packed],
    }
    arrays = {name: array for _, named in packed for name, array in named.items()}
    archive.write(path, archive.Archive(_KIND, content, arrays))


def load(path: FilePath, custom_objects: packing.CustomObjects = None) -> Any:
    """Read a `NetRegressor` or a `NetClassifier`. Nothing in the file is run or unpickled.

    Args:
        custom_objects: Your own layers, losses and functions, by name.

    Raises:
        ModelFileError: If the file is damaged, or holds something else.
    """
    saved = archive.read(path, _KIND)
    content = saved.content
    with archive.blaming(path):
        with Budget(sum(array.size for array in saved.arrays.values())).enforced():
            parameters = deserialize(content["parameters"], custom_objects)
        estimator = _TASKS[content["task"]](**parameters)
        models: list[Model] = [
            packing.unpack(description, saved.arrays, custom_objects, prefix=f"{index}/")
            for index, description in enumerate(content["models"])
        ]
        count = len(content["histories"])
        estimator.networks_, estimator.histories_ = models[:count], content["histories"]
        estimator.model = models[count] if len(models) > count else None
        estimator.encoder_ = TableEncoder(estimator.column_roles).set_state(content["encoder"])
        estimator.plain_inputs_ = bool(content["plain_inputs"])
        estimator.metadata_ = dict(content["metadata"])
        estimator._set_target_state(content["targets"])
        if not estimator.networks_:
            raise ValueError("it holds no network.")
        for network in estimator.networks_:
            if network.recipe and network.recipe.engine == "native":
                network.compile()  # This machine may have no compiler.
            estimator._check_outputs([tensor.shape[1:] for tensor in network.outputs])
    return estimator
