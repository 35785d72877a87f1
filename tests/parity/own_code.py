"""Scripts with layers, losses, metrics and models of their own. `k` is either package."""

import numpy as np

from tests.parity.cases import IMPORTANCE, LABELS, ROWS, STEPS, TABLE, VALUES, WORDS, Case, mlp

NOISE = np.random.default_rng(1).normal(size=(ROWS, 2)).astype(np.float32)
PRICES = VALUES[:, 0]


def between_denses(make, x=TABLE):
    """The layer has weights before and after it, so that both of its gradients count."""

    def model(k):
        dense = k.layers.Dense
        return k.Sequential([k.Input(x.shape[1:]), dense(4), make(k), k.layers.Flatten(), dense(3)])

    return Case(model, x, fit=lambda k: {"validation_data": (x[:8], VALUES[:8])})


def own_dense(k):
    class Linear(k.layers.Layer):
        def __init__(self, units, activation=None, **kwargs):
            super().__init__(**kwargs)
            self.units = units
            self.activation = k.activations.get(activation)

        def build(self, input_shape):
            self.kernel = self.add_weight(
                shape=(input_shape[-1], self.units),
                initializer="glorot_normal",
                regularizer=k.regularizers.L2(0.01),
                name="kernel",
            )
            self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")

        def call(self, inputs):
            return self.activation(k.ops.matmul(inputs, self.kernel) + self.bias)

    return Linear(5, activation="relu")


def residual_block(k):
    class Residual(k.layers.Layer):
        def __init__(self, depth, **kwargs):
            super().__init__(**kwargs)
            self.hidden = [k.layers.Dense(4, activation="elu") for _ in range(depth)]
            self.norm = k.layers.BatchNormalization(momentum=0.8)

        def call(self, inputs, training=None):
            x = inputs
            for layer in self.hidden:
                x = layer(x)
            return inputs + self.norm(x, training=training)

    return Residual(2)


def causal_attention(k):
    ops = k.ops

    class SelfAttention(k.layers.Layer):
        def __init__(self, heads):
            super().__init__()
            self.heads = heads
            self.project = k.layers.Dense(12)
            self.norm = k.layers.LayerNormalization()

        def call(self, inputs):
            batch, length, width = ops.shape(inputs)
            query, key, value = (
                ops.reshape(part, (batch, length, self.heads, -1))
                for part in ops.split(self.project(inputs), 3, axis=-1)
            )
            scores = ops.einsum("bqhd,bkhd->bhqk", query, key)
            scores /= ops.sqrt(ops.cast(width // self.heads, "float32"))
            is_past = ops.arange(length)[:, None] >= ops.arange(length)
            shares = ops.softmax(ops.where(is_past, scores, -1e9), axis=-1)
            mixed = ops.einsum("bhqk,bkhd->bqhd", shares, value)
            return self.norm(inputs + ops.reshape(mixed, (batch, length, width)))

    return SelfAttention(2)


def recurrent_loop(k):
    class Recurrent(k.layers.Layer):
        def build(self, input_shape):
            self.w = self.add_weight(shape=(input_shape[-1], 3))
            self.u = self.add_weight(shape=(3, 3), initializer="orthogonal")

        def call(self, inputs):
            state, states = k.ops.zeros((k.ops.shape(inputs)[0], 3)), []
            for step in range(inputs.shape[1]):
                state = k.ops.tanh(inputs[:, step] @ self.w + k.ops.dot(state, self.u))
                states.append(state)
            return k.ops.stack(states, axis=1)

    return Recurrent()


def running_center(k):
    class Center(k.layers.Layer):
        def build(self, input_shape):
            self.mean = self.add_weight(shape=input_shape[1:], initializer="zeros", trainable=False)
            self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, inputs, training=False):
            if not training:
                return inputs - self.mean
            mean = k.ops.mean(inputs, axis=0)
            self.calls.assign_add(1.0)
            self.mean.assign(self.mean + (mean - self.mean) / self.calls)
            return inputs - mean

    return Center()


def quantizer(k):
    ops = k.ops

    class Quantizer(k.layers.Layer):
        def build(self, input_shape):
            self.codes = self.add_weight(shape=(input_shape[-1], 6), initializer="he_uniform")

        def call(self, x):
            distances = ops.sum(self.codes**2, axis=0) - 2 * ops.matmul(x, self.codes)
            chosen = ops.one_hot(ops.argmin(distances, axis=1), 6)
            nearest = ops.matmul(chosen, ops.transpose(self.codes))
            self.add_loss(0.25 * ops.mean((ops.stop_gradient(nearest) - x) ** 2))
            self.add_loss(ops.mean((nearest - ops.stop_gradient(x)) ** 2))
            return x + ops.stop_gradient(nearest - x)

    return Quantizer()


def scaled_dense(k):
    class ScaledDense(k.layers.Dense):
        def call(self, inputs):
            return 2 * super().call(k.ops.normalize(inputs)) - k.ops.mean(self.kernel)

    return ScaledDense(5, activation="tanh")


def tokens_and_positions(k):
    class Embed(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.tokens = k.layers.Embedding(input_dim=6, output_dim=3)
            self.positions = k.layers.Embedding(input_dim=10, output_dim=3)

        def call(self, words):
            places = k.ops.arange(start=0, stop=k.ops.shape(words)[-1], step=1)
            is_word = k.ops.cast(k.ops.not_equal(words, 0), "float32")
            return (self.tokens(words) + self.positions(places)) * k.ops.expand_dims(is_word, -1)

    pool = k.layers.GlobalAveragePooling1D()
    return k.Sequential([k.Input((4,), dtype="int32"), Embed(), pool, k.layers.Dense(3)])


def wide_and_deep(k):
    class WideAndDeep(k.Model):
        def __init__(self):
            super().__init__()
            self.hidden = k.layers.Dense(5, activation="tanh")
            self.kind = k.layers.Dense(3, activation="softmax")
            self.size = k.layers.Dense(3)

        def call(self, inputs):
            deep = self.hidden(inputs["deep"])
            both = k.ops.concatenate([inputs["wide"], deep], axis=1)
            return {"kind": self.kind(both), "size": self.size(deep)}

    model = WideAndDeep()
    model({"wide": NOISE, "deep": TABLE})
    return model


def sampling(k):
    class Sampling(k.layers.Layer):
        def call(self, inputs):
            mean, log_variance, noise = inputs
            divergence = k.ops.exp(log_variance) + k.ops.square(mean) - 1 - log_variance
            self.add_loss(0.5 * k.ops.mean(k.ops.sum(divergence, axis=-1)))
            return mean + k.ops.exp(log_variance / 2) * noise

    return Sampling()


def variational(k):
    table, noise = k.Input((4,)), k.Input((2,))
    hidden = k.layers.Dense(5, activation="tanh")(table)
    code = sampling(k)([k.layers.Dense(2)(hidden), k.layers.Dense(2)(hidden), noise])
    return k.Model([table, noise], k.layers.Dense(4)(code))


def only_added_losses(k):
    class Autoencoder(k.Model):
        def __init__(self):
            super().__init__()
            self.inner = variational(k)

        def call(self, inputs):
            rebuilt = self.inner(inputs)
            self.add_loss(k.ops.mean(k.ops.square(rebuilt - inputs[0])))
            return rebuilt

    model = Autoencoder()
    model([TABLE, NOISE])
    return model


def lambdas(k):
    def distance(pair, floor):
        squares = k.ops.sum(k.ops.square(pair[0] - pair[1]), axis=1, keepdims=True)
        return k.ops.sqrt(k.ops.maximum(squares, floor))

    inputs = k.Input((4,))
    left = k.layers.Lambda(lambda x: k.ops.exp(x / 2))(k.layers.Dense(3)(inputs))
    gap = k.layers.Lambda(distance, arguments={"floor": 1e-7})([left, k.layers.Dense(3)(inputs)])
    return k.Model(inputs, k.layers.Dense(3)(gap))


def symbolic_ops(k):
    steps = k.Input((7, 2))
    x = k.layers.Dense(4)(steps)
    changes = x[:, 1:] - x[:, :-1]
    shares = k.ops.softmax(k.layers.Dense(1, use_bias=False)(changes), axis=1)
    pooled = k.ops.sum(shares * changes, axis=1)
    features = k.ops.concatenate([pooled, 1 - x[:, -1, ::2] ** 2 / 4, k.ops.max(x, axis=1)], -1)
    return k.Model(steps, k.layers.Dense(3)(features))


def functions_as_options(k):
    def soft_relu(z):
        return k.ops.log(1.0 + k.ops.exp(z))

    def small_l1(weights):
        return k.ops.sum(k.ops.abs(0.01 * weights))

    hidden = k.layers.Dense(5, activation=soft_relu, kernel_regularizer=small_l1)
    return k.Sequential([k.Input((4,)), hidden, k.layers.Dense(3)])


def huber_function(k):
    def huber(y_true, y_pred):
        error = k.ops.abs(y_true - y_pred)
        return k.ops.mean(k.ops.where(error < 1, k.ops.square(error) / 2, error - 0.5), axis=-1)

    return {"loss": huber, "metrics": [huber], "weighted_metrics": ["mae"]}


def loss_subclass(k):
    class Focal(k.losses.Loss):
        def __init__(self, gamma, **kwargs):
            super().__init__(**kwargs)
            self.gamma = gamma

        def call(self, y_true, y_pred):
            truth = k.ops.one_hot(k.ops.cast(y_true, "int32"), 3)
            right = k.ops.sum(truth * y_pred, axis=-1)
            return -k.ops.power(1 - right, self.gamma) * k.ops.log(right)

    return {"loss": Focal(1.5), "metrics": ["accuracy"]}


def mixture_density(k):
    inputs = k.Input((4,))
    return k.Model(inputs, k.layers.Dense(9)(k.layers.Dense(5, activation="tanh")(inputs)))


def mixture_loss(k):
    def negative_log_likelihood(y_true, y_pred):
        logits, means, log_scales = k.ops.split(y_pred, 3, axis=-1)
        densities = -0.5 * k.ops.square((y_true - means) / k.ops.exp(log_scales)) - log_scales
        return -k.ops.logsumexp(k.ops.log_softmax(logits) + densities, axis=-1)

    return {"loss": negative_log_likelihood}


def quantile_loss(k):
    def pinball(y_true, y_pred):
        levels = k.ops.convert_to_tensor([0.1, 0.5, 0.9])
        error = k.ops.reshape(y_true, (-1, 1)) - y_pred
        return k.ops.mean(k.ops.maximum(levels * error, (levels - 1) * error), axis=-1)

    return {"loss": pinball}


def own_compute_loss(k):
    class Shrinking(k.Model):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.penalty = k.metrics.Mean(name="penalty")
            self.seen = k.metrics.Sum(name="seen")

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            penalty = 0.3 * k.ops.mean(k.ops.abs(y_pred - x[:, :3]))
            self.penalty.update_state(penalty)
            self.seen.update_state(k.ops.ones_like(y[:, 0]))
            return super().compute_loss(x, y, y_pred, sample_weight, training) + penalty

    inputs = k.Input((4,))
    return Shrinking(inputs, k.layers.Dense(3)(k.layers.Dense(5, activation="tanh")(inputs)))


def own_metric(k):
    class ShareWithin(k.metrics.Metric):
        def __init__(self, margin, name="within", **kwargs):
            super().__init__(name=name, **kwargs)
            self.margin = margin
            self.hits = self.add_weight(shape=(), initializer="zeros", name="hits")
            self.total = self.add_weight(shape=(), initializer="zeros", name="total")

        def update_state(self, y_true, y_pred, sample_weight=None):
            is_near = k.ops.cast(k.ops.abs(y_true - y_pred) < self.margin, "float32")
            shares = k.ops.mean(is_near, axis=-1)
            weights = k.ops.ones_like(shares) if sample_weight is None else sample_weight
            self.hits.assign_add(k.ops.sum(shares * weights))
            self.total.assign_add(k.ops.sum(weights))

        def result(self):
            return self.hits / self.total

    return {"metrics": [ShareWithin(0.5)], "weighted_metrics": [ShareWithin(1.0, "weighted")]}


def weighted(k):
    return {"sample_weight": IMPORTANCE, "batch_size": 10}


OWN_CODE = {
    "a dense layer": between_denses(own_dense),
    "a residual block": between_denses(residual_block),
    "causal attention": between_denses(causal_attention, STEPS),
    "a recurrent loop": between_denses(recurrent_loop, STEPS),
    "assigned weights": between_denses(running_center),
    "vector quantization": between_denses(quantizer),
    "call on a built-in layer": between_denses(scaled_dense),
    "tokens and positions": Case(tokens_and_positions, WORDS),
    "dicts in and out": Case(
        wide_and_deep,
        {"wide": NOISE, "deep": TABLE},
        {"kind": LABELS, "size": VALUES},
        compile=lambda k: {
            "loss": {"kind": "sparse_categorical_crossentropy", "size": "mse"},
            "loss_weights": {"kind": 1.0, "size": 0.5},
            "metrics": {"kind": ["accuracy"], "size": ["mae"]},
        },
    ),
    "an added loss": Case(variational, [TABLE, NOISE], TABLE, fit=weighted),
    "only added losses": Case(only_added_losses, [TABLE, NOISE], None, lambda k: {"loss": None}),
    "lambdas": Case(lambdas),
    "ops on symbolic tensors": Case(symbolic_ops, STEPS),
    "functions as options": Case(functions_as_options),
    "a loss function": Case(mlp(), compile=huber_function, fit=weighted),
    "a loss class": Case(mlp("softmax"), y=LABELS, compile=loss_subclass, fit=weighted),
    "mixture density": Case(mixture_density, y=PRICES[:, None], compile=mixture_loss),
    "quantiles": Case(mlp(), y=PRICES, compile=quantile_loss),
    "compute_loss": Case(own_compute_loss, fit=weighted),
    "a metric class": Case(mlp(), compile=own_metric, fit=weighted),
}
