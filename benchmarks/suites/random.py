"""A training step of models drawn at random, anew for each run."""

import secrets

from benchmarks import comparison
from benchmarks.suites.features import PEERS
from benchmarks.workloads import random_workload


def add_draws(parser, count):
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**8), help="of the first model"
    )


def draw(make, arguments):
    print(f"To draw the same models again: --seed {arguments.seed} --count {arguments.count}")
    return [make(arguments.seed + index) for index in range(arguments.count)]


def add_arguments(parser):
    add_draws(parser, count=30)
    comparison.add_peers(parser, PEERS, default=["jax"])


def run(arguments):
    results = comparison.compare(draw(random_workload, arguments), arguments)
    # Some draws are too narrow to learn in any library, so layerkit is held to what a peer did.
    comparison.require_learning(
        {
            workload: {"layerkit": by_peer["layerkit"]}
            for workload, by_peer in results.items()
            if any(result.error < comparison.ERROR_LIMIT / 2 for result in by_peer.values())
        }
    )
