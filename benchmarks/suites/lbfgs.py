"""The time that `LBFGS` takes to reach the loss at which scikit-learn's L-BFGS ends."""

import os
import warnings
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds
from benchmarks.report import table

# The hidden layers, their activation, and scikit-learn's `max_iter`
JOBS = {
    "diabetes": ((100,), "relu", 200),
    "wine": ((32, 32), "tanh", 1000),
    "digits": ((100,), "relu", 200),
    "california": ((100,), "relu", 200),
    "surface": ((50, 50), "tanh", 1000),
}
ALPHA = 1e-4


def add_arguments(parser):
    add_workloads(parser, JOBS)
    parser.add_argument("--seeds", type=int, default=3)


def data_for(name):
    from sklearn import datasets

    from layerkit.tables import read_table

    if name == "surface":
        x = np.random.default_rng(0).uniform(-2, 2, (2000, 2))
        y = np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1])
    elif name in ("wine", "california"):
        file = "winequality-red.csv" if name == "wine" else "california_housing.csv"
        frame = read_table(Path(os.environ["LAYERKIT_TEST_DATA"], "tables", file))
        values = frame.select_dtypes("number").dropna().to_numpy(float)
        x, y = values[:, :-1], values[:, -1]
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
    return x, y if name == "digits" else (y - y.mean()) / y.std()


def scikit_learn(name, seed, dtype, threads):
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from threadpoolctl import threadpool_limits

    (x, y), (hidden, activation, most) = data_for(name), JOBS[name]
    kind = MLPClassifier if name == "digits" else MLPRegressor
    options = {"solver": "lbfgs", "alpha": ALPHA, "max_iter": most, "random_state": seed}
    model = kind(hidden_layer_sizes=hidden, activation=activation, **options)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(threads):
        taken = seconds(model.fit, x.astype(dtype), y if name == "digits" else y.astype(dtype))
    return taken, model.n_iter_, model.loss_


def layerkit(name, seed, epochs):
    """Return the time of `fit`, with its compiling, and each iteration's loss."""
    import layerkit as lk

    (x, y), (hidden, activation, _) = data_for(name), JOBS[name]
    lk.utils.set_random_seed(seed)
    options = {"kernel_regularizer": lk.regularizers.L2(ALPHA / 2 / len(x))}
    stack = [lk.layers.Dense(width, activation, **options) for width in hidden]
    last = lk.layers.Dense(*(10, "softmax") if name == "digits" else (1,), **options)
    model = lk.Sequential([lk.Input(x.shape[1:]), *stack, last])
    loss = "sparse_categorical_crossentropy" if name == "digits" else "mse"
    model.compile("lbfgs", loss, loss_weights=1 if name == "digits" else 0.5)
    taken = seconds(model.fit, x.astype(np.float32), y, epochs=epochs, verbose=0)
    return taken, model.history.history["loss"]


def compare(name, seed):
    forms = product(("float32", "float64"), (None, 1))  # NumPy's and SciPy's threads can collide
    runs = (in_new_process(scikit_learn, name, seed, *form) for form in forms)
    theirs, iterations, target = min(runs)
    _, losses = in_new_process(layerkit, name, seed, 5 * max(iterations, 100))
    if losses[-1] > target:
        return theirs, iterations, target, np.inf, np.inf, np.inf
    needed = 1 + int(np.argmax(np.array(losses) <= target))
    ours, again = in_new_process(layerkit, name, seed, needed)
    if again[-1] > target:  # `auto` changed engines at another iteration
        ours = np.inf
    return theirs, iterations, target, ours, needed, ours / theirs


def run(arguments):
    headings = "scikit-learn s", "iterations", "final loss", "layerkit s", "iterations", "share"
    row = table("workload", "seed", *headings)
    for name in arguments.workloads:
        for seed in range(arguments.seeds):
            row(name, seed, *compare(name, seed))
