"""A first `fit` of two batches under engine="native": deep networks, and wide windows."""

import numpy as np

from benchmarks.measure import in_new_process, seconds
from benchmarks.report import table

NETWORKS = {
    "100 Dense": lambda layers: [layers.Dense(16, "relu") for _ in range(100)],
    "1,000 Dense": lambda layers: [layers.Dense(16, "relu") for _ in range(1000)],
    "MaxPooling1D(800)": lambda layers: [layers.Conv1D(4, 3), layers.MaxPooling1D(800)],
    "Conv1D(8, 1024)": lambda layers: [layers.Conv1D(4, 3), layers.Conv1D(8, 1024)],
}


def add_arguments(parser):
    pass


def time_first_fit(name):
    import layerkit as lk

    shape, end = (16,) if "Dense" in name else (2000, 2), [lk.layers.Flatten(), lk.layers.Dense(1)]
    model = lk.Sequential([lk.Input(shape), *NETWORKS[name](lk.layers), *end])
    model.compile("adam", "mse", engine="native")
    x = np.random.default_rng(0).random((64, *shape), np.float32)
    return seconds(model.fit, x, np.zeros(64, np.float32), verbose=0)


def run(arguments):
    row = table("network".ljust(18), "seconds")
    for name in NETWORKS:
        row(name, in_new_process(time_first_fit, name))
