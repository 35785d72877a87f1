"""Layers with a known fault in `backward`, and right ones that tempt a checker to raise an alarm.

Each case is a function that makes a layer, and a function from normal numbers to its input.
"""

import numpy as np

from layerkit import layers


def faulty(base, *arguments, dx=None, weight=None, grad=None):
    """Return a maker of `base` layers whose `dx`, or one weight's `grad`, goes through a slip."""

    class Faulty(base):
        def backward(self, dy):
            if weight is None:
                return dx(super().backward(dy), self, dy)
            parameter = getattr(self, weight)
            before = parameter.grad.copy()
            result = super().backward(dy)
            parameter.grad = before + grad(parameter.grad - before, self, dy)
            return result

    Faulty.__name__ = f"Faulty{base.__name__}"
    return lambda: Faulty(*arguments)


def one_element(gradient, *_):
    gradient = gradient.copy()
    gradient.flat[gradient.size // 3] *= 1.01
    return gradient


def without_last_row(gradient, *_):
    return np.concatenate([gradient[:-1], 0 * gradient[-1:]])


def dense(**fault):
    return faulty(layers.Dense, WIDTH, "tanh", **fault)


def same(x):
    return x


def images(x):
    return x.reshape(len(x) // 2, 4, -1, 2)


ROWS, WIDTH = 6, 8

BUGS = {
    "wrong sign": (dense(dx=lambda g, *_: -g), same),
    "factor of 2": (dense(weight="kernel", grad=lambda g, *_: 2 * g), same),
    "transposed kernel gradient": (dense(weight="kernel", grad=lambda g, *_: g.T), same),
    "mean for sum": (dense(weight="bias", grad=lambda g, *_: g / ROWS), same),
    "bias left out": (dense(weight="bias", grad=lambda g, *_: 0 * g), same),
    "activation left out": (dense(dx=lambda _, layer, dy: dy @ layer.kernel.value.T), same),
    "last row left out": (dense(dx=without_last_row), same),
    "rows reversed": (dense(dx=lambda g, *_: g[::-1]), same),
    "one element 1% off": (dense(weight="kernel", grad=one_element), same),
    "0.1% slip": (dense(dx=lambda g, *_: 1.001 * g), same),
    "0.01% slip": (dense(weight="kernel", grad=lambda g, *_: 1.0001 * g), same),
    "1e-6 added": (dense(dx=lambda g, *_: g + 1e-6), same),
    "gradient of size 1e-6, wrong sign": (
        faulty(layers.Rescaling, 1e-6, dx=lambda g, *_: -g),
        same,
    ),
    "saturated sigmoid, factor of 2": (
        faulty(layers.Sigmoid, dx=lambda g, *_: 2 * g),
        lambda x: x / 4 - 14,
    ),
    "NaN": (dense(dx=lambda g, *_: g * np.nan), same),
    "softmax, diagonal only": (
        faulty(layers.Softmax, dx=lambda _, layer, dy: dy * layer.y * (1 - layer.y)),
        same,
    ),
    "ReLU without its mask": (faulty(layers.ReLU, dx=lambda _, layer, dy: dy), same),
    "ReLU masks by dy": (faulty(layers.ReLU, dx=lambda g, layer, dy: g * (dy > 0)), same),
    "GELU's slope by a sigmoid": (
        faulty(layers.GELU, dx=lambda _, layer, dy: dy / (1 + np.exp(-1.702 * layer.x))),
        same,
    ),
    "dropout without its scale": (faulty(layers.Dropout, 0.25, dx=lambda g, *_: 0.75 * g), same),
    "batch statistics as constants": (
        faulty(
            layers.BatchNormalization,
            dx=lambda _, layer, dy: dy * layer.gamma.value * layer.inverse_stddev,
        ),
        same,
    ),
    "gamma left out, while it is 1": (
        faulty(layers.BatchNormalization, dx=lambda g, layer, dy: g / layer.gamma.value),
        same,
    ),
    "convolution kernel flipped": (
        faulty(layers.Conv2D, 2, 2, weight="kernel", grad=lambda g, *_: g[::-1, ::-1]),
        images,
    ),
    "pooling shifted by one": (
        faulty(layers.MaxPooling2D, dx=lambda g, *_: np.roll(g, 1, axis=1)),
        images,
    ),
}

RIGHT = {
    "Dense": (lambda: layers.Dense(WIDTH, "tanh"), same),
    "Softmax": (layers.Softmax, same),
    "GELU": (layers.GELU, same),
    "Dropout": (lambda: layers.Dropout(0.25), same),
    "BatchNormalization": (layers.BatchNormalization, same),
    "Conv2D": (lambda: layers.Conv2D(2, 2), images),
    "saturated sigmoid": (layers.Sigmoid, lambda x: x / 4 - 14),
    "ReLU on some zeros": (layers.ReLU, np.round),
    "ReLU near zero": (layers.ReLU, lambda x: np.where(np.abs(x) < 0.3, 1e-6 * x, x)),
    "Dense with ReLU on a blank row": (lambda: layers.Dense(WIDTH, "relu"), without_last_row),
    "max pooling with ties": (layers.MaxPooling2D, lambda x: images(np.round(2 * x))),
    "Dense on inputs of size 1e6": (lambda: layers.Dense(WIDTH), lambda x: 1e6 * x),
}


def example(case, seed):
    """Return a new layer and its input."""
    make, shape_input = case
    return make(), shape_input(np.random.default_rng(seed).normal(size=(ROWS, WIDTH)))
