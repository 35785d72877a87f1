"""Each layer's and loss's `forward` and `backward`, called directly on NumPy arrays."""

from functools import partial

import numpy as np

from benchmarks.measure import seconds_per_call
from benchmarks.report import table

ABSTRACT = ["Layer", "InputLayer", "Loss", "Crossentropy", "Wrapper"]
DERIVED = ["Lambda", "RNN", "StackedRNNCells", "FunctionLoss"]  # with no `backward` to time
RECURRENT = ["SimpleRNN", "GRU", "LSTM"]


def add_arguments(parser):
    parser.add_argument("--only", nargs="+", metavar="NAME", help="class names, such as Dense")
    parser.add_argument("--batch-size", type=int, default=64)


def cases(batch_size):
    """Yield each layer that `layers` or `losses` exports, built, with a call of `forward`."""
    import layerkit as lk

    rng = np.random.default_rng(0)

    def values(*shape):
        return rng.uniform(0.1, 0.9, (batch_size, *shape)).astype(np.float32)

    settings = {
        "Dense": [128],
        "Activation": ["gelu"],
        "Dropout": [0.2],
        "Rescaling": [0.5],
        "Reshape": [(8, 16)],
        "Embedding": [128, 16],
        "Dot": [1],
        **dict.fromkeys(RECURRENT, (16,)),
        "Bidirectional": [lk.layers.GRU(16)],
        "TimeDistributed": [lk.layers.Dense(16)],
        "RepeatVector": [8],
        "MultiHeadAttention": [2, 8],
        "Conv1D": [16, 3],
        "Conv2D": [16, 3],
        **{f"{kind}Pooling{rank}D": [2] for kind in ("Max", "Average") for rank in (1, 2)},
    }
    indices = rng.integers(128, size=(batch_size, 8))
    for module in (lk.layers, lk.losses):
        for name, kind in vars(module).items():
            is_layer = isinstance(kind, type) and issubclass(kind, lk.layers.Layer)
            if not is_layer or name != kind.__name__ or name in ABSTRACT + DERIVED:
                continue  # the second test leaves out aliases
            if name.removesuffix("Cell") in RECURRENT and name not in RECURRENT:
                continue  # timed in its layer
            if module is lk.losses:
                if issubclass(kind, lk.losses.Loss):
                    targets = indices[:, 0] if name.startswith("Sparse") else values(128)
                    yield (loss := kind()), partial(loss.forward, targets, values(128))
                continue
            x = values(*{"1D": (64, 8), "2D": (16, 16, 8)}.get(name[-2:], (128,)))
            if kind.__module__ == lk.layers.Add.__module__:  # those that merge
                x = [x, values(128)]
            elif name == "Embedding":
                x = indices
            elif name in (*RECURRENT, "Bidirectional", "TimeDistributed"):
                x = values(64, 8)
            elif name.endswith("Attention"):
                x = [values(64, 8), values(64, 8)]
            layer = kind(*settings.get(name, []))
            if name == "Normalization":
                layer.adapt(x)
            inputs = x if name == "MultiHeadAttention" else [x]
            layer(*inputs)
            yield layer, partial(layer.forward, *inputs, training=True)


def run(arguments):
    row = table("layer", "output shape", "forward µs", "backward µs")
    for layer, forward in cases(arguments.batch_size):
        name = type(layer).__name__
        if name in (arguments.only or [name]):
            dy = np.ones_like(forward())
            times = [
                seconds_per_call(call, 0.02) for call in (forward, partial(layer.backward, dy))
            ]
            row(name, dy.shape, *(time * 1e6 for time in times))
