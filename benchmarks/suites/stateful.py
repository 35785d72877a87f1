"""Recurrent layers at the extremes: one step at a time, 10,000 steps, and a user's own cell."""

from functools import partial

import numpy as np

from benchmarks.measure import in_new_process, seconds_each, seconds_per_call
from benchmarks.peers import is_installed
from benchmarks.report import table
from benchmarks.sequence_models import NETS, compiled_model
from benchmarks.suites.memory import peak_megabytes


def add_arguments(parser):
    parser.add_argument("--steps", nargs="+", type=int, default=[100, 1000, 10_000])


def time_one_step(peer):
    import layerkit as lk

    lk.utils.set_random_seed(0)
    lstm = lk.layers.LSTM(32, stateful=True)
    model = lk.Sequential([lk.Input((1, 8), batch_size=1), lstm])
    xs = np.random.default_rng(0).standard_normal((3, 1, 1, 8), np.float32)
    expected = [model(x) for x in xs]
    lstm.reset_state()
    forms = [model.predict]
    if peer == "onnxruntime":
        from benchmarks.peers.onnx_runtime import lstm_steppers

        forms = lstm_steppers(*lstm.get_weights()[:3])
    times = []
    for step in forms:
        np.testing.assert_allclose([step(x).reshape(1, -1) for x in xs], expected, atol=1e-5)
        times.append(seconds_per_call(partial(step, xs[0]), duration=0.5))
    return min(times)


def time_fit(net):
    """Return the seconds of a training step, and the process's peak megabytes."""
    import layerkit as lk

    (x, y), model = net.data(), compiled_model(net, lk, engine="native")

    def fit(epochs):
        model.fit(x, y, net.batch_size, epochs, verbose=0)

    fit(1)
    return seconds_each(fit, 0.4) / (len(x) // net.batch_size), peak_megabytes()


def time_own_cell(net):
    import layerkit as lk
    from layerkit import ops

    class Cell(lk.layers.Layer):
        """An LSTM's cell as a user writes it, without a backward pass."""

        def __init__(self, units):
            super().__init__()
            self.state_size = [units, units]
            self.of_input = lk.layers.Dense(4 * units)
            self.of_state = lk.layers.Dense(4 * units, use_bias=False)

        def call(self, x, states):
            h, c = states
            i, f, new, o = ops.split(self.of_input(x) + self.of_state(h), 4, axis=1)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(new)
            h = ops.sigmoid(o) * ops.tanh(c)
            return h, [h, c]

    lk.layers.LSTM = lambda units, **options: lk.layers.RNN(Cell(units), **options)
    return time_fit(net)


def run(arguments):
    peers = ["layerkit"] + ["onnxruntime"] * is_installed("onnxruntime", ["onnx", "onnxruntime"])
    times = {peer: in_new_process(time_one_step, peer) for peer in peers}
    row = table("one step of 32 units", "µs a call", "÷ layerkit")
    for peer, time in times.items():
        row(peer, time * 1e6, time / times["layerkit"])

    row = table("forecast's steps", "µs for each", "peak MB")
    for steps in arguments.steps:
        time, peak = in_new_process(time_fit, NETS["forecast"]._replace(steps=steps))
        row(f"{steps:,}", time / steps * 1e6, peak)

    row = table("workload", "LSTM µs a step", "a user's cell", "ratio")
    for name in "forecast", "characters":
        ours, theirs = (in_new_process(each, NETS[name])[0] for each in (time_fit, time_own_cell))
        row(name, ours * 1e6, theirs * 1e6, theirs / ours)
