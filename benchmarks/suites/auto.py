"""Jobs on which compiling may not pay, under `auto` and on NumPy, each in a new process.

The command fails if `auto` takes more than twice NumPy's time plus 0.5 s.
"""

import numpy as np

from benchmarks.measure import in_new_process, seconds
from benchmarks.report import table

RNG = np.random.default_rng(0)


def values(*shape):
    return RNG.standard_normal(shape, np.float32)


def small(layers):
    return (8,), [layers.Dense(64, "relu"), layers.Dropout(0.3), layers.Dense(1)]


def over_time(layers):
    return (None, 4), [layers.Conv1D(8, 3), layers.GlobalMaxPooling1D(), layers.Dense(1)]


def deep(count):
    return lambda layers: (
        (8,),
        [layers.Dense(8, "tanh") for _ in range(count)] + [layers.Dense(1)],
    )


def windowed(shape, make):
    return lambda layers: (shape, [*make(layers), layers.Flatten(), layers.Dense(1)])


def predict_lengths(model, scale):
    for length in np.resize(np.arange(10, 60), 50 * scale):
        model.predict(values(4, length, 4))


def predict_row_counts(model, scale):
    for rows in RNG.integers(1, 2000, 200 * scale):
        model.predict(values(rows, 8))


def evaluate_row_counts(model, scale):
    for rows in RNG.integers(1, 2000, 50 * scale):
        model.evaluate(values(rows, 8), values(rows), verbose=0)


def step_row_counts(model, scale):
    for rows in RNG.integers(10, 60, 400 * scale):
        model.train_on_batch(values(rows, 8), values(rows))


def fit_lengths(model, scale):
    lengths = RNG.integers(10, 60, 200 * scale)
    model.fit(((values(16, length, 4), values(16)) for length in lengths), verbose=0)


def fit(model, scale, rows=64, **options):
    x = values(rows, *model.input_shape[1:])
    model.fit(x, values(rows), epochs=scale, verbose=0, **options)
    return x


def fit_and_predict(model, scale):
    model.predict(fit(model, 20 * scale, 700, validation_split=0.2))


def hooked(hook, anneals):
    def job(model, scale):
        from layerkit import callbacks

        def act(*_):
            if anneals:
                model.layers[1].rate *= 0.999

        fit(model, 20 * scale, 640, callbacks=[callbacks.LambdaCallback(**{hook: act})])

    return job


def fit_longer(model, scale):
    model.predict(fit(model, 10 * scale))


JOBS = {
    "fit with validation, then predict": (small, fit_and_predict),
    "predict on 50 lengths": (over_time, predict_lengths),
    "fit on 50 lengths": (over_time, fit_lengths),
    "predict on varying row counts": (small, predict_row_counts),
    "evaluate on varying row counts": (small, evaluate_row_counts),
    "train_on_batch on 50 row counts": (small, step_row_counts),
    "a rate annealed each epoch": (small, hooked("on_epoch_end", True)),
    "a rate annealed each batch": (small, hooked("on_train_batch_end", True)),
    "a callback on each batch": (small, hooked("on_train_batch_end", False)),
    "100 layers": (deep(100), fit_longer),
    "1,000 layers": (deep(1000), fit),
    "MaxPooling1D(800)": (
        windowed((1600, 2), lambda layers: [layers.Conv1D(4, 1), layers.MaxPooling1D(800)]),
        fit_longer,
    ),
    "Conv1D(8, 1024)": (
        windowed((1100, 2), lambda layers: [layers.Conv1D(2, 1), layers.Conv1D(8, 1024)]),
        fit,
    ),
    "AveragePooling2D(32)": (
        windowed((32, 32, 3), lambda layers: [layers.Conv2D(8, 1), layers.AveragePooling2D(32)]),
        fit_longer,
    ),
}


def add_arguments(parser):
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10, 40], help="jobs' lengths")
    parser.add_argument("--only", default="", help="a part of a job's name")


def time_job(name, scale, engine):
    import layerkit as lk

    lk.utils.set_random_seed(0)
    describe, job = JOBS[name]
    shape, stack = describe(lk.layers)
    model = lk.Sequential([lk.Input(shape), *stack])
    model.compile("adam", "mse", engine=engine)
    return seconds(job, model, scale)


def run(arguments):
    row = table("job".ljust(34), "scale", "NumPy s", "auto s", "of the bound")
    worst = 0.0
    for name in (name for name in JOBS if arguments.only in name):
        for scale in arguments.scales:
            numpy, auto = (in_new_process(time_job, name, scale, e) for e in ("numpy", "auto"))
            worst = max(worst, share := auto / (2 * numpy + 0.5))
            row(name, scale, numpy, auto, share)
    return worst > 1
