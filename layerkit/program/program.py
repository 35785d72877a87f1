"""A recorded computation: a graph of array operations with fixed shapes.

| op | arguments | detail | result |
| --- | --- | --- | --- |
| `input` | | position | |
| `constant` | | bytes | |
| `empty` | | what tells it from others | an array of which only what is written will be read |
| a ufunc's name, `where`, `cast`, `bitcast`, `bfloat16` | arrays of its shape | | elementwise |
| `reduce` | array | `Reduction` | a contraction is the sum of a product of two views |
| `view` | source | `IndexMap` | `source[map(i)]` |
| `reshape` | source | | the same elements in C order |
| `gather` | table, index | | `table[i..., index[i...]]` |
| `update` | base, values[, index] | `Update` | base, with `values[i]` put at or added to `map(i)` |
| `previous` | first row | whether to go backwards | row `t - 1` of the node `later`, at each `t` |

A `previous` node's `later` usually depends on it. That is a loop over the first axis.

While gradients may be asked for, there are also marks. Each has the value of its first argument,
and says how the gradient passes. A finished recording has none.

| mark | further argument | detail | the gradient |
| --- | --- | --- | --- |
| `watched` | | | passes |
| `stopped` | | the parameter that was read, if any | ends here |
| `squashed` | the logits | "sigmoid" or "softmax" | passes |
| `result` | a `call` of some inputs, whose detail is a function | a number | is that function's |
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layerkit.program.indexing import IndexMap, Shape, compose, describe, identity

DType = np.dtype[Any]

STRUCTURAL = frozenset(
    {"input", "constant", "empty", "reduce", "view", "reshape", "gather", "update", "previous"}
)
MARKS = frozenset({"watched", "stopped", "squashed", "result"})

tick = itertools.count().__next__


class UnsupportedError(Exception):
    """The code does something that a program cannot express."""


class Reduction(NamedTuple):
    combine: str  # "add", "multiply", "maximum" or "minimum"
    axes: tuple[int, ...]


class Update(NamedTuple):
    # With an index argument, the map has one more axis than the values: the index's value.
    where: IndexMap
    accumulate: bool
    choices: int = 1  # the length of that axis
    joins: bool = False  # it is one of the pieces that fill a new array, and overlap nowhere


@dataclass(eq=False, slots=True)
class Node:
    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: DType
    detail: Any = None
    value: Any = None  # outside a recording, the array once it is known
    later: "Node | None" = None
    born: int = field(default_factory=tick)

    @property
    def sources(self) -> tuple["Node", ...]:
        """What it reads, at this step or at the one before."""
        return (*self.args, self.later) if self.later else self.args

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_elementwise(self) -> bool:
        return self.op not in STRUCTURAL

    def with_args(self, args: Iterable["Node"]) -> "Node":
        return Node(self.op, tuple(args), self.shape, self.dtype, self.detail)


def supports(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def neutral(combine: str, dtype: DType) -> Any:
    """The value that a reduction starts from, and that changes none."""
    if combine in ("add", "multiply"):
        return combine == "multiply"
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        return lowest if combine == "maximum" else highest
    if dtype.kind == "b":
        return combine == "minimum"
    return -np.inf if combine == "maximum" else np.inf


def constant(value: ArrayLike, dtype: DType | None = None) -> Node:
    array = np.asarray(value, dtype)
    if not supports(array.dtype):
        raise UnsupportedError(f"it uses an array of dtype {array.dtype}")
    if array.ndim and array.size and (array == array.flat[0]).all():
        return view(constant(array.flat[0]), (), array.shape)
    return Node("constant", (), array.shape, array.dtype, array.tobytes())


def known(array: Any) -> Node:
    """An input with this value, which nothing may write to afterwards."""
    return Node("input", (), array.shape, array.dtype, None, np.asarray(array))


def marked(mark: str, node: Node, *more: Node, detail: Any = None) -> Node:
    return Node(mark, (node, *more), node.shape, node.dtype, detail)


def contents(node: Node) -> NDArray[Any]:
    """The array that a constant holds."""
    return np.frombuffer(node.detail, node.dtype).reshape(node.shape)


def uniform_value(node: Node) -> Any:
    """The one number that fills this node, or None if that is not known."""
    source = node.args[0] if node.op == "view" else node
    return contents(source)[()] if source.op == "constant" and not source.shape else None


def view(source: Node, where: IndexMap, shape: Shape) -> Node:
    if source.op == "view":
        source, where = source.args[0], compose(source.detail, where)
    if shape == source.shape and where == identity(len(shape)):
        return source
    return Node("view", (source,), shape, source.dtype, where)


def rounded(node: Node) -> Node:
    """The node's values as `bfloat16` rounds them. A window is rounded before it repeats any."""
    if node.op == "view" and node.args[0].size <= node.size:
        return view(rounded(node.args[0]), node.detail, node.shape)
    return Node("bfloat16", (node,), node.shape, node.dtype)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Everything that the roots need, with each node after its arguments."""
    done: dict[Node, None] = {}
    pending = list(roots)[::-1]
    laters: list[Node] = []
    while pending or laters:
        pending = pending or [laters.pop(0)]
        for arg in pending[-1].args:
            if arg not in done:
                pending.append(arg)
                break
        else:
            done[node := pending.pop()] = None
            if node.later and node.later not in done:
                laters.append(node.later)
    return list(done)


def rewrite(roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """Rebuild the graph from its leaves, as `rule(old node, its new arguments)` says."""
    new: dict[Node, Node] = {}
    for node in in_order(roots):
        new[node] = rule(node, [new[arg] for arg in node.args])
    for node in new:
        if node.later:
            new[node].later = new[node.later]
    return [new[root] for root in roots]


@dataclass(frozen=True, eq=False)
class Program:
    """A function that may write to its inputs, and may return results."""

    inputs: tuple[Node, ...]
    updates: tuple[Node, ...]  # what each input holds afterwards: itself, if it is only read
    results: tuple[Node, ...] = ()

    def nodes(self) -> list[Node]:
        return in_order(self.inputs + self.results + self.updates)

    def key(self) -> Hashable:
        """Equal for two programs exactly when they record the same operations."""
        number = {node: position for position, node in enumerate(self.nodes())}
        return (
            tuple((n.op, n.shape, n.dtype, n.detail, *map(number.get, n.args)) for n in number),
            tuple(map(number.get, self.updates + self.results)),
            tuple(number[node.later] for node in number if node.later),
        )

    def __str__(self) -> str:
        name = {node: f"v{position}" for position, node in enumerate(self.nodes())}
        lines = [
            f"{name[node]}: {node.dtype}{list(node.shape)} = {_describe(node, name)}"
            for node in name
        ]
        changed = [pair for pair in zip(self.inputs, self.updates, strict=True) if len({*pair}) > 1]
        lines += [f"{name[old]} <- {name[new]}" for old, new in changed]
        lines += [f"return {name[result]}" for result in self.results]
        return "\n".join(lines)


def _describe(node: Node, name: dict[Node, str]) -> str:
    args = ", ".join(name[arg] for arg in node.args)
    match node.op:
        case "constant":
            return "constant" if node.shape else str(contents(node))
        case "view":
            return args + describe(node.detail)
        case "reduce":
            return f"{node.detail.combine}.reduce({args}, axes={node.detail.axes})"
        case "previous" if node.later:
            return f"{name[node.later]} at step i0{'+' if node.detail else '-'}1, at first {args}"
        case "update":
            verb = "add" if node.detail.accumulate else "put"
            return f"{verb}({args}, at={describe(node.detail.where)})"
    return f"{node.op}({args})"
