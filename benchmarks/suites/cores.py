"""What the compiler's plans would gain from more cores, by its own estimate. Nothing is timed."""

from benchmarks import sequence_models
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.workloads import CONVOLUTIONAL, LARGE, STANDARD


def add_arguments(parser):
    parser.add_argument("--threads", nargs="+", type=int, default=[2, 8, 16])


def speedups(model, data, batch_size, counts):
    from layerkit.engines.accounts import form_of
    from layerkit.engines.explain import plan_of
    from layerkit.engines.native_engine import batch_of
    from layerkit.engines.recording import record

    objective = model._current_objective(data[0], training=True)
    objective.ready_optimizer()
    step = objective.training.step
    recording = record(step.function, batch := batch_of(form_of(data), batch_size))
    return [plan_of(recording, batch, step.unsummed, count).speedup(count) for count in counts]


def run(arguments):
    import layerkit

    row = table("workload", *(f"{count} threads" for count in arguments.threads))
    for name, workload in (STANDARD | CONVOLUTIONAL | LARGE).items():
        model, size = build_model(workload), workload.batch_size
        row(name, *speedups(model, workload.data(size), size, arguments.threads))
    for name, net in sequence_models.NETS.items():
        model = sequence_models.compiled_model(net, layerkit)
        row(name, *speedups(model, net.data(), net.batch_size, arguments.threads))
