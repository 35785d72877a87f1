"""The autoencoder, the adversarial pair and the physics-informed network of docs/examples."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.comparison import add_workloads, matrix_product_ceiling
from benchmarks.measure import in_new_process, seconds, seconds_each
from benchmarks.peers import is_installed
from benchmarks.report import table


class Job(NamedTuple):
    batch_size: int
    multiplications: int  # for one row, in the matrix products that a step cannot do without
    jax_forms: tuple[dict, ...]


_FORMS = {}, {"gather_first": True}, {"unroll": 4}
_DRAWING = (*_FORMS, {"generator": "rbg"})
_MAKER, _JUDGE = 32 * 128 + 128 * 784, 784 * 128 + 128
JOBS = {
    "autoencoder": Job(100, 3 * 256 * (784 + 32 + 16 + 784) - 784 * 256, _DRAWING),
    "adversaries": Job(50, 4 * _MAKER - 32 * 128 + 6 * _JUDGE, _DRAWING),
    "oscillator": Job(128, 9 * 32 * 32, (*_FORMS, *(f | {"forward_mode": True} for f in _FORMS))),
}


def add_arguments(parser):
    add_workloads(parser, JOBS)


def data_for(name):
    import layerkit as lk

    if name == "oscillator":
        return np.linspace(0, 1, 16_384, dtype=np.float32)[:, None]
    (images, _), _ = lk.datasets.mnist.load_data(Path(os.environ["LAYERKIT_TEST_DATA"], "mnist"))
    return images[:20_000].reshape(-1, 784) / np.float32(255)


def layerkit_trainer(name, data, batch_size):
    import layerkit as lk

    sys.path.append(str(Path(__file__).parents[2] / "docs" / "examples"))
    import own_steps

    lk.utils.set_random_seed(0)
    model = getattr(own_steps, name.title())()
    pair = [lk.optimizers.Adam(5e-4, beta_1=0.5) for _ in range(2)]
    model.compile(*pair if name == "adversaries" else ["adam"])

    def fit(epochs):
        history = model.fit(data, batch_size=batch_size, epochs=epochs, verbose=0).history
        return next(iter(history.values()))[-1]

    return fit


def time_steps(name, form):
    """Return a step's time, the time of the first three epochs, and the loss in the third."""
    data, size, losses = data_for(name), JOBS[name].batch_size, []
    if form is None:
        fit = layerkit_trainer(name, data, size)
    else:
        fit = import_module("benchmarks.peers.jax_steps").trainer(name, data, size, **form)
    first = seconds(lambda: losses.append(fit(3)))
    return seconds_each(fit, 0.6) / (len(data) // size), first, losses[0]


def run(arguments):
    ceiling = in_new_process(matrix_product_ceiling)
    print(f"Matrix-product ceiling: {ceiling / 1e9:.0f} GFLOP/s")
    headings = "µs a step", "÷ layerkit", "of ceiling", "first 3 epochs, s", "their loss", "form"
    row = table("workload", "library", *headings)
    for name in arguments.workloads:
        job, ours = JOBS[name], in_new_process(time_steps, name, None)
        forms = job.jax_forms if is_installed("jax") else ()
        theirs = [("jax", *in_new_process(time_steps, name, form), form) for form in forms]
        fastest = sorted(theirs, key=lambda result: result[1])[:1]
        for library, step, first, loss, form in ("layerkit", *ours, ""), *fastest:
            share = 2 * job.batch_size * job.multiplications / step / ceiling
            row(name, library, step * 1e6, step / ours[0], f"{share:.0%}", first, loss, form)
