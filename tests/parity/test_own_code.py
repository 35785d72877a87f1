"""Code that is written for Keras, with no backward pass, trains to the same numbers here."""

import pytest

import layerkit as lk
from tests.parity.cases import compiled, train
from tests.parity.comparing import assert_same_numbers
from tests.parity.own_code import OWN_CODE
from tests.parity.quick import quick_jax  # noqa: F401

pytestmark = pytest.mark.usefixtures("quick_jax")


@pytest.mark.parametrize("name", OWN_CODE)
def test_same_numbers_as_keras(name, engine):
    assert_same_numbers(name, engine)


def test_a_metric_that_divides_by_its_count_does_not_warn():
    case = OWN_CODE["a metric class"]
    assert "within" in train(lk, case, compiled(lk, case, engine="numpy"))
