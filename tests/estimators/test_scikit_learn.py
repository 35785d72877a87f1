import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from layerkit.core import random
from layerkit.estimators import NetClassifier, NetRegressor, TableEncoder


@parametrize_with_checks([TableEncoder(), NetRegressor(), NetClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_search_over_a_pipeline(sales):
    pipeline = make_pipeline(NetRegressor(n_networks=1, random_state=0))
    search = GridSearchCV(pipeline, {"netregressor__learning_rate": [0.0, 0.01]}, cv=2).fit(*sales)
    assert search.best_params_ == {"netregressor__learning_rate": 0.01}
    assert search.best_score_ > 0.9


def test_encoder_feeds_a_linear_model(sales):
    assert cross_val_score(make_pipeline(TableEncoder(), Ridge()), *sales).mean() > 0.85


def test_copies_and_threads_agree(sales):
    x, y = sales
    fitted = NetRegressor(n_networks=2, dropout=0.1, random_state=3).fit(x, y)
    with ThreadPoolExecutor(2) as pool:
        refits = list(pool.map(lambda each: each.fit(x, y), [clone(fitted), clone(fitted)]))
    for twin in pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted), *refits:
        np.testing.assert_array_equal(twin.predict(x), fitted.predict(x))
    other = clone(fitted).set_params(random_state=4).fit(x, y)
    assert (other.predict(x) != fitted.predict(x)).any()


@pytest.mark.parametrize("linear", [False, True])
def test_another_process_agrees(sales, linear):
    x, y = sales[0], sales[0]["面积"] * 2 + sales[1] / 1e4 if linear else sales[1]
    estimator = NetRegressor(n_networks=1, random_state=0)
    script = (
        "import pickle, sys; e, x, y = pickle.load(sys.stdin.buffer);"
        "pickle.dump(e.fit(x, y).predict(x), sys.stdout.buffer)"
    )
    settings = {"PYTHONHASHSEED": "7", "LAYERKIT_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps((estimator, x, y)),
        stdout=subprocess.PIPE,
        env=os.environ | settings,
        check=True,
    )
    np.testing.assert_array_equal(pickle.loads(done.stdout), estimator.fit(x, y).predict(x))
    assert estimator.slopes_.any() == linear


def test_a_seeded_fit_leaves_the_shared_generator_alone(sales):
    before = random.generator().bit_generator.state
    NetRegressor(n_networks=1, epochs=1, random_state=0).fit(*sales)
    assert random.generator().bit_generator.state == before
