"""`predict` on one row and on 100,000 rows, beside ONNX Runtime."""

from functools import partial

import numpy as np

from benchmarks.measure import in_new_process, seconds_per_call
from benchmarks.peers import is_installed
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.workloads import STANDARD

WORKLOAD = STANDARD["tabular"]


def add_arguments(parser):
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 100_000])


def time_prediction(peer, rows):
    x, _ = WORKLOAD.data(rows)
    reference = build_model(WORKLOAD, engine="numpy")  # seeded: every copy has these weights
    if peer == "layerkit":
        forms = [partial(build_model(WORKLOAD).predict, verbose=0)]
    else:
        from benchmarks.peers.onnx_runtime import predictors

        forms = predictors(reference.get_weights())
    times = []
    for predict in forms:
        times.append(seconds_per_call(partial(predict, x), duration=0.5))
        np.testing.assert_allclose(predict(x), reference.predict(x, verbose=0), atol=1e-5)
    return min(times)


def run(arguments):
    peers = ["layerkit"] + ["onnxruntime"] * is_installed("onnxruntime", ["onnx", "onnxruntime"])
    print(WORKLOAD)
    row = table("rows", "library", "µs a call", "÷ layerkit")
    for rows in arguments.rows:
        times = {peer: in_new_process(time_prediction, peer, rows) for peer in peers}
        for peer, time in times.items():
            row(f"{rows:,}", peer, time * 1e6, time / times["layerkit"])
