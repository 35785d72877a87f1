"""Central differences, against which the backward passes are tested."""

import numpy as np

STEP = 1e-6


def numerical_gradient(function, array):
    """The derivative of `function()` for each element of an array that it reads."""
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        original = array[index]
        array[index] = original + STEP
        above = function()
        array[index] = original - STEP
        below = function()
        array[index] = original
        gradient[index] = (above - below) / (2 * STEP)
    return gradient


def assert_gradients(function, arrays, gradients):
    for array, gradient in zip(arrays, gradients, strict=True):
        expected = numerical_gradient(function, array)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7, strict=True)


def randomize(layer, rng):
    """Move the weights off zero and one, where slips hide and kinks lie."""
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(0, 0.7, weight.shape))


def check_layer(layer, x, rng, training=True):
    """Compare a float64 layer's gradients for its inputs and weights with differences."""
    y = layer(x, training=training)
    randomize(layer, rng)
    dy = rng.normal(size=y.shape)
    state = [(v, v.numpy()) for v in layer.variables if not v.trainable]

    def objective():
        for variable, value in state:
            variable.assign(value)
        return (layer.forward(x, training=training) * dy).sum()

    objective()
    dx = layer.backward(dy)
    inputs, gradients = (x, dx) if isinstance(x, list) else ([x], [dx])
    if layer.index_limit:
        inputs, gradients = [], []
    weights = layer.trainable_weights
    assert_gradients(
        objective, inputs + [w.value for w in weights], gradients + [w.grad for w in weights]
    )


def check_model(model, x, y, rng, **options):
    """Compare a compiled float64 model's gradients with differences of its loss."""
    randomize(model, rng)

    def loss():
        return model.evaluate(x, y, verbose=0, return_dict=True, **options)["loss"]

    gradients = model.gradients(x, y, **options)
    assert_gradients(loss, [w.value for w in model.trainable_weights], gradients)
    if not options:
        dx = model.input_gradients(x, y)
        assert_gradients(loss, *((x, dx) if isinstance(x, list) else ([x], [dx])))
