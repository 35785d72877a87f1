"""`GradientTape` in a plain loop."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, ops

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(8, 2)), RANDOM.normal(size=(8, 1))


def network(activation=None):
    lk.utils.set_random_seed(0)
    stack = [layers.Dense(4, "tanh", kernel_regularizer="l2"), layers.Dense(1, activation)]
    return lk.Sequential([lk.Input((2,)), *stack], dtype="float64")


def slope(function, array, step=1e-5):
    """Central differences for each element of an array that the function reads."""
    found = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        array[place] += step
        ahead = function()
        array[place] -= 2 * step
        found[place] = (ahead - function()) / (2 * step)
        array[place] += step
    return found


def test_a_plain_loop_takes_the_steps_of_fit():
    model, twin = network(), network()
    twin.compile(lk.optimizers.Adam(0.1), "mse", engine="numpy")
    expected = twin.fit(X, Y, epochs=3, shuffle=False, verbose=0).history["loss"]
    optimizer, found = lk.optimizers.Adam(0.1), []
    for _ in range(3):
        with lk.GradientTape() as tape:
            loss = lk.losses.MeanSquaredError()(Y, model(X, training=True)) + sum(model.losses)
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        found.append(float(loss))
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(model.predict(X), twin.predict(X))


def test_tapes_nest():
    x = lk.Variable(2.0)
    with lk.GradientTape() as third:
        with lk.GradientTape() as second:
            with lk.GradientTape() as first:
                y = x**4
            once = first.gradient(y, x)
        twice = second.gradient(once, x)
    assert [once.numpy(), twice.numpy(), third.gradient(twice, x).numpy()] == [32, 48, 48]


def test_a_persistent_tape_differentiates_its_own_gradients():
    x = ops.convert_to_tensor([1.0, 2.0])
    with lk.GradientTape(persistent=True) as tape:
        tape.watch(x)
        once = tape.gradient(ops.sin(x), x)
    np.testing.assert_allclose(tape.gradient(once, x), -np.sin([1, 2]), rtol=1e-6)


@pytest.mark.parametrize("activation", [None, "sigmoid", "gelu"])
def test_a_second_derivative_through_layers_can_be_trained_on(activation):
    model = network(activation)

    def residual():
        x = ops.convert_to_tensor(X)
        with lk.GradientTape() as outer:
            outer.watch(x)
            with lk.GradientTape() as inner:
                u = model(x)
            u_x = inner.gradient(u, x)
        return ops.sum(outer.gradient(u_x, x) ** 2)

    with lk.GradientTape() as tape:
        loss = residual()
    for weight, gradient in zip(
        model.weights[:3], tape.gradient(loss, model.weights), strict=False
    ):
        expected = slope(lambda: float(residual()), weight.value)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-8)


def test_sources_keep_their_nesting_and_unused_ones_get_none():
    a, b = lk.Variable([1.0, 2.0]), lk.Variable(3.0)
    with lk.GradientTape() as tape:
        y = a * a
    found = tape.gradient(y, {"a": a, "rest": [b]}, output_gradients=[1.0, 10.0])
    assert found["a"].tolist() == [2, 40]
    assert found["rest"] == [None]


def test_only_the_with_block_is_followed():
    w = lk.Variable(3.0)
    before = ops.convert_to_tensor(w * w)
    with lk.GradientTape(persistent=True) as tape:
        y = before * w
    assert tape.gradient(y, w) == 9
    assert tape.gradient(y * w, w) is None


def test_the_gradient_is_for_the_weights_as_they_were():
    model, x = network(), ops.convert_to_tensor(X)
    expected = model.input_gradients(X)
    with lk.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    model.set_weights([2 * weight for weight in model.get_weights()])
    model(X[:3])
    np.testing.assert_allclose(tape.gradient(y, x), expected)


def test_a_value_inside_a_model_can_be_a_source():
    model = network()
    both = lk.Model(model.inputs, [model.layers[0].output, model.output])
    with lk.GradientTape() as tape:
        hidden, y = both(X)
    np.testing.assert_allclose(tape.gradient(y, hidden)[0], model.layers[1].kernel.value[:, 0])


def test_a_losss_targets_get_their_gradient():
    a, b = lk.Variable(Y, dtype="float64"), lk.Variable(-Y, dtype="float64")
    with lk.GradientTape() as tape:
        loss = lk.losses.MeanSquaredError()(a, b)
    np.testing.assert_allclose(tape.gradient(loss, [a, b]), [Y / 2, -Y / 2])


def test_crossentropy_works_from_the_logits():
    z = lk.Variable([[30.0, 0.0]])
    with lk.GradientTape() as tape:
        loss = lk.losses.SparseCategoricalCrossentropy()([1], layers.Softmax()(z))
    assert float(loss) == pytest.approx(30)
    np.testing.assert_allclose(tape.gradient(loss, z), [[1, -1]])


def test_a_plain_array_can_be_watched_unless_numpy_computes_with_it():
    model = network()
    with lk.GradientTape() as tape:
        tape.watch(X)
        y = model(X)
    np.testing.assert_allclose(tape.gradient(y, X), model.input_gradients(X))
    with lk.GradientTape() as tape:
        tape.watch(X)
        y = model(X) * (X * X)
    with pytest.raises(lk.NoGradientError, match="convert_to_tensor"):
        tape.gradient(y, X)


def test_predict_and_fit_work_inside_a_tape(engine):
    model = network()
    model.compile("sgd", "mse", engine=engine)
    with lk.GradientTape():
        model.fit(X, Y, verbose=0)
        found = model.predict(X)
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, model(X))


def test_a_running_total_keeps_no_tape_alive():
    model, total = network(), 0
    with lk.GradientTape() as tape:
        loss = ops.sum(model(X))
    total += loss
    reference = weakref.ref(model.layers[0])
    del model, tape, loss
    gc.collect()
    assert reference() is None
    assert np.isfinite(total.numpy())


def test_misuse_is_named():
    w, x = lk.Variable(1.0), ops.convert_to_tensor([1.0, 2.0])
    with lk.GradientTape() as tape:
        y, part = w * 2, x[:1]
        with pytest.raises(TypeError, match="must hold floats"):
            tape.watch(ops.arange(3))
    with pytest.raises(ValueError, match=r"tape\.watch"):
        tape.gradient(y, part)
    tape.gradient(y, w)
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, w)
    with pytest.raises(ValueError, match="No weight has a gradient"):
        lk.optimizers.SGD().apply_gradients([(None, w)])


def test_watching_again_keeps_the_earlier_uses():
    x = ops.convert_to_tensor([1.0, 2.0])
    with lk.GradientTape(persistent=True) as outer:
        outer.watch(x)
        cube = x**3
        early = cube * cube
        with lk.GradientTape() as inner:
            inner.watch([x, cube])
            square = x * x
        loss = cube + inner.gradient(square, x)
        late = early + cube
    assert outer.gradient(loss, x).tolist() == [5, 14]
    assert outer.gradient(late, cube).tolist() == [3, 17]


def test_a_watched_array_stands_for_its_value_before_a_write():
    x = ops.convert_to_tensor([1.0, 2.0])
    for expected in [3, 5], [5, 13]:
        with lk.GradientTape() as tape:
            tape.watch(x)
            h = x
            h += x * x
            loss = ops.sum(h)
        assert tape.gradient(loss, x).tolist() == expected


def test_probabilities_get_their_gradient_from_a_crossentropy():
    layer, y = layers.Dense(1, "sigmoid"), np.float32([[1], [0]])
    with lk.GradientTape() as tape:
        p = layer(np.float32([[1], [-2]]))
        loss = lk.losses.BinaryCrossentropy()(y, p) + ops.sum(p)
    dp, p = tape.gradient(loss, p), p.numpy()
    np.testing.assert_allclose(dp, 1 + (p - y) / (p * (1 - p)) / 2, rtol=1e-5)


def test_threads_may_share_a_model():
    model = lk.Sequential([lk.Input((4,)), layers.Dense(8, "tanh"), layers.Dense(1)])
    batches = np.random.default_rng(0).normal(size=(200, 3, 4))

    def gradient(x):
        with lk.GradientTape() as tape:
            loss = ops.sum(model(x) ** 2)
        return tape.gradient(loss, model.weights[0]).numpy()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(gradient, batches))
    np.testing.assert_array_equal(together, list(map(gradient, batches)))


@pytest.mark.parametrize("take", [ops.stop_gradient, ops.transpose, lambda weight: weight[:]])
def test_what_is_taken_from_a_weight_keeps_its_values(take):
    weight = lk.Variable([1.0, 2.0])
    before = take(weight)
    weight.assign([0, 0])
    assert before.tolist() == [1, 2]


def test_a_round_result_of_numpy_does_not_hide_a_lost_gradient():
    weight = lk.Variable([1.0, 2.0])
    with lk.GradientTape() as tape:
        loss = ops.sum(weight) + np.mean([weight[0] ** 2, weight[1] ** 2])
    with pytest.raises(lk.NoGradientError, match="plain numbers"):
        tape.gradient(loss, weight)
