"""A fixture for modules whose time goes into JAX's compiler."""

import pytest


@pytest.fixture(scope="module")
def quick_jax():
    config, option = pytest.importorskip("jax").config, "jax_disable_most_optimizations"
    before = config.read(option)
    config.update(option, True)
    yield
    config.update(option, before)
