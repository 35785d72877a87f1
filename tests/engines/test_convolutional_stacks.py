"""On stacks of convolution, pooling and padding drawn at random, the two engines train alike."""

import random

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers

pytest.importorskip("llvmlite")


def draw_layer(rng, rank):
    def sizes(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    name = rng.choice(["Conv", "Conv", "Conv", "MaxPooling", "AveragePooling", "ZeroPadding"])
    kind = getattr(layers, f"{name}{rank}D")
    if name == "ZeroPadding":
        ends = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in range(rank)]
        return kind(ends[0] if rank == 1 else ends)
    if name != "Conv":
        strides = rng.choice([None, sizes(1, 2, 3)])
        return kind(sizes(1, 2, 2, 3), strides, rng.choice(["valid", "same"]))
    return kind(
        rng.choice([1, 2, 3, 8, 17, 20, 33]),
        sizes(1, 2, 3, 3, 5),
        sizes(1, 1, 1, 2, 3),
        rng.choice(kind.paddings),
        dilation_rate=sizes(1, 1, 1, 2, 3),
        activation=rng.choice([None, "relu", "tanh"]),
        use_bias=rng.random() < 0.8,
        bias_initializer="random_normal",
    )


def draw_model(rng, dtype):
    rank = rng.randint(1, 2)
    space = [rng.randint(1, 70 if rank == 1 else 19) for _ in range(rank)]
    x = inputs = lk.Input((*space, rng.choice([1, 1, 2, 3, 16, 19])), dtype=dtype)
    for _ in range(rng.randint(1, 4)):
        try:
            x = draw_layer(rng, rank)(x)
        except ValueError as error:
            assert "does not fit" in str(error)
    ends = ["Flatten", "Flatten", f"GlobalMaxPooling{rank}D", f"GlobalAveragePooling{rank}D"]
    return lk.Model(inputs, layers.Dense(3)(getattr(layers, rng.choice(ends))()(x)), dtype=dtype)


def train(seed, engine):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    lk.utils.set_random_seed(seed)
    model = draw_model(rng, rng.choice(["float32", "float64"]))
    batch_size = rng.choice([1, 2, 5, 10, 16, 33, 64])
    rows = 2 * batch_size + rng.randint(1, max(batch_size - 1, 1))  # ends on a short batch
    x, y = data.normal(size=(rows, *model.input_shape[1:])), data.normal(size=(rows, 3))
    model.compile(lk.optimizers.SGD(0.002, momentum=rng.choice([0.0, 0.5])), "mse", engine=engine)
    start = model.get_weights()
    model.fit(x, y, batch_size=batch_size, verbose=0)
    assert model.engine == engine
    return start, model.get_weights(), model.predict(x, verbose=0)


@pytest.mark.parametrize("seed", range(12))
def test_both_engines_reach_the_same_weights(seed):
    (start, expected, prediction), (_, found, native) = train(seed, "numpy"), train(seed, "native")
    rounding = np.finfo(prediction.dtype).eps
    for before, ours, theirs in zip(start, expected, found, strict=True):
        # The steps are small beside the weights, so the tolerance follows the steps.
        tolerance = rounding * (8 * np.abs(ours).max() + 1000 * np.abs(ours - before).max())
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=tolerance)
    tolerance = 200 * rounding * max(np.abs(prediction).max(), 1)
    np.testing.assert_allclose(native, prediction, rtol=0, atol=tolerance)
