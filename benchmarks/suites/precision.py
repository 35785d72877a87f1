"""A training step in mixed_bfloat16, beside float32 and PyTorch under autocast."""

from functools import partial
from statistics import median

from benchmarks import sequence_models
from benchmarks.comparison import add_workloads
from benchmarks.measure import in_new_process, seconds, seconds_each
from benchmarks.peers import is_installed
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.workloads import LARGE, STANDARD, Workload

SPECS = STANDARD | LARGE | sequence_models.NETS


def add_arguments(parser):
    add_workloads(
        parser, SPECS, default=["tabular", "mnist", "big", "cifar", "characters", "decoder"]
    )


def time_ours(spec):
    """Return the seconds of a mixed step, and its share of a float32 one. The two take turns."""
    import layerkit as lk

    (x, y), fits = spec.data(), []
    for policy in "mixed_bfloat16", "float32":
        lk.mixed_precision.set_global_policy(policy)
        is_dense = isinstance(spec, Workload)
        model = build_model(spec) if is_dense else sequence_models.compiled_model(spec, lk)
        fits.append(partial(model.fit, x, y, spec.batch_size, verbose=0))
        fits[-1](3)
    epochs = max(round(0.4 / seconds(fits[0], 1)), 1)
    pairs = [[seconds(fit, epochs) for fit in fits] for _ in range(5)]
    steps = epochs * (len(x) // spec.batch_size)
    return min(mixed for mixed, _ in pairs) / steps, median(mixed / full for mixed, full in pairs)


def time_autocast(spec):
    from benchmarks.peers import pytorch, pytorch_sequences

    x, y = spec.data()
    if isinstance(spec, Workload):
        forms = pytorch.TorchTrainer.forms_for(spec)
        fits = [pytorch.TorchTrainer(spec, x, y, **form, mixed=True).fit for form in forms]
    else:
        fits = [pytorch_sequences.trainer(spec, x, y, mixed=True)]
    best = min(fits, key=lambda fit: seconds(fit, 1))
    return seconds_each(best, 0.4) / (len(x) // spec.batch_size)


def run(arguments):
    has_peer = is_installed("torch")
    row = table("workload", "µs a step", "of float32's time", "PyTorch autocast ÷")
    for name in arguments.workloads:
        step, share = in_new_process(time_ours, SPECS[name])
        peer = in_new_process(time_autocast, SPECS[name]) / step if has_peer else ""
        row(name, step * 1e6, share, peer)
