"""Settings and fixtures for the whole suite. `--hypothesis-profile=long` searches further."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["KERAS_BACKEND"] = "jax"
os.environ["MPLBACKEND"] = "Agg"

# No deadlines: an example may compile, and a test must not depend on the machine's speed.
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets, with `mnist/` and `tables/` in it."""
    folder = os.environ.get("LAYERKIT_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set LAYERKIT_TEST_DATA to its folder")
    return Path(folder)


# Session scope lets Hypothesis tests use it.
@pytest.fixture(scope="session", params=["numpy", "native"])
def engine(request):
    """Each engine's name in turn, for `compile(engine=...)`."""
    if request.param == "native":
        pytest.importorskip("llvmlite", reason="the native engine needs llvmlite")
    return request.param
