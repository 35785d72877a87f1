"""Clocks and processes."""

import math
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

REPEATS = 3


def processes(count, environment=None):
    """A pool of new interpreters, which have imported no peer."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _set_environment, (environment or {},))


def _set_environment(environment):
    os.environ.update(environment)


def in_new_process(function, *arguments):
    with processes(1) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def seconds_each(run, duration, repeats=REPEATS):
    """The least time for one unit of `run(count)`, in calls that last about `duration` or more."""
    count, times = 1, []
    while len(times) < repeats:
        elapsed = seconds(run, count)
        if elapsed > duration / 2:
            times.append(elapsed / count)
        else:
            count = math.ceil(count * min(duration / elapsed, 100))
    return min(times)


def seconds_per_call(function, duration=0.2):
    def run(count):
        for _ in range(count):
            function()

    function()
    return seconds_each(run, duration)
