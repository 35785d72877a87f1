"""Common NumPy idioms give NumPy's results, on the native engine and in an exported model."""

import copy
import re

import numpy as np
import pytest

import layerkit as lk
from layerkit.program.rows import batch_axes
from layerkit.program.tracer import trace
from tests.samples import Apply

# NumPy 2.5 deprecates np.dot on three axes, which users still write.
pytestmark = pytest.mark.filterwarnings("ignore:numpy.dot received arrays")

X = np.random.default_rng(0).standard_normal((11, 4, 6), np.float32)
W = np.random.default_rng(1).standard_normal((6, 3), np.float32)


def zero_negatives(x):
    x = x.copy()
    x[x < 0] = 0
    x[x.sum(-1) > 3] = x.dtype.type(-1)
    return x


def subtract_at_labels(x):
    scores = x[:, 0].copy()
    scores[range(len(x)), x[:, 1].argmax(1)] -= 1
    scores[np.arange(len(x)), x[:, 2].argmax(1) - 6] = 7
    return scores


def edit_copies(x):
    for made in (np.tile(x, 1), np.repeat(x, 1, 1), np.roll(x, 0, 1), copy.deepcopy(x)):
        made += 1
    return x + made


ROW_BY_ROW = {
    "tile": lambda x: np.tile(x, (2, 3)),
    "repeat": lambda x: x.repeat(2, axis=1),
    "repeat unevenly": lambda x: np.repeat(x, [1, 0, 3, 2], axis=-2),
    "roll": lambda x: np.roll(x, (1, -8), axis=(1, 2)),
    "diff": lambda x: np.diff(x, 2),
    "cumsum": lambda x: np.cumsum(x, axis=-1) + (x > 0).cumsum(1),
    "cumprod": lambda x: x.cumprod(1),
    "triangles": lambda x: np.tril(x, 1) - 2 * np.triu(x, -1),
    "diagonal": lambda x: np.diagonal(x, 1, 1, 2) + np.trace(x, -1, 1, 2)[:, None],
    "tensordot": lambda x: np.tensordot(x, W, 1) + np.tensordot(x, W.T, ([2], [1])),
    "dot": lambda x: np.dot(x, np.stack([W, -W])) + np.dot(x, W[0, 0])[..., None, :3],
    "hstack": lambda x: np.hstack([x[:, 0], np.column_stack([x[:, 1, 0], x[:, 2]])]),
    "array_split": lambda x: np.array_split(x, 4, axis=2)[2],
    "nan_to_num": lambda x: np.nan_to_num(np.log(np.round(x)), nan=3, neginf=-9),
    "round": lambda x: x.round(1) + np.round(40 * x, -1),
    "norms": lambda x: sum(np.linalg.norm(x, order, -1) for order in (1, 2, np.inf)),
    "heaviside": lambda x: np.heaviside(np.rint(x), 0.5) + np.exp2(x),
    "attention": lambda x: np.tril(x @ x.mT) @ x,
    "mask": zero_negatives,
    "copies": edit_copies,
    "isinstance": lambda x: x * isinstance(x, np.ndarray) + np.isscalar(x.sum()),
}
OTHERS = {
    "labels": subtract_at_labels,
    "vstack": lambda x: np.vstack([x[1:, 0], x[0, 1]]),
    "diag": lambda x: x @ np.diag(x[0, 0, :5], -1) + np.diag(x[0], 1).sum(),
    "flat": lambda x: np.roll(x, 5) + x.cumsum().reshape(x.shape) + x[0, 0, :2].repeat(3),
    "tile a row": lambda x: np.tile(x[0, 0], (len(x), 2, 1)),
    "merged": lambda x: (x.reshape(-1, 6) @ W).reshape(len(x), 4, 3),
}


def model_and_expected(function):
    model = lk.Sequential([lk.Input(X.shape[1:]), Apply(function)])
    model.compile(loss="mse", engine="native")
    with np.errstate(all="ignore"):
        return model, function(X.copy())


@pytest.mark.parametrize("name", [*ROW_BY_ROW, *OTHERS])
def test_machine_code_agrees_with_numpy(name):
    function = (ROW_BY_ROW | OTHERS)[name]
    model, expected = model_and_expected(function)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-5, atol=1e-5)
    (result,) = trace(lambda arrays: [function(*arrays)], [(X.shape, X.dtype)]).results
    assert result.dtype == expected.dtype


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_an_exported_model_agrees_with_numpy(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, expected = model_and_expected(ROW_BY_ROW[name])
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (result,) = session.run(None, {session.get_inputs()[0].name: X})
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("between", "independent"),
    [
        (lambda flat: np.tanh(flat @ W), True),
        (lambda flat: flat[::2], True),
        (lambda flat: flat.reshape(-1, 3), True),
        (lambda flat: flat[: len(flat) // 2], False),
        (lambda flat: flat[::-1], False),
        (lambda flat: flat - flat.max(0), False),
        (lambda flat: flat.T, False),
        (lambda flat: np.roll(flat, 1, 0), False),
        (lambda flat: np.tile(flat, (2, 1)), False),
        (lambda flat: flat.reshape(4, -1, 6).swapaxes(0, 1), False),
    ],
)
def test_rows_are_followed_through_a_merged_axis(between, independent):
    def function(arrays):
        return [between(arrays[0].reshape(-1, 6)).reshape(len(arrays[0]), -1)]

    programs = [trace(function, [((rows, 4, 6), X.dtype)]) for rows in (8, 251)]
    assert (batch_axes(*programs) is not None) == independent


@pytest.mark.parametrize("subscripts", ["...i->i", "ij->i", "...i,...i->..."])
def test_einsum_refuses_what_numpy_does(subscripts):
    with pytest.raises(ValueError):
        np.einsum(subscripts, X)
    with pytest.raises(ValueError, match=re.escape(subscripts)):
        trace(lambda arrays: [np.einsum(subscripts, *arrays)], [(X.shape, X.dtype)])
