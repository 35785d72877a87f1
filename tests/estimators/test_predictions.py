import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

import layerkit as lk
from layerkit.compiler.runtime import jit
from layerkit.engines import accounts
from layerkit.estimators import NetClassifier, NetRegressor, features, load, rows
from layerkit.estimators.network import Bins
from layerkit.estimators.recipe import Schedule, equal_batches
from layerkit.tables import read_table


@pytest.fixture(scope="module")
def regressor(sales):
    x, y = sales
    return NetRegressor(random_state=0).fit(x[:400], y[:400])


def test_a_raw_table_is_learned_and_left_unchanged(sales, regressor):
    x, y = sales
    before = x.copy()
    assert regressor.score(x[400:], y[400:]) > 0.97
    pd.testing.assert_frame_equal(x, before)
    assert list(regressor.column_roles_.values()) == [
        *["left out: identifier"] * 2,
        *["number", "category", "date", "left out: constant", "number"],
    ]
    assert [set(history) for history in regressor.histories_] == [{"loss", "val_loss"}] * 5


def test_rounding_does_not_wait_for_compiling_to_pay(sales, tmp_path, monkeypatch):
    monkeypatch.setitem(accounts.TERMS, "prediction", (0.0, 0.0))  # As for a large network.
    x, y = sales
    fitted = NetRegressor((256, 256), n_networks=1, epochs=2, random_state=0).fit(x, y)
    fitted.save(tmp_path / "model.lk")
    expected = fitted.predict(x)
    for estimator in fitted, load(tmp_path / "model.lk"):
        for count in [1, 7, len(x)] * 50:
            np.testing.assert_array_equal(estimator.predict(x[:count]), expected[:count])


def test_a_machine_without_the_compiler_predicts(sales, regressor, tmp_path, monkeypatch):
    expected = regressor.predict(sales[0])
    regressor.save(tmp_path / "model.lk")
    monkeypatch.setattr(jit, "why_unavailable", lambda: "llvmlite is missing")
    for estimator in load(tmp_path / "model.lk"), pickle.loads(pickle.dumps(regressor)):
        np.testing.assert_allclose(estimator.predict(sales[0]), expected, rtol=1e-5)
        assert estimator.networks_[0].engine == "numpy"


def test_a_row_is_predicted_the_same_alone(sales, regressor):
    assert regressor.predict(sales[0][300:301])[0] == regressor.predict(sales[0])[300]


@pytest.mark.parametrize(
    "cells",
    [
        {"面积": None},
        {"面积": 1e30},
        {"noise": -9999},
        {"city": "Atlantis"},
        {"sold": "2999-01-01"},
    ],
)
def test_strange_cells_give_sane_predictions(sales, regressor, cells):
    x, y = sales
    predictions = regressor.predict(x.assign(**cells))
    assert y.min() <= predictions.min() < predictions.max() <= y.max()


def test_a_trend_is_followed_into_the_future():
    generator, months = np.random.default_rng(0), pd.date_range("2010", periods=92, freq="MS")
    x = pd.DataFrame({"month": months, "noise": generator.normal(size=92)})
    y = 100 + 5 * np.arange(92) + generator.normal(0, 4, 92)
    predictions = NetRegressor(random_state=0).fit(x[:70], y[:70]).predict(x[70:])
    assert root_mean_squared_error(y[70:], predictions) < 12  # the last value would be off by 65


@pytest.mark.parametrize(
    "disguise", [lambda x: np.exp(6 * x), lambda x: np.where(x > 1.5, -1e9, x)]
)
def test_skew_and_sentinels_hide_nothing(disguise):
    x = np.random.default_rng(0).uniform(-2, 2, (1000, 1))
    y = np.sin(2 * np.minimum(x[:, 0], 1.5))
    fitted = NetRegressor(n_networks=1, random_state=0).fit(disguise(x[:800]), y[:800])
    assert fitted.score(disguise(x[800:]), y[800:]) > 0.97


def test_several_targets_keep_their_units(sales):
    x, y = sales
    targets = pd.DataFrame({"price": y, "tiny": x["面积"] * 1e-9, "same": 4.0})
    predictions = NetRegressor(random_state=0).fit(x, targets).predict(x)
    assert r2_score(targets.iloc[:, :2], predictions[:, :2], multioutput="raw_values").min() > 0.97
    np.testing.assert_allclose(predictions[:, 2], 4)


def test_string_labels_with_classes_of_one_and_two_rows(sales):
    x, y = sales
    labels = np.where(y > y.median(), "dear", "cheap").astype(object)
    labels[:3] = "once", "twice", "twice"
    fitted = NetClassifier(random_state=0).fit(x[:92], pd.Series(labels[:92]))
    assert list(fitted.classes_) == ["cheap", "dear", "once", "twice"]
    assert fitted.score(x[92:], labels[92:]) > 0.8
    np.testing.assert_allclose(fitted.predict_proba(x).sum(axis=1), 1)


def test_several_targets_of_classes(sales):
    x, _ = sales
    labels = pd.DataFrame({"city": x.city, "size": np.where(x["面积"] > 99, "large", "small")})
    fitted = NetClassifier(n_networks=1, random_state=0).fit(x, labels)
    assert (fitted.predict(x) == labels).mean().min() > 0.95
    assert [each.shape for each in fitted.predict_proba(x)] == [(500, 3), (500, 2)]


def test_a_table_of_few_distinct_rows():
    x = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 50, axis=0)
    assert (
        NetClassifier(random_state=0).fit(x, x.sum(axis=1) == 1).score(x, x.sum(axis=1) == 1) == 1
    )


def test_with_nothing_to_learn_from_the_mean_is_predicted():
    y = np.random.default_rng(0).normal(50, 1, 100)
    predictions = NetRegressor(random_state=0).fit(np.ones((100, 2)), y).predict([[1, 5]])
    np.testing.assert_allclose(predictions, y.mean(), atol=0.2)


def test_weights_decide_between_rows_that_disagree():
    x, y = np.random.default_rng(0).normal(size=(600, 1)), np.arange(600) % 2
    weights = np.where(y, 9e6, 1e6)
    classifier = NetClassifier(random_state=0).fit(x, y, weights)
    assert classifier.predict_proba(x)[:, 1].mean() == pytest.approx(0.9, abs=0.04)
    regressor = NetRegressor(random_state=0).fit(x, y, weights)
    assert regressor.predict(x).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "message"),
    [
        (NetRegressor(), [1, np.nan, 3], None, "y contains NaN"),
        (NetRegressor(), [1, 2], None, "X has 3 rows, but y has 2"),
        (NetRegressor(), [1, 2, 3], [1, -1, 1], "-1.0 in row 1"),
        (NetRegressor(hidden_units=8), [1, 2, 3], None, r"such as \(8,\)"),
        (NetRegressor(n_networks=0), [1, 2, 3], None, "`n_networks` must be"),
        (NetClassifier(), ["a", None, "b"], None, "missing .* in row 1"),
        (NetClassifier(), ["a", "a", "a"], None, "only one class, 'a'"),
        (NetClassifier(), [0.5, 1.5, 2], None, "use NetRegressor"),
    ],
)
def test_bad_input(estimator, y, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit([[1], [2], [4]], y, weights)


def test_a_failed_fit_keeps_the_earlier_one(sales, regressor):
    x, y = sales
    before = regressor.predict(x)
    with pytest.raises(ValueError, match="infinity"):
        regressor.fit(x.assign(noise=np.where(x.row == 3, np.inf, 1)), y.to_frame())
    np.testing.assert_array_equal(regressor.predict(x), before)


def test_only_a_verbose_fit_prints(sales, capsys):
    NetRegressor(n_networks=2, epochs=3).fit(*sales)
    assert capsys.readouterr() == ("", "")
    NetRegressor(n_networks=2, epochs=3, verbose=1).fit(*sales)
    assert "Network 2/2 - best epoch" in capsys.readouterr().err


def test_folds_are_disjoint_equal_and_stratified():
    labels = np.arange(103) < 20
    masks = np.array(rows.held_out(labels, 5, np.random.default_rng(0)))
    assert masks.sum(axis=0).max() == 1
    assert set(masks.sum(axis=1)) == {20}
    assert set(masks[:, labels].sum(axis=1)) <= {3, 4}


def test_work_grows_no_faster_than_the_rows():
    small, large = (Schedule.for_rows(count, None, None) for count in (10**5, 10**6))
    assert large.epochs <= small.epochs


def test_the_gradient_of_bins():
    lk.testing.check_gradients(Bins(4), np.random.default_rng(0).uniform(0, 4, (5, 3)))


def test_level_with_trees_on_a_real_table(data_folder):
    x = read_table(data_folder / "tables" / "auto-mpg.data").iloc[:, :-1]
    x, x_test, y, y_test = train_test_split(x.iloc[:, 1:], x.iloc[:, 0], random_state=0)
    ours, trees = (
        root_mean_squared_error(y_test, model(random_state=0).fit(x, y).predict(x_test))
        for model in (NetRegressor, HistGradientBoostingRegressor)
    )
    assert ours < 1.05 * trees


@pytest.mark.parametrize(
    ("count", "shape"), [(0, (1, 0)), (7, (1, 7)), (256, (1, 256)), (3302, (13, 254))]
)
def test_validation_batches_are_equal_and_drop_few_rows(count, shape):
    assert equal_batches(np.arange(count), 256).shape == shape
    assert equal_batches(np.arange(count + 301), 256).size >= 0.99 * (count + 301)


def test_many_columns_share_the_bins_that_the_rows_can_support():
    assert [features.bins_for(count, 30) for count in (500, 2500, 5000, 10**6)] == [8, 8, 16, 32]
    assert features.bins_for(2500, 8) == 32


@pytest.mark.parametrize(
    ("kind", "count", "given", "used"),
    [
        (NetRegressor, 39, None, "tanh"),
        (NetRegressor, 40, None, "relu"),
        (NetRegressor, 39, "relu", "relu"),
        (NetClassifier, 39, None, "relu"),
    ],
)
def test_only_a_wide_regression_defaults_to_tanh(kind, count, given, used):
    x = np.random.default_rng(0).normal(size=(count, 4))
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    default, named = (
        kind(activation=name, n_networks=1, epochs=3, random_state=0).fit(x, y).histories_
        for name in (given, used)
    )
    assert default == named
