"""Searches on a real cluster of worker processes, all on the loopback address."""

import os
import pickle
from contextlib import suppress
from functools import partial
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import layerkit as lk
from layerkit.compiler.runtime.threads import thread_count
from layerkit.estimators import NetRegressor

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"size": RNG.normal(size=600), "city": RNG.choice(["Oslo", "Lima"], 600)})
PRICE = TABLE["size"] ** 2 + (TABLE["city"] == "Oslo")
SMALL = NetRegressor((8,), n_networks=1, epochs=3, random_state=0)


@pytest.fixture(scope="module")
def client():
    # A cluster writes its workers' thread limits into this process's environment.
    with mock.patch.dict(os.environ):
        os.environ.pop("LAYERKIT_NUM_THREADS", None)
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # any free port
        )
        with cluster, Client(cluster) as client:
            yield client


def score_or_die(last_words, estimator, table, price):
    """The first worker to get half way through the table kills itself."""
    if table.index[0] >= len(TABLE) // 2:
        with suppress(FileExistsError):
            with last_words.open("x") as file:
                file.write(str(os.getpid()))
            psutil.Process().kill()
    return estimator.score(table, price)


def test_workers_use_one_thread_each(client):
    assert list(client.run(thread_count).values()) == [1, 1]


def test_a_search_equals_a_serial_one(client):
    def search():
        grid = {"learning_rate": [0.001, 0.01, 0.1], "weight_decay": [0, 0.1]}
        return GridSearchCV(SMALL, grid, cv=2).fit(TABLE, PRICE)

    with lk.utils.on_dask(client):
        spread = search()
    serial = search()
    scores = spread.cv_results_["mean_test_score"]
    assert len(set(scores)) == 6
    np.testing.assert_array_equal(scores, serial.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(spread.predict(TABLE), serial.predict(TABLE))


def train(model, x, y):
    model.fit(x, y, epochs=2, verbose=0)
    return model


def test_a_model_that_has_compiled_travels_without_its_machine_code(client, engine):
    x, y = TABLE[["size"]].to_numpy(), PRICE.to_numpy()
    model = lk.Sequential([lk.Input((1,)), lk.layers.Dense(4, "tanh"), lk.layers.Dense(1)])
    model.compile("adam", "mse", engine=engine)
    train(model, x, y).predict(x)
    assert b"layerkit.compiler" not in pickle.dumps(model)
    with lk.utils.on_dask(client):
        (there,) = joblib.Parallel()([joblib.delayed(train)(model, x, y)])
    assert there is not model
    assert there.engine == engine
    np.testing.assert_equal(there.get_weights(), train(model, x, y).get_weights())


def test_a_killed_worker_changes_no_result(client, tmp_path):
    # Each fold's row numbers go to one worker only, which plain joblib cannot recover from.
    last_words = tmp_path / "last words"
    workers = client.run(os.getpid).values()
    scoring = partial(score_or_die, last_words)
    with lk.utils.on_dask(client):
        scores = cross_val_score(SMALL, TABLE, PRICE, cv=KFold(12), scoring=scoring)
    assert int(last_words.read_text()) in workers
    assert int(last_words.read_text()) not in client.run(os.getpid).values()
    np.testing.assert_array_equal(scores, cross_val_score(SMALL, TABLE, PRICE, cv=KFold(12)))


def test_a_lone_worker_still_gets_the_work(client):
    client.wait_for_workers(2, timeout=60)
    client.retire_workers(list(client.nthreads())[:1], close_workers=True)
    (worker,) = client.run(os.getpid).values()
    with lk.utils.on_dask(client):
        assert joblib.Parallel()([joblib.delayed(os.getpid)()]) == [worker]
