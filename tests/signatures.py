"""The arguments that constructors take."""

import inspect

import layerkit as lk
from layerkit.core.config import Configurable


def constructors():
    """For each class that a file can name, every argument with its default."""
    modules = lk.layers, lk.losses, lk.metrics, lk.optimizers, lk.optimizers.schedules
    found = {}
    for module in *modules, lk.initializers, lk.regularizers:
        for name, cls in vars(module).items():
            if inspect.isclass(cls) and issubclass(cls, Configurable) and name == cls.__name__:
                found[f"{cls.__module__.split('.')[1]}.{name}"] = arguments_of(cls)
    return found


def arguments_of(cls):
    """The default of each argument, also of those that `**options` passes to a base class."""
    parameters = inspect.signature(cls).parameters.values()
    named = (p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
    return {p.name: "required" if p.default is p.empty else p.default for p in named}
