import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerkit as lk
from layerkit import layers, losses
from layerkit.layers.base.symbolic import listed
from layerkit.testing import check_gradients
from layerkit.testing.gradients import check_subject
from layerkit.testing.subjects import Subject
from tests.samples import Gain, assert_same_weights, blobs, classifier, line, regressor

rngs = st.integers(0, 2**32).map(np.random.default_rng)
activations = st.sampled_from([None, "sigmoid", "tanh", "softmax", "elu", "gelu", "leaky_relu"])
hidden_layers = st.one_of(
    st.builds(
        layers.Dense,
        st.integers(1, 3),
        activations,
        kernel_regularizer=st.sampled_from([None, "l1", "l2"]),
    ),
    *map(st.builds, [Gain, layers.BatchNormalization, layers.LayerNormalization, layers.Softplus]),
)
endings = st.sampled_from(
    [
        (None, "mse"),
        ("sigmoid", "binary_crossentropy"),
        ("softmax", "categorical_crossentropy"),
        ("sigmoid", "categorical_crossentropy"),
        ("softmax", "binary_crossentropy"),
        ("softmax", "kld"),
        ("softplus", "poisson"),
    ]
)


class Reported(Subject):
    """The loss that `evaluate` reports, with the gradients that the model's methods give."""

    def __init__(self, model, x, y, **options):
        self.y, self.options = y, options
        super().__init__(model.astype("float64"), listed(x), training=False)
        if options:  # `input_gradients` takes no sample weights
            self.moving, self.variables = [], self.variables[len(self.moving) :]

    def run_forward(self):
        logs = self.layer.test_on_batch(self.inputs, self.y, return_dict=True, **self.options)
        return [np.array(logs["loss"])]

    def run_backward(self, dy):
        start = [weight.grad for weight in self.weights]
        dx = listed(self.layer.input_gradients(self.inputs, self.y))
        found = self.layer.gradients(self.inputs, self.y, **self.options)
        for weight, before, gradient in zip(self.weights, start, found, strict=True):
            weight.grad = before + dy[0] * gradient
        return [dy[0] * gradient for gradient in dx]


def check_model(model, x, y, rng, **options):
    check_gradients(model, x, y)
    check_subject(Reported(model, x, y, **options), rng)


@given(st.lists(hidden_layers, max_size=3), endings, st.integers(1, 4), rngs)
def test_random_stacks(hidden, ending, rows, rng):
    model = lk.Sequential([lk.Input((3,)), *hidden, layers.Dense(2, ending[0])], dtype="float64")
    model.compile("sgd", ending[1], engine="numpy")
    x, y = rng.normal(size=(rows, 3)), rng.random((rows, 2))
    check_model(model, x, y, rng)
    for row, *gradients in zip(range(rows), *model.gradients(x, y, per_example=True), strict=True):
        for ours, alone in zip(gradients, model.gradients(x[[row]], y[[row]]), strict=True):
            np.testing.assert_allclose(ours, alone, atol=1e-10)


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6
    ),
    rngs,
)
def test_random_graphs_with_shared_layers(moves, rng):
    inner = lk.Sequential([layers.Dense(2, "sigmoid"), Gain()])
    pool = [layers.Dense(2, "tanh"), Gain(), inner, layers.Add(), layers.Multiply()]
    tensors = [lk.Input((2,)), lk.Input((2,))]
    for choice, *picks in moves:
        sources = [tensors[-1 - pick % len(tensors)] for pick in picks]
        tensors.append(pool[choice](sources if choice > 2 else sources[0]))
    model = lk.Model(tensors[:2], [tensors[-1], tensors[2]], dtype="float64")
    model.compile("sgd", ["mse", "huber"], loss_weights=[0.1, 2], engine="numpy")
    x, y = list(rng.normal(0, 0.5, (2, 3, 2))), list(rng.normal(size=(2, 3, 2)))
    check_model(model, x, y, rng)
    check_model(model, x, y, rng, sample_weight=rng.random(3))


def test_a_softmax_can_be_an_output_and_feed_another_layer():
    rng, x = np.random.default_rng(0), lk.Input((2,), dtype="float64")
    classes = layers.Dense(3, "softmax")(x)
    model = lk.Model(x, [classes, layers.Dense(1)(classes)])
    model.compile("sgd", ["sparse_categorical_crossentropy", "mse"], engine="numpy")
    check_model(model, rng.normal(size=(3, 2)), [np.arange(3), np.ones(3)], rng)


class Residual(layers.Layer):
    """Holds a layer that its first call builds, and declares its cache in advance."""

    def __init__(self):
        super().__init__()
        self.dense, self.x = layers.Dense(2, "tanh"), None

    def forward(self, x, training=False):
        self.x = x
        self.gate = self.dense(x)
        return x * self.gate

    def backward(self, dy):
        return dy * self.gate + self.dense.backward(dy * self.x)


def test_a_shared_layer_with_sublayers_is_right_and_keeps_no_cache():
    rng, block = np.random.default_rng(0), Residual()
    model = lk.Sequential([lk.Input((2,)), block, block, losses.Huber()], dtype="float64")
    model.compile(engine="numpy")
    assert len(model.trainable_weights) == 2
    x, y = rng.normal(size=(2, 3, 2))
    check_model(model, x, y, rng)
    model.gradients(x, y)
    assert block.x is None
    assert not hasattr(block.dense, "x")
    assert all(weight._grad is None for weight in model.weights)


def test_python_state_survives_on_the_numpy_engine():
    class Counting(layers.Identity):
        def __init__(self):
            super().__init__()
            self.calls, self.sizes = 0, []

        def forward(self, x, training=False):
            if not hasattr(self, "first"):
                self.first = len(x)
            self.calls += 1
            self.sizes.append(len(x))
            return x

    layer = Counting()
    regressor(layer).fit(*line(20), batch_size=8, verbose=0)
    assert (layer.calls, layer.sizes, layer.first) == (3, [8, 8, 4], 8)


def test_a_subclass_that_changes_a_pass_loses_its_parents_shortcuts():
    class Halved(layers.Dense):
        def forward(self, x, training=False):
            return super().forward(x) / 2

        def backward(self, dy):
            return 1 * super().backward(dy / 2)

    rng = np.random.default_rng(0)
    model = lk.Sequential([lk.Input((2,)), Halved(1, "sigmoid")], dtype="float64")
    model.compile("sgd", "binary_crossentropy", engine="numpy")
    x, y = rng.normal(size=(3, 2)), np.ones(3)
    check_model(model, x, y, rng)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(-np.log(model.predict(x)).mean())


def test_frozen_layers_stay_but_pass_gradients(engine):
    frozen = layers.Dense(8, "tanh")
    model = classifier(frozen, engine=engine)
    model.fit(*blobs(), verbose=0)
    frozen.trainable = False
    before = model.get_weights()
    model.fit(*blobs(), verbose=0)
    moved = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
    assert moved == [True, True, False, False, True, True]


def test_a_sub_model_shares_the_weights():
    model, (x, _) = classifier(), blobs()
    hidden = lk.Model(model.inputs, model.get_layer(index=0).output)
    rest = lk.Model(model.layers[0].output, model.output)
    np.testing.assert_allclose(rest(hidden(x)), model(x))
    with pytest.raises(ValueError, match=model.layers[0].name):
        model.get_layer("missing")


def two_towers(engine="numpy"):
    a, b = lk.Input((4,), name="a"), lk.Input((2,), dtype="int32", name="b")
    shared = layers.Dense(4, "tanh", name="shared")
    left = lk.Sequential([shared, layers.Dropout(0.2)])(a)
    right = shared(layers.Flatten()(layers.Embedding(3, 2)(b)))
    both = layers.concatenate([left, right])
    outputs = {"kind": layers.Dense(3, "softmax")(both), "size": layers.Dense(1)(both)}
    model = lk.Model({"a": a, "b": b}, outputs)
    loss = {"size": "mse", "kind": "sparse_categorical_crossentropy"}
    model.compile("adam", loss, metrics={"kind": ["accuracy"]}, engine=engine)
    x, labels = blobs()
    return (
        model,
        {"b": np.column_stack([labels, labels]), "a": x},
        {"kind": labels, "size": x[:, 0]},
    )


def test_named_inputs_and_outputs(engine):
    model, x, y = two_towers(engine)
    logs = model.fit(x, y, epochs=3, verbose=0).history
    assert list(logs) == ["loss", "kind_loss", "size_loss", "kind_accuracy"]
    assert logs["loss"] == pytest.approx(np.add(logs["kind_loss"], logs["size_loss"]))
    assert {k: v.shape for k, v in model.predict(x).items()} == {"kind": (60, 3), "size": (60, 1)}
    with pytest.raises(ValueError, match=r"keys \['a'\].*\['a', 'b'\]"):
        model.predict({"a": x["a"]})


def test_a_config_keeps_layers_shared_between_nested_models():
    model, x, y = two_towers()
    twin = lk.Model.from_config(json.loads(json.dumps(model.get_config())))
    twin.compile_from_config(json.loads(json.dumps(model.get_compile_config())))
    twin.set_weights(model.get_weights())
    assert twin.evaluate(x, y, verbose=0) == model.evaluate(x, y, verbose=0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_carries_on_training_exactly(clone, engine):
    model, x, y = two_towers(engine)
    model.fit(x, y, epochs=2, verbose=0)
    twin = clone(model)
    for each in model, twin:
        each.fit(x, y, epochs=2, verbose=0)
    assert_same_weights(model, twin)
    assert twin.optimizer.iterations == 8


def test_depth_is_not_limited_by_recursion():
    x = y = lk.Input((1,))
    shift = layers.Rescaling(1, 1)
    for _ in range(1100):
        y = shift(y)
    assert pickle.loads(pickle.dumps(lk.Model(x, y)))([[0]]) == 1100


def test_sequential_builds_late_grows_and_shrinks():
    model = lk.Sequential([layers.Dense(3)])
    with pytest.raises(ValueError, match="not built"):
        model.summary()
    assert model(np.ones((2, 5))).shape == (2, 3)
    model.add(layers.Dense(1))
    assert (model(np.ones((2, 5))).shape, model.count_params()) == ((2, 1), 22)
    model.pop()
    assert model.output_shape == (None, 3)
    assert lk.Sequential([layers.Dense(2, input_shape=(3,))]).count_params() == 8


def test_a_loss_may_end_the_stack():
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input((4,)), layers.Dense(1), losses.MeanSquaredError()])
    model.compile("sgd", engine="numpy")
    other = regressor()
    for each in model, other:
        each.fit(*line(), epochs=2, verbose=0)
    assert_same_weights(model, other)
    assert copy.deepcopy(model).predict(line()[0]).shape == (40, 1)


def test_a_model_that_has_run_is_converted_only_as_a_copy():
    model = classifier()
    model.fit(*blobs(), verbose=0)
    with pytest.raises(ValueError, match="astype"):
        lk.Sequential([model], dtype="float64")
    wide = model.astype("float64")
    wide.fit(*blobs(), verbose=0)
    assert {v.dtype.name for v in wide.weights + wide.optimizer.variables} == {"float64", "int64"}
    assert model.predict(blobs()[0]).dtype == np.float32


def test_summary(capsys):
    model, _, _ = two_towers()
    model.get_layer("shared").trainable = False
    model.summary()
    text = capsys.readouterr().out
    assert "shared (Dense)" in text
    assert "Total params: 62\nTrainable params: 42\nNon-trainable params: 20" in text
    model.summary(show_trainable=True)
    assert "20   N" in capsys.readouterr().out


def test_a_clone_has_new_weights_and_needs_no_custom_objects():
    model = lk.Sequential([lk.Input((4,)), layers.Dense(2), Gain()])
    clone, x = lk.models.clone_model(model), np.ones((1, 4))
    assert not np.allclose(clone(x), model(x))
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone(x), model(x))


def test_faulty_graphs_are_refused():
    a, b = lk.Input((2,)), lk.Input((2,), name="forgotten")
    with pytest.raises(ValueError, match="forgotten"):
        lk.Model(a, a + b)
    with pytest.raises(ValueError, match="named 'same'"):
        lk.Sequential([a, layers.Tanh(name="same"), layers.Tanh(name="same")])
    with pytest.raises(ValueError, match=r"\(None, 4\), not \(None, 2\)"):
        classifier()(a)


def test_a_backward_pass_that_returns_nothing_is_named():
    class Silent(layers.Identity):
        def backward(self, dy):
            pass

    with pytest.raises(ValueError, match=r"Silent\.backward"):
        classifier(Silent()).fit(*blobs(), verbose=0)


def test_a_frozen_layer_stays_frozen_after_forward():
    model = lk.Sequential([lk.Input((2,)), layers.Dense(2, trainable=False)])
    model.forward(np.ones((1, 2), "float32"))
    assert model.trainable_weights == []
