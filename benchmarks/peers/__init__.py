"""Each library's way to train a workload. A peer is imported only in the process that times it."""

from importlib import import_module
from importlib.util import find_spec

# name: (module here, class, packages that it needs)
PEERS = {
    "layerkit": ("keras_style", "LayerkitTrainer", []),
    "layerkit-numpy": ("keras_style", "NumpyEngineTrainer", []),
    "jax": ("jax_scan", "JaxTrainer", ["jax", "optax"]),
    "torch": ("pytorch", "TorchTrainer", ["torch"]),
    "torch-compile": ("pytorch", "CompiledTorchTrainer", ["torch"]),
    "keras": ("keras_style", "KerasTrainer", ["keras", "jax"]),
    "sklearn": ("scikit_learn", "SklearnTrainer", ["sklearn"]),
}


class Trainer:
    """A new model for a workload, and its training data.

    Subclasses add `fit(epochs)`, which shuffles for each epoch and returns when the work is done,
    and `predict(x)`.
    """

    # Keyword arguments for each way to run this peer. The fastest on a workload is reported.
    forms = ({},)

    def __init__(self, workload, x, y):
        self.workload, self.x, self.y = workload, x, y

    @classmethod
    def forms_for(cls, workload):
        return cls.forms

    def compile(self):
        """Do now any compiling that `fit` would start with."""

    def remark(self):
        """Anything that a reader of the timing should know."""
        return ""


def trainer_class(peer):
    module, name, _ = PEERS[peer]
    return getattr(import_module(f"{__name__}.{module}"), name)


def is_installed(peer, packages=None):
    """Say so if it is not."""
    missing = [package for package in packages or PEERS[peer][2] if find_spec(package) is None]
    if missing:
        print(f"Skipping {peer}: {' and '.join(missing)} not installed.")
    return not missing
