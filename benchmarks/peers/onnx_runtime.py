"""ONNX Runtime, for prediction with a stack of dense ReLU layers."""

import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def build_graph(weights):
    """`weights` alternates kernels and biases."""
    names = [f"weight{index}" for index in range(len(weights))]
    nodes, value = [], "x"
    for index in range(0, len(names), 2):
        nodes.append(helper.make_node("Gemm", [value, *names[index : index + 2]], [f"z{index}"]))
        nodes.append(helper.make_node("Relu", [f"z{index}"], [value := f"a{index}"]))
    nodes.pop()  # the output is linear

    def matrix(name, width):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]

    inputs, outputs = matrix("x", len(weights[0])), matrix(nodes[-1].output[0], len(weights[-1]))
    constants = list(map(numpy_helper.from_array, weights, names))
    graph = helper.make_graph(nodes, "network", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def predictors(weights):
    """Yield a function for each way to run the network: on one thread, and on all."""
    for threads in (1, 0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        graph = build_graph(weights).SerializeToString()
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        yield lambda x, run=session.run, names=names: run(names, {"x": x})[0]
