"""What subclasses and custom layers may do that must be either honoured or refused."""

import types

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = X[:, :1] * X[:, 1:2]
ENGINES = pytest.mark.parametrize("engine", ["numpy", "native"])


class Early(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense, self.drop = layers.Dense(2), layers.Dropout(0.1)

    def call(self, x):
        return self.drop(self.dense(x))


class Late(layers.Layer):
    def build(self, input_shape):
        self.dense, self.drop = layers.Dense(2), layers.Dropout(0.1)

    def call(self, x):
        return self.drop(self.dense(x))


class Net(lk.Model):
    def __init__(self, dropout=0.1, **options):
        super().__init__(**options)
        self.dropout, self.dense = layers.Dropout(dropout), layers.Dense(1)
        self.scale = lk.Variable(1.0)

    def call(self, x):
        return self.dense(self.dropout(x)) * self.scale


class LateNet(lk.Model):
    def build(self, input_shape):
        self.dense, self.scale = layers.Dense(1), lk.Variable(1.0)

    def call(self, x):
        return self.dense(x) * self.scale


def around(layer):
    return lk.Sequential([lk.Input((4,)), layer, layers.Dense(1)])


def fit(model, engine="numpy", loss="mse"):
    model.compile("sgd", loss, engine=engine)
    return model.fit(X, Y, verbose=0).history


def reloaded(model, folder):
    model.save(folder / "model.lk")
    classes = {type(layer).__name__: type(layer) for layer in model.family()}
    return lk.models.load_model(folder / "model.lk", classes)


@pytest.mark.parametrize("kind", [Early, Late, Net, LateNet])
def test_a_frozen_block_freezes_the_layers_that_it_makes(kind, tmp_path):
    model = around(block := kind(trainable=False))
    before = block.get_weights()
    fit(model)
    np.testing.assert_equal(block.get_weights(), before)
    assert not around(kind.from_config(block.get_config())).layers[0].trainable_weights
    block.dense.trainable = True
    for each in model, reloaded(model, tmp_path):
        assert len(each.trainable_weights) == 4


def test_freezing_before_build_reaches_what_build_makes():
    model = LateNet()
    model.trainable = False
    model(X)
    assert len(model.weights) == 3
    assert not model.trainable_weights


@ENGINES
def test_a_variable_in_a_closure_is_refused_unless_it_is_frozen(engine):
    factor = lk.Variable(2.0, name="factor")
    model = around(layers.Lambda(lambda x: x * factor))
    with pytest.raises(ValueError, match=r"'factor'.*no layer holds it"):
        fit(model, engine)
    factor.trainable = False
    assert np.isfinite(fit(model, engine)["loss"][0])


@ENGINES
def test_a_variable_of_a_loss_is_refused(engine):
    class Scaled(lk.losses.Loss):
        def __init__(self):
            super().__init__()
            self.factor = lk.Variable(1.0)

        def call(self, y_true, y_pred):
            return ops.mean((y_true - y_pred) ** 2 * self.factor, -1)

    with pytest.raises(ValueError, match="no layer holds it"):
        fit(Net(), engine, Scaled())


@ENGINES
def test_only_an_own_train_step_may_use_a_loose_variable(engine):
    factor = lk.Variable(2.0)

    class WithLoss(Net):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return ops.mean((y - y_pred * factor) ** 2)

    class WithStep(WithLoss):
        def train_step(self, data):
            factor.assign_sub(0.5)
            return super().train_step(data)

    with pytest.raises(ValueError, match="no layer holds it"):
        fit(WithLoss(), engine)
    fit(WithStep(), engine)
    assert float(factor) == 1.5


@ENGINES
def test_a_step_that_is_assigned_after_compile_is_run(engine):
    fit(model := around(layers.Dense(2)), engine)
    model.train_step = types.MethodType(lambda self, data: {"loss": data[0].sum() * 0 + 7}, model)
    assert model.fit(X, Y, verbose=0).history == {"loss": [7]}


def test_an_assigned_call_is_refused():
    model = around(layers.Dense(2, name="patched"))
    model.layers[0].call = lambda x: x
    for use in fit, lambda model: model.predict(X):
        with pytest.raises(TypeError, match="assigned to 'patched' would never be called"):
            use(model)


def test_reset_metrics_is_called_without_own_steps():
    calls = []

    class Mine(Net):
        def reset_metrics(self):
            calls.append(self)
            super().reset_metrics()

    fit(model := Mine())
    assert model in calls


def test_trainable_variables_cannot_be_overridden_for_the_default_step():
    class Mine(Net):
        trainable_variables = property(lambda self: [self.scale])

    with pytest.raises(TypeError, match="trainable_variables would never be called"):
        fit(Mine())


@pytest.mark.parametrize("kind", [Net, LateNet])
def test_variables_follow_a_float64_model(kind):
    (model := kind(dtype="float64"))(X)
    assert [weight.dtype for weight in model.weights] == [np.float64] * 3


@pytest.mark.parametrize("kind", [Early, Late])
@pytest.mark.parametrize("is_graph", [True, False])
def test_changes_to_sublayers_are_saved_and_cloned(kind, is_graph, tmp_path):
    class Holder(lk.Model):
        def __init__(self):
            super().__init__()
            self.block = kind()

        def call(self, x):
            return self.block(x)

    (model := around(kind()) if is_graph else Holder())(X)
    model.layers[0].drop.rate, model.layers[0].dense.trainable = 0.5, False
    for twin in reloaded(model, tmp_path), lk.models.clone_model(model):
        assert twin.layers[0].drop.rate == 0.5
        assert twin.layers[0].trainable
        assert not twin.layers[0].dense.trainable


def test_a_layer_may_have_the_name_of_the_argument_that_it_is_made_from(tmp_path):
    (model := Net(0.25))(X)
    for twin in reloaded(model, tmp_path), lk.models.clone_model(model):
        assert twin.dropout.rate == 0.25


def test_a_layer_that_is_made_by_the_first_call_is_refused(tmp_path):
    class Lazy(lk.Model):
        dense = None

        def call(self, x):
            self.dense = self.dense or layers.Dense(2)
            return self.dense(x)

    with pytest.raises(TypeError, match="Make it in __init__ or build"):
        around(Lazy())
    (model := Lazy())(X)
    with pytest.raises(ValueError, match="must be made in __init__ or build"):
        model.save(tmp_path / "model.lk")


def test_load_weights_names_a_layer_that_is_not_built(tmp_path):
    class Mine(Net):
        def __init__(self):
            super().__init__()
            self.extra = layers.Dense(1, name="extra")

        def compute_loss(self, x, y, y_pred, sample_weight):
            return ops.mean((self.extra(y_pred) - y) ** 2)

    fit(model := Mine())
    model.save_weights(path := tmp_path / "model.weights.lk")
    (fresh := Mine())(X)
    with pytest.raises(lk.saving.ModelFileError, match="Not built yet: 'extra'"):
        fresh.load_weights(path)
    fresh.extra.build((None, 1))
    fresh.load_weights(path)
    np.testing.assert_equal(fresh.get_weights(), model.get_weights())


@pytest.mark.parametrize(
    "name",
    [
        *("history", "recipe", "engine", "loss", "topology", "family", "input_columns"),
        *("_stack", "_graph", "_weights", "output", "layers"),
    ],
)
def test_a_layer_cannot_take_an_attribute_that_the_model_uses(name):
    for value in layers.Dense(1), [layers.Dense(1)]:
        with pytest.raises(AttributeError, match=f"cannot keep a layer in `{name}`"):
            setattr(Net(), name, value)


@ENGINES
def test_a_subclass_may_assign_attributes_while_it_is_called(engine):
    class Mine(Net):
        def call(self, x):
            self.doubled = x * 2
            return super().call(self.doubled)

    fit(model := Mine(), engine)
    assert model.engine == engine


def test_the_advice_in_place_of_serialize_keras_object_works(tmp_path):
    class Mine(lk.Model):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, x):
            return self.inner(x)

        def get_config(self):
            return {"inner": self.inner}

        @classmethod
        def from_config(cls, config):
            return cls(config["inner"])

    for name in "serialize_keras_object", "deserialize_keras_object":
        with pytest.raises(AttributeError, match="put the layer itself in the config"):
            getattr(lk.saving, name)
    expected = (model := Mine(layers.Dense(2)))(X)
    np.testing.assert_array_equal(reloaded(model, tmp_path)(X), expected)
