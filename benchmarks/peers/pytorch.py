"""Eager PyTorch, with fused optimizers where it has them, and no `DataLoader`."""

from contextlib import nullcontext
from functools import partial

import torch
from torch import nn, optim

from benchmarks.peers import Trainer
from benchmarks.windows import Conv

OPTIMIZERS = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "adam": partial(optim.Adam, eps=1e-7, fused=True),
    "adamw": partial(optim.AdamW, eps=1e-7, weight_decay=0.004, fused=True),
    "rmsprop": partial(optim.RMSprop, alpha=0.9, eps=1e-7),
    "adagrad": partial(optim.Adagrad, initial_accumulator_value=0.1, eps=1e-7, fused=True),
}
ACTIVATIONS = {
    "linear": nn.Identity,
    "softmax": partial(nn.Softmax, dim=1),
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "leaky_relu": partial(nn.LeakyReLU, 0.2),
}
NORMALIZATIONS = {"batch": partial(nn.BatchNorm1d, momentum=0.01), "layer": nn.LayerNorm}


def autocast(mixed):
    return torch.autocast("cpu", torch.bfloat16) if mixed else nullcontext()


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class FlattenImages(nn.Module):
    """In the order of memory, so that neither layout needs a copy."""

    def forward(self, x):
        return (x if x.is_contiguous() else x.permute(0, 2, 3, 1)).flatten(1)


def build_stage(workload, stage, shape):
    """A sequence is an image of one row, as inside `Conv1d`, so that it can be channels last."""

    def pair(value):
        return (value if len(shape) == 3 else 1, value)

    if not isinstance(stage, Conv):
        kind = "Max" if stage.kind == "Max" else "Avg"
        if not stage.size:
            return [getattr(nn, f"Adaptive{kind}Pool2d")(1)]
        return [getattr(nn, f"{kind}Pool2d")(pair(stage.size), pair(stage.stride))]
    (top, bottom), (left, right) = [(0, 0), *stage.margins(shape)][-2:]
    size, stride, dilation = map(pair, (stage.size, stage.stride, stage.dilation))
    is_even = (top, left) == (bottom, right)  # the only padding that `Conv2d` does itself
    conv = nn.Conv2d(
        shape[-1], stage.filters, size, stride, (top, left) if is_even else 0, dilation
    )
    nn.init.xavier_uniform_(conv.weight)
    nn.init.zeros_(conv.bias)
    padding = [] if is_even else [nn.ZeroPad2d((left, right, top, bottom))]
    is_relu = workload.activation == "relu"
    return [
        *padding,
        conv,
        *[nn.BatchNorm2d(stage.filters, 1e-3, 0.01)] * stage.normalized,
        nn.ReLU(inplace=True) if is_relu else ACTIVATIONS[workload.activation](),
    ]


def build_network(workload):
    """Everything but the output's activation."""
    modules = [module for staged in workload.staged for module in build_stage(workload, *staged)]
    if workload.stages:
        modules.append(FlattenImages())
    if workload.vocabulary:
        modules += [nn.Embedding(workload.vocabulary, workload.embedding_width), nn.Flatten()]
        nn.init.uniform_(modules[0].weight, -0.05, 0.05)
    *hidden, last = (nn.Linear(*shape) for shape in workload.dense_shapes)
    for dense in [*hidden, last]:
        nn.init.xavier_uniform_(dense.weight)
        nn.init.zeros_(dense.bias)
    for index, dense in enumerate(hidden):
        block = [dense]
        if workload.normalization:
            block.append(NORMALIZATIONS[workload.normalization](dense.out_features, eps=1e-3))
        block.append(ACTIVATIONS[workload.activation]())
        if workload.dropout:
            block.append(nn.Dropout(workload.dropout))
        modules += [Residual(*block)] if workload.residual and index else block
    return nn.Sequential(*modules, last)


class TorchTrainer(Trainer):
    forms = ({"threads": 1}, {"threads": torch.get_num_threads()})

    @classmethod
    def forms_for(cls, workload):
        layouts = [{"channels_last": True}, {"channels_last": False}] if workload.stages else [{}]
        return [form | layout for form in cls.forms for layout in layouts]

    def __init__(self, workload, x, y, threads, channels_last=False, mixed=False):
        self.channels_last, self.mixed = channels_last, mixed
        super().__init__(workload, self.stored(x), torch.from_numpy(y))
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        self.threads = threads
        self.network = build_network(workload)
        if channels_last:
            self.network.to(memory_format=torch.channels_last)
        self.activation = ACTIVATIONS[workload.output]()
        parameters = self.network.parameters()
        self.optimizer = OPTIMIZERS[workload.optimizer](parameters, workload.learning_rate)

    def stored(self, x):
        """The data as a contiguous tensor, from which rows are gathered fastest."""
        x = torch.from_numpy(x)
        if x.ndim == 2:
            return x
        images = x[:, None] if x.ndim == 3 else x
        return images if self.channels_last else images.permute(0, 3, 1, 2).contiguous()

    def forward(self, x):
        return self.network(x.permute(0, 3, 1, 2) if self.channels_last else x)

    def compile(self):
        if self.workload.stages:  # oneDNN generates its kernels at the first call
            torch.set_num_threads(self.threads)
            self.forward(self.x[: self.workload.batch_size]).sum().backward()

    def loss(self, output, y):
        if self.workload.output == "softmax":
            return nn.functional.cross_entropy(output, y.long())
        return nn.functional.mse_loss(self.activation(output), y)

    def fit(self, epochs):
        torch.set_num_threads(self.threads)
        self.network.train()
        for _ in range(epochs):
            for rows in torch.randperm(len(self.x)).split(self.workload.batch_size):
                x, y = self.x.index_select(0, rows), self.y.index_select(0, rows)
                self.optimizer.zero_grad()
                with autocast(self.mixed):
                    loss = self.loss(self.forward(x), y)
                loss.backward()
                self.optimizer.step()

    @torch.no_grad()
    def predict(self, x):
        self.network.eval()
        return self.activation(self.forward(self.stored(x))).numpy()


class CompiledTorchTrainer(TorchTrainer):
    """The forward and backward pass under `torch.compile`, which needs a C++ compiler."""

    @classmethod
    def forms_for(cls, workload):
        return [{"threads": torch.get_num_threads(), "channels_last": bool(workload.stages)}]

    def compile(self):
        self.network = torch.compile(self.network)
        size = self.workload.batch_size
        self.forward(self.x[:size]).sum().backward()
