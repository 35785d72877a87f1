"""A new process that imports the library, builds a network, compiles it and trains one epoch."""

import subprocess
import sys

from benchmarks.comparison import add_workloads
from benchmarks.measure import REPEATS, seconds
from benchmarks.peers import is_installed
from benchmarks.report import table
from benchmarks.suites.training import PEERS
from benchmarks.workloads import STANDARD


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tabular"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["jax"])


def run(arguments):
    peers = ["layerkit", *filter(is_installed, arguments.peers)]
    row = table("workload", "library", "seconds", "÷ layerkit")
    for name in arguments.workloads:
        times = {}
        for peer in peers:
            command = [sys.executable, "-m", "benchmarks.one_epoch", peer, name]
            times[peer] = min(seconds(subprocess.check_call, command) for _ in range(REPEATS))
            row(name, peer, times[peer], times[peer] / times["layerkit"])
