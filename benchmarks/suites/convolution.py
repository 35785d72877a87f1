"""A training step of the chapter 6 network, and of convolutional models drawn at random."""

import statistics

from benchmarks import comparison
from benchmarks.report import table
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

    ratios = {}
    row = table("workload", "fastest peer", "its µs", "layerkit µs", "÷ layerkit")
    for workload, by_peer in results.items():
        times = {peer: result.step_seconds * 1e6 for peer, result in by_peer.items()}
        ours = times.pop("layerkit")
        if times:
            fastest = min(times, key=times.get)
            ratios[workload] = times[fastest] / ours
            row(workload.name, fastest, times[fastest], ours, ratios[workload])
    if of_drawn := [ratios[workload] for workload in drawn if workload in ratios]:
        mean, least = statistics.geometric_mean(of_drawn), min(of_drawn)
        print(f"\nRandom models, fastest ÷ layerkit: geometric mean {mean:.2f}, least {least:.2f}")
    comparison.require_learning(results)
