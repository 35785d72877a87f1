"""The models of docs/examples/own_steps.py in JAX. An epoch is one compiled `lax.scan`."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax


def network(*widths):
    rng = np.random.default_rng(widths)
    return [
        (jnp.asarray(rng.uniform(-1, 1, (i, o)) * (6 / (i + o)) ** 0.5, "float32"), jnp.zeros(o))
        for i, o in pairwise(widths)
    ]


def forward(layers, x, activation=jax.nn.relu):
    for kernel, bias in layers[:-1]:
        x = activation(x @ kernel + bias)
    return x @ layers[-1][0] + layers[-1][1]


def learner(weights, optimizer):
    """Return a state, and a function that takes one step down a loss."""

    def descend(loss, state):
        value, gradients = jax.value_and_grad(loss)(state[0])
        updates, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    return (weights, optimizer.init(weights)), descend


def autoencoder():
    weights = network(784, 256, 32), network(16, 256, 784)
    start, descend = learner(weights, optax.adam(1e-3, eps=1e-7))

    def step(state, x, key):
        def loss(weights):
            mean, log_variance = jnp.split(forward(weights[0], x), 2, axis=1)
            divergence = 0.5 * (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1)
            z = mean + jnp.exp(0.5 * log_variance) * jax.random.normal(key, mean.shape)
            errors = optax.sigmoid_binary_cross_entropy(forward(weights[1], z), x)
            return (errors.sum(axis=1) + divergence).mean()

        return descend(loss, state)

    return start, step


def adversaries():
    optimizer = optax.adam(5e-4, b1=0.5, eps=1e-7)
    maker, descend = learner(network(32, 128, 784), optimizer)
    judge, _ = learner(network(784, 128, 1), optimizer)

    def judged(weights, x):
        return forward(weights, x, lambda z: jax.nn.leaky_relu(z, 0.2))

    def step(state, real, key):
        (maker, judge), noise = state, jax.random.normal(key, (2, len(real), 32))
        fake = jax.nn.sigmoid(forward(maker[0], noise[0]))

        def judge_loss(weights):
            caught = jax.nn.softplus(judged(weights, fake)).mean()
            return caught + jax.nn.softplus(-judged(weights, real)).mean()

        def maker_loss(weights):
            drawn = jax.nn.sigmoid(forward(weights, noise[1]))
            return jax.nn.softplus(-judged(judge[0], drawn)).mean()

        judge, loss = descend(judge_loss, judge)
        return (descend(maker_loss, maker)[0], judge), loss

    return (maker, judge), step


def oscillator(forward_mode=False):
    start, descend = learner(network(1, 32, 32, 1), optax.adam(1e-3, eps=1e-7))

    def derivative(function):
        if forward_mode:
            return lambda t: jax.jvp(function, (t,), (jnp.ones_like(t),))[1]
        return jax.grad(lambda t: function(t).sum())

    def step(state, t, key):
        def loss(weights):
            def u(t):
                return 1 + jnp.tanh(3 * t) ** 2 * forward(weights, 6 * t - 3, jnp.tanh)

            velocity = derivative(u)
            return jnp.mean(((derivative(velocity)(t) + 2 * velocity(t)) / 64 + u(t)) ** 2)

        return descend(loss, state)

    return start, step


def trainer(name, data, batch_size, gather_first=False, unroll=1, generator=None, **options):
    """Return a function that trains for some epochs, and returns the last one's mean loss."""
    (state, step), data = globals()[name](**options), jax.device_put(data)
    rng = np.random.default_rng(0)

    def epoch(state, data, order, seed):
        def gather(rows):
            return data.at[rows].get(mode="promise_in_bounds")

        def one(state, batch):
            return step(state, batch[0] if gather_first else gather(batch[0]), batch[1])

        keys = jax.random.split(jax.random.key(seed, impl=generator), len(order))
        batches = gather(order) if gather_first else order
        state, losses = jax.lax.scan(one, state, (batches, keys), unroll=unroll)
        return state, losses.mean()

    epoch = jax.jit(epoch, donate_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512})

    def fit(epochs):
        nonlocal state
        for _ in range(epochs):
            order = rng.permutation(len(data)).astype(np.uint32).reshape(-1, batch_size)
            state, loss = epoch(state, data, order, rng.integers(2**32, dtype=np.uint32))
        return float(loss)

    return fit
