"""Neither engine holds all the windows of a large input. tracemalloc sees the native arena too."""

import tracemalloc

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers

MANY, ONE = (256, 32, 32, 4), (1, 512, 512, 4)
WINDOWED = {
    "convolution": lambda size: layers.Conv2D(4, size, padding="same"),
    "max pooling": lambda size: layers.MaxPooling2D(size, 1, "same"),
    "average pooling": lambda size: layers.AveragePooling2D(size, 1, "same"),
}


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [MANY, ONE], ids=["many images", "one large image"])
@pytest.mark.parametrize("name", WINDOWED)
def test_a_layer_needs_a_few_copies_of_its_input(name, shape):
    layer, x = WINDOWED[name](9), np.ones(shape, np.float32)
    layer.ensure_built((None, *shape[1:]))
    assert peak_bytes(lambda: layer.forward(x)) < 8 * x.nbytes
    assert peak_bytes(lambda: layer.backward(x)) < 8 * x.nbytes


@pytest.mark.parametrize("name", WINDOWED)
def test_a_model_needs_less_than_its_windows(name, engine):
    x, y = np.ones(MANY, np.float32), np.ones((MANY[0], 4), np.float32)
    # The first layer has weights, so that the second must pass a gradient back.
    stack = [layers.Conv2D(4, 1), WINDOWED[name](5), layers.GlobalAveragePooling2D()]
    model = lk.Sequential([lk.Input(MANY[1:]), *stack])
    model.compile("sgd", "mse", engine=engine)
    limit = 16 * x.nbytes  # the windows alone are 25 times the input
    assert peak_bytes(lambda: model.fit(x, y, batch_size=len(x), verbose=0)) < limit
    assert peak_bytes(lambda: model.predict(x, batch_size=len(x), verbose=0)) < limit
    assert model.engine == engine
