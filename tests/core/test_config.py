import json

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers, optimizers
from layerkit.core.config import deserialize, serialize
from tests.samples import Gain


def through_json(thing, custom_objects=None):
    return deserialize(json.loads(json.dumps(serialize(thing), sort_keys=True)), custom_objects)


@pytest.mark.parametrize(
    "thing",
    [
        layers.Dense(3, "leaky_relu", kernel_initializer="identity", bias_regularizer="l1"),
        layers.Activation("selu"),
        layers.BatchNormalization(momentum=0.5, center=False),
        layers.LayerNormalization(axis=(1, 2), dtype="float64"),
        layers.Dropout(0.2, noise_shape=(None, 1), trainable=False),
        layers.Embedding(5, 2),
        layers.Flatten(),
        layers.Normalization(mean=np.arange(2.0), variance=[1, 2]),
        lk.losses.MeanSquaredError(),
        lk.losses.BinaryCrossentropy(True, 0.1),
        lk.metrics.MeanSquaredError(),
        lk.metrics.get("huber"),
        lk.metrics.AUC(curve="PR"),
        optimizers.AdamW(optimizers.schedules.CosineDecay(0.1, 10), clipnorm=1),
        lk.initializers.HeNormal(seed=3),
        lk.regularizers.L1L2(0.1, 0.2),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_round_trip(thing):
    twin = through_json(thing)
    assert type(twin) is type(thing)
    assert twin.get_config() == thing.get_config()


def test_changed_attributes_are_in_the_config():
    dense, optimizer = layers.Dense(2), optimizers.SGD()
    dense.activation, dense.kernel_regularizer = "tanh", lk.regularizers.L2(0.5)
    optimizer.learning_rate, optimizer.momentum, optimizer.clipvalue = 0.25, 0.5, 2.0
    dense, optimizer = through_json([dense, optimizer])
    assert (type(dense.activation), dense.kernel_regularizer.l2) == (layers.Tanh, 0.5)
    assert (optimizer.learning_rate, optimizer.momentum, optimizer.clipvalue) == (0.25, 0.5, 2.0)


def test_a_users_class_needs_no_code_but_must_be_named():
    class Doubled(layers.Layer):
        def __init__(self, scale):
            super().__init__()
            self.scale = 2 * scale

    assert through_json(Doubled(3), {"Doubled": Doubled}).scale == 6
    assert through_json(Gain(name="g"), {"Gain": Gain}).name == "g"
    with pytest.raises(ValueError, match="custom_objects"):
        through_json(Gain())


def test_nothing_is_imported_by_name():
    with pytest.raises(ValueError, match="not built in"):
        deserialize({"module": "pathlib", "class_name": "Path", "config": {}})
