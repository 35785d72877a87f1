"""A model with nearly every kind of layer."""

from collections import OrderedDict

import numpy as np
import pandas as pd

import layerkit as lk
from layerkit import layers


def menagerie():
    lk.utils.set_random_seed(0)
    image = lk.Input((6, 6, 1), name="image")
    words = lk.Input((5,), dtype="int32", name="words")
    table = lk.Input((3,), name="table")

    a = layers.ZeroPadding2D(((1, 0), (0, 1)))(layers.Rescaling(0.5, offset=-0.1)(image))
    a = layers.Conv2D(2, 3, padding="same", activation="relu")(a)
    a = layers.MaxPooling2D(2, strides=1)(layers.BatchNormalization(momentum=0.8)(a))
    seen = [
        layers.GlobalAveragePooling2D()(a),
        layers.GlobalMaxPooling2D()(a),
        layers.Flatten()(layers.AveragePooling2D(3)(a)),
    ]
    b = layers.ZeroPadding1D(1)(layers.Embedding(7, 2, embeddings_regularizer="l1")(words))
    b = layers.Conv1D(2, 2, padding="causal", dilation_rate=2, activation="gelu")(b)
    seen += [
        layers.GlobalAveragePooling1D()(layers.MaxPooling1D()(b)),
        layers.GlobalMaxPooling1D()(layers.AveragePooling1D()(b)),
    ]
    scaler = layers.Normalization()
    scaler.adapt(np.arange(12.0).reshape(4, 3) / 4)
    shared = layers.Dense(3, "selu", kernel_regularizer=lk.regularizers.L1L2(0.01, 0.02))
    nested = lk.Sequential([layers.Dense(3, use_bias=False, trainable=False), layers.ELU(0.7)])
    c = shared(nested(shared(scaler(table))))
    gates = [layers.Activation(name)(c) for name in ("sigmoid", "tanh", "silu", "softplus")]
    c = layers.Add()([layers.Multiply()(gates), layers.LeakyReLU(0.1)(c), layers.ReLU(0.5)(c)])
    seen.append(layers.Flatten()(layers.Reshape((3, 1))(c)))

    joined = layers.Dropout(0.25)(layers.LayerNormalization()(layers.Concatenate()(seen)))
    kind = layers.Softmax(name="kind")(layers.Dense(3, kernel_initializer="he_normal")(joined))
    size = layers.Dense(1, "exponential", name="size")(joined)
    model = lk.Model([image, words, table], {"kind": kind, "size": size})
    schedule = lk.optimizers.schedules.ExponentialDecay(0.01, 5, 0.9)
    model.compile(
        lk.optimizers.AdamW(schedule, amsgrad=True, global_clipnorm=1.0),
        {"kind": "sparse_categorical_crossentropy", "size": lk.losses.Huber(0.5)},
        loss_weights={"size": 0.5},
        metrics={"kind": ["accuracy", lk.metrics.Recall(class_id=1)], "size": ["mae", "r2_score"]},
        engine="numpy",
    )
    return model


def menagerie_data():
    """From formulas, since a random generator may change between releases of NumPy."""
    waves = np.sin(np.arange(8 * 39) ** 2.0).reshape(8, 39)
    x = [waves[:, :36].reshape(8, 6, 6, 1), np.arange(40).reshape(8, 5) % 7, waves[:, 36:]]
    return x, {"kind": np.arange(8) % 3, "size": np.arange(8) / 4}


def two_heads():
    """Keys out of alphabetical order, with branches of one shape, so that a swap would load."""
    lk.utils.set_random_seed(0)

    def branch(tensor):
        hidden = layers.BatchNormalization()(layers.Dense(3, "tanh")(tensor))
        return layers.Dropout(0.2)(hidden)

    pair = {"right": lk.Input((3,)), "left": lk.Input((3,))}
    inner = lk.Model(pair, layers.Subtract()([branch(tensor) for tensor in pair.values()]))
    table = lk.Input((3,))
    scaled = layers.Normalization()(table)  # never adapted
    shared = inner({"right": branch(scaled), "left": branch(scaled)})
    heads = {key: layers.Dense(1, "sigmoid", name=key)(branch(shared)) for key in "za"}
    model = lk.Model(table, heads)
    model.get_layer("z").bias.trainable = False
    schedule = lk.optimizers.schedules.CosineDecay(0.05, 12)
    model.compile(lk.optimizers.Adam(schedule), "bce", metrics={"a": ["auc"]}, engine="numpy")
    return model


def two_heads_data():
    x = pd.DataFrame(np.sin(np.arange(48) ** 2.0).reshape(16, 3), columns=["c", "b", "a"])
    return x, {"z": x["c"] > 0, "a": x["a"] > 0}


class Pooling(layers.Layer):
    """Version 1 did not find a sublayer in an `OrderedDict`, so its files lack that weight."""

    def __init__(self, **options):
        super().__init__(**options)
        self.parts = OrderedDict(sum=layers.Dense(2, kernel_initializer="ones", trainable=False))

    def forward(self, x, training=False):
        return self.parts["sum"](x)

    def backward(self, dy):
        return self.parts["sum"].backward(dy)


def pooled():
    model = lk.Sequential([lk.Input((3,)), layers.Dense(2), Pooling(), layers.Dense(1)])
    model.compile("adam", "mse", engine="numpy")
    return model
