"""Files that hold one model, or only its weights."""

from layerkit.callbacks.past import Past
from layerkit.models.model import Model
from layerkit.saving import archive, building, from_keras, packing, state, version_1
from layerkit.saving.atomic import FilePath


def save_model(model: Model, filepath: FilePath) -> None:
    """Write the architecture, the weights and all that training needs to carry on.

    Raises:
        ValueError: If the model could not be loaded again. An earlier file is then left as it is.
    """
    archive.write(filepath, archive.Archive("model", *packing.pack(model)))


def load_model(
    filepath: FilePath, custom_objects: packing.CustomObjects = None, compile: bool = True
) -> Model:
    """Read a model that layerkit or Keras 3 saved. Nothing in it is run, unpickled or imported.

    Args:
        custom_objects: Your own classes and functions, by name.
        compile: Whether to restore the loss, the metrics, and the optimizer with its state.

    Raises:
        ModelFileError: If the file is damaged, is of another kind, or is past a limit.
    """
    if from_keras.is_keras_file(filepath):
        return from_keras.load(filepath, custom_objects, compile)
    saved = archive.read(filepath, "model")
    with archive.blaming(filepath):
        return packing.unpack(saved.content, saved.arrays, custom_objects, compile)


def save_weights(model: Model, filepath: FilePath) -> None:
    """Write the weights and all that training needs to carry on, but no architecture."""
    building.require_built(model)
    archive.write(filepath, archive.Archive("weights", *state.describe(model)))


def load_weights(model: Model, filepath: FilePath) -> None:
    """Take every weight from a file of either kind or, if one does not fit, none."""
    building.require_built(model)
    saved = archive.read(filepath, "weights", "model")
    content, arrays = saved.content, saved.arrays
    with archive.blaming(filepath):
        if version_1.wrote(content):
            content, arrays = version_1.upgrade_state(model, content, arrays)
        state.take_weights(model, content, arrays)


def past_in(filepath: FilePath) -> Past:
    """Return the logs that a file of either kind has of its training."""
    content = archive.read(filepath, "weights", "model").content
    with archive.blaming(filepath):
        return Past() if version_1.wrote(content) else Past.from_json(content["state"]["past"])
