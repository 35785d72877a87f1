"""The sequence models in eager PyTorch, with its own recurrent and Transformer layers."""

import torch
from torch import nn

from benchmarks.peers.pytorch import autocast

ALL_THREADS = torch.get_num_threads()


class Model(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net, self.head = net, nn.Linear(net.widths()[-1], net.classes)
        self.table = nn.Embedding(net.tokens, net.width) if net.tokens else nn.Identity()
        if net.heads:
            block = nn.TransformerEncoderLayer(net.width, net.heads, net.units, 0, batch_first=True)
            self.middle = nn.TransformerEncoder(block, net.depth, enable_nested_tensor=False)
            self.causal = nn.Transformer.generate_square_subsequent_mask(net.steps)
        else:
            kind = getattr(nn, net.kind.removeprefix("Simple"))
            sizes = net.width, net.units, net.depth
            self.middle = kind(*sizes, batch_first=True, bidirectional=net.both_ways)

    def forward(self, x):
        net, x = self.net, self.table(x)
        if net.heads and net.labels_each_step:
            return self.head(self.middle(x, self.causal, is_causal=True))
        if net.heads:
            return self.head(self.middle(x).mean(1))
        ys, state = self.middle(x)
        lasts = (state[0] if net.kind == "LSTM" else state)[-1 - net.both_ways :]
        return self.head(ys if net.labels_each_step else torch.cat([*lasts], dim=1))


def trainer(net, x, y, threads=ALL_THREADS, mixed=False):
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    model, x, y = Model(net), torch.from_numpy(x), torch.from_numpy(y).long()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)

    def fit(epochs):
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(net.batch_size):
                optimizer.zero_grad()
                with autocast(mixed):
                    logits = model(x[rows]).flatten(0, -2)
                    loss = nn.functional.cross_entropy(logits, y[rows].flatten())
                loss.backward()
                optimizer.step()

    return fit
