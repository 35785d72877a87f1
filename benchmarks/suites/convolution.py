"""A training step of the chapter 6 network, and of convolutional models drawn at random."""

from benchmarks import comparison
from benchmarks.suites import random
from benchmarks.workloads import CONVOLUTIONAL, random_convolutional_workload

PEERS = ["torch", "jax", "keras"]


def add_arguments(parser):
    names = list(CONVOLUTIONAL)
    parser.add_argument("--workloads", nargs="*", choices=names, default=names)
    random.add_draws(parser, count=10)
    comparison.add_peers(parser, [*PEERS, "layerkit-numpy"], default=PEERS)


def run(arguments):
    named = [CONVOLUTIONAL[name] for name in arguments.workloads]
    drawn = random.draw(random_convolutional_workload, arguments)
    results = comparison.compare(named + drawn, arguments)
    comparison.against_the_fastest(results, drawn)
    comparison.require_learning(results)
