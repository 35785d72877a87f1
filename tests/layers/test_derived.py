"""Layers and losses that define no `backward`."""

import pickle

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops
from layerkit.testing import check_gradients

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 4)).astype(np.float32)
Y = RANDOM.normal(size=(24, 3)).astype(np.float32)
LABELS = RANDOM.integers(3, size=24)


class Affine(layers.Layer):
    def build(self, input_shape):
        self.w = self.add_weight((input_shape[-1], 3), name="w")
        self.b = self.add_weight((3,), "zeros", name="b")

    def forward(self, x):
        return np.tanh(x @ self.w.value + self.b.value)


class KerasAffine(Affine):
    def call(self, x):
        return ops.tanh(ops.matmul(x, self.w) + self.b)


class Recurrent(layers.Layer):
    def build(self, input_shape):
        self.cell = layers.Dense(4, "tanh")

    def call(self, x):
        state = ops.zeros_like(x)
        for _ in range(3):
            state = self.cell(state + x)
        return state[:, 1:]


class Nesting(layers.Layer):
    def build(self, input_shape):
        self.inner = Recurrent()
        self.drop = layers.Dropout(0.25)
        self.norm = layers.BatchNormalization()

    def call(self, x):
        return self.norm(self.drop(self.inner(x)))


class Penalized(layers.Layer):
    def call(self, x):
        self.add_loss(0.1 * ops.mean(x**2))
        return x


class HandWrittenAround(layers.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = KerasAffine(), Penalized()

    def forward(self, x, training=False):
        return 2 * self.second(self.first(x))

    def backward(self, dy):
        return self.first.backward(self.second.backward(2 * dy))


class Sandwich(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = HandWrittenAround()

    def call(self, x):
        return ops.sin(self.inner(x * x))


class Averaging(layers.Layer):
    def build(self, input_shape):
        self.mean = self.add_weight(input_shape[1:], "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.mean.assign(0.9 * self.mean + 0.1 * ops.mean(x, axis=0))
        return (x - self.mean)[:, :3]


class Sampling(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = lk.random.SeedGenerator(1)

    def call(self, x):
        return x[:, :3] + ops.exp(x[:, 1:]) * lk.random.normal((len(x), 3), 0, 0.1, seed=self.seeds)


class WithGradient(layers.Layer):
    """The gradient of an energy, as in a Hamiltonian network."""

    def build(self, input_shape):
        self.energy = lk.Sequential([layers.Dense(5, "softplus"), layers.Dense(1, use_bias=False)])

    def call(self, x):
        with lk.GradientTape() as tape:
            tape.watch(x)
            energy = self.energy(x)
        return tape.gradient(energy, x)[:, :3]


class MakesLayers(layers.Layer):
    def call(self, x):
        return layers.Concatenate()([lk.activations.relu(x[:, :1]), ops.softmax(x[:, 2:])])


class Doubled(layers.Dense):
    def forward(self, x, training=False):
        return 2 * super().forward(x) * super().forward(x * x)


class Gate(layers.Layer):
    def build(self, query_shape, value_shape):
        self.w = self.add_weight((query_shape[-1], value_shape[-1]))

    def call(self, query, value, scale=1.0, bias=None):
        scores = ops.sigmoid(query @ self.w) * scale
        return {"y": scores * value + (0 if bias is None else bias), "scores": scores}


class Reverse(layers.Layer):
    def forward(self, x, training=False):
        return x

    def backward(self, dy):
        return -dy


class MonteCarloDropout(layers.Dropout):
    def call(self, inputs):
        return super().call(inputs, training=True)


def gated(x):
    found = Gate()(x, value=layers.Dense(3)(x), scale=2.0, bias=x[:, :3])
    return found["y"] * found["scores"]


def with_symbols(x):
    left, right = ops.split(x, 2, axis=1)
    joined = ops.concatenate([1 - left / 2, -(right[:, ::-1] ** 2)], axis=-1)
    return np.sin(joined @ np.ones((4, 3), np.float32)) - ops.mean(x, axis=1, keepdims=True)


def cube(x, shift=0):
    return x[..., :3] ** 3 + shift


BODIES = {
    **{kind.__name__: lambda x, kind=kind: kind()(x) for kind in (Affine, KerasAffine, Recurrent)},
    **{kind.__name__: lambda x, kind=kind: kind()(x) for kind in (Nesting, Sandwich, Averaging)},
    **{kind.__name__: lambda x, kind=kind: kind()(x) for kind in (Sampling, WithGradient)},
    "MakesLayers": lambda x: MakesLayers()(x),
    "Doubled": lambda x: Doubled(3, "tanh")(x),
    "HandWrittenAround": lambda x: HandWrittenAround()(x),
    "MonteCarloDropout": lambda x: MonteCarloDropout(0.25)(x)[:, :3],
    "Lambda": lambda x: layers.Lambda(cube, arguments={"shift": 1})(x),
    "activation": lambda x: layers.Dense(3, activation=ops.sin)(x),
    "gated": gated,
    "with_symbols": with_symbols,
}
CUSTOM = {name: item for name, item in globals().items() if callable(item)}


def around(body, engine="numpy", loss="mse"):
    lk.utils.set_random_seed(0)
    inputs = lk.Input((4,))
    model = lk.Model(inputs, body(layers.Dense(4)(inputs)))
    model.compile(lk.optimizers.SGD(0.01), loss, engine=engine)
    return model


def trained(model, y=Y):
    history = model.fit(X, y, batch_size=8, epochs=2, verbose=0)
    return [history.history["loss"], model.predict(X), *model.get_weights()]


def assert_all_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", BODIES)
def test_gradients_are_right(name):
    # A moving average that is read after its update is a constant to the gradient.
    training = False if name == "Averaging" else None
    check_gradients(around(BODIES[name]), X[:5], Y[:5], training=training)


@pytest.mark.parametrize("name", BODIES)
def test_engines_agree(name):
    pytest.importorskip("llvmlite")
    assert_all_close(*(trained(around(BODIES[name], engine)) for engine in ("native", "numpy")))


@pytest.mark.parametrize("name", BODIES)
def test_saving_and_pickling_carry_on_exactly(name, tmp_path):
    trained(model := around(BODIES[name]))
    model.save(tmp_path / "model.lk")
    twins = lk.models.load_model(tmp_path / "model.lk", CUSTOM), pickle.loads(pickle.dumps(model))
    expected = trained(model)
    for twin in twins:
        assert all(map(np.array_equal, trained(twin), expected))


@pytest.mark.parametrize("name", sorted(BODIES.keys() - {"Sampling", "MonteCarloDropout"}))
def test_onnx_predicts_the_same(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    (model := around(BODIES[name])).export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {session.get_inputs()[0].name: X})
    assert_all_close(found, [model.predict(X)])


@pytest.mark.parametrize("name", ["Sampling", "MonteCarloDropout"])
def test_onnx_draws_from_the_same_distribution(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    (model := around(BODIES[name])).export(tmp_path / "model.onnx")
    session, x = runtime.InferenceSession(tmp_path / "model.onnx"), np.tile(X[:1], (20_000, 1))
    first, second = (session.run(None, {session.get_inputs()[0].name: x})[0] for _ in range(2))
    expected = model.predict(x)
    assert not np.array_equal(first, second)
    np.testing.assert_allclose(first.std(axis=0), expected.std(axis=0), rtol=0.03)
    assert (abs(first.mean(axis=0) - expected.mean(axis=0)) < 0.05 * expected.std(axis=0)).all()


def test_a_sublayers_own_backward_and_stop_gradient_are_honoured(engine):
    class Both(layers.Layer):
        def __init__(self):
            super().__init__()
            self.reverse = Reverse()

        def call(self, x):
            return 3 * self.reverse(x) + x + 5 * ops.stop_gradient(x)

    model = lk.Sequential([lk.Input((4,)), Both()])
    model.compile(engine=engine)
    np.testing.assert_array_equal(model.input_gradients(X), np.full(X.shape, -2))


def test_monte_carlo_dropout_drops_in_predict(engine):
    model = lk.Sequential([lk.Input((4,)), MonteCarloDropout(0.5)])
    model.compile(engine=engine)
    first, second = model.predict(X), model.predict(X)
    assert 0.3 < np.mean(first == 0) < 0.7
    assert not np.array_equal(first, second)


def test_sublayers_inherit_the_mode():
    layer = Nesting()
    assert not np.array_equal(layer(X, training=True), layer(X, training=True))
    np.testing.assert_array_equal(layer(X), layer(X))


def test_a_second_array_is_not_taken_for_the_mode():
    with pytest.raises(TypeError, match="for `training`"):
        layers.Dense(2)(lk.Input((4,)), lk.Input((4,)))
    with pytest.raises(TypeError, match="for `training`"):
        layers.Dense(2)(X, X)


def test_added_losses_are_in_the_loss_and_in_losses(engine):
    model = lk.Sequential([lk.Input((4,)), Penalized()])
    model.compile(loss="mse", engine=engine)
    assert model.evaluate(X, X, verbose=0) == pytest.approx(0.1 * np.mean(X**2))
    model(X)
    assert model.losses == [pytest.approx(0.1 * np.mean(X**2))]


def test_add_loss_beside_a_hand_written_backward_is_refused():
    class Mixed(Reverse):
        backward = Reverse.backward

        def forward(self, x, training=False):
            self.add_loss(x.sum())
            return x

    with pytest.raises(TypeError, match="add_loss only inside `call`"):
        Mixed()(X)


def test_values_can_be_seen_on_numpy(capsys):
    seen = []

    def look(x):
        print(f"{x.mean():.3f}", x[0])
        seen.append((np.asarray(x), float(x.max()), x.numpy()))
        return x * 0.5 if x.max() > -100 else x

    model = lk.Sequential([lk.Input((4,)), layers.Dense(4), layers.Lambda(look)])
    model.compile("sgd", "mse", engine="numpy")
    expected = model.layers[0](X)
    model.train_on_batch(X, X)
    assert capsys.readouterr().out.endswith(f"{expected.mean():.3f} {expected[0]}\n")
    assert_all_close(seen[-1], [expected, expected.max(), expected])


def sorts(x):
    return np.sort(x)


def converts(x):
    return x + np.exp(np.asarray(x))


def scales(x):
    return x / float(x.max())


def scratches(x):
    out = np.zeros(x.shape)
    out[:, :2] = x[:, 2:]
    return out


@pytest.mark.parametrize(
    ("function", "line"),
    [(sorts, "np.sort"), (converts, "np.asarray"), (scales, "float"), (scratches, "out.:, :2")],
)
def test_an_operation_without_a_gradient_names_its_line(function, line, engine):
    model = around(layers.Lambda(function), engine)
    with pytest.raises(
        (lk.NoGradientError, lk.CompileError), match=rf"derived.py, line \d+: .*{line}"
    ):
        model.fit(X, X, verbose=0)


@pytest.mark.parametrize("function", [sorts, converts, scales, scratches])
def test_such_an_operation_is_fine_where_no_gradient_passes(function):
    model = lk.Sequential([lk.Input((4,)), layers.Lambda(function), layers.Dense(3)])
    model.compile("sgd", "mse", engine="numpy")
    expected = np.mean((model.layers[1](function(X)) - Y) ** 2)
    assert model.train_on_batch(X, Y) == pytest.approx(expected, rel=1e-5)


def test_a_layer_with_weights_that_is_made_in_call_is_refused():
    model = around(layers.Lambda(lambda x: layers.Dense(3)(x)))
    with pytest.raises(ValueError, match="neither trained nor saved"):
        model.fit(X, Y, verbose=0)


def test_a_lambda_is_saved_under_its_layers_name(tmp_path):
    model = around(layers.Lambda(lambda x: x * 2, name="twice"))
    model.save(tmp_path / "model.lk")
    with pytest.raises(lk.saving.ModelFileError, match="'twice'"):
        lk.models.load_model(tmp_path / "model.lk")
    loaded = lk.models.load_model(tmp_path / "model.lk", {"twice": lambda x: x + x})
    np.testing.assert_allclose(loaded.predict(X), model.predict(X))


def pinball(y_true, y_pred):
    error = y_true[:, None] - y_pred
    return ops.maximum(error * np.float32([0.1, 0.5, 0.9]), error * np.float32([-0.9, -0.5, -0.1]))


class Mixture(lk.losses.Loss):
    def call(self, y_true, y_pred):
        return -ops.logsumexp(-ops.square(y_pred - y_true), axis=-1)


def whole_batch(y_true, y_pred):
    return ops.sqrt(ops.mean(ops.square(y_true - y_pred)))


@pytest.mark.parametrize(
    ("loss", "y"), [(pinball, Y[:, 0]), (Mixture(), Y[:, :1]), (whole_batch, Y)]
)
def test_losses_with_targets_of_any_shape(loss, y, engine):
    model = around(layers.Dense(3), engine, loss)
    expected = np.mean(loss(y, model.predict(X)))
    assert model.evaluate(X, y, verbose=0) == pytest.approx(expected, rel=1e-5)
    check_gradients(model, X[:5], y[:5])
    assert_all_close(trained(model, y), trained(around(layers.Dense(3), "numpy", loss), y))


def test_one_loss_for_the_batch_cannot_be_weighted():
    with pytest.raises(ValueError, match="one loss for each example"):
        around(layers.Dense(3), loss=whole_batch).fit(X, Y, sample_weight=np.ones(24))


def test_a_flat_loss_is_refused():
    def mistakes(y_true, y_pred):
        return ops.cast(ops.argmax(y_pred, axis=-1) != y_true, "float32")

    with pytest.raises(lk.NoGradientError, match="'mistakes' is flat"):
        around(layers.Dense(3), loss=mistakes).fit(X, LABELS)


def wrapped_crossentropy(y_true, y_pred):
    return lk.losses.binary_crossentropy(y_true, y_pred) + 0 * y_pred[:, 0]


class Holding(layers.Layer):
    def __init__(self, *inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        for layer in self.inner:
            x = layer(x)
        return x


@pytest.mark.parametrize("loss", ["binary_crossentropy", wrapped_crossentropy])
@pytest.mark.parametrize(
    "make",
    [
        layers.Sigmoid,
        lambda: layers.Lambda(ops.sigmoid),
        lambda: layers.Lambda(lambda x: ops.sigmoid(x * ops.ones((1, 3)))[:, 1:2]),
        lambda: Holding(layers.Dense(1, "sigmoid", kernel_initializer="ones"), layers.Flatten()),
        lambda: Holding(Holding(layers.Activation("sigmoid")), layers.Dropout(0.0)),
    ],
)
def test_crossentropy_works_from_the_logits(make, loss, engine):
    model = lk.Sequential([lk.Input((1,)), make()])
    model.compile(loss=loss, engine=engine)
    x, y = np.float32([[30]]), np.float32([[0]])
    assert model.evaluate(x, y, verbose=0) == pytest.approx(30)
    assert model.input_gradients(x, y) == pytest.approx(1)


def test_a_function_can_be_a_regularizer(engine):
    def make(penalty):
        return around(
            layers.Dense(3, kernel_regularizer=penalty, kernel_initializer="ones"), engine
        )

    found = trained(make(lambda w: 0.1 * ops.sum(w * w)))
    assert_all_close(found, trained(make(lk.regularizers.L2(0.1))))
