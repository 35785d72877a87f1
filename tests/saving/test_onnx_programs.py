"""Random programs, with every operation of the tracer, give NumPy's results in ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, reject
from hypothesis import strategies as st

from layerkit.program.program import UnsupportedError
from layerkit.program.tracer import trace
from layerkit.saving.to_onnx import formulas
from layerkit.saving.to_onnx.translate import translate
from tests.compiler.random_programs import RandomProgram
from tests.saving.runtime import run, session_for


def assert_translates(function, inputs):
    program = formulas.expand(trace(lambda x: function(*x), [(x.shape, x.dtype) for x in inputs]))
    names = [f"x{n}" for n in range(len(inputs))], [f"y{n}" for n in range(len(program.results))]
    exported = translate("program", program, [], *names)
    with np.errstate(all="ignore"):
        expected = function(*[x.copy() for x in inputs])
    actual = run(session_for(exported.SerializeToString()), inputs)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            tolerance = 1000 * np.finfo(ours.dtype).eps  # as for the native engine
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 100, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def compare(seed, moves):
    with np.errstate(all="ignore"):
        program = RandomProgram(seed, moves)
    # ONNX leaves open whether a maximum passes NaN on.
    assume(not program.has_special_values and all(np.isfinite(x).all() for x in program.pool))
    assert_translates(program, program.inputs)


@pytest.mark.parametrize("share", range(8))
@given(seed=st.integers(0, 2**32), moves=st.integers(1, 12))
def test_random_programs(share, seed, moves):
    try:
        compare(8 * seed + share, moves)
    except UnsupportedError as error:
        if "may share memory" not in str(error) and "uint64" not in str(error):
            raise
        reject()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "i8", "u1", "u4", "u8"])
def test_formulas_at_their_edges(dtype):
    values = [0, 1, 2, 3, 7, 63, 64, 100, -1, -2, -7]
    if dtype[0] == "f":
        values += [-0.0, 0.5, -2.5, 1e-12, np.inf, -np.inf, np.nan]
    a, b = np.meshgrid(*[np.array(values).astype(dtype)] * 2)

    def function(a, b):
        shared = [a // b, a % b, a != b, np.trunc(a)]
        if dtype[0] == "f":
            return [*shared[1:], np.where(abs(b) > 0.1, a, 0) // b, np.copysign(a, b)]
        return [*shared, a << b, a >> b]

    assert_translates(function, [a, b])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_arguments_keep_their_digits(dtype):
    x = np.array([1e-12, -1e-9, 1e-4], dtype)
    assert_translates(lambda x: [np.expm1(x) / x, np.log1p(x) / x], [x])
