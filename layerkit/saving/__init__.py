"""Writing models to files, and reading them back."""

from typing import NoReturn

from layerkit.core.config import custom_object_scope
from layerkit.saving.archive import ModelFileError
from layerkit.saving.exporting import export_onnx
from layerkit.saving.files import load_model, load_weights, save_model, save_weights

__all__ = [
    "ModelFileError",
    "custom_object_scope",
    "export_onnx",
    "load_model",
    "load_weights",
    "save_model",
    "save_weights",
]


def __getattr__(name: str) -> NoReturn:
    advice = (
        ". Constructor arguments, layers too, are saved without `get_config` and `from_config`, "
        "so leave those out. If you need them, put the layer itself in the config: `save` "
        "describes it, and `from_config` is given it remade."
    ) * (name in ("serialize_keras_object", "deserialize_keras_object"))
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'{advice}")
