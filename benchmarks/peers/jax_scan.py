"""JAX with optax: a whole epoch is one compiled `lax.scan`, which updates its state in place."""

import math
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers import Trainer
from benchmarks.windows import Conv, Pool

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

    def kernel_and_bias(shape):
        limit = (6 / math.prod(shape[:-2]) / sum(shape[-2:])) ** 0.5
        return rng.uniform(-limit, limit, shape), np.zeros(shape[-1])

    weights = {"dense": list(map(kernel_and_bias, workload.dense_shapes))}
    weights["stages"] = [
        kernel_and_bias(stage.kernel_shape(shape)) if isinstance(stage, Conv) else ()
        for stage, shape in workload.staged
    ]
    weights["norm"], statistics = {}, {}
    normalized = {
        f"stage {index}": stage.filters
        for index, stage in enumerate(workload.stages)
        if isinstance(stage, Conv) and stage.normalized
    }
    if workload.normalization:
        normalized |= {f"block {index}": n for index, n in enumerate(workload.widths[1:-1])}
    for name, width in normalized.items():
        weights["norm"][name] = np.ones(width), np.zeros(width)
        if name.startswith("stage") or workload.normalization == "batch":
            statistics[name] = np.zeros(width), np.ones(width)
    if workload.vocabulary:
        weights["embedding"] = rng.uniform(
            -0.05, 0.05, (workload.vocabulary, workload.embedding_width)
        )
    return jax.device_put(jax.tree.map(np.float32, (weights, statistics)))


def convolve(stage, x, kernel, bias):
    rank, margins = x.ndim - 2, stage.margins(x.shape[1:])
    axes = ("NWC", "WIO", "NWC") if rank == 1 else ("NHWC", "HWIO", "NHWC")
    strides, dilation = [stage.stride] * rank, [stage.dilation] * rank
    return jax.lax.conv_general_dilated(x, kernel, strides, margins, None, dilation, axes) + bias


def pool(stage, x, by_reshape):
    rank, reduce = x.ndim - 2, jnp.max if stage.kind == "Max" else jnp.mean
    if not stage.size:
        return reduce(x, axis=range(1, rank + 1))
    if by_reshape and stage.size == stage.stride:
        positions = stage.output_shape(x.shape[1:])[:-1]
        x = x[:, *(slice(count * stage.size) for count in positions)]
        split = [length for count in positions for length in (count, stage.size)]
        return reduce(x.reshape(len(x), *split, -1), axis=range(2, 2 * rank + 1, 2))
    window = [(1, *[length] * rank, 1) for length in (stage.size, stage.stride)]
    if stage.kind == "Max":
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window, "VALID")
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, *window, "VALID") / stage.size**rank


def forward(workload, weights, statistics, x, key=None, pool_by_reshape=False):
    """The output before its activation, and the new statistics. A key means training."""
    statistics = dict(statistics)

    def normalize(name, x):
        if name not in weights["norm"]:
            return x
        if name not in statistics:
            mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
        elif key is None:
            mean, variance = statistics[name]
        else:
            mean, variance = x.mean(range(x.ndim - 1)), x.var(range(x.ndim - 1))
            statistics[name] = optax.incremental_update((mean, variance), statistics[name], 0.01)
        scale, shift = weights["norm"][name]
        return (x - mean) * jax.lax.rsqrt(variance + 1e-3) * scale + shift

    if workload.vocabulary:
        x = weights["embedding"][x]
    for index, (stage, own) in enumerate(zip(workload.stages, weights["stages"], strict=True)):
        if isinstance(stage, Conv):
            x = activate(workload.activation, normalize(f"stage {index}", convolve(stage, x, *own)))
        else:
            x = pool(stage, x, pool_by_reshape)
    x = x.reshape(len(x), -1)
    for index, (kernel, bias) in enumerate(weights["dense"][:-1]):
        block = normalize(f"block {index}", x @ kernel + bias)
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

    @classmethod
    def forms_for(cls, workload):
        if not workload.stages:
            return cls.forms
        # A convolution can be slower inside a scan than in a step that is called from Python.
        tiles = any(isinstance(s, Pool) and 0 < s.size == s.stride for s in workload.stages)
        poolings = [{}, {"pool_by_reshape": True}] if tiles else [{}]
        scans = (True, False) if workload.flops < 1e9 else (False,)  # a large one takes minutes
        return [{"scan": scan} | pooling for scan in scans for pooling in poolings]

    def __init__(
        self, workload, x, y, gather_first=False, unroll=1, scan=True, pool_by_reshape=False
    ):
        super().__init__(workload, *jax.device_put((x, y)))
        self.gather_first, self.unroll = gather_first, unroll
        self.scan, self.pool_by_reshape = scan, pool_by_reshape
        self.optimizer = OPTIMIZERS[workload.optimizer](workload.learning_rate)
        weights, statistics = initial_state(workload)
        self.state = weights, statistics, jax.jit(self.optimizer.init)(weights)
        self.rng = np.random.default_rng(0)

    def loss(self, weights, statistics, x, y, key):
        output, statistics = forward(
            self.workload, weights, statistics, x, key, self.pool_by_reshape
        )
        if self.workload.output == "softmax":
            losses = optax.softmax_cross_entropy_with_integer_labels(output, y)
        else:
            losses = jnp.square(activate(self.workload.output, output) - y)
        return losses.mean(), statistics

    def steps(self, state, x, y, order, seed):
        """Train on each row of `order`."""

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
        if not self.scan:
            return step(state, (batches[0], keys[0]))
        state, losses = jax.lax.scan(step, state, (batches, keys), unroll=self.unroll)
        return state, losses.mean()

    def calls(self):
        """The order and seed for each call of an epoch: one under `scan`, or one a batch."""
        # NumPy shuffles far faster than `jax.random.permutation`, and while the last epoch runs.
        order = self.rng.permutation(self.workload.rows).astype(np.uint32)
        orders = order.reshape(
            1 if self.scan else self.workload.steps, -1, self.workload.batch_size
        )
        return zip(orders, self.rng.integers(2**32, size=len(orders), dtype=np.uint32), strict=True)

    @cached_property
    def compiled_steps(self):
        options = {"xla_cpu_prefer_vector_width": 512}  # faster than the default 256 on AVX-512
        steps = jax.jit(self.steps, donate_argnums=0, compiler_options=options)
        return steps.lower(self.state, self.x, self.y, *next(self.calls())).compile()

    def compile(self):
        return self.compiled_steps

    def fit(self, epochs):
        for _ in range(epochs):
            for call in self.calls():
                self.state, loss = self.compiled_steps(self.state, self.x, self.y, *call)
        loss.block_until_ready()

    def predict(self, x):
        @jax.jit
        def run(weights, statistics, x):
            return activate(self.workload.output, forward(self.workload, weights, statistics, x)[0])

        return run(*self.state[:2], x)
