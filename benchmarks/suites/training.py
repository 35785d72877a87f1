"""A training step of five standard networks, beside every peer."""

from benchmarks import chart, comparison
from benchmarks.workloads import STANDARD

PEERS = ["jax", "torch", "keras", "sklearn", "layerkit-numpy"]


def add_arguments(parser):
    comparison.add_workloads(parser, STANDARD)
    comparison.add_peers(parser, PEERS, default=PEERS)
    parser.add_argument("--chart", help="where to save a chart; needs matplotlib")


def run(arguments):
    results = comparison.compare([STANDARD[name] for name in arguments.workloads], arguments)
    if arguments.chart:
        chart.draw(results, arguments.chart)
    comparison.require_learning(results)
