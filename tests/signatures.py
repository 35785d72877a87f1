"""The arguments that constructors take."""

import inspect

import layerkit as lk
from layerkit.config import Configurable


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
    arguments = {}
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *own = inspect.signature(base.__init__).parameters.values()
            for p in own:
                if p.kind is not p.VAR_KEYWORD:
                    arguments.setdefault(p.name, "required" if p.default is p.empty else p.default)
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                break
    return arguments
