"""Random programs must leave the same numbers as NumPy does, and touch no other memory."""

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from layerkit.program.program import UnsupportedError

from .guarded import run_natively
from .random_programs import RandomProgram


def compare(seed, moves, many_steps):
    with np.errstate(all="ignore"):
        program = RandomProgram(seed, moves)
        inputs = [array.copy() for array in program.inputs]
        expected = inputs + program(*inputs)
    actual = run_natively(program, program.inputs, many_steps)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            # Wide enough for a variance of 100,000 numbers that are summed in another order.
            tolerance = 1000 * np.finfo(ours.dtype).eps
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("share", range(3))
@given(seed=st.integers(0, 2**32), moves=st.integers(1, 12), many_steps=st.booleans())
def test_random_programs_match_numpy(share, seed, moves, many_steps):
    try:
        compare(3 * seed + share, moves, many_steps)
    except UnsupportedError as error:
        if "may share memory" not in str(error):
            raise
        reject()


def test_scalars_are_never_written_through_a_view():
    def function(x):
        scalar = np.flip(x).transpose()
        scalar[...][...] = 1
        return [scalar]

    assert run_natively(function, [np.array(2.0)]) == [2.0, 2.0]


def test_a_remainder_of_zero_has_the_sign_of_the_divisor():
    _, result = run_natively(lambda x: [1 / (x % 7)], [np.array([-0.0, -7.0])])
    assert result.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("length", [17, 18, 33])
@pytest.mark.parametrize(
    ("wide", "narrow"), [("u4", "u1"), ("i8", "i4"), ("i8", "u1"), ("f8", "f4")]
)
def test_a_last_few_lanes_change_width_within_bounds(length, wide, narrow):
    for old, new in (wide, narrow), (narrow, wide):
        x = np.arange(length).astype(old)
        _, result = run_natively(lambda x, new=new: [(x % 7).astype(new)], [x])
        np.testing.assert_array_equal(result, x % 7)
