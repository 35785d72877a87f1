"""A training step of large models: four named ones, and others drawn at random."""

from benchmarks import comparison
from benchmarks.suites import random
from benchmarks.workloads import LARGE, random_large_workload


def add_arguments(parser):
    parser.add_argument("--workloads", nargs="*", choices=list(LARGE), default=list(LARGE))
    random.add_draws(parser, count=30)
    comparison.add_peers(parser, ["torch", "torch-compile", "jax", "keras"], ["torch", "jax"])


def run(arguments):
    named = [LARGE[name] for name in arguments.workloads]
    drawn = random.draw(random_large_workload, arguments)
    comparison.against_the_fastest(comparison.compare(named + drawn, arguments), drawn)
