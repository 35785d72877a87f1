import numpy as np
import pytest
from scipy import special, stats

import layerkit as lk
from layerkit import random


def test_bits_are_uniform_and_unrelated_across_positions_and_draws():
    stream = lk.Parameter(random.new_stream(0))
    draws = np.array([random.random_bits(stream, (64, 64)) for _ in range(100)]) / 2**32
    counts, _ = np.histogram(draws, 16, (0, 1))
    assert np.abs(counts / counts.mean() - 1).max() < 0.025
    for axis in range(3):
        assert abs(np.corrcoef(draws.ravel(), np.roll(draws, 1, axis).ravel())[0, 1]) < 0.006


def test_a_seed_fixes_the_initial_weights():
    def weights(seed):
        lk.utils.set_random_seed(seed)
        return lk.initializers.GlorotUniform()((3, 3))

    assert (weights(1) == weights(1)).all()
    assert (weights(1) != weights(2)).all()
    with pytest.raises(ValueError, match="seed"):
        lk.utils.set_random_seed(1.5)


LOGITS = np.log(np.float32([0.1, 0.2, 0.7]))
DRAWS = {
    "uniform": lambda shape, seed: random.uniform(shape, -1, 3, seed=seed),
    "normal": lambda shape, seed: random.normal(shape, 1, 2, seed=seed),
    "truncated_normal": lambda shape, seed: random.truncated_normal(shape, 1, 2, seed=seed),
    "randint": lambda shape, seed: random.randint(shape, -2, 5, seed=seed),
    "categorical": lambda shape, seed: random.categorical(
        np.tile(LOGITS, (shape[0], 1)), shape[1], seed=seed
    ),
    "dropout": lambda shape, seed: random.dropout(lk.ops.ones(shape), 0.2, seed=seed),
}


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("uniform", stats.uniform(-1, 4)),
        ("normal", stats.norm(1, 2)),
        ("truncated_normal", stats.truncnorm(-2, 2, 1, 2)),
    ],
)
def test_continuous_distributions(name, law):
    draws = DRAWS[name]((400, 500), 0)
    assert (draws.shape, draws.dtype) == ((400, 500), np.float32)
    assert stats.kstest(draws.ravel(), law.cdf).pvalue > 0.01
    assert law.support()[0] <= draws.min() < draws.max() <= law.support()[1]


@pytest.mark.parametrize(
    ("name", "dtype", "shares"),
    [
        ("randint", np.int32, dict.fromkeys(range(-2, 5), 1 / 7)),
        ("categorical", np.int32, {0: 0.1, 1: 0.2, 2: 0.7}),
        ("dropout", np.float32, {0: 0.2, 1.25: 0.8}),
    ],
)
def test_discrete_distributions(name, dtype, shares):
    draws = DRAWS[name]((400, 500), 0)
    values, counts = np.unique(draws, return_counts=True)
    assert (draws.shape, draws.dtype, list(values)) == ((400, 500), dtype, list(shares))
    assert stats.chisquare(counts, [share * draws.size for share in shares.values()]).pvalue > 0.01


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_normal_quantile_is_accurate_at_every_level(dtype):
    p = (np.arange(2**22) + 0.5) / 2**23
    assert np.abs(random._quantile(p.astype(dtype)) - special.ndtri(p)).max() < 1e-5
    ends = p[:1000].astype(dtype)
    np.testing.assert_array_equal(random._quantile(1 - ends), -random._quantile(ends))


def test_half_precision_draws_are_rounded_single_precision_draws():
    for draw in random.uniform, random.normal:
        found, expected = draw((99,), dtype="float16", seed=0), draw((99,), seed=0)
        np.testing.assert_array_equal(found, expected.astype(np.float16), strict=True)


def test_the_dtype_holds_whatever_the_arguments_are():
    assert random.normal((2,), np.zeros(2), [1, 2]).dtype == np.float32
    assert random.uniform((2,), [0, 1], np.float64(2)).dtype == np.float32
    assert random.uniform((), dtype="float64").dtype == np.float64


def test_a_masked_class_is_never_drawn():
    logits = np.float32([[-np.inf, 0, -np.inf, 0, -np.inf]])
    assert set(random.categorical(logits, 10_000, seed=0).ravel()) == {1, 3}


def test_dropout_shares_its_mask_along_an_axis_of_length_one():
    y = random.dropout(np.ones((20, 3, 4), np.float32), 0.5, (None, 1, 4), seed=0)
    assert (y == y[:, :1]).all()
    assert len(np.unique(y, axis=0)) > 5


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_each_kind_of_seed(draw):
    def twice(seed):
        return np.array([draw((8, 8), seed), draw((8, 8), seed)])

    def after_seeding(seed, make):
        lk.utils.set_random_seed(seed)
        return twice(make())

    assert np.array_equal(*twice(3))
    assert not np.array_equal(twice(3), twice(4))
    assert np.array_equal(*(after_seeding(n, lambda: random.SeedGenerator(3)) for n in (1, 2)))
    for make in random.SeedGenerator, lambda: None:
        first = after_seeding(1, make)
        assert not np.array_equal(*first)
        assert np.array_equal(first, after_seeding(1, make))
        assert not np.array_equal(first, after_seeding(2, make))


class Drawing(lk.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = random.SeedGenerator(5)

    def call(self, x):
        draws = [draw(x.shape, self.seeds) for draw in DRAWS.values()]
        draws += [random.normal(x.shape, seed=seed) for seed in (7, None)]
        return x[..., None] + lk.ops.stack(draws, axis=-1)


def test_both_engines_draw_the_same():
    pytest.importorskip("llvmlite")

    def predictions(engine):
        model = lk.Sequential([lk.Input((5,)), Drawing()])
        model.compile(engine=engine)
        lk.utils.set_random_seed(0)
        return [model.predict(np.zeros((10, 5)), batch_size=4) for _ in range(2)]

    first, second = predictions("native")
    np.testing.assert_allclose([first, second], predictions("numpy"), rtol=0, atol=1e-5)
    assert (first == second).all(axis=(0, 1)).tolist() == [False] * 6 + [True, False]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: random.normal(3), "shape"),
        (lambda: random.normal((None, 3)), "shape"),
        (lambda: random.normal((-1, 3)), "shape"),
        (lambda: random.normal((2.5,)), "shape"),
        (lambda: random.normal((2,), dtype="int32"), "float dtype"),
        (lambda: random.normal((2,), seed=-1), "seed"),
        (lambda: random.normal((2,), seed=1.5), "seed"),
        (lambda: random.SeedGenerator(1.5), "(?i)seed"),
        (lambda: random.randint((2,), 3, 3), "maxval"),
        (lambda: random.randint((2,), np.int64(3), np.int64(1)), "maxval"),
        (lambda: random.randint((2,), 0, 2**32), "maxval"),
        (lambda: random.randint((2,), 0, 2.5), "whole"),
        (lambda: random.randint((2,), 0, 300, "int8"), "int8"),
        (lambda: random.randint((2,), 0, 3, "float32"), "integer dtype"),
        (lambda: random.dropout(np.ones(2), 1), "rate"),
        (lambda: random.dropout(np.ones(2), 0.5, (3, 2)), "noise_shape"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
