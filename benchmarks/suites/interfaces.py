"""The other ways to run a model, and 50,000 one-batch epochs, with defaults and on NumPy."""

from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds, seconds_each, seconds_per_call
from benchmarks.peers.keras_style import KerasStyleTrainer
from benchmarks.report import table
from benchmarks.workloads import STANDARD, Workload

PASSENGERS = Workload("passengers", (19, 10, 1), "sigmoid", "linear", 64, "sgd", 0.1, rows=70)


def add_arguments(parser):
    add_workloads(parser, STANDARD, default=["tabular"])


def time_interfaces(workload, engine):
    """Seconds for each batch of the data that is passed first."""
    from layerkit import callbacks

    x, y = workload.data()
    trainer = KerasStyleTrainer(workload, x, y, engine=engine)
    model, size = trainer.model, workload.batch_size
    validation = workload.data(workload.rows // 5, seed=1)

    def fit(**options):
        return seconds_each(lambda epochs: trainer.fit(epochs, **options), 0.4) / workload.steps

    def evaluate():
        model.evaluate(x, y, batch_size=size, verbose=0)

    watchers = [callbacks.EarlyStopping(patience=10**9), callbacks.ReduceLROnPlateau()]
    return {
        "fit": fit(),
        "fit, validation on a fifth as many rows": fit(validation_data=validation),
        "fit, validation and two callbacks": fit(validation_data=validation, callbacks=watchers),
        "evaluate": seconds_per_call(evaluate) / workload.steps,
        "train_on_batch": seconds_per_call(lambda: model.train_on_batch(x[:size], y[:size])),
        "gradients": seconds_per_call(lambda: model.gradients(x[:size], y[:size])),
    }


def time_small_epochs(engine):
    trainer = KerasStyleTrainer(PASSENGERS, *PASSENGERS.data(), engine=engine)
    return seconds(trainer.fit, 50_000, shuffle="resample")


def run(arguments):
    row = table("workload", "call".ljust(40), "default µs a batch", "NumPy µs a batch", "ratio")
    for name in arguments.workloads:
        default, numpy = (
            in_new_process(time_interfaces, STANDARD[name], engine) for engine in ("auto", "numpy")
        )
        for call in default:
            row(name, call, default[call] * 1e6, numpy[call] * 1e6, numpy[call] / default[call])
    native, numpy = (in_new_process(time_small_epochs, engine) for engine in ("native", "numpy"))
    print(f"\n{PASSENGERS}; 50,000 one-batch epochs, compiling included")
    print(f"native {native:.2f} s, NumPy {numpy:.2f} s, ratio {numpy / native:.1f}")
