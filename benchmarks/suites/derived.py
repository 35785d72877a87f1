"""A dense layer whose backward pass is derived, beside the built-in one."""

import numpy as np

from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds_each
from benchmarks.peers.keras_style import KerasStyleTrainer
from benchmarks.report import table
from benchmarks.workloads import STANDARD


def add_arguments(parser):
    add_workloads(parser, STANDARD)
    parser.add_argument("--engine", choices=["native", "numpy"], default="native")


def derived_model(workload, like):
    """The same network and start. The activations are derived too, apart from a final softmax."""
    import layerkit as lk

    activations = {
        "linear": lambda z: z,
        "relu": lambda z: np.maximum(z, 0),
        "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
        "softmax": lk.ops.softmax,  # so that the cross-entropy finds the logits
    }

    class Affine(lk.Layer):
        def __init__(self, units, activation):
            super().__init__()
            self.units, self.activation = units, activations[activation]

        def build(self, input_shape):
            self.kernel = self.add_weight((input_shape[-1], self.units))
            self.bias = self.add_weight((self.units,))

        def call(self, x):
            return self.activation(x @ self.kernel + self.bias)

    inputs, *hidden, outputs = workload.widths
    stack = [Affine(width, workload.activation) for width in hidden]
    model = lk.Sequential([lk.Input((inputs,)), *stack, Affine(outputs, workload.output)])
    model.set_weights(like.get_weights())
    model.compile_from_config(like.get_compile_config())
    return model


def time_both(workload, engine):
    """They take turns, so that a change in the machine's speed falls on both."""
    written, derived = (KerasStyleTrainer(workload, *workload.data(), engine=engine) for _ in "12")
    derived.model = derived_model(workload, written.model)
    turns = [[seconds_each(each.fit, 0.3, 1) for each in (written, derived)] for _ in range(9)]
    steps = np.median(turns[1:], axis=0) / workload.steps
    return *steps, np.median([b / a for a, b in turns[1:]]), workload.error(derived.predict)


def run(arguments):
    row = table("workload", "hand-written µs", "derived µs", "ratio", "error")
    for name in arguments.workloads:
        written, derived, *rest = in_new_process(time_both, STANDARD[name], arguments.engine)
        row(name, written * 1e6, derived * 1e6, *rest)
