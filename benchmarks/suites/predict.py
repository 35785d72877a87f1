"""`predict` beside ONNX Runtime: on one row and on many, and on networks drawn at random."""

from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks import sequence_models
from benchmarks.measure import in_new_process, seconds, seconds_per_call
from benchmarks.peers import is_installed
from benchmarks.peers.keras_style import build_model
from benchmarks.report import table
from benchmarks.suites import random
from benchmarks.workloads import STANDARD, Workload, random_convolutional_workload, random_workload

FAMILIES = {
    "dense": random_workload,
    "convolutional": random_convolutional_workload,
    "sequence": sequence_models.drawn,
}
MOST_ROWS, MOST_MULTIPLICATIONS, MOST_VALUES = 50_000, 2e10, 3e7


def add_arguments(parser):
    random.add_draws(parser, count=20)
    parser.add_argument("--rows", nargs="*", type=int, default=[1, 100_000], help="for `tabular`")
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=[*FAMILIES])


def rows_for(spec):
    """50,000, or as many as take about a tenth of a second."""
    if isinstance(spec, Workload):
        work, values = spec.flops / spec.batch_size / 4, np.prod(spec.shapes[0])
    else:
        work, values = spec.multiplications(), spec.steps * spec.width
    return int(min(MOST_ROWS, MOST_MULTIPLICATIONS / work, MOST_VALUES / values))


def model_and_rows(spec, rows):
    if isinstance(spec, Workload):
        return build_model(spec), spec.data(rows)[0]
    import layerkit

    x = spec.data()[0]
    return sequence_models.compiled_model(spec, layerkit), np.resize(x, (rows, *x.shape[1:]))


def time_ours(spec, rows):
    model, x = model_and_rows(spec, rows)
    for _ in range(3):  # by default it compiles once that pays
        model.predict(x)
    return seconds_per_call(partial(model.predict, x), duration=0.3)


def time_theirs(spec, rows):
    """The best of our file and PyTorch's, of one thread and all, and of some sizes of chunk."""
    from torch import nn

    from benchmarks.peers import onnx_runtime, pytorch, pytorch_sequences

    model, x = model_and_rows(spec, rows)
    if isinstance(spec, Workload):
        module = nn.Sequential(pytorch.build_network(spec), pytorch.ACTIVATIONS[spec.output]())
        images = x[:, None] if x.ndim == 3 else x
        theirs = np.moveaxis(images, -1, 1).copy() if spec.stages else x
    else:
        module, theirs = nn.Sequential(pytorch_sequences.Model(spec), nn.Softmax(-1)), x
    ours = onnx_runtime.from_layerkit(model)
    found = next(onnx_runtime.predictors(ours, [0]))(x[:3])
    np.testing.assert_allclose(found, model(x[:3]), atol=1e-4)
    chunks = [size for size in (32, 256, 2048) if size < rows] + [0] * (x.size < 2e6)
    forms = [
        (predict, data)
        for file, data in ((ours, x), (onnx_runtime.from_pytorch(module, theirs), theirs))
        for predict in onnx_runtime.predictors(file, chunks)
    ]
    if rows > 1:  # a trial on some of the rows picks the finalists
        part = max(rows // 8, min(rows, 512))
        forms.sort(key=lambda form: min(seconds(form[0], form[1][:part]) for _ in range(2)))
        del forms[2:]
    return min(seconds_per_call(partial(*form), duration=0.2) for form in forms)


def run(arguments):
    if not is_installed("onnxruntime", ["onnx", "onnxruntime", "torch"]):
        return
    row = table("network", "rows", "layerkit µs", "ONNX Runtime ÷")

    def compare(name, spec, rows):
        ours, theirs = (in_new_process(each, spec, rows) for each in (time_ours, time_theirs))
        row(name, f"{rows:,}", ours * 1e6, theirs / ours)
        return theirs / ours

    for rows in arguments.rows:
        compare("tabular", STANDARD["tabular"], rows)
    for family in arguments.families:
        drawn = enumerate(random.draw(FAMILIES[family], arguments), arguments.seed)
        ratios = [compare(f"{family} {seed}", spec, rows_for(spec)) for seed, spec in drawn]
        print(f"{family}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
