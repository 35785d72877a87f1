"""The convolution and pooling stages that a workload may start with. Shapes are channels last."""

import math
from typing import NamedTuple


class Conv(NamedTuple):
    """A convolution, and then the workload's activation."""

    filters: int
    size: int
    stride: int = 1
    dilation: int = 1
    padding: str = "valid"
    normalized: bool = False  # by batch normalisation, before the activation

    def margins(self, shape):
        """The zeros before and after each spatial axis."""
        reach = (self.size - 1) * self.dilation
        if self.padding != "same":
            return [(reach if self.padding == "causal" else 0, 0) for _ in shape[:-1]]
        totals = [max(reach - (length - 1) % self.stride, 0) for length in shape[:-1]]
        return [(total // 2, total - total // 2) for total in totals]

    def kernel_shape(self, shape):
        return (*[self.size] * (len(shape) - 1), shape[-1], self.filters)

    def output_shape(self, shape):
        padded = [n + sum(ends) for n, ends in zip(shape, self.margins(shape), strict=False)]
        span = (self.size - 1) * self.dilation + 1
        return (*[(length - span) // self.stride + 1 for length in padded], self.filters)

    def multiplications(self, shape):
        return math.prod(self.output_shape(shape)[:-1]) * math.prod(self.kernel_shape(shape))

    def __str__(self):
        stride = f" stride {self.stride}" * (self.stride > 1)
        dilation = f" dilation {self.dilation}" * (self.dilation > 1)
        norm = " batch norm" * self.normalized
        return f"{self.filters} filters of {self.size} {self.padding}{stride}{dilation}{norm}"


class Pool(NamedTuple):
    kind: str  # "Max" or "Average"
    size: int = 0  # 0 pools over all of space
    stride: int = 0

    def output_shape(self, shape):
        if not self.size:
            return shape[-1:]
        return (*[(length - self.size) // self.stride + 1 for length in shape[:-1]], shape[-1])

    def __str__(self):
        kind = self.kind.lower()
        return f"{kind} pool {self.size} stride {self.stride}" if self.size else f"global {kind}"
