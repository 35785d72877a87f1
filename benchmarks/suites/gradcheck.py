"""`check_gradients` beside `torch.autograd.gradcheck`: time, bugs caught and false alarms."""

from functools import partial

import numpy as np

from benchmarks.measure import REPEATS, seconds
from benchmarks.peers import is_installed
from benchmarks.report import table


def add_arguments(parser):
    parser.add_argument("--seeds", type=int, default=5, help="inputs drawn for each layer")


def layerkit_passes(layer, x):
    from layerkit.testing import GradientError, check_gradients

    try:
        check_gradients(layer, x)
    except GradientError:
        return False
    return True


def torch_passes(layer, x, fast_mode):
    """Give PyTorch the same two passes, in float64 and with the dropout mask held, as it asks."""
    import torch

    layer = layer.astype("float64")
    layer(x)
    weights = layer.trainable_weights
    state = [(variable, variable.numpy()) for variable in layer.variables if not variable.trainable]

    def forward(x, *values):
        for variable, value in [*state, *zip(weights, values, strict=True)]:
            variable.assign(value)
        return layer.forward(x, training=True)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            context.arrays = [tensor.detach().numpy().copy() for tensor in tensors]
            return torch.tensor(forward(*context.arrays))

        @staticmethod
        def backward(context, dy):
            forward(*context.arrays)  # later calls have replaced the layer's cache
            for weight in weights:
                weight.clear_grad()
            gradients = [layer.backward(dy.numpy()), *(weight.grad for weight in weights)]
            return tuple(torch.tensor(gradient.copy()) for gradient in gradients)

    return torch_check(Function.apply, [x, *(weight.value for weight in weights)], fast_mode)


def torch_check(function, arrays, fast_mode):
    import torch

    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    return torch.autograd.gradcheck(
        function, tensors, fast_mode=fast_mode, raise_exception=False, check_undefined_grad=False
    )


def best_milliseconds(check, repeats=REPEATS):
    assert check(), "a right layer must pass"
    return 1e3 * min(seconds(check) for _ in range(repeats))


def time_dense(with_torch):
    import layerkit as lk

    x, layer = np.random.default_rng(0).normal(size=(16, 64)), lk.layers.Dense(64)
    layer(x)
    times = {"layerkit": best_milliseconds(partial(layerkit_passes, layer, x), 20)}
    if with_torch:
        import torch

        # PyTorch's own layer, on the better number of threads, is its fastest form.
        kernel, bias = layer.get_weights()
        check = partial(torch_check, torch.nn.functional.linear, [x, kernel.T.copy(), bias])
        for threads in {1, torch.get_num_threads()}:
            torch.set_num_threads(threads)
            for name, fast, repeats in ("torch", False, REPEATS), ("torch fast", True, 20):
                found = best_milliseconds(partial(check, fast), repeats)
                times[name] = min(found, times.get(name, found))
    row = table("Dense 64×64, batch 16", "ms", "÷ layerkit")
    for name, time in times.items():
        row(name, time, time / times["layerkit"])


def time_large_model():
    import layerkit as lk

    rng, dense = np.random.default_rng(0), lk.layers.Dense
    model = lk.Sequential(
        [lk.Input((784,)), dense(700, "relu"), dense(700, "relu"), dense(10, "softmax")]
    )
    model.compile(loss="sparse_categorical_crossentropy")
    check = partial(
        lk.testing.check_gradients, model, rng.random((32, 784)), rng.integers(10, size=32)
    )
    row = table("784-700-700-10, batch 32", "parameters", "seconds")
    row("layerkit", f"{model.count_params():,}", best_milliseconds(check, 1) / 1e3)


def count_alarms(checkers, seeds):
    import layerkit as lk
    from benchmarks.planted_bugs import BUGS, RIGHT, example

    for title, cases in ("planted bug: caught", BUGS), ("right layer: false alarms", RIGHT):
        row, totals = table(title.ljust(34), *checkers), np.zeros(len(checkers), int)
        for name, case in cases.items():
            alarms = np.zeros(len(checkers), int)
            for seed in range(seeds):
                lk.utils.set_random_seed(seed)
                layer, x = example(case, seed)
                layer(x)
                alarms += [not passes(layer, x) for passes in checkers.values()]
            row(name, *alarms)
            totals += alarms
        row(f"total, of {len(cases) * seeds}", *totals)


def run(arguments):
    checkers, with_torch = {"layerkit": layerkit_passes}, is_installed("torch")
    if with_torch:
        checkers["torch"] = partial(torch_passes, fast_mode=False)
        checkers["torch fast"] = partial(torch_passes, fast_mode=True)
    time_dense(with_torch)
    time_large_model()
    count_alarms(checkers, arguments.seeds)
