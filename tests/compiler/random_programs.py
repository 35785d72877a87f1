"""Draws NumPy programs. Each move is chosen while looking at the arrays that it will work on.

Values that feed further moves are kept to small multiples of a half, infinity and NaN. On those,
sums and products are exact in any order, so a rounding error cannot tip a later comparison.
"""

import random
from operator import itemgetter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 70, 130]
LONG = [257, 1024, 1025, 1100, 1290]
DTYPES = ["f4"] * 5 + ["f8"] * 2 + ["i8", "i4", "u4", "u1", "?"]
LARGEST = 150_000

EXACT_UNARY = "negative absolute floor ceil rint trunc sign square positive isnan isinf isfinite "
EXACT_UNARY += "invert logical_not"
EXACT_BINARY = "add subtract multiply add multiply maximum minimum fmax fmin less less_equal "
EXACT_BINARY += "greater greater_equal equal not_equal bitwise_and bitwise_or bitwise_xor "
EXACT_BINARY += "left_shift right_shift floor_divide remainder logical_and logical_or logical_xor"
ROUNDED = [
    *(np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.tanh, np.sqrt, np.sin, np.cos),
    *(np.mean, np.var, np.std, np.linalg.norm),
    lambda a: a / (abs(a.max()) + 0.5),
    lambda a: np.reciprocal(abs(a)),
    lambda a: abs(a) ** 1.5,
    lambda a: a**3,
    lambda a: np.logaddexp(a, a.min()),
    lambda a: np.copysign(3, np.where(a == a, a, 1) + 0.25),  # a NaN's sign is arbitrary
    lambda a: np.prod(np.sign(a[None]), axis=-1),
]


class RandomProgram:
    def __init__(self, seed, moves):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lengths = self.random.choices(LENGTHS, k=3)
        if self.random.random() < 0.3:
            self.lengths = self.random.choices(LENGTHS[-11:], k=3)  # large enough for threads
        if self.random.random() < 0.2:
            self.lengths[0] = self.random.choice(LONG)
        self.has_special_values = self.random.random() < 0.3
        self.inputs = [self.array(self.shape()) for _ in range(self.random.randint(1, 4))]
        self.moves, self.results = [], []
        self.pool = [array.copy() for array in self.inputs]
        while len(self.moves) < moves:
            self.try_move()
        self.results += [itemgetter(-1), itemgetter(self.random.randrange(len(self.pool)))]

    def __call__(self, *inputs):
        pool = list(inputs)
        for move in self.moves:
            pool.append(move(pool))
        return [result(pool) for result in self.results]

    def shape(self):
        shape = self.random.choices(self.lengths, k=self.random.choice([0, 1, 2, 2, 2, 2, 3]))
        return tuple(shape) if np.prod(shape) <= LARGEST else self.shape()

    def array(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.random.choice(DTYPES))
        values = self.numbers.integers(-6 if dtype.kind in "fi" else 0, 7, shape)
        if dtype.kind != "f":
            return np.array(values % 2 if dtype.kind == "b" else values, dtype)
        values = np.array(values / 2, dtype)
        if self.has_special_values:
            values.flat[self.numbers.integers(values.size)] = self.random.choice(
                [np.nan, np.inf, -np.inf]
            )
        return values

    def pick(self):
        count = len(self.pool)
        return self.random.choice([count - 1, self.random.randrange(count)])

    def try_move(self):
        kinds = [self.elementwise, self.contraction, self.view, self.reduction, self.write]
        kinds += [
            self.elementwise,
            self.contraction,
            self.view,
            self.lookup,
            self.join,
            self.rounded,
        ]
        try:
            move = self.random.choice(kinds)(self.pick(), self.pick())
            result = move(self.pool)
        except (ValueError, TypeError, IndexError, OverflowError):  # NumPy does not allow it
            return
        if not 0 < result.size <= LARGEST or result.dtype == np.float16:
            return
        if not _is_small(result):
            move = _tamed(move)
            result = move(self.pool)
        self.moves.append(move)
        self.pool.append(result)

    def elementwise(self, a, b):
        choice, x, c = self.random.random(), self.pool[a], self.pick()
        if choice < 0.2:
            ufunc = getattr(np, self.random.choice(EXACT_UNARY.split()))
            return lambda pool: ufunc(pool[a])
        if choice < 0.3:
            dtype = np.dtype(self.random.choice(DTYPES))
            if dtype.kind in "iu" and x.dtype.kind == "f":
                return lambda pool: np.where(abs(pool[a]) < 99, abs(pool[a]), 1).astype(dtype)
            return lambda pool: pool[a].astype(dtype)
        _check_size(*np.broadcast_shapes(x.shape, self.pool[b].shape, self.pool[c].shape))
        if choice < 0.4:
            return lambda pool: np.where(pool[c] > 0, pool[a], pool[b])
        ufunc = getattr(np, self.random.choice(EXACT_BINARY.split()))
        if choice < 0.6:
            shape = [self.random.choice([1, length]) for length in x.shape]
            other = self.random.choice([0, 1, 2, 1.5, self.array(shape)])
            return lambda pool: ufunc(pool[a], other)
        return lambda pool: ufunc(pool[a], pool[b])

    def rounded(self, a, b):
        function = self.random.choice(ROUNDED)
        if self.pool[a].dtype.kind == "f":
            function(self.pool[a])
            self.results.append(lambda pool: function(pool[a]))
        raise ValueError("nothing is added to the pool")

    def reduction(self, a, b):
        name = self.random.choice(["sum", "sum", "max", "min", "any", "all", "argmax", "argmin"])
        rank, keepdims = self.pool[a].ndim, self.random.random() < 0.5
        axis = tuple(self.random.sample(range(rank), self.random.randint(0, rank)))
        if name.startswith("arg"):
            axis = axis[0] if axis else None
        return lambda pool: getattr(np, name)(pool[a], axis=axis, keepdims=keepdims)

    def contraction(self, a, b):
        x, y = self.pool[a], self.pool[b]
        if self.random.random() < 0.3:
            weights = self.array((x.shape[-1], self.random.choice(LENGTHS)), x.dtype)
            return lambda pool: pool[a] @ weights
        first, second = "abcdefgh"[: x.ndim], ""
        for letter, length in zip("stuvwxyz", y.shape, strict=False):
            alike = [c for c, n in zip(first, x.shape, strict=True) if n == length]
            second += self.random.choice([letter, *alike, *alike, *alike])
        lengths = dict(zip(first + second, x.shape + y.shape, strict=True))
        # NumPy may sum a lone axis before it multiplies, which changes where infinities cancel.
        kept = [c for c in lengths if (c in first) != (c in second) or self.random.random() < 0.2]
        self.random.shuffle(kept)
        _check_size(*(lengths[c] for c in kept))
        _check_size(np.prod(list(lengths.values())) // 100)
        return lambda pool: np.einsum(f"{first},{second}->{''.join(kept)}", pool[a], pool[b])

    def key(self, shape):
        def part(length):
            start, stop = sorted(self.random.choices(range(length + 1), k=2))
            whole, step = slice(None), self.random.choice([2, 3, -1, -2])
            return self.random.choice(
                [whole, whole, slice(start, stop), slice(None, None, step), start % length]
            )

        return (*map(part, shape), ...)

    def view(self, a, b):
        shape = self.pool[a].shape
        order = self.random.sample(range(len(shape)), len(shape))
        key, shuffled = self.key(shape), [shape[axis] for axis in order]
        function = self.random.choice(
            [
                lambda x: x[key],
                lambda x: x[key],
                lambda x: x.transpose(order),
                lambda x: np.moveaxis(x, 0, -1),
                lambda x: np.flip(x, order[:1]),
                lambda x: x.copy().reshape(shuffled),
                lambda x: x.reshape(-1, 2),
                lambda x: x.flatten(),
                lambda x: np.expand_dims(x, order[0]),
                lambda x: np.broadcast_to(x, (3, *shape)),
                lambda x: sliding_window_view(x, 3, order[0]),
                lambda x: np.split(x, 2, order[0])[1],
            ]
        )
        return lambda pool: function(pool[a])

    def join(self, a, b):
        axis = self.random.randrange(self.pool[a].ndim)
        widths = self.numbers.integers(0, 3, (self.pool[a].ndim, 2))
        return self.random.choice(
            [
                lambda pool: np.concatenate([pool[a], pool[b], pool[a]], axis),
                lambda pool: np.stack([pool[a], pool[b]], axis),
                lambda pool: np.pad(pool[a], widths, constant_values=1),
            ]
        )

    def lookup(self, a, b):
        x = self.pool[a]
        axis = self.random.randrange(x.ndim)
        _check_size(self.pool[b].size, x.size // min(x.shape[0], x.shape[axis]))

        def index(pool, source, length):
            return np.where(pool[source] > 0, 5, -1).astype(np.int32) % (2 * length) - length

        def scatter(pool):
            table = np.zeros_like(pool[a])
            rows = index(pool, b, len(x))
            np.add.at(table, rows, np.take(pool[a], rows, axis=0))
            return table

        return self.random.choice(
            [
                lambda pool: np.take(pool[a], index(pool, b, x.shape[axis]), axis),
                lambda pool: np.take_along_axis(pool[a], index(pool, a, x.shape[axis]), axis),
                scatter,
            ]
        )

    def write(self, a, b):
        x, y = self.pool[a], self.pool[b]
        if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
            raise TypeError("only arrays of floats are written to")
        key, adds = self.random.choice([..., self.key(x.shape)]), self.random.random() < 0.6
        fits = np.broadcast_shapes(x[key].shape, y.shape) == x[key].shape
        if not (x.flags.writeable and fits and x[key].size):
            raise ValueError("it cannot take these values")

        def move(pool):
            if adds:
                pool[a][key] += pool[b]
                np.clip(pool[a], -8, 8, out=pool[a])
            else:
                pool[a][key] = pool[b]
            return pool[a]

        return move


def _check_size(*lengths):
    if np.prod(lengths, dtype=float) > LARGEST:
        raise ValueError("too large to be quick")


def _is_small(array):
    values = np.asarray(array, float)
    values = values[np.isfinite(values)]
    return (abs(values) <= 8).all() and (2 * values % 1 == 0).all()


def _tamed(move):
    return lambda pool: np.floor(move(pool) % 7)
