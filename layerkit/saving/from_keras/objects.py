"""Finding the class and the arguments for one object that Keras described."""

import inspect
from collections.abc import Mapping
from typing import Any

from layerkit import initializers, layers, losses, metrics, optimizers, regularizers
from layerkit.core.config import Config, Configurable
from layerkit.core.errors import one_of

MODULES = {
    "keras.layers": layers,
    "keras.initializers": initializers,
    "keras.regularizers": regularizers,
    "keras.losses": losses,
    "keras.metrics": metrics,
    "keras.optimizers": optimizers,
    "keras.optimizers.schedules": optimizers.schedules,
}

# Settings that a class here may lack, each at the value with which it does nothing, as does None.
HARMLESS = {
    **dict.fromkeys(["rms_scaling", "renorm", "use_ema", "multi_label"], False),
    **dict.fromkeys(["sparse", "ragged", "optional", "normalize"], False),
    "axis": -1,
    "data_format": "channels_last",
    "num_regressors": 0,
    "summation_method": "interpolation",
}
# These change no result, or act only together with a setting above.
IRRELEVANT = {"name", "dtype", "autocast", "synchronized", "ema_momentum", "renorm_momentum"}

# Keras files these layers' weights, or records their calls, in forms that are not read.
UNREAD = {
    *("RNN", "SimpleRNN", "LSTM", "GRU", "Bidirectional"),
    *("SimpleRNNCell", "LSTMCell", "GRUCell", "StackedRNNCells"),
    *("Attention", "AdditiveAttention", "MultiHeadAttention"),
}


def label(described: Config) -> str:
    """Return how an error names an object."""
    config = described["config"]
    name = config.get("name") if isinstance(config, dict) else config
    return str(described["class_name"]) + (f" '{name}'" if name else "")


def is_from_keras(described: Config) -> bool:
    return (described.get("module") or "").partition(".")[0] == "keras"


def look_up(described: Config, custom_objects: Mapping[str, Any]) -> Any:
    """Return the user's class or function of this name, or else the built-in one."""
    kind = described["class_name"]
    if kind in ("Lambda", "__lambda__"):
        raise ValueError(f"{label(described)} is Python code, which is never run from a file.")
    name = described["config"] if kind == "function" else kind
    for key in str(described.get("registered_name")), str(name):
        if key in custom_objects:
            return custom_objects[key]
    # Keras's functions are known here by name. Until 3.16, it filed them under "builtins".
    if kind == "function" and (is_from_keras(described) or described["module"] == "builtins"):
        return name
    if not is_from_keras(described):
        raise ValueError(
            f"{label(described)} is not part of Keras. Write it for layerkit, and pass "
            f"custom_objects={{'{name}': ...}}."
        )
    if name in UNREAD:
        raise ValueError(
            f"{label(described)} cannot be read from a Keras file. Build the same model with "
            "layerkit, and give its `set_weights` the result of Keras's `get_weights`."
        )
    found = getattr(MODULES.get(described["module"]), name, None)
    if not (isinstance(found, type) and issubclass(found, Configurable)):
        raise ValueError(f"layerkit has no {label(described)} ({described['module']}).")
    return found


def supported(cls: type, described: Config) -> Config:
    """Return the settings that the class takes, if the others can be left out without effect."""
    # Keras drops or merges masks in places where layerkit carries them, so results could differ.
    if cls is layers.Masking or described["config"].get("mask_zero"):
        setting = "" if cls is layers.Masking else ", with mask_zero=True,"
        raise ValueError(
            f"{label(described)}{setting} makes a mask, and cannot be read from a Keras file. "
            "Build the same model with layerkit, and use `set_weights`."
        )
    arguments = inspect.signature(cls).parameters.values()
    taken = {each.name for each in arguments if each.kind is not each.VAR_KEYWORD}
    taken |= {"name", "trainable", "dtype"} if issubclass(cls, layers.Layer) else set()
    settings = {key: value for key, value in described["config"].items() if key in taken}
    for key, value in described["config"].items():
        if key not in taken | IRRELEVANT and value not in (None, HARMLESS.get(key)):
            shown = label(value) if isinstance(value, dict) and "config" in value else repr(value)
            raise ValueError(f"{label(described)} has {key}={shown}, which layerkit lacks.")
    return settings


def policy_name(described: Config) -> str:
    """Return the dtype that a layer computes in."""
    policy = described["config"].get("dtype") or "float32"
    name: str = policy if isinstance(policy, str) else policy["config"].get("name")
    one_of(f"{described['config'].get('name')}.dtype", name, "float32", "float64")
    return name
