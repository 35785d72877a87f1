"""A stretch of code whose array operations are followed, so that gradients can be derived."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from layerkit.core.errors import NoGradientError
from layerkit.core.parameter import READER, Parameter
from layerkit.program.differentiate import depending, gradients, total
from layerkit.program.program import Node, known, marked, tick
from layerkit.program.tracer.stand_in import Memory, StandIn, cast, has_values, lift

SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


class Scope:
    """Inside its `with` blocks, a parameter's `value` is a stand-in.

    Args:
        orders: How many derivatives it may take: 0, 1, or 2 for more than one.

    Attributes:
        depth: The same, together with the scopes around it.
        escapes: Arrays whose values were taken out, each with the line that did so.
        sources: While it makes gradients, what they are for.
        aliases: By id, the plain arrays that were watched, with their stand-ins.
        returns: For each time that such values may have come back, the count of escapes by then.
    """

    def __init__(self, orders: int = 0, has_own_escapes: bool = False) -> None:
        self.orders = self.depth = orders
        self._shares_escapes = not has_own_escapes
        self.escapes: list[tuple[Node, str]] = []
        self.returns: list[tuple[int, int]] = []
        self.aliases: dict[int, tuple[Any, StandIn]] = {}
        self.sources: Collection[Node | Parameter | None] = ()
        self._spans: list[tuple[int, float]] = []
        self._tokens: list[Any] = []
        self._read: dict[Parameter, StandIn] = {}

    def __enter__(self) -> Self:
        if not self._tokens:
            outer = SCOPE.get()
            self._outer_reader = READER.get() or _array_of
            self.plain_reader: Any = outer.plain_reader if outer else READER.get()
            self.depth = self.orders + (outer.depth if outer else 0)
            if outer and self._shares_escapes and not self._spans:
                self.escapes, self.returns, self.aliases = (
                    outer.escapes,
                    outer.returns,
                    outer.aliases,
                )
            self._spans.append((tick(), math.inf))
        self._tokens.append((SCOPE.set(self), READER.set(self._value_of)))
        return self

    def __exit__(self, *error: object) -> None:
        scope, reader = self._tokens.pop()
        SCOPE.reset(scope)
        READER.reset(reader)
        if not self._tokens:
            self._spans[-1] = self._spans[-1][0], tick()

    @property
    def is_entered(self) -> bool:
        return bool(self._tokens)

    def covers(self, node: Node) -> bool:
        return any(start < node.born < end for start, end in self._spans)

    def _value_of(self, parameter: Parameter) -> StandIn:
        array, last = self._outer_reader(parameter), self._read.get(parameter)
        if last is None or not last.memory.is_current(array):  # type: ignore[attr-defined]
            memory = _Stored(parameter, array)
            last = self._read[parameter] = StandIn(memory.node)
            last.memory = memory
        return last

    def gradients(
        self, seeds: Sequence[tuple[Node, Node]], sources: Collection[Node | Parameter | None]
    ) -> dict[Any, Node]:
        """Return the gradient for each source that has one. None stands for all that train."""

        def is_source(node: Node) -> bool:
            if node.op == "stopped" and node.detail is not None:
                return self.covers(node) and (
                    node.detail in sources or (None in sources and node.detail.trainable)
                )
            return node in sources

        last = max((_unviewed(node).born for node, _ in seeds), default=0)
        count = max((count for time, count in self.returns if time < last), default=0)
        for node, line in self.escapes[:count]:
            if depending([node], is_source, self.covers):
                raise NoGradientError(f"No gradient passes through {line}")
        with Scope() as inner:
            inner.sources = sources
            shares: dict[Any, list[Node]] = defaultdict(list)
            for node, dy in gradients(seeds, is_source, self.covers).items():
                shares[node.detail if node.op == "stopped" and node.detail else node].append(dy)
            return {source: total(each, each[0]) for source, each in shares.items()}


class _Stored(Memory):
    """A parameter's memory. Writes go through to it, and carry no gradient."""

    def __init__(self, parameter: Parameter, array: Any) -> None:
        self.parameter, self.array = parameter, array
        super().__init__(self._fresh())

    def _fresh(self) -> Node:
        is_followed = isinstance(self.array, StandIn)
        self.source = self.array.node if is_followed else known(self.array.copy())
        return marked("stopped", self.source, detail=self.parameter)

    def is_current(self, array: Any) -> bool:
        if isinstance(array, StandIn):
            return array is self.array and array.node is self.source
        return array is self.array and array.tobytes() == self.source.value.tobytes()

    def store(self, node: Node) -> None:
        new = StandIn(node)
        self.array[...] = new if isinstance(self.array, StandIn) else new.numpy()
        self.node = self._fresh()


def pull_back(function: Callable[[Any], Any], x: Node, dy: Node) -> Node | None:
    """Return the gradient for a function's argument, given that for its result."""
    with Scope(1) as scope:
        y = lift(function(StandIn(source := marked("watched", x)))).node
    return scope.gradients([(y, cast(dy, y.dtype))], {source}).get(source)


@contextmanager
def unfollowed() -> Iterator[None]:
    """Leave every scope for a while. Give the code inside only what `plain` has returned."""
    scope = SCOPE.get()
    tokens = SCOPE.set(None), READER.set(scope.plain_reader if scope else READER.get())
    try:
        yield
    finally:
        SCOPE.reset(tokens[0])
        READER.reset(tokens[1])


def plain(array: Any) -> Any:
    """Return an array's values, or in a recording a stand-in that has no gradient."""
    if not isinstance(array, StandIn):
        return array
    return array.numpy() if has_values() else StandIn(marked("stopped", array.node))


def _array_of(parameter: Parameter) -> Any:
    return parameter.array


def _unviewed(node: Node) -> Node:
    return node.args[0] if node.op == "view" else node
