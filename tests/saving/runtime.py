"""Running exported files in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from layerkit.layers.base.symbolic import listed


def session_for(data):
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def run(session, inputs):
    feed = {}
    for port, x in zip(session.get_inputs(), inputs, strict=True):
        dtype = port.type.removeprefix("tensor(").removesuffix(")")
        feed[port.name] = np.array(x, "float32" if dtype == "float" else dtype)
    return session.run(None, feed)


def assert_exports(model, x, path, expected=None):
    """The file predicts as the model does, for one row, for all, and for more than were traced."""
    model.export(path, format="onnx")
    session, inputs = session_for(path.read_bytes()), listed(x)
    expected = listed(model(x) if expected is None else expected)
    # A long sum is taken in another order, and float32's tanh is approximated.
    tolerance = 2e-5 if model.dtype == "float32" else 1e-11
    for count in 1, len(inputs[0]), 300:
        rows = np.arange(count) % len(inputs[0])
        for ours, theirs in zip(run(session, [a[rows] for a in inputs]), expected, strict=True):
            scale = max(1, abs(theirs).max())
            np.testing.assert_allclose(ours, theirs[rows], 0, tolerance * scale, strict=True)
    return onnx.load(path)
