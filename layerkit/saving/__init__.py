"""Writing models to files, and reading them back."""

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
