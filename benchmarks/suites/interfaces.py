"""The other ways to run a model, and 50,000 one-batch epochs, on small and large models."""

from functools import partial

from benchmarks import sequence_models
from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds, seconds_each
from benchmarks.peers.keras_style import KerasStyleTrainer, build_model
from benchmarks.report import table
from benchmarks.workloads import LARGE, STANDARD, Workload

PASSENGERS = Workload("passengers", (19, 10, 1), "sigmoid", "linear", 64, "sgd", 0.1, rows=70)
SPECS = STANDARD | LARGE | sequence_models.NETS


def add_arguments(parser):
    add_workloads(
        parser, SPECS, default=["tabular", "forecast", "ratings", "decoder", "cifar", "big"]
    )
    parser.add_argument("--engine", default="auto")


def time_interfaces(spec, engine):
    """Seconds for each batch."""
    import layerkit as lk
    from layerkit import callbacks

    (x, y), size = spec.data(), spec.batch_size
    if isinstance(spec, Workload):
        model = build_model(spec, engine=engine)
    else:
        model = sequence_models.compiled_model(spec, lk, engine=engine)
    steps, batch = len(x) // size, (x[:size], y[:size])
    fit = partial(model.fit, x, y, size, verbose=0)
    fifth = size * max(steps // 5, 1)
    watchers = [callbacks.EarlyStopping(patience=10**9), callbacks.ReduceLROnPlateau()]
    validated = {"validation_data": (x[:fifth], y[:fifth]), "callbacks": watchers}
    each_batch = callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)

    def batches():
        while True:
            yield from ((x[at : at + size], y[at : at + size]) for at in range(0, len(x), size))

    def per_batch(run, count=steps):
        for _ in range(3):  # by default it compiles once that pays
            seconds_each(run, 0.05, repeats=1)
        return seconds_each(run, 0.2, repeats=2) / count

    def repeated(function, *arguments, **options):
        return lambda count: [function(*arguments, **options) is None for _ in range(count)]

    return {
        "fit": per_batch(fit),
        "fit, validation on a fifth, two callbacks": per_batch(partial(fit, **validated)),
        "fit, a callback on each batch": per_batch(partial(fit, callbacks=[each_batch])),
        "fit on a generator": per_batch(
            lambda n: model.fit(batches(), epochs=n, steps_per_epoch=steps, verbose=0)
        ),
        "train_on_batch": per_batch(repeated(model.train_on_batch, *batch), 1),
        "gradients": per_batch(repeated(model.gradients, *batch), 1),
        "evaluate": per_batch(repeated(model.evaluate, x, y, size, verbose=0)),
        "test_on_batch": per_batch(repeated(model.test_on_batch, *batch), 1),
        "predict": per_batch(repeated(model.predict, x)),
        "predict, one batch": per_batch(repeated(model.predict, batch[0]), 1),
    }


def time_small_epochs(engine):
    trainer = KerasStyleTrainer(PASSENGERS, *PASSENGERS.data(), engine=engine)
    return seconds(trainer.fit, 50_000, shuffle="resample")


def run(arguments):
    found = [
        in_new_process(time_interfaces, SPECS[n], arguments.engine) for n in arguments.workloads
    ]
    row = table("µs a batch".ljust(42), *arguments.workloads)
    for call in found[0]:
        row(call, *(times[call] * 1e6 for times in found))
    native, numpy = (in_new_process(time_small_epochs, engine) for engine in ("native", "numpy"))
    print(f"\n{PASSENGERS}; 50,000 one-batch epochs, compiling included")
    print(f"native {native:.2f} s, NumPy {numpy:.2f} s, ratio {numpy / native:.1f}")
