"""Eager PyTorch, with fused optimizers where it has them, and no `DataLoader`."""

from functools import partial

import torch
from torch import nn, optim

from benchmarks.peers import Trainer
from benchmarks.workloads import EMBEDDING_WIDTH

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


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def build_network(workload):
    """Everything but the output's activation."""
    modules = []
    if workload.vocabulary:
        modules += [nn.Embedding(workload.vocabulary, EMBEDDING_WIDTH), nn.Flatten()]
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

    def __init__(self, workload, x, y, threads):
        super().__init__(workload, torch.from_numpy(x), torch.from_numpy(y))
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        self.threads = threads
        self.network = build_network(workload)
        self.activation = ACTIVATIONS[workload.output]()
        parameters = self.network.parameters()
        self.optimizer = OPTIMIZERS[workload.optimizer](parameters, workload.learning_rate)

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
                self.loss(self.network(x), y).backward()
                self.optimizer.step()

    @torch.no_grad()
    def predict(self, x):
        return self.activation(self.network.eval()(torch.from_numpy(x))).numpy()
