import math

import numpy as np
import pytest

from layerkit.core import special
from tests.compiler.guarded import run_natively


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2.5e-7), ("float64", 5e-15)])
def test_normal_cdf_keeps_its_stated_bound(dtype, bound):
    x = np.append(np.linspace(-12, 12, 100_001), [-1e30, 1e30]).astype(dtype)
    result = special.normal_cdf(x)
    assert result.dtype == dtype
    exact = [math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    assert np.abs(result - exact).max() < bound


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2.5e-7), ("float64", 5e-15)])
def test_it_keeps_the_bound_as_machine_code(dtype, bound):
    x = np.linspace(-12, 12, 100_001).astype(dtype)
    _, result = run_natively(lambda x: [special.normal_cdf(x)], [x])
    exact = [math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    assert np.abs(result - exact).max() < bound


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_arguments_do_not_overflow(dtype):
    x = np.array([-1000, 0, 1000], dtype)
    np.testing.assert_allclose(special.sigmoid(x), [0, 0.5, 1], atol=1e-30)
    np.testing.assert_allclose(special.softplus(x), [0, math.log(2), 1000])
    np.testing.assert_allclose(special.softmax_and_log(x), [[0, 0, 1], [-2000, -1000, 0]])
