"""The inline functions keep their stated error bounds, as machine code."""

import numpy as np
import pytest

from .guarded import run_natively

BOUNDS = {np.exp: 2, np.expm1: 3, np.log: 2, np.log1p: 3, np.tanh: 4, np.sqrt: 1}


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    magnitudes = np.exp2(rng.uniform(info.minexp + 2, info.maxexp - 0.01, 100_000))
    limit = np.log(float(info.max)) + 2
    spans = [rng.uniform(-size, size, 100_000) for size in (0.01, 1, 4, 20, limit)]
    return np.concatenate([magnitudes, -magnitudes, 1 + spans[0], *spans]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", BOUNDS)
def test_error_in_units_of_the_last_place(function, dtype):
    wider = np.float64 if dtype == np.float32 else np.longdouble
    if np.finfo(wider).eps == np.finfo(dtype).eps:
        pytest.skip("this platform has no wider type to compare with")
    x = samples(dtype)
    _, ours = run_natively(lambda x: [function(x)], [x])
    with np.errstate(all="ignore"):
        exact = function(x.astype(wider))
        rounded = exact.astype(dtype)
        finite, vanishing = np.isfinite(rounded), abs(rounded) < 2 * np.finfo(dtype).tiny
        errors = abs(ours - exact) / np.spacing(abs(rounded))
    np.testing.assert_array_equal(ours[~finite], rounded[~finite])
    assert (abs(ours[vanishing]) <= 2 * np.finfo(dtype).tiny).all()
    assert errors[finite & ~vanishing].max() <= BOUNDS[function]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", BOUNDS)
def test_special_values(function, dtype):
    x = np.array([0, -0.0, 1, -1, 4, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    _, ours = run_natively(lambda x: [function(x)], [x])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ours, function(x), rtol=4 * np.finfo(dtype).eps)
