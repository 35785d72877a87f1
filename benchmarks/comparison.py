"""Train workloads on layerkit and on its peers, and compare the time of a step."""

import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.measure import in_new_process, seconds, seconds_each, seconds_per_call
from benchmarks.peers import is_installed, trainer_class
from benchmarks.report import table

ERROR_LIMIT = 0.6  # a network that learned nothing scores 1 or more


class Result(NamedTuple):
    step_seconds: float
    compile_seconds: float
    error: float
    remark: str

    @property
    def learned(self):
        return self.error < ERROR_LIMIT


def time_training(peer, workload, duration):
    """Try each of the peer's forms briefly, and time the fastest."""
    kind, data = trainer_class(peer), workload.data()
    forms = kind.forms_for(workload)
    trainers = [kind(workload, *data, **form) for form in forms]
    compile_seconds = {trainer: seconds(trainer.compile) for trainer in trainers}
    best = trainers[0]
    if len(trainers) > 1:
        best = min(trainers, key=lambda trainer: seconds_each(trainer.fit, duration / 4, repeats=1))
    step_seconds = seconds_each(best.fit, duration) / workload.steps
    form = forms[trainers.index(best)] if len(forms) > 1 else {}
    remark = best.remark() or " ".join(f"{name}={value}" for name, value in form.items())
    return Result(step_seconds, compile_seconds[best], workload.error(best.predict), remark)


def matrix_product_ceiling():
    """NumPy's floating-point operations a second, on a large float32 product."""
    a, b, out = np.ones((3, 2048, 2048), np.float32)
    return 2 * len(a) ** 3 / seconds_per_call(lambda: np.matmul(a, b, out=out))


def add_workloads(parser, workloads, default=None):
    names = list(workloads)
    parser.add_argument("--workloads", nargs="+", choices=names, default=default or names)


def add_peers(parser, choices, default):
    parser.add_argument("--peers", nargs="*", choices=choices, default=default)
    parser.add_argument("--seconds", type=float, default=0.5, help="length of a timed `fit` call")


def compare(workloads, arguments):
    """Print a row for each workload and peer, and return the results by those two."""
    peers = ["layerkit", *filter(is_installed, arguments.peers)]
    ceiling = in_new_process(matrix_product_ceiling)
    print(f"Matrix-product ceiling: {ceiling / 1e9:.0f} GFLOP/s", *workloads, sep="\n")
    row = table(
        "workload", "library", "µs a step", "÷ layerkit", "of ceiling", "compile s", "error", "note"
    )
    results, ratios = defaultdict(dict), defaultdict(list)
    for workload in workloads:
        for peer in peers:
            result = in_new_process(time_training, peer, workload, arguments.seconds)
            results[workload][peer] = result
            ratios[peer].append(result.step_seconds / results[workload]["layerkit"].step_seconds)
            row(
                workload.name,
                peer,
                result.step_seconds * 1e6,
                ratios[peer][-1],
                f"{workload.flops / result.step_seconds / ceiling:.0%}",
                f"{result.compile_seconds:.2f}",
                f"{result.error:.2f}",
                result.remark if result.learned else f"DID NOT LEARN {result.remark}",
            )
    print()
    for peer in peers[1:]:
        mean = statistics.geometric_mean(ratios[peer])
        print(f"{peer} ÷ layerkit: geometric mean {mean:.2f}, least {min(ratios[peer]):.2f}")
    return results


def against_the_fastest(results, drawn):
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


def require_learning(results):
    failed = [
        f"{peer} on {workload.name}"
        for workload, by_peer in results.items()
        for peer, result in by_peer.items()
        if not result.learned
    ]
    if failed:
        raise SystemExit(f"Did not learn: {', '.join(failed)}")
