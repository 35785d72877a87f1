"""A random search on a local Dask cluster of one worker process, and of two."""

import numpy as np

import layerkit as lk
from benchmarks.measure import seconds
from benchmarks.report import table
from benchmarks.workloads import STANDARD


def add_arguments(parser):
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--splits", type=int, default=1, help="fits for each candidate")


def time_search(workers, candidates, rows, splits):
    """Counts the workers' imports and compiling, but not starting the cluster."""
    from distributed import Client, LocalCluster
    from sklearn.model_selection import RandomizedSearchCV, ShuffleSplit

    choices = {
        "hidden_units": [(32,), (64, 64)],
        "learning_rate": np.geomspace(1e-4, 0.1, 1000),
    }
    estimator = lk.estimators.NetRegressor(random_state=0)
    held_out = ShuffleSplit(splits, test_size=0.2, random_state=0)
    search = RandomizedSearchCV(
        estimator, choices, n_iter=candidates, cv=held_out, refit=False, random_state=0
    )
    x, y = STANDARD["tabular"].data(rows)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client, lk.utils.on_dask(client):
        return seconds(search.fit, x, y.ravel()), search.cv_results_["mean_test_score"]


def run(arguments):
    row = table("workers", "seconds", "speed-up", "best R²", "same scores")
    first = None
    for workers in 1, 2:
        elapsed, scores = time_search(
            workers, arguments.candidates, arguments.rows, arguments.splits
        )
        first = first or (elapsed, scores)
        same = np.array_equal(scores, first[1])
        row(workers, elapsed, first[0] / elapsed, float(scores.max()), same)
