import numpy as np
import pytest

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
