"""Recurrent networks and Transformers, which every library builds from the same description."""

from typing import NamedTuple

import numpy as np

GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}


class Net(NamedTuple):
    kind: str  # a key of GATES, or "attention"
    batch_size: int
    steps: int
    width: int  # of the features, or of the embedding
    units: int  # of a recurrent layer, or of a block's hidden layer
    tokens: int = 0
    depth: int = 1
    both_ways: bool = False
    heads: int = 0
    labels_each_step: bool = False  # attention is then causal

    @property
    def classes(self):
        return self.tokens if self.labels_each_step else 2

    def widths(self):
        """Return the width before each recurrent layer or block, and then the last."""
        after = self.width if self.heads else self.units * (1 + self.both_ways)
        return [self.width, *[after] * self.depth]

    def multiplications(self):
        """For one row's forward pass."""
        *before, last = self.widths()
        if self.heads:
            each = self.depth * last * (4 * last + 2 * self.units + 2 * self.steps)
        else:
            each = sum(GATES[self.kind] * last * (width + self.units) for width in before)
        return self.steps * (each + self.labels_each_step * last * self.classes)

    def data(self):
        """Return some batches: few for a large network, so that an epoch stays short."""
        work = self.batch_size * self.multiplications()
        rng, rows = np.random.default_rng(0), self.batch_size * int(np.clip(1e9 / work, 4, 64))
        if self.tokens:
            x = rng.integers(0, self.tokens, (rows, self.steps), np.int32)
            return x, np.roll(x, 1, axis=1) if self.labels_each_step else x[:, -1] % 2
        x = rng.normal(size=(rows, self.steps, self.width)).astype(np.float32)
        return x, (x[:, -1, 0] > 0).astype(np.int32)


NETS = {
    "forecast": Net("LSTM", 32, 48, 8, 32),
    "review": Net("GRU", 32, 100, 32, 64, 10_000),
    "characters": Net("LSTM", 64, 64, 64, 256, 65, labels_each_step=True),
    "encoder": Net("attention", 32, 100, 32, 64, 10_000, heads=2),
    "decoder": Net("attention", 16, 64, 128, 512, 65, 2, heads=4, labels_each_step=True),
}


def drawn(seed):
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    sizes = between(8, 64), between(1, 500), between(1, 32), between(8, 256)
    kind, depth, both_ways = str(rng.choice([*GATES])), rng.integers(1, 3), rng.random() < 0.3
    return Net(kind, *sizes, depth=int(depth), both_ways=both_ways)


def compiled_model(net, library, **options):
    """Build it with layerkit or with Keras."""
    lk, layers = library, library.layers
    if net.tokens:
        inputs = lk.Input((net.steps,), dtype="int32")
        x = layers.Embedding(net.tokens, net.width)(inputs)
    else:
        x = inputs = lk.Input((net.steps, net.width))
    for later in reversed(range(net.depth)):
        if net.heads:
            attention = layers.MultiHeadAttention(net.heads, net.width // net.heads)
            x = layers.LayerNormalization()(
                x + attention(x, x, use_causal_mask=net.labels_each_step)
            )
            hidden = layers.Dense(net.units, "relu")(x)
            x = layers.LayerNormalization()(x + layers.Dense(net.width)(hidden))
        else:
            is_sequence = bool(later) or net.labels_each_step
            layer = getattr(layers, net.kind)(net.units, return_sequences=is_sequence)
            x = (layers.Bidirectional(layer) if net.both_ways else layer)(x)
    if net.heads and not net.labels_each_step:
        x = layers.GlobalAveragePooling1D()(x)
    model = lk.Model(inputs, layers.Dense(net.classes, "softmax")(x))
    model.compile("adam", "sparse_categorical_crossentropy", **options)
    return model
