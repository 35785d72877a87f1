"""A training step with dropout and batch normalisation, an embedding, or residual blocks."""

from benchmarks import comparison
from benchmarks.workloads import FEATURES

PEERS = ["jax", "torch", "keras", "layerkit-numpy"]


def add_arguments(parser):
    comparison.add_workloads(parser, FEATURES)
    comparison.add_peers(parser, PEERS, default=["jax"])


def run(arguments):
    results = comparison.compare([FEATURES[name] for name in arguments.workloads], arguments)
    comparison.require_learning(results)
