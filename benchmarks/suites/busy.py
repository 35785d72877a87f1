"""Four trainings at once, with the default threads and with one thread each."""

import math
from multiprocessing import Manager

from benchmarks.comparison import add_workloads, time_training
from benchmarks.measure import in_new_process, processes, seconds
from benchmarks.peers.keras_style import LayerkitTrainer
from benchmarks.report import table
from benchmarks.workloads import STANDARD

TRAININGS = 4


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tabular", "mnist", "wide"])


def train_with_others(workload, epochs, barrier):
    trainer = LayerkitTrainer(workload, *workload.data())
    trainer.compile()
    barrier.wait(timeout=300)
    return seconds(trainer.fit, epochs)


def slowest_training(workload, epochs, environment):
    with Manager() as manager, processes(TRAININGS, environment) as pool:
        job = (train_with_others, workload, epochs, manager.Barrier(TRAININGS))
        futures = [pool.submit(*job) for _ in range(TRAININGS)]
        return max(future.result() for future in futures)


def run(arguments):
    row = table("workload", "epochs", "default s", "one thread s", "ratio")
    for name in arguments.workloads:
        workload = STANDARD[name]
        step_seconds = in_new_process(time_training, "layerkit", workload, 0.2).step_seconds
        epochs = math.ceil(0.7 / (step_seconds * workload.steps))
        default = slowest_training(workload, epochs, {})
        single = slowest_training(workload, epochs, {"LAYERKIT_NUM_THREADS": "1"})
        row(name, epochs, default, single, default / single)
