"""Peak memory beside JAX, growth with the rows, and many models in one process (Unix only)."""

import sys
from dataclasses import replace

from benchmarks.comparison import add_workloads, time_training
from benchmarks.measure import in_new_process
from benchmarks.one_epoch import train_one_epoch
from benchmarks.peers import is_installed
from benchmarks.peers.keras_style import LayerkitTrainer
from benchmarks.report import table
from benchmarks.workloads import STANDARD


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tabular", "mnist"])
    parser.add_argument("--models", type=int, default=1000, help="how many to build and drop")


def peak_megabytes():
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def peak_beyond_data(peer, workload):
    """Counts the interpreter and the imports."""
    trainer = train_one_epoch(peer, workload)
    trainer.fit(10)  # long enough that layerkit compiles
    return peak_megabytes() - (trainer.x.nbytes + trainer.y.nbytes) / 1e6


def build_and_drop(count):
    row = table("models dropped", "peak MB")
    for index in range(1, count + 1):
        widths = (8, 8 + index % 32, 8 + index // 32, 1)
        workload = replace(STANDARD["tabular"], widths=widths, rows=64)
        LayerkitTrainer(workload, *workload.data()).compile()
        if index % max(count // 10, 1) == 0:
            row(index, peak_megabytes())


def run(arguments):
    workloads = [STANDARD[name] for name in arguments.workloads]
    peers = ["layerkit", *filter(is_installed, ["jax"])]
    row = table("workload", "library", "peak MB beyond the data", "÷ layerkit")
    for workload in workloads:
        peaks = {peer: in_new_process(peak_beyond_data, peer, workload) for peer in peers}
        for peer, peak in peaks.items():
            row(workload.name, peer, peak, peak / peaks["layerkit"])

    row = table("workload", "rows", "ms an epoch", "at 10x the rows", "ratio")
    for workload in workloads:
        small, large = (
            in_new_process(time_training, "layerkit", sized, 0.3).step_seconds * sized.steps
            for sized in (workload, replace(workload, rows=10 * workload.rows))
        )
        row(workload.name, f"{workload.rows:,}", small * 1e3, large * 1e3, large / small)

    in_new_process(build_and_drop, arguments.models)
