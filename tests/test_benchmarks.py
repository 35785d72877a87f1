"""The benchmarks still run, and their check of learning means something. Nothing here is timed."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.comparison import ERROR_LIMIT
from benchmarks.peers.keras_style import NumpyEngineTrainer
from benchmarks.suites.layers import cases
from benchmarks.windows import Conv
from benchmarks.workloads import FEATURES, STANDARD, random_convolutional_workload, random_workload


@pytest.mark.parametrize(
    "workload",
    [STANDARD["tiny"], *FEATURES.values(), random_convolutional_workload(10)],
    ids=lambda w: w.name,
)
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


@pytest.mark.parametrize("seed", range(10))
def test_a_convolutional_workload_describes_the_model_that_is_built(seed):
    workload = random_convolutional_workload(seed)
    trainer = NumpyEngineTrainer(workload, *workload.data(rows=2), engine="numpy")
    expected = [stage.kernel_shape(x) for stage, x in workload.staged if isinstance(stage, Conv)]
    kernels = trainer.model.get_weights()[::2]
    assert [kernel.shape for kernel in kernels] == expected + workload.dense_shapes


def test_every_layer_has_a_microbenchmark_that_runs():
    for layer, forward in cases(batch_size=2):
        y = forward()
        layer.backward(np.ones_like(y))
        assert len(y) == 2
