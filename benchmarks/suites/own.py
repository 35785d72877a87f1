"""A user's copy of `Dense`, and a function as a metric, beside the built-in ones."""

from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds_each, seconds_per_call
from benchmarks.peers.keras_style import KerasStyleTrainer
from benchmarks.report import table
from benchmarks.workloads import STANDARD


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tiny", "tabular"])


def absolute_error(y_true, y_pred):
    return abs(y_pred - y_true).mean(axis=-1)


def time_calls(workload, is_users):
    import inspect
    import types

    from layerkit import layers

    if is_users:  # the file's own text, in a module that layerkit knows nothing about
        exec(inspect.getsource(layers.dense), vars(module := types.ModuleType("my_layers")))
        layers.Dense = module.Dense
    x, y = workload.data()
    trainer = KerasStyleTrainer(workload, x, y, metrics=[absolute_error if is_users else "mae"])
    model, row, size = trainer.model, x[:1], workload.batch_size
    return {
        "fit, a step": seconds_each(trainer.fit, 0.4) / workload.steps,
        "predict, one row": seconds_per_call(lambda: model.predict(row)),
        "train_on_batch": seconds_per_call(lambda: model.train_on_batch(x[:size], y[:size])),
    }


def run(arguments):
    row = table("workload", "call".ljust(18), "built-in µs", "user's µs", "ratio")
    for name in arguments.workloads:
        ours, theirs = (in_new_process(time_calls, STANDARD[name], flag) for flag in (False, True))
        for call in ours:
            row(name, call, ours[call] * 1e6, theirs[call] * 1e6, theirs[call] / ours[call])
