"""What is trained: one description of a network and its data, which every peer builds from."""

import math
import random
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from benchmarks.windows import Conv, Pool

ACTIVATIONS = ["relu", "sigmoid", "tanh", "elu", "selu", "gelu", "silu", "softplus", "leaky_relu"]
LEARNING_RATES = {
    "sgd": 0.02,
    "momentum": 0.005,
    "adam": 0.001,
    "adamw": 0.001,
    "rmsprop": 0.001,
    "adagrad": 0.01,
}


@dataclass(frozen=True)
class Workload:
    """Optional stages, hidden blocks (dense, normalisation, activation, dropout), a dense output.

    Settings that are not here have Keras's defaults in every peer.
    """

    name: str
    widths: tuple[int, ...]  # input first, output last
    activation: str
    output: str  # "linear" or "sigmoid" with MSE, or "softmax" with cross-entropy
    batch_size: int
    optimizer: str
    learning_rate: float
    rows: int  # whole batches, because `lax.scan` cannot end on a short one
    dropout: float = 0.0
    normalization: str | None = None  # "batch" or "layer"
    vocabulary: int = 0  # if set, inputs are indices into an embedding
    embedding_width: int = 16
    residual: bool = False  # each block after the first adds its input to its output
    space: tuple[int, ...] = ()  # the input's spatial axes; `widths[0]` is then its channels
    stages: tuple[Conv | Pool, ...] = ()

    @property
    def steps(self):
        return self.rows // self.batch_size

    @property
    def shapes(self):
        """An example's shape before each stage, and after the last."""
        shapes = [(*self.space, self.widths[0])]
        for stage in self.stages:
            shapes.append(stage.output_shape(shapes[-1]))
        return shapes

    @property
    def staged(self):
        """Each stage with the shape of its input."""
        return list(zip(self.stages, self.shapes, strict=False))

    @property
    def dense_shapes(self):
        inputs = math.prod(self.shapes[-1]) * (self.embedding_width if self.vocabulary else 1)
        return list(pairwise([inputs, *self.widths[1:]]))

    @property
    def flops(self):
        """In a step's matrix products: three for a layer, but the data needs no gradient."""
        sizes = [stage.multiplications(x) for stage, x in self.staged if isinstance(stage, Conv)]
        sizes += [inputs * outputs for inputs, outputs in self.dense_shapes]
        return 2 * self.batch_size * (3 * sum(sizes) - (0 if self.vocabulary else sizes[0]))

    def __str__(self):
        words = [
            self.stages and "x".join(map(str, self.shapes[0])),
            *map(str, self.stages),
            "-".join(map(str, [math.prod(self.shapes[-1]), *self.widths[1:]])),
            self.activation,
            self.output,
            f"batch {self.batch_size}",
            self.optimizer,
            self.dropout and f"dropout {self.dropout}",
            self.normalization and f"{self.normalization} norm",
            self.vocabulary and f"embedding of {self.vocabulary} by {self.embedding_width}",
            self.residual and "residual",
        ]
        return f"{self.name}: {', '.join(filter(None, words))}"

    def data(self, rows=None, seed=0):
        """Random inputs, with targets that are a function of them. The seed changes only rows."""
        teacher, rng = np.random.default_rng(12345), np.random.default_rng(seed)
        shape = (rows or self.rows, *self.shapes[0])
        if self.vocabulary:
            x = rng.integers(self.vocabulary, size=shape, dtype=np.int32)
            causes = teacher.standard_normal(self.vocabulary)[x]
        else:
            x = rng.random(shape, np.float32)
            x -= 0.5  # in place, so that making the data does not set the memory peak
            x *= 12**0.5
            causes = x[:, :8]
        if self.stages:
            # Brightness is a cause that survives any stride and any pooling.
            causes = rng.standard_normal((len(x), 1), np.float32)
            x += causes.reshape(-1, *[1] * (x.ndim - 1))
        mixing = teacher.standard_normal((causes.shape[1], self.widths[-1]))
        scores = causes @ (mixing / np.linalg.norm(mixing, axis=0))
        if self.output == "linear":
            return x, np.tanh(scores).astype(np.float32)
        labels = scores.argmax(axis=1).astype(np.int32)
        return x, labels if self.output == "softmax" else self._one_hot(labels)

    def error(self, predict):
        """Squared error on new rows, as a fraction of the best constant prediction's."""
        x, y = self.data(rows=500 if self.stages else 2000, seed=1)
        y = self._one_hot(y) if self.output == "softmax" else y
        return float(np.mean((np.reshape(predict(x), y.shape) - y) ** 2) / y.var(axis=0).mean())

    def _one_hot(self, labels):
        return np.eye(self.widths[-1], dtype=np.float32)[labels]


def _by_name(*workloads):
    return {workload.name: workload for workload in workloads}


STANDARD = _by_name(
    Workload("tiny", (30, 10, 1), "sigmoid", "linear", 64, "sgd", 0.1, 20_480),
    Workload("nielsen", (784, 30, 10), "sigmoid", "sigmoid", 10, "sgd", 1.5, 50_000),
    Workload("tabular", (8, 64, 64, 1), "relu", "linear", 32, "adam", 0.001, 20_480),
    Workload("mnist", (784, 128, 10), "relu", "softmax", 32, "adam", 0.001, 60_000),
    Workload("wide", (784, 512, 512, 10), "relu", "softmax", 256, "adam", 0.001, 51_200),
)

_CLASSIFIER = ("relu", "softmax", 64, "adam", 0.001, 20_480)
FEATURES = _by_name(
    Workload("regularized", (32, 128, 128, 10), *_CLASSIFIER, dropout=0.2, normalization="batch"),
    Workload("embedding", (8, 64, 10), *_CLASSIFIER, vocabulary=1000),
    Workload("residual", (32, 64, 64, 64, 64, 10), *_CLASSIFIER, residual=True),
)

_CHAPTER_6 = {
    "space": (28, 28),
    "stages": (Conv(20, 5), Pool("Max", 2, 2), Conv(40, 5), Pool("Max", 2, 2)),
}
CONVOLUTIONAL = _by_name(
    Workload("chapter6-10", (1, 100, 10), "relu", "softmax", 10, "sgd", 0.03, 2560, **_CHAPTER_6),
    Workload("chapter6-64", (1, 100, 10), "relu", "softmax", 64, "sgd", 0.03, 4096, **_CHAPTER_6),
)


def _same(*filters, normalized=False):
    """3x3 convolutions, and a pooling for each 0."""
    return tuple(Conv(n, 3, 1, 1, "same", normalized) if n else Pool("Max", 2, 2) for n in filters)


def _large(name, widths, batch_size, steps, output="softmax", optimizer="adam", **more):
    rows = batch_size * steps
    return Workload(name, widths, "relu", output, batch_size, optimizer, 0.001, rows, **more)


_CIFAR = _same(32, 32, 0, 64, 64, 0, normalized=True)
LARGE = _by_name(
    _large("cifar", (3, 10), 64, 32, space=(32, 32), stages=_CIFAR),
    _large("photos", (3, 10), 16, 32, space=(128, 128), stages=_same(16, 0, 32, 0, 64, 0, 64, 0)),
    _large("big", (2048, 2048, 2048, 10), 256, 32),
    _large("ratings", (2, 64, 1), 256, 400, "linear", vocabulary=200_000, embedding_width=32),
)


def _log_uniform(rng, low, high):
    return round(low * (high / low) ** rng.random())


def random_workload(seed):
    """Widths 3 to 300 and batches of 1 to 10,000, both log-uniform; 1 to 6 dense layers."""
    rng = random.Random(seed)
    widths = tuple(_log_uniform(rng, 3, 300) for _ in range(rng.randint(1, 6) + 1))
    batch_size = _log_uniform(rng, 1, 10_000)
    optimizer = rng.choice(list(LEARNING_RATES))
    # About 20,000 rows, but fewer where many updates of many weights would make an epoch long.
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    steps = max(5, min(20_000 // batch_size, 200_000_000 // weights))
    has_blocks = len(widths) > 2
    normalizations = [None, None, "layer", "batch" if batch_size >= 8 else None]
    return Workload(
        name=f"seed {seed}",
        widths=widths,
        activation=rng.choice(ACTIVATIONS),
        output=rng.choice(["linear", "softmax"]),
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=LEARNING_RATES[optimizer] * min(batch_size / 32, 10) ** 0.5,
        rows=steps * batch_size,
        dropout=rng.choice([0.0, 0.0, 0.1]) if has_blocks else 0.0,
        normalization=rng.choice(normalizations) if has_blocks else None,
    )


def random_convolutional_workload(seed):
    """1D for an odd seed and 2D for an even one. Draws again until a model fits and is quick."""
    rng, rank = random.Random(seed), 2 - seed % 2
    while True:
        batch_size = _log_uniform(rng, 1, 256)
        optimizer = rng.choice(["sgd", "momentum", "adam", "rmsprop"])
        hidden = [_log_uniform(rng, 16, 128)] * rng.randint(0, 1)
        lengths = (16, 1000) if rank == 1 else (8, 64)
        workload = Workload(
            name=f"seed {seed}",
            widths=(_log_uniform(rng, 1, 64), *hidden, rng.randint(2, 10)),
            activation=rng.choice(["relu", "relu", "relu", "tanh", "silu"]),
            output=rng.choice(["linear", "softmax"]),
            batch_size=batch_size,
            optimizer=optimizer,
            learning_rate=LEARNING_RATES[optimizer] * min(batch_size / 32, 1) ** 0.5 / 2,
            rows=batch_size,
            space=tuple(_log_uniform(rng, *lengths) for _ in range(rank)),
            stages=tuple(_random_stages(rng, rank)),
        )
        # In arithmetic operations, of which moving a number through memory is worth about 100.
        cost = workload.flops + 100 * batch_size * sum(map(math.prod, workload.shapes))
        fits = min(map(min, workload.shapes)) > 0 and math.prod(workload.shapes[-1]) <= 4096
        if fits and cost < 1e9:
            return replace(workload, rows=batch_size * min(max(int(1e10 / cost), 32), 320))


def random_large_workload(seed):
    """Dense, convolutional and embedding models in turn, whose steps take about 1 to 100 ms."""
    rng = random.Random(seed)
    while True:
        optimizer = rng.choice(["adam", "adam", "adamw", "sgd", "momentum", "rmsprop"])
        hidden = [_log_uniform(rng, 128, 3000) for _ in range(rng.randint(1, 3))]
        batch_size, more = _log_uniform(rng, 16, 1024), {}
        widths = _log_uniform(rng, 64, 4096), *hidden, _log_uniform(rng, 2, 20_000)
        if seed % 3 == 1:
            filters = [_log_uniform(rng, 16, 256) for _ in range(rng.randint(2, 4))]
            pooled = [n for each in sorted(filters) for n in (each, 0)[: rng.randint(1, 2)]]
            stages = _same(*pooled, normalized=rng.random() < 0.4)
            more = {"space": (_log_uniform(rng, 16, 128),) * 2, "stages": stages}
            widths, batch_size = (rng.choice([1, 3]), 10), _log_uniform(rng, 8, 128)
        elif seed % 3 == 2:
            more = {"vocabulary": _log_uniform(rng, 20_000, 1_000_000)}
            more["embedding_width"] = _log_uniform(rng, 8, 128)
            widths = _log_uniform(rng, 1, 40), hidden[0] // 4, 10
        drawn = _large(f"seed {seed}", widths, batch_size, 1, "softmax", optimizer, **more)
        weights = sum(map(math.prod, drawn.dense_shapes)) + drawn.vocabulary * drawn.embedding_width
        seconds = drawn.flops / 3.5e11 + weights * 4e-10
        if 1e-3 < seconds < 0.1:
            return replace(drawn, rows=batch_size * max(round(0.5 / seconds), 10))


def _random_stages(rng, rank):
    kinds = ["Max", "Max", "Average"]
    for _ in range(rng.randint(1, 3)):
        # Keras refuses a stride together with a dilation.
        stride, dilation = rng.choice([(1, 1)] * 4 + [(2, 1), (2, 1), (3, 1), (1, 2), (1, 3)])
        size = rng.choice([1, 2, 3, 3, 3, 4, 5, 5, 7])
        padding = rng.choice(["valid", "same", "causal"][: 4 - rank])
        yield Conv(_log_uniform(rng, 4, 64), size, stride, dilation, padding)
        if rng.random() < 0.5:
            yield Pool(rng.choice(kinds), *rng.choice([(2, 2), (2, 2), (3, 3), (3, 2)]))
    if rng.random() < 0.4:
        yield Pool(rng.choice(kinds[1:]))
