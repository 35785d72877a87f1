"""ONNX Runtime, for prediction."""

import io
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def sessions(file):
    """Yield a session on one thread, and one on all."""
    for threads in (1, 0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        yield onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def predictors(file, chunks):
    """Yield a function for each way to run a file: on all rows at once, or on chunks of them."""
    for session in sessions(file):
        name, wanted = session.get_inputs()[0].name, [session.get_outputs()[0].name]

        def whole(x, run=session.run, name=name, wanted=wanted):
            return run(wanted, {name: x})[0]

        def in_chunks(x, rows, whole=whole):
            return np.concatenate([whole(x[at : at + rows]) for at in range(0, len(x), rows)])

        yield from (partial(in_chunks, rows=rows) if rows else whole for rows in chunks)


def from_layerkit(model):
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "model.onnx"))
        return path.read_bytes()


def from_pytorch(module, x):
    """PyTorch's exporter writes the operators that ONNX Runtime is tuned for."""
    import torch

    free, file = {"x": {0: "rows"}}, io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": free, "dynamo": False}
        torch.onnx.export(module.eval(), (torch.from_numpy(x[:2]),), file, **options)
    return file.getvalue()


def lstm_steppers(kernel, recurrent_kernel, bias):
    """Yield functions that take one step of the `LSTM` operator, and carry its state."""

    def reordered(weight):
        i, f, new, o = np.split(weight.T, 4)
        return np.concatenate([i, o, f, new])[None]

    def floats(*names):
        sizes = {"x": len(kernel)}
        shapes = ([1, 1, sizes.get(name, units)] for name in names)
        return list(map(helper.make_tensor_value_info, names, [TensorProto.FLOAT] * 3, shapes))

    units = len(recurrent_kernel)
    biases = np.hstack([reordered(bias), np.zeros((1, 4 * units), np.float32)])
    weights = reordered(kernel), reordered(recurrent_kernel), biases
    inputs, outputs = ["x", "W", "R", "B", "", "h", "c"], ["new_h", "new_c"]
    node = helper.make_node("LSTM", inputs, ["", *outputs], hidden_size=units)
    constants = list(map(numpy_helper.from_array, weights, "WRB"))
    graph = helper.make_graph([node], "lstm", floats(*"xhc"), floats(*outputs), constants)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    for session in sessions(model.SerializeToString()):
        state = list(np.zeros((2, 1, 1, units), np.float32))

        def step(x, run=session.run, state=state):
            state[:] = run(outputs, {"x": x, "h": state[0], "c": state[1]})
            return state[0]

        yield step
