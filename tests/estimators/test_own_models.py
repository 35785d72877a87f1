import numpy as np
import pytest
from sklearn.base import clone

import layerkit as lk
from layerkit import layers, losses
from layerkit.estimators import NetClassifier, NetRegressor

X = np.random.default_rng(0).normal(size=(300, 2))
LABELS = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")


def stack(units, ending=None, *more):
    hidden = layers.Dense(16, "relu", kernel_initializer=lk.initializers.GlorotUniform(seed=0))
    return lk.Sequential([hidden, layers.Dense(units, ending), *more])


def compiled(loss):
    model = stack(2, "softmax")
    model.compile(lk.optimizers.Adam(0.02), loss)
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: stack(1),
        lambda: stack(1, "sigmoid"),
        lambda: stack(2),
        lambda: stack(2, None, layers.Softmax()),
        lambda: lk.Sequential([stack(2, "softmax")]),
        lambda: stack(2, None, losses.SparseCategoricalCrossentropy(from_logits=True)),
        lambda: compiled("categorical_crossentropy"),
        lambda: compiled(None),
        lambda: lambda inputs, outputs: lk.Sequential([lk.Input((inputs,)), stack(outputs)]),
    ],
)
def test_every_way_to_end_a_classifier(make):
    fitted = clone(NetClassifier(model=make(), n_networks=1, random_state=0)).fit(X, LABELS)
    assert fitted.score(X, LABELS) > 0.9
    # A softmax that is applied twice never exceeds 0.74.
    assert np.median(fitted.predict_proba(X).max(axis=1)) > 0.8


def test_the_given_model_is_not_trained():
    model = lk.Sequential([lk.Input((2,)), stack(1)])
    before = model.get_weights()
    fitted = NetRegressor(model=model, n_networks=2, random_state=0).fit(X, 500 + abs(X[:, 0]))
    assert fitted.score(X, 500 + abs(X[:, 0])) > 0.9
    assert model.recipe is None
    np.testing.assert_equal(model.get_weights(), before)


def test_a_model_that_does_not_fit_is_explained():
    with pytest.raises(ValueError, match="encoded table has 2 columns"):
        NetRegressor(model=lk.Sequential([lk.Input((3,)), stack(1)])).fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"shape \[\(3,\)\], but y needs \[\(2,\)\]"):
        NetClassifier(model=stack(3)).fit(X, LABELS)
    with pytest.raises(ValueError, match="already has a loss"):
        NetClassifier(model=compiled("mse"), loss="mae").fit(X, LABELS)


def test_the_loss_is_used():
    y = np.where(np.arange(300) % 5, 0.0, 100.0)
    median = NetRegressor(loss="mae", n_networks=1, random_state=0).fit(X, y).predict(X)
    assert np.median(median) < 4  # the mean is 20


@pytest.mark.parametrize(
    "loss", ["mse", losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)]
)
def test_a_classifier_with_another_loss(loss):
    fitted = NetClassifier(loss=loss, n_networks=1, random_state=0).fit(X, LABELS)
    assert fitted.score(X, LABELS) > 0.9
