"""Derivatives of random programs equal differences, and are the same on both engines."""

import random

import numpy as np
import pytest
from hypothesis import example, given, reject
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from layerkit.program.program import UnsupportedError, known
from layerkit.program.scope import Scope
from layerkit.program.tracer import trace, without_marks
from layerkit.program.tracer.stand_in import StandIn

from ..compiler.random_programs import RandomProgram

seeds = st.integers(0, 2**32)

UNARY = [
    *(np.sin, np.cos, np.tanh, np.negative, np.arctan, np.square),
    lambda a: np.exp(-a * a) + np.expm1(np.sin(a)),
    lambda a: np.log(2 + a * a) - np.log1p(a * a) + np.log2(1 + a * a),
    lambda a: np.sqrt(1 + a * a) ** 1.5,
]
BINARY = [np.add, np.subtract, np.multiply, np.logaddexp]
BINARY += [lambda a, b: a / (2 + np.sin(b)), lambda a, b: (2 + np.sin(a)) ** np.cos(b)]


class SmoothProgram:
    """A number that depends smoothly on two arrays. Lookups use a third, of whole numbers."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lengths = self.random.choices([1, 2, 3, 4, 5, 8, 9, 17], k=2)
        self.inputs = [self.numbers.normal(size=self.shape()) for _ in range(2)]
        self.directions = [self.numbers.normal(size=x.shape) for x in self.inputs]
        self.indices = self.numbers.integers(1000, size=64)
        self.moves, pool = [], [x.copy() for x in self.inputs]
        kinds = [self.elementwise, self.contraction, self.view, self.view, self.reduction]
        kinds += [self.join, self.write, self.lookup]
        for _ in range(self.random.randint(2, 12)):
            a, b = self.random.choice([-1, self.random.randrange(len(pool))]), self.pick(pool)
            try:
                move = self.random.choice(kinds)(pool[a], pool[b])
                result = move(pool[a], pool[b], self.indices)
            except (ValueError, IndexError):  # NumPy does not allow it
                continue
            if 0 < result.size <= 3000:
                if abs(result).max() > 4:  # differences are accurate only on gentle slopes
                    move = self.scaled(move, 1 / abs(result).max())
                self.moves.append((move, a, b))
                pool.append(move(pool[a], pool[b], self.indices))
        self.factors = [self.numbers.normal(size=x.shape) / x.size**0.5 for x in pool]

    def __call__(self, x, y, indices):
        pool = [x, y]
        for move, a, b in self.moves:
            pool.append(move(pool[a], pool[b], indices))
        return sum((np.sin(each) * f).sum() for each, f in zip(pool, self.factors, strict=True))

    def scaled(self, move, factor):
        return lambda *args: move(*args) * factor

    def shape(self):
        return tuple(self.random.choices(self.lengths, k=self.random.choice([1, 2, 2, 3])))

    def pick(self, choices):
        return self.random.randrange(len(choices))

    def key(self, shape):
        return RandomProgram.key(self, shape)

    def elementwise(self, x, y):
        unary, binary = self.random.choice(UNARY), self.random.choice(BINARY)
        if self.random.random() < 0.4:
            return lambda a, b, _: unary(a)
        if np.prod(np.broadcast_shapes(x.shape, y.shape)) > 3000:
            raise ValueError("too large to be quick")
        return lambda a, b, _: binary(a, b)

    def contraction(self, x, y):
        if x.size * y.size > 100_000:
            raise ValueError("too large to be quick")
        lengths = {}

        def letter(length):
            alike = [c for c, n in lengths.items() if n == length]  # twice in one is a diagonal
            found = self.random.choice([chr(97 + len(lengths)), *alike])
            lengths[found] = length
            return found

        terms = ["".join(map(letter, array.shape)) for array in (x, y)]
        kept = "".join(self.random.sample(list(lengths), self.random.randint(0, len(lengths))))
        return lambda a, b, _: np.einsum(f"{terms[0]},{terms[1]}->{kept}", a, b)

    def view(self, x, y):
        axis, key = self.pick(x.shape), self.key(x.shape)
        order, width = self.random.sample(range(x.ndim), x.ndim), self.random.randint(1, 4)
        function = self.random.choice(
            [
                lambda a: a[key],
                lambda a: a[key],
                lambda a: a.transpose(order),
                lambda a: np.flip(a, axis),
                lambda a: a.reshape([x.shape[each] for each in order]),
                lambda a: a.reshape(-1, width),
                lambda a: np.broadcast_to(a, (2, *x.shape)),
                lambda a: sliding_window_view(a, width, axis),
                lambda a: sliding_window_view(a, width, axis)[key],
                lambda a: np.einsum("ii...->i...", a),
            ]
        )
        return lambda a, b, _: function(a)

    def reduction(self, x, y):
        axis = tuple(self.random.sample(range(x.ndim), self.random.randint(0, x.ndim)))
        options = {"axis": axis, "keepdims": self.random.random() < 0.5}
        apart = 3 * self.numbers.permutation(x.size).reshape(x.shape)  # so that nothing ties
        function = self.random.choice(
            [
                *(lambda a, f=f: f(a, **options) for f in (np.sum, np.mean, np.var)),
                lambda a: np.prod(np.cos(a), **options),
                lambda a: np.max(np.sin(a) + apart, **options) - np.max(apart, **options),
                lambda a: np.cumsum(a, axis[0]),
            ]
        )
        return lambda a, b, _: function(a)

    def join(self, x, y):
        axis, widths = self.pick(x.shape), self.numbers.integers(0, 3, (x.ndim, 2))
        return self.random.choice(
            [
                lambda a, b, _: np.concatenate([a, b, a], axis),
                lambda a, b, _: np.stack([a, b], axis),
                lambda a, b, _: np.pad(a, widths, constant_values=1),
            ]
        )

    def write(self, x, y):
        key, axis, kind = self.key(x.shape), self.pick(x.shape), self.random.randrange(4)
        if not x[key].size or y.ndim > x[key].ndim:
            raise ValueError("it cannot take these values")

        def move(a, b, _):
            c = a.copy()
            if kind == 0:
                c[key] = b
            elif kind == 1:
                c[key] *= b
            elif kind == 2:
                c[key] += np.flip(c, axis)[key]
            else:
                windows = sliding_window_view(c, 2, axis, writeable=True)
                np.add.at(windows, ..., np.sin(sliding_window_view(a, 2, axis)))
            return c

        return move

    def lookup(self, x, y):
        axis, count = self.pick(x.shape), self.random.choice([1, 3, 9])
        along = [
            count if own == axis else self.random.choice([1, n]) for own, n in enumerate(x.shape)
        ]
        shape = self.random.choice([(count,), (2, count)])

        def index(indices, shape, length):
            return indices[: np.prod(shape)].reshape(shape) % (2 * length) - length

        def scatter(a, b, indices):
            table, rows = a.copy(), index(indices, shape, len(x))
            np.add.at(table, rows, np.sin(np.take(a, np.flip(rows), axis=0)))
            return table

        return self.random.choice(
            [
                lambda a, b, i: np.take(a, index(i, shape, x.shape[axis]), axis),
                lambda a, b, i: np.take_along_axis(a, index(i, along, x.shape[axis]), axis),
                scatter,
            ]
        )

    def derivatives(self, x, y, indices):
        """Return both gradients, and then both parts of the Hessian times the directions."""
        with lk.GradientTape() as outer:
            sources = outer.watch([x, y])
            with lk.GradientTape() as inner:
                value = self(*sources, indices)
            first = inner.gradient(value, sources)
            slope = sum((g * d).sum() for g, d in zip(first, self.directions, strict=True))
        return [*first, *outer.gradient(slope, sources)]

    def on_numpy(self, step=0.0):
        moved = [x + step * d for x, d in zip(self.inputs, self.directions, strict=True)]
        arrays = [StandIn(known(array)) for array in (*moved, self.indices)]
        return [each.numpy() for each in self.derivatives(*arrays)]

    def value(self, step):
        moved = [x + step * d for x, d in zip(self.inputs, self.directions, strict=True)]
        return self(*moved, self.indices)


def difference(function, h=1e-6):
    """Return the slope at 0, with an error of the fourth order."""
    return (8 * (function(h) - function(-h)) - function(2 * h) + function(-2 * h)) / (12 * h)


def compare_with_differences(seed):
    program = SmoothProgram(seed)
    found = program.on_numpy()
    slope = sum((g * d).sum() for g, d in zip(found, program.directions, strict=False))
    np.testing.assert_allclose(slope, difference(program.value), rtol=1e-6, atol=1e-7)
    expected = difference(lambda step: np.concatenate(program.on_numpy(step)[:2], None))
    np.testing.assert_allclose(np.concatenate(found[2:], None), expected, rtol=1e-6, atol=1e-7)


def compare_engines(seed):
    from ..compiler import guarded

    program = SmoothProgram(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guarded, "trace", lambda *args: without_marks(trace(*args))[0])
        found = guarded.run_natively(program.derivatives, [*program.inputs, program.indices])
    for ours, theirs in zip(found[3:], program.on_numpy(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("share", range(3))
@given(seed=seeds)
def test_first_and_second_derivatives_equal_differences(share, seed):
    compare_with_differences(3 * seed + share)


@pytest.mark.parametrize("seed", [107, 121, 175, 766, 1350])
def test_scatters_through_repeated_axes_and_into_one_element_of_a_window(seed):
    compare_with_differences(seed)


@example(seed=431)  # tasks that are cut along rows and along columns, with a diagonal between
@given(seed=seeds)
def test_the_engines_agree_on_derivatives(seed):
    pytest.importorskip("llvmlite")
    compare_engines(seed)


@pytest.mark.parametrize("share", range(3))
@given(seed=seeds, moves=st.integers(1, 12))
def test_stand_ins_with_values_give_numpys_results(share, seed, moves):
    with np.errstate(all="ignore"):
        program = RandomProgram(3 * seed + share, moves)
        inputs = [array.copy() for array in program.inputs]
        expected = inputs + program(*inputs)
        arrays = [StandIn(known(array)) for array in program.inputs]
        try:
            with Scope():
                found = [np.asarray(each) for each in arrays + program(*arrays)]
        except UnsupportedError as error:
            if "may share memory" not in str(error):
                raise
            reject()
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 1000 * np.finfo(ours.dtype).eps if ours.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100)
