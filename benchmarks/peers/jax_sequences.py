"""The sequence models in JAX. Inputs are projected before the scan over the steps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers.jax_steps import forward, learner, network
from benchmarks.sequence_models import GATES


def cell(kind, recurrent, state, projected):
    h, c = state
    if kind == "LSTM":
        i, f, g, o = jnp.split(projected + h @ recurrent[0], 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
    elif kind == "GRU":
        (z, r, n), own = jnp.split(projected, 3, 1), jnp.split(forward([recurrent], h), 3, 1)
        z, r = jax.nn.sigmoid(z + own[0]), jax.nn.sigmoid(r + own[1])
        h = z * h + (1 - z) * jnp.tanh(n + r * own[2])
    else:
        h = jnp.tanh(projected + h @ recurrent[0])
    return (h, c), h


def recurrent_layers(net, weights, x, unroll):
    x = x.swapaxes(0, 1)
    zeros = jnp.zeros((x.shape[1], net.units))
    for directions in weights:
        runs = [
            jax.lax.scan(
                partial(cell, net.kind, recurrent),
                (zeros, zeros if net.kind == "LSTM" else None),
                forward([kernel], x),
                reverse=bool(backwards),
                unroll=unroll,
            )
            for backwards, (kernel, recurrent) in enumerate(directions)
        ]
        x = jnp.concatenate([ys for _, ys in runs], axis=-1)
    lasts = jnp.concatenate([h for (h, _), _ in runs], axis=-1)
    return x.swapaxes(0, 1) if net.labels_each_step else lasts


def blocks(net, weights, x):
    for into, out, dense, norms in weights:
        q, k, v = jnp.split(forward(into, x).reshape(*x.shape[:2], 3 * net.heads, -1), 3, axis=2)
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=net.labels_each_step)
        x = jax.nn.standardize(x + forward(out, mixed.reshape(x.shape))) * norms[0] + norms[1]
        x = jax.nn.standardize(x + forward(dense, x)) * norms[2] + norms[3]
    return x if net.labels_each_step else x.mean(axis=1)


def layer_weights(net, width):
    if net.heads:
        norms = [jnp.full(width, value) for value in (1.0, 0.0, 1.0, 0.0)]
        into, out = network(width, 3 * width), network(width, width)
        return into, out, network(width, net.units, width), norms
    gates = GATES[net.kind] * net.units
    return [network(width, gates) + network(net.units, gates) for _ in range(1 + net.both_ways)]


def trainer(net, x, y, unroll=1, whole_epoch=True):
    *widths, last = net.widths()
    table = network(net.tokens, net.width)[0][0] if net.tokens else None
    weights = table, [layer_weights(net, width) for width in widths], network(last, net.classes)
    state, descend = learner(weights, optax.adam(1e-3, eps=1e-7))
    x, y, rng = jnp.asarray(x), jnp.asarray(y), np.random.default_rng(0)

    def step(x, y, state, rows):
        def loss(weights):
            table, middle, head = weights
            h = table[x[rows]] if net.tokens else x[rows]
            h = blocks(net, middle, h) if net.heads else recurrent_layers(net, middle, h, unroll)
            return optax.softmax_cross_entropy_with_integer_labels(forward(head, h), y[rows]).mean()

        return descend(loss, state)

    def epoch(x, y, state, order):
        return jax.lax.scan(partial(step, x, y), state, order)

    options = {"xla_cpu_prefer_vector_width": 512}
    run = jax.jit(epoch if whole_epoch else step, donate_argnums=2, compiler_options=options)

    def fit(epochs):
        nonlocal state
        for _ in range(epochs):
            order = rng.permutation(len(x)).reshape(-1, net.batch_size)
            for rows in [order] if whole_epoch else order:
                state, loss = run(x, y, state, rows)
        jax.block_until_ready(loss)

    return fit
