"""Scripts that run unchanged on Keras and on layerkit. `k` is either package."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

ROWS = 24
_random = np.random.default_rng(0)


def normal(*shape):
    return _random.normal(size=(ROWS, *shape)).astype(np.float32)


TABLE, VALUES, STEPS, IMAGES = normal(4), normal(3), normal(7, 2), normal(6, 5, 2)
LABELS = _random.integers(3, size=ROWS)
ONE_HOT = np.eye(3, dtype=np.float32)[LABELS]
FLAGS = (normal(3) > 0).astype(np.float32)
COUNTS = _random.poisson(2, (ROWS, 3)).astype(np.float32)
SHARES = _random.dirichlet([1, 1, 1], ROWS).astype(np.float32)
WORDS = _random.integers(6, size=(ROWS, 4))
IMPORTANCE = _random.uniform(0.2, 2, ROWS).astype(np.float32)


@dataclass
class Case:
    """`model(k)` makes the model, and the two functions give arguments for `compile` and `fit`."""

    model: Callable
    x: object = field(default_factory=lambda: TABLE)
    y: object = field(default_factory=lambda: VALUES)
    compile: Callable = lambda k: {}
    fit: Callable = lambda k: {}


def mlp(activation=None, **options):
    def model(k):
        hidden = k.layers.Dense(5, "tanh", **options)
        return k.Sequential([k.Input((4,)), hidden, k.layers.Dense(3, activation)])

    return model


def side_by_side(x, make, channels=3):
    """Each layer on its own branch, with weights before and after it. One model compiles faster."""

    def model(k):
        inputs, layers = k.Input(x.shape[1:]), k.layers
        branches = [layers.Flatten()(own(layers.Dense(channels)(inputs))) for own in make(layers)]
        return k.Model(inputs, layers.Dense(3)(layers.Concatenate()(branches)))

    rate = 0.1 / x[0].size
    return Case(
        model,
        x,
        compile=lambda k: {"optimizer": k.optimizers.SGD(rate)},
        fit=lambda k: {"validation_data": (x[:8], VALUES[:8])},
    )


def optimizing(make):
    return Case(mlp(), compile=lambda k: {"optimizer": make(k.optimizers)})


def scheduling(make):
    return optimizing(lambda optimizers: optimizers.SGD(make(optimizers.schedules)))


def scoring(activation, y, loss, metrics=lambda m: [], **fit):
    def arguments(k):
        return {"loss": loss(k.losses) if callable(loss) else loss, "metrics": metrics(k.metrics)}

    return Case(mlp(activation), y=y, compile=arguments, fit=lambda k: fit)


def any_size(k):
    layers = k.layers
    stack = [layers.Conv2D(4, 2, 2, "same"), layers.MaxPooling2D(2, 1), layers.Conv2D(3, 1)]
    return k.Sequential([k.Input((None, None, 2)), *stack, layers.GlobalAveragePooling2D()])


def embedding(k):
    table = k.layers.Embedding(6, 3, embeddings_regularizer=k.regularizers.L2(0.05))
    return k.Sequential(
        [k.Input((4,), dtype="int32"), table, k.layers.Flatten(), k.layers.Dense(3)]
    )


def preprocessing(k):
    adapted = k.layers.Normalization()
    adapted.adapt(TABLE * 3 + 1)
    return k.Sequential(
        [
            k.Input((4,)),
            adapted,
            k.layers.Dense(3),
            k.layers.Normalization(mean=[1.0, 0.0, -1.0], variance=[0.5, 1.0, 2.0], invert=True),
            k.layers.Rescaling(0.5, offset=0.2),
        ]
    )


def regularized(k):
    layers, penalties = k.layers, k.regularizers
    return k.Sequential(
        [
            k.Input((4,)),
            layers.Dense(5, kernel_regularizer=penalties.L1(0.02), bias_regularizer="l2"),
            layers.LayerNormalization(gamma_regularizer=penalties.L2(0.1), beta_regularizer="l1"),
            layers.Dense(3, use_bias=False, kernel_regularizer=penalties.L1L2(0.01, 0.03)),
        ]
    )


def shared_and_residual(k):
    inputs, twice = k.Input((4,)), k.layers.Dense(4, "tanh")
    hidden = k.layers.Add()([inputs, twice(twice(inputs)), k.layers.Dense(4)(inputs)])
    gated = k.layers.Multiply()([hidden, k.layers.Dense(1, "sigmoid")(hidden)])
    return k.Model(inputs, k.layers.Dense(3)(gated + hidden))


def merged(k):
    steps, layers = k.Input((7, 2)), k.layers
    a, b = layers.Dense(2, k.activations.tanh)(steps), layers.Dense(2)(steps)
    u, v = layers.Dense(2)(layers.Flatten()(a)), layers.Dense(2)(layers.Flatten()(b))
    parts = [a - b, layers.average([a, b, steps]), layers.dot([u, v]), layers.dot([a, u], (2, 1))]
    parts += [layers.Dot(1)([a, b]), layers.Dot(-1)([u, b])]
    joined = layers.concatenate([layers.Flatten()(part) for part in parts])
    return k.Model(steps, layers.Dense(3)(joined))


def nested_and_frozen(k):
    frozen = k.Sequential([k.Input((4,)), k.layers.Dense(4), k.layers.BatchNormalization()])
    frozen.trainable = False
    inner = k.Input((4,))
    block = k.Model(inner, [k.layers.Dense(2)(inner), k.layers.Dense(3, "tanh")(frozen(inner))])
    inputs = k.Input((4,))
    return k.Model(
        inputs, k.layers.Dense(3)(k.layers.concatenate(block(k.layers.Dense(4)(inputs))))
    )


def two_in_two_out(k):
    table, steps = k.Input((4,), name="table"), k.Input((7, 2), name="steps")
    joined = k.layers.concatenate([table, k.layers.Flatten()(k.layers.Dense(1)(steps))])
    hidden = k.layers.Dense(5, "tanh")(joined)
    kind = k.layers.Dense(3, "softmax", name="kind")(hidden)
    return k.Model([table, steps], [kind, k.layers.Dense(3, name="size")(hidden)])


ACTIVATIONS = (
    *("linear", "sigmoid", "tanh", "softmax", "relu", "relu6", "leaky_relu"),
    *("elu", "selu", "gelu", "silu", "swish", "softplus", "exponential"),
)

CASES = {
    "named activations": side_by_side(TABLE, lambda L: map(L.Activation, ACTIVATIONS)),
    "activation layers": side_by_side(
        STEPS,
        lambda L: [
            *(L.ReLU(), L.ReLU(0.8, 0.1, 0.2), L.LeakyReLU(), L.ELU(0.5)),
            *(L.Softmax(), L.Softmax(axis=1), L.Identity()),
        ],
    ),
    # The two libraries draw different masks, so only dropout that keeps everything can agree.
    "shapes and dropout": side_by_side(STEPS, lambda L: [L.Reshape((3, -1)), L.Dropout(0.0)]),
    "batch normalization": side_by_side(
        STEPS,
        lambda L: [
            L.BatchNormalization(),
            L.BatchNormalization(axis=1, momentum=0.5, epsilon=0.01, center=False),
            L.BatchNormalization(momentum=0.9, scale=False),
        ],
    ),
    "layer normalization": side_by_side(
        STEPS, lambda L: [L.LayerNormalization(), L.LayerNormalization(axis=[1, 2], center=False)]
    ),
    "convolution 1D": side_by_side(
        STEPS,
        lambda L: [
            L.Conv1D(2, 3, activation="relu"),
            L.Conv1D(2, 2, strides=2, padding="same"),
            L.Conv1D(2, 3, padding="causal", dilation_rate=2),
            L.ZeroPadding1D((1, 2)),
        ],
    ),
    "pooling 1D": side_by_side(
        STEPS,
        lambda L: [
            *(L.MaxPooling1D(), L.AveragePooling1D(3, 2, "same")),
            *(L.GlobalMaxPooling1D(), L.GlobalAveragePooling1D(keepdims=True)),
        ],
    ),
    "convolution 2D": side_by_side(
        IMAGES,
        lambda L: [
            L.Conv2D(2, (3, 2), activation="tanh"),
            L.Conv2D(2, 3, strides=2, padding="same", use_bias=False),
            L.ZeroPadding2D(((1, 0), (0, 2))),
        ],
    ),
    "pooling 2D": side_by_side(
        IMAGES,
        lambda L: [
            *(L.MaxPooling2D(3, 2, "same"), L.AveragePooling2D(2, padding="same")),
            *(L.GlobalMaxPooling2D(), L.GlobalAveragePooling2D()),
        ],
    ),
    "windows over one channel, 1D": side_by_side(
        STEPS,
        lambda L: [
            *(L.Conv1D(1, 2, strides=3), L.Conv1D(2, 3, strides=2, padding="causal")),
            *(L.Conv1D(1, 4, padding="same", dilation_rate=3), L.Conv1D(2, 2, dilation_rate=2)),
            *(L.MaxPooling1D(4, 1, "same"), L.MaxPooling1D(2, 3), L.AveragePooling1D(3)),
            *(L.GlobalMaxPooling1D(keepdims=True), L.ZeroPadding1D(2)),
        ],
        channels=1,
    ),
    "windows over one channel, 2D": side_by_side(
        IMAGES,
        lambda L: [
            L.Conv2D(1, (2, 3), padding="same", dilation_rate=(3, 2)),
            *(L.Conv2D(2, 2, dilation_rate=2), L.Conv2D(2, (1, 2), strides=(3, 2))),
            *(L.MaxPooling2D(), L.MaxPooling2D((2, 4), (1, 3), "same")),
            *(L.AveragePooling2D((3, 2), (2, 1)), L.AveragePooling2D(3, (1, 2), "same")),
            *(L.GlobalMaxPooling2D(keepdims=True), L.GlobalAveragePooling2D(keepdims=True)),
            L.ZeroPadding2D((1, 2)),
        ],
        channels=1,
    ),
    "free spatial axes": Case(any_size, IMAGES),
    "embedding": Case(embedding, WORDS, compile=lambda k: {"optimizer": "adam"}),
    "preprocessing": Case(preprocessing),
    "regularizers": Case(regularized, fit=lambda k: {"validation_data": (TABLE, VALUES)}),
    "shared and residual": Case(shared_and_residual),
    "merging": Case(merged, STEPS, compile=lambda k: {"optimizer": k.optimizers.SGD(0.005)}),
    "nested and frozen": Case(nested_and_frozen),
    "two inputs and two outputs": Case(
        two_in_two_out,
        [TABLE, STEPS],
        [LABELS, VALUES],
        compile=lambda k: {
            "loss": ["sparse_categorical_crossentropy", "mae"],
            "loss_weights": [1.0, 0.3],
            "metrics": [["accuracy"], ["mse"]],
        },
    ),
    "squared error": scoring(
        None,
        VALUES,
        "mse",
        lambda m: [
            *(m.MeanSquaredError(), m.RootMeanSquaredError(), m.MeanAbsoluteError(), m.R2Score()),
            m.R2Score("variance_weighted_average", name="pooled"),
        ],
    ),
    "absolute error": scoring(None, VALUES, "mae", lambda m: ["mse", "mape"]),
    "a loss as a function": scoring(
        None, VALUES, lambda losses: losses.mean_squared_error, lambda m: [m.mean_absolute_error]
    ),
    "huber": scoring(None, VALUES, lambda losses: losses.Huber(0.7)),
    "poisson": scoring("exponential", COUNTS, "poisson"),
    "kl divergence": scoring("softmax", SHARES, "kl_divergence"),
    "binary": scoring(
        "sigmoid",
        FLAGS,
        "binary_crossentropy",
        lambda m: [
            m.BinaryAccuracy(),
            m.Precision(name="precision"),
            m.Recall(0.4, name="recall"),
            m.Precision(class_id=1, name="second"),
            *(m.TruePositives(name="tp"), m.FalsePositives(0.4, name="fp")),
            *(m.TrueNegatives(name="tn"), m.FalseNegatives(name="fn"), m.BinaryCrossentropy()),
            m.AUC(199, name="roc"),
            m.AUC(50, "PR", name="pr"),
        ],
    ),
    "binary from logits, smoothed": scoring(
        None,
        FLAGS,
        lambda losses: losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.2),
        lambda m: [m.AUC(199, from_logits=True, name="auc"), m.BinaryAccuracy(threshold=0.1)],
    ),
    "categorical, smoothed": scoring(
        "softmax",
        ONE_HOT,
        lambda losses: losses.CategoricalCrossentropy(label_smoothing=0.1),
        lambda m: [
            "accuracy",
            m.CategoricalAccuracy(),
            m.TopKCategoricalAccuracy(2),
            m.CategoricalCrossentropy(),
        ],
    ),
    "categorical from logits": scoring(
        None, SHARES, lambda losses: losses.CategoricalCrossentropy(from_logits=True)
    ),
    "sparse from logits": scoring(
        None,
        LABELS,
        lambda losses: losses.SparseCategoricalCrossentropy(from_logits=True),
        lambda m: [
            m.SparseCategoricalAccuracy(),
            m.SparseTopKCategoricalAccuracy(2),
            m.SparseCategoricalCrossentropy(from_logits=True),
        ],
    ),
    "class weights": scoring(
        "softmax", LABELS, "sparse_categorical_crossentropy", class_weight={0: 0.5, 1: 2, 2: 1}
    ),
    "sample weights": Case(
        mlp(),
        compile=lambda k: {"metrics": ["mae"], "weighted_metrics": ["mse"]},
        fit=lambda k: {"sample_weight": IMPORTANCE},
    ),
    "a short last batch": Case(mlp(), fit=lambda k: {"batch_size": 10}),
    "the last rows held out": Case(mlp(), fit=lambda k: {"validation_split": 1 / 3}),
    "a rate for each epoch": Case(
        mlp(),
        fit=lambda k: {"callbacks": [k.callbacks.LearningRateScheduler(lambda e, r: r / (1 + e))]},
    ),
    "a plateau and an early stop": Case(
        mlp(),
        fit=lambda k: {
            "epochs": 20,
            "callbacks": [
                k.callbacks.ReduceLROnPlateau("loss", 0.5, patience=2, min_delta=0.3, cooldown=1),
                k.callbacks.EarlyStopping("loss", 0.2, patience=6, restore_best_weights=True),
            ],
        },
    ),
    "momentum": optimizing(lambda o: o.SGD(0.05, momentum=0.9)),
    "nesterov": optimizing(lambda o: o.SGD(0.05, 0.8, nesterov=True, weight_decay=0.1)),
    "adam": optimizing(lambda o: o.Adam(0.02)),
    "amsgrad": optimizing(lambda o: o.Adam(0.02, 0.8, 0.7, epsilon=1e-3, amsgrad=True)),
    "adamw": optimizing(lambda o: o.AdamW(0.02, weight_decay=0.3)),
    "rmsprop": optimizing(lambda o: o.RMSprop(0.01)),
    "centered rmsprop": optimizing(lambda o: o.RMSprop(0.01, 0.8, 0.5, 1e-3, centered=True)),
    "adagrad": optimizing(lambda o: o.Adagrad(0.1)),
    "clipvalue": optimizing(lambda o: o.SGD(0.1, clipvalue=0.05)),
    "clipnorm": optimizing(lambda o: o.SGD(0.1, clipnorm=0.3)),
    "global clipnorm": optimizing(lambda o: o.SGD(0.1, global_clipnorm=0.5)),
    "exponential decay": scheduling(lambda s: s.ExponentialDecay(0.1, 4, 0.5)),
    "staircase decay": scheduling(lambda s: s.ExponentialDecay(0.1, 4, 0.5, staircase=True)),
    "cosine decay": scheduling(lambda s: s.CosineDecay(0.1, 7, alpha=0.1)),
    "warm-up": scheduling(lambda s: s.CosineDecay(0.01, 5, warmup_target=0.1, warmup_steps=3)),
    "piecewise decay": scheduling(lambda s: s.PiecewiseConstantDecay([2, 5], [0.1, 0.05, 0.01])),
}


def compiled(k, case, **options):
    model = case.model(k)
    model.compile(
        **{"optimizer": k.optimizers.SGD(0.05), "loss": "mse"} | case.compile(k) | options
    )
    return model


def train(k, case, model):
    options = {"batch_size": 8, "epochs": 4, "shuffle": False, "verbose": 0} | case.fit(k)
    return model.fit(case.x, case.y, **options).history
