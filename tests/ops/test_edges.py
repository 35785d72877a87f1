"""Odd values, and arguments that are refused."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import layerkit as lk
from layerkit import ops
from tests.ops.calls import ALL

NAMES = ["tan", "sinh", "cosh", "arctan", "arcsin", "arccos", "arcsinh", "arccosh", "arctanh"]
X = np.ones((2, 4), np.float32)


def odd_values(dtype):
    limits = np.finfo(dtype)
    last_finite_sinh = math.log(limits.max) + 0.6
    sizes = [0, 1e-30, 1e-6, 0.3, 1 - limits.eps, 1, 1 + limits.eps, 1.5, 20, last_finite_sinh]
    sizes += [3e3, 1e6, 1e9, 1e20, limits.max, np.inf, np.nan]
    return np.array([*sizes, *(-size for size in map(float, sizes))], dtype)


def model_of(function, width, dtype, engine):
    inputs = lk.Input((width,), dtype=dtype)
    model = lk.Model(inputs, lk.layers.Lambda(function, dtype=dtype)(inputs))
    model.compile(engine=engine)
    return model


def assert_same_but_for_rounding(found, expected, name):
    limits = np.finfo(expected.dtype)
    # Machine code counts subnormal numbers as zero, and arctan works on an eighth of the angle.
    rounding = {"rtol": 8 * limits.eps, "atol": 8 * limits.smallest_normal}
    np.testing.assert_allclose(found, expected, **rounding, err_msg=name, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_composite_functions_agree_with_numpy(dtype, engine):
    values = odd_values(dtype)

    def results(rows):
        # Models refuse input that is not finite, so the rows look the values up.
        y, x = (ops.take(values, rows[:, column]) for column in (0, 1))
        return np.stack([np.arctan2(y, x), *(getattr(np, name)(x) for name in NAMES)], axis=1)

    pairs = np.indices((len(values),) * 2).reshape(2, -1).T.astype(dtype)
    with np.errstate(all="ignore"):
        found, expected = model_of(results, 2, dtype, engine).predict(pairs), results(pairs)
    for column, name in enumerate(["arctan2", *NAMES]):
        assert_same_but_for_rounding(found[:, column], expected[:, column], name)


def test_slopes_at_zero_and_far_out(engine):
    cases = [(getattr(np, name), 0.0, 1) for name in ("tan", "sinh", "arctan", "arcsin", "arctanh")]
    cases += [(np.cosh, 0.0, 0), (np.arccos, 0.0, -1), (ops.erf, 0.0, 2 / math.sqrt(math.pi))]
    cases += [(np.arcsinh, 0.0, 1), (np.arcsinh, -0.0, 1), (np.arcsinh, -1e30, 1e-30)]
    cases += [(np.arccosh, 1e30, 1e-30), (np.arctan, 1e10, 1e-20)]
    cases += [(lambda y: np.arctan2(y, -2), 0.0, -0.5), (lambda x: np.arctan2(2, x), 0.0, -0.5)]
    functions, places, slopes = zip(*cases, strict=True)

    def results(x):
        return np.stack([function(x[:, i]) for i, function in enumerate(functions)], axis=1)

    model = model_of(results, len(cases), "float32", engine)
    np.testing.assert_allclose(model.input_gradients(np.float32([places]))[0], slopes, 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 5e-14)])
def test_erf_keeps_its_digits_near_zero(dtype, tolerance):
    x = np.geomspace(1e-20, 6, 2000, dtype=dtype)
    np.testing.assert_allclose(ops.erf(-x), [-math.erf(each) for each in x], tolerance)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ops.add(X, X, X), TypeError, "positional"),
        (lambda: ops.exp(X, X), TypeError, "positional"),
        (lambda: ops.max(X, initial=3), TypeError, "initial"),
        (lambda: ops.relu6(X, 3), TypeError, "arguments"),
        (lambda: ops.arange(0, 3, 0), ValueError, "step"),
        (lambda: ops.slice(X, (0, 3), (1, 2)), ValueError, "does not fit"),
        (lambda: ops.slice_update(X, (0,), X), ValueError, "does not fit"),
        (lambda: ops.average(X, 0, [1, 2, 3, 4]), ValueError, "do not fit"),
        (lambda: ops.cross(X, X), ValueError, "length 3"),
        (lambda: ops.multi_hot(X[None], 3), ValueError, "batch of rows"),
        (lambda: ops.top_k(X, 5), ValueError, "between 1 and 4"),
        (lambda: ops.unstack(X, 3), ValueError, "num=3"),
        (lambda: ops.pad(X, 1, "reflect", 2), ValueError, "constant_values"),
        (lambda: ops.image.resize(X[None], (2, 2), "bicubic"), ValueError, "bicubic"),
        (lambda: ops.image.resize(X[None], (2, 2), antialias=True), TypeError, "antialias"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_selu_compiles():
    pytest.importorskip("llvmlite")
    model = model_of(lambda x: ops.selu(x), 4, "float32", "native")
    np.testing.assert_allclose(model.predict(-X), ops.selu(-X), 1e-6)


def test_the_manual_lists_every_name():
    page = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
    names = {call.partition("(")[0].removeprefix("image.") for call in ALL} | {*lk.random.__all__}
    assert names - set(re.findall(r"`(\w+)[`(]", page)) == set()
