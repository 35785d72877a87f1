"""The estimators on real tables, beside scikit-learn's boosted trees and MLP; time and memory."""

import warnings
from statistics import geometric_mean, mean

import numpy as np

from benchmarks.measure import in_new_process, seconds
from benchmarks.report import table
from benchmarks.suites.memory import peak_megabytes

PARTS = ["errors", "speed", "growth"]


def add_arguments(parser):
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tables", nargs="+", help="only these, for errors")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seed", type=int, default=100, help="that of the first split")
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])


def run(arguments):
    if "errors" in arguments.parts:
        errors(arguments.tables, range(arguments.seed, arguments.seed + arguments.splits))
    if "speed" in arguments.parts:
        speed(range(arguments.seed, arguments.seed + arguments.splits))
    if "growth" in arguments.parts:
        row = table("rows", "table MB", "seconds to fit", "peak MB", "of that, imports", "R²")
        for rows in arguments.rows:
            row(f"{rows:,}", *in_new_process(growth, rows))


def errors(names, seeds):
    from benchmarks import real_tables as real

    warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
    groups = {"tuned on": real.TUNED_ON, "unseen": real.UNSEEN, "almost linear": real.ALMOST_LINEAR}
    row = table("table", "group", "rows", "error", "layerkit", "trees", "MLP", "÷ trees", "÷ MLP")
    ratios = {}
    for group, tables in groups.items():
        for name, each in tables.items():
            if names and name not in names:
                continue
            x, y = each.load()
            ours, *peers = (
                mean(each.held_out_error(make, x, y, seed) for seed in seeds)
                for make in (real.layerkit, real.trees, real.mlp)
            )
            ratio = [ours / peer for peer in peers]
            measure = "log loss" if each.classes else "RMSE"
            row(name, group, f"{len(y):,}", measure, ours, *peers, *(f"{r:.3f}" for r in ratio))
            for key in [group] if tables is real.ALMOST_LINEAR else [group, "tuned on or unseen"]:
                ratios.setdefault(key, []).append(ratio)
    row = table("geometric mean of", "tables", "÷ trees", "÷ MLP", "worst ÷ trees")
    for group, listed in ratios.items():
        to_trees, to_mlp = zip(*listed, strict=True)
        row(group, len(listed), geometric_mean(to_trees), geometric_mean(to_mlp), max(to_trees))


def speed(seeds):
    row = table("California split", "ensemble, s", "one MLP, s", "ratio")
    for seed in seeds:
        ours, peer = (in_new_process(time_california, name, seed) for name in ("layerkit", "mlp"))
        row(seed, ours, peer, ours / peer)


def time_california(name, seed):
    """A process's first fit, so preprocessing and compiling count."""
    from benchmarks import real_tables as real

    california = real.TUNED_ON["california"]
    x, _, y, _ = california.split(*california.load(), seed)
    return seconds(getattr(real, name)(california, seed).fit, x, y)


def growth(rows):
    """Fit a made-up table of 12 numbers, two categories and a date."""
    import pandas as pd

    from layerkit.estimators import NetRegressor

    imports, generator, count = peak_megabytes(), np.random.default_rng(0), rows + 10_000
    x = pd.DataFrame({f"n{index}": generator.normal(size=count) for index in range(12)})
    for name, labels in ("shop", 30), ("kind", 5):
        x[name] = pd.Series([f"{name} {n}" for n in range(labels)]).array.take(
            generator.integers(labels, size=count)
        )
    x["day"] = np.datetime64("2020-01-01") + generator.integers(1000, size=count)
    y = x.n0 * x.n1 + np.sin(2 * x.n2) + (x.kind == "kind 0") + generator.normal(0, 0.3, count)
    estimator = NetRegressor(random_state=0)
    elapsed = seconds(estimator.fit, x[:rows], y[:rows])
    size = float(x.memory_usage(deep=True).sum() / 1e6)
    return size, elapsed, peak_megabytes(), imports, estimator.score(x[rows:], y[rows:])
