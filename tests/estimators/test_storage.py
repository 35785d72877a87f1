import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import layerkit as lk
from layerkit import layers
from layerkit.estimators import NetClassifier, NetRegressor, load
from layerkit.saving import ModelFileError

QUICK = {"n_networks": 2, "epochs": 3, "random_state": 0}


class Double(layers.Layer):
    def forward(self, x, training=False):
        return 2 * x

    def backward(self, dy):
        return 2 * dy


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (NetRegressor, lambda x, y: y),
        (NetRegressor, lambda x, y: pd.concat([y, x["面积"]], axis=1)),
        (NetClassifier, lambda x, y: x.city),
        (NetClassifier, lambda x, y: x.city.to_numpy(str)),
        (NetClassifier, lambda x, y: y > y.mean()),
        (NetClassifier, lambda x, y: np.column_stack([x.row % 2, x.row % 3])),
    ],
)
def test_round_trip(sales, tmp_path, kind, target):
    x, path = sales[0], tmp_path / "model.lk"
    fitted = kind((8, 4), column_roles={"noise": "left out"}, **QUICK).fit(x, target(*sales))
    fitted.save(path, {"target": "价格"})
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict(x), fitted.predict(x), strict=True)
    assert loaded.get_params() == fitted.get_params()
    assert (loaded.column_roles_, loaded.histories_) == (fitted.column_roles_, fitted.histories_)
    assert loaded.metadata_ == {"target": "价格"}
    with zipfile.ZipFile(path) as file:
        assert all(name.endswith((".json", ".npy")) for name in file.namelist())


def test_your_own_model_comes_back_and_can_be_fitted_again(sales, tmp_path):
    def network(inputs, outputs):
        return lk.Sequential([Double(), layers.Dense(outputs)])

    x, y = sales
    fitted = NetRegressor(model=network, **QUICK).fit(x, y)
    fitted.save(tmp_path / "model.lk")
    with pytest.raises(ModelFileError, match="custom_objects"):
        load(tmp_path / "model.lk")
    loaded = load(tmp_path / "model.lk", {"Double": Double})
    np.testing.assert_array_equal(loaded.predict(x), fitted.predict(x))
    assert isinstance(clone(loaded).fit(x, y).networks_[0].layers[0], Double)


def test_bad_files_and_failed_saves(sales, tmp_path):
    path = tmp_path / "model.lk"
    with pytest.raises(NotFittedError):
        NetRegressor().save(path)
    fitted = NetRegressor(**QUICK).fit(*sales)
    fitted.save(path)
    whole = path.read_bytes()
    with pytest.raises(TypeError, match="JSON"):
        fitted.save(path, {"when": object()})
    assert path.read_bytes() == whole
    path.write_bytes(whole[:-100])
    with pytest.raises(ModelFileError, match="end is missing"):
        load(path)
    fitted.networks_[0].save(path)
    with pytest.raises(ModelFileError, match="its kind is 'model'"):
        load(path)
