"""Training from a file four times a cap on the heap (Linux only), and from streams."""

import itertools
import math
import tempfile
from pathlib import Path

import numpy as np

import layerkit as lk
from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds, seconds_each
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.workloads import STANDARD

MAPPED = STANDARD["mnist"]
ROWS_PER_WRITE = 2**14


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tiny", "tabular", "mnist"])
    parser.add_argument("--cap", type=int, default=400, help="megabytes of heap")


def write_files(folder, size):
    x, y = MAPPED.data(ROWS_PER_WRITE)
    pieces = math.ceil(size / x.nbytes)
    shape = (pieces * len(x), *x.shape[1:])
    file = np.lib.format.open_memmap(folder / "x.npy", "w+", x.dtype, shape)
    file.reshape(pieces, *x.shape)[...] = x
    file.flush()
    np.save(folder / "y.npy", np.concatenate([y] * pieces))


def epoch_from_files(folder, cap):
    """Map the files under a cap or, without one, read them into memory."""
    if cap:
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        try:
            np.load(folder / "x.npy")
        except MemoryError:
            pass
        else:
            raise SystemExit("This system does not enforce the cap.")
    x, y = (np.load(folder / f"{name}.npy", "r" if cap else None) for name in "xy")
    model = build_model(MAPPED, engine="native")
    model.fit(x[:1024], y[:1024], MAPPED.batch_size, verbose=0)
    best = min(seconds(model.fit, x, y, MAPPED.batch_size, verbose=0) for _ in range(2))
    return best, model.history.history["loss"][0]


class Slices(lk.utils.PyDataset):
    def __init__(self, x, y, size):
        super().__init__()
        self.x, self.y, self.size = x, y, size

    def __len__(self):
        return len(self.x) // self.size

    def __getitem__(self, index):
        rows = slice(index * self.size, (index + 1) * self.size)
        return self.x[rows], self.y[rows]


def step_microseconds(workload):
    """From arrays, a generator, a PyDataset, and a loop over `train_on_batch`."""
    x, y = workload.data()
    dataset, model = Slices(x, y, workload.batch_size), build_model(workload, engine="native")
    endless = (dataset[index] for index in itertools.cycle(range(len(dataset))))

    def one_by_one(epochs):
        for batch in itertools.islice(endless, epochs * len(dataset)):
            model.train_on_batch(*batch)

    ways = [
        lambda epochs: model.fit(x, y, workload.batch_size, epochs, 0),
        lambda epochs: model.fit(endless, epochs=epochs, verbose=0, steps_per_epoch=len(dataset)),
        lambda epochs: model.fit(dataset, epochs=epochs, verbose=0),
        one_by_one,
    ]
    for way in ways:
        way(1)
    return [1e6 * seconds_each(way, 0.3) / len(dataset) for way in ways]


def run(arguments):
    cap = arguments.cap * 10**6
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, 4 * cap)
        size = (folder / "x.npy").stat().st_size / 1e6
        loaded, mapped = (in_new_process(epoch_from_files, folder, limit) for limit in (0, cap))
    row = table("data", "file MB", "heap cap MB", "s an epoch", "÷ in memory", "loss")
    row("in memory", size, "none", loaded[0], 1.0, loaded[1])
    row("memory-mapped", size, arguments.cap, mapped[0], mapped[0] / loaded[0], mapped[1])

    row = table("workload", "arrays µs", "generator µs", "PyDataset µs", "train_on_batch µs")
    for name in arguments.workloads:
        row(name, *in_new_process(step_microseconds, STANDARD[name]))
