"""A step's time and the peak memory, as an embedding's table grows."""

from dataclasses import replace

from benchmarks.measure import in_new_process, seconds_each
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.suites.memory import peak_megabytes
from benchmarks.workloads import LARGE

OPTIMIZERS = {
    "SGD": ("SGD", {}),
    "Adagrad": ("Adagrad", {}),
    "lazy Adam": ("Adam", {"lazy": True}),
    "Adam": ("Adam", {}),
}


def add_arguments(parser):
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])


def measure(optimizer, rows):
    import layerkit as lk

    workload, (name, options) = replace(LARGE["ratings"], vocabulary=rows), OPTIMIZERS[optimizer]
    (x, y), model = workload.data(), build_model(workload)
    model.optimizer = getattr(lk.optimizers, name)(**options)

    def fit(epochs):
        model.fit(x, y, workload.batch_size, epochs, verbose=0)

    fit(1)
    return seconds_each(fit, 0.3, repeats=2) / workload.steps, peak_megabytes()


def run(arguments):
    print(LARGE["ratings"])
    row = table("optimizer", "rows", "µs a step", "peak MB")
    for optimizer in OPTIMIZERS:
        for rows in arguments.rows:
            step, peak = in_new_process(measure, optimizer, rows)
            row(optimizer, f"{rows:,}", step * 1e6, peak)
