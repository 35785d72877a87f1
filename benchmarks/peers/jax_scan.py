"""JAX with optax: a whole epoch is one compiled `lax.scan`, which updates its state in place."""

from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers import Trainer
from benchmarks.workloads import EMBEDDING_WIDTH

OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "adam": partial(optax.adam, eps=1e-7),
    "adamw": partial(optax.adamw, eps=1e-7, weight_decay=0.004),
    "rmsprop": partial(optax.rmsprop, eps=1e-7),
    "adagrad": optax.adagrad,
}
ACTIVATIONS = {
    "linear": lambda x: x,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
}


def activate(name, x):
    return (ACTIVATIONS.get(name) or getattr(jax.nn, name))(x)


def initial_state(workload):
    """The weights, and the moving mean and variance of each block with batch normalisation."""
    rng = np.random.default_rng(0)
    weights, statistics = {"dense": []}, []
    for inputs, outputs in workload.dense_shapes:
        limit = (6 / (inputs + outputs)) ** 0.5
        weights["dense"].append((rng.uniform(-limit, limit, (inputs, outputs)), np.zeros(outputs)))
    hidden = workload.widths[1:-1]
    if workload.normalization:
        weights["norm"] = [(np.ones(width), np.zeros(width)) for width in hidden]
    if workload.normalization == "batch":
        statistics = [(np.zeros(width), np.ones(width)) for width in hidden]
    if workload.vocabulary:
        weights["embedding"] = rng.uniform(-0.05, 0.05, (workload.vocabulary, EMBEDDING_WIDTH))
    return jax.device_put(jax.tree.map(np.float32, (weights, statistics)))


def forward(workload, weights, statistics, x, key=None):
    """The output before its activation, and the new statistics. A key means training."""
    statistics = list(statistics)
    if workload.vocabulary:
        x = weights["embedding"][x].reshape(len(x), -1)
    for index, (kernel, bias) in enumerate(weights["dense"][:-1]):
        block = x @ kernel + bias
        if workload.normalization:
            if workload.normalization == "layer":
                mean, variance = block.mean(1, keepdims=True), block.var(1, keepdims=True)
            elif key is None:
                mean, variance = statistics[index]
            else:
                mean, variance = block.mean(0), block.var(0)
                statistics[index] = optax.incremental_update(
                    (mean, variance), statistics[index], 0.01
                )
            scale, shift = weights["norm"][index]
            block = (block - mean) * jax.lax.rsqrt(variance + 1e-3) * scale + shift
        block = activate(workload.activation, block)
        if workload.dropout and key is not None:
            keep = 1 - workload.dropout
            block *= jax.random.bernoulli(key[index], keep, block.shape) / keep
        x = x + block if workload.residual and index else block
    kernel, bias = weights["dense"][-1]
    return x @ kernel + bias, statistics


class JaxTrainer(Trainer):
    # Gathering each batch inside the scan suits wide rows. Gathering the epoch first suits narrow.
    forms = ({}, {"gather_first": True}, {"unroll": 4})

    def __init__(self, workload, x, y, gather_first=False, unroll=1):
        super().__init__(workload, *jax.device_put((x, y)))
        self.gather_first, self.unroll = gather_first, unroll
        self.optimizer = OPTIMIZERS[workload.optimizer](workload.learning_rate)
        weights, statistics = initial_state(workload)
        self.state = weights, statistics, jax.jit(self.optimizer.init)(weights)
        self.rng = np.random.default_rng(0)

    def loss(self, weights, statistics, x, y, key):
        output, statistics = forward(self.workload, weights, statistics, x, key)
        if self.workload.output == "softmax":
            losses = optax.softmax_cross_entropy_with_integer_labels(output, y)
        else:
            losses = jnp.square(activate(self.workload.output, output) - y)
        return losses.mean(), statistics

    def epoch(self, state, x, y, order, seed):
        def step(state, batch):
            weights, statistics, moments = state
            rows, key = batch
            examples = rows if self.gather_first else gather(rows)
            (loss, statistics), gradients = jax.value_and_grad(self.loss, has_aux=True)(
                weights, statistics, *examples, key
            )
            updates, moments = self.optimizer.update(gradients, moments, weights)
            return (optax.apply_updates(weights, updates), statistics, moments), loss

        def gather(rows):
            return [array.at[rows].get(mode="promise_in_bounds") for array in (x, y)]

        keys = jax.random.split(jax.random.key(seed), (len(order), len(self.workload.widths)))
        batches = gather(order) if self.gather_first else order
        state, losses = jax.lax.scan(step, state, (batches, keys), unroll=self.unroll)
        return state, losses.mean()

    def arguments(self):
        # NumPy shuffles far faster than `jax.random.permutation`, and while the last epoch runs.
        order = self.rng.permutation(self.workload.rows).astype(np.uint32)
        seed = self.rng.integers(2**32, dtype=np.uint32)
        return self.state, self.x, self.y, order.reshape(self.workload.steps, -1), seed

    @cached_property
    def compiled_epoch(self):
        options = {"xla_cpu_prefer_vector_width": 512}  # faster than the default 256 on AVX-512
        epoch = jax.jit(self.epoch, donate_argnums=0, compiler_options=options)
        return epoch.lower(*self.arguments()).compile()

    def compile(self):
        return self.compiled_epoch

    def fit(self, epochs):
        for _ in range(epochs):
            self.state, loss = self.compiled_epoch(*self.arguments())
        loss.block_until_ready()

    def predict(self, x):
        @jax.jit
        def run(weights, statistics, x):
            return activate(self.workload.output, forward(self.workload, weights, statistics, x)[0])

        return run(*self.state[:2], x)
