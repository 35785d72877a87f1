"""Code that runs during training."""

from layerkit.callbacks.callback import Callback, CallbackList, LambdaCallback
from layerkit.callbacks.history import History
from layerkit.callbacks.monitors import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau
from layerkit.callbacks.per_epoch import CSVLogger, LearningRateScheduler

__all__ = [
    "CSVLogger",
    "Callback",
    "CallbackList",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
]
