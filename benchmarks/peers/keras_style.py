"""layerkit and Keras, which run the same script."""

from functools import partial
from importlib import import_module

from benchmarks.peers import Trainer
from benchmarks.windows import Conv

OPTIMIZERS = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {}),
    "rmsprop": ("RMSprop", {}),
    "adagrad": ("Adagrad", {}),
}
NORMALIZATIONS = {"batch": "BatchNormalization", "layer": "LayerNormalization"}


def build_stage(layers, workload, stage):
    rank = len(workload.space)
    if isinstance(stage, Conv):
        sizes = stage.filters, stage.size, stage.stride, stage.padding
        conv = partial(getattr(layers, f"Conv{rank}D"), *sizes, dilation_rate=stage.dilation)
        if stage.normalized:
            return [conv(), layers.BatchNormalization(), layers.Activation(workload.activation)]
        return [conv(activation=workload.activation)]
    if stage.size:
        return [getattr(layers, f"{stage.kind}Pooling{rank}D")(stage.size, stage.stride)]
    return [getattr(layers, f"Global{stage.kind}Pooling{rank}D")()]


def build_model(workload, library="layerkit", **compile_options):
    keras = import_module(library)
    layers = keras.layers
    keras.utils.set_random_seed(0)

    if workload.vocabulary:
        inputs = keras.Input(workload.widths[:1], dtype="int32")
        x = layers.Flatten()(
            layers.Embedding(workload.vocabulary, workload.embedding_width)(inputs)
        )
    else:
        x = inputs = keras.Input(workload.shapes[0])
    for stage in workload.stages:
        for layer in build_stage(layers, workload, stage):
            x = layer(x)
    if len(x.shape) > 2:
        x = layers.Flatten()(x)
    for index, width in enumerate(workload.widths[1:-1]):
        block = layers.Dense(width)(x)
        if workload.normalization:
            block = getattr(layers, NORMALIZATIONS[workload.normalization])()(block)
        block = layers.Activation(workload.activation)(block)
        if workload.dropout:
            block = layers.Dropout(workload.dropout)(block)
        x = layers.Add()([x, block]) if workload.residual and index else block
    model = keras.Model(inputs, layers.Dense(workload.widths[-1], activation=workload.output)(x))

    optimizer, settings = OPTIMIZERS[workload.optimizer]
    model.compile(
        optimizer=getattr(keras.optimizers, optimizer)(workload.learning_rate, **settings),
        loss="sparse_categorical_crossentropy" if workload.output == "softmax" else "mse",
        **compile_options,
    )
    return model


class KerasStyleTrainer(Trainer):
    def __init__(self, workload, x, y, **options):
        super().__init__(workload, x, y)
        self.model = build_model(workload, **options)

    def fit(self, epochs, **options):
        batch_size = self.workload.batch_size
        self.model.fit(self.x, self.y, batch_size=batch_size, epochs=epochs, verbose=0, **options)

    def predict(self, x):
        return self.model.predict(x, verbose=0)

    def fit_one_batch(self, model):
        size = self.workload.batch_size
        model.fit(self.x[:size], self.y[:size], batch_size=size, verbose=0)


class LayerkitTrainer(KerasStyleTrainer):
    def compile(self):
        # By default one step is not worth compiling, so a twin insists. They share machine code.
        self.twin = build_model(self.workload, engine="native")
        self.fit_one_batch(self.twin)

    def remark(self):
        return "" if self.model.engine == "native" else f"ran on {self.model.engine}"


class NumpyEngineTrainer(KerasStyleTrainer):
    forms = ({"engine": "numpy"},)


class KerasTrainer(KerasStyleTrainer):
    # XLA can run a convolution far more slowly inside a loop, so the default is tried as well.
    forms = tuple({"library": "keras", "steps_per_execution": steps} for steps in (1, 32))

    def compile(self):
        # Fewer batches than one execution takes would leave its compiling to the timed calls.
        size = self.workload.batch_size
        rows = size * (self.model.steps_per_execution + 1)
        self.model.fit(self.x[:rows], self.y[:rows], batch_size=size, verbose=0)
