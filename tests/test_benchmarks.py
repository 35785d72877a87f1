"""The benchmarks still run, and their check of learning means something. Nothing here is timed."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.comparison import ERROR_LIMIT
from benchmarks.peers.keras_style import NumpyEngineTrainer
from benchmarks.suites.layers import cases
from benchmarks.workloads import FEATURES, STANDARD, random_workload


@pytest.mark.parametrize("workload", [STANDARD["tiny"], *FEATURES.values()], ids=lambda w: w.name)
def test_only_a_trained_network_passes_for_having_learned(workload):
    trainer = NumpyEngineTrainer(workload, *workload.data(), engine="numpy")
    assert workload.error(trainer.predict) > ERROR_LIMIT
    trainer.fit(4)
    assert workload.error(trainer.predict) < ERROR_LIMIT


@pytest.mark.parametrize("seed", range(20))
def test_random_workloads_build_and_train(seed):
    workload = random_workload(seed)
    workload = replace(workload, rows=workload.batch_size)
    trainer = NumpyEngineTrainer(workload, *workload.data(), engine="numpy")
    trainer.fit(1)
    assert np.isfinite(workload.error(trainer.predict))


def test_every_layer_has_a_microbenchmark_that_runs():
    for layer, inputs in cases(batch_size=2):
        y = layer.forward(*inputs)
        layer.backward(np.ones_like(y))
        assert len(y) == 2
