import numpy as np
import pytest

import layerkit as lk
from layerkit import initializers


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize(
    ("family", "variance"), [("glorot", 2 / 500), ("he", 2 / 400), ("lecun", 1 / 400)]
)
def test_variance(family, variance, distribution):
    lk.utils.set_random_seed(0)
    values = initializers.get(f"{family}_{distribution}")((400, 100))
    assert values.dtype == np.float32
    assert values.var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal(shape):
    values = initializers.Orthogonal(gain=2, seed=0)(shape, "float64")
    np.testing.assert_allclose(np.linalg.svd(values)[1], 2)


def test_only_a_seeded_initializer_repeats_itself():
    seeded, unseeded = initializers.RandomNormal(seed=0), initializers.RandomNormal()
    assert (seeded((4,)) == seeded((4,))).all()
    assert (unseeded((4,)) != unseeded((4,))).all()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="glorot_uniform"):
        initializers.get("xavier")
