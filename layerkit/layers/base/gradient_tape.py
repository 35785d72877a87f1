"""`GradientTape`."""

from typing import Any, Self

import numpy as np

from layerkit.core import trees
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.parameter import Parameter
from layerkit.core.sandbox import trusted
from layerkit.layers.base.following import Following
from layerkit.program.eager import entering, escape
from layerkit.program.program import Node, known, marked
from layerkit.program.scope import SCOPE, plain
from layerkit.program.tracer.stand_in import (
    Memory,
    StandIn,
    broadcast,
    cast,
    computed,
    has_values,
    lift,
    refuse,
)

_CONVERT = "For the gradient of an input, first write x = lk.ops.convert_to_tensor(x)."


@trusted
class GradientTape:
    """Follows the array operations inside its `with` block. Every weight is watched.

    >>> w = Parameter(3.0)
    >>> with GradientTape() as tape:
    ...     y = w * w
    >>> float(tape.gradient(y, w))
    6.0

    Args:
        persistent: Whether `gradient` may be called more than once.
    """

    def __init__(self, persistent: bool = False) -> None:
        self.persistent = persistent
        self._following: Following | None = None
        self._is_spent = False
        self._watched: dict[int, tuple[Any, Node | Parameter]] = {}

    def __enter__(self) -> Self:
        self._following = self._following or Following(2 if self.persistent else 1)
        self._following.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        assert self._following
        self._following.__exit__()
        self._following = None if self._is_spent else self._following

    def watch(self, tensor: Any) -> Any:
        """Make an array, or several, available as sources. Returns what is followed."""
        if not (self._following and self._following.scope.is_entered):
            raise RuntimeError("Call `watch` inside the tape's `with` block.")
        return trees.mapped(self._watch, entering(tensor, may_return=False))

    def _watch(self, array: Any) -> Any:
        if type(array) is np.ndarray:
            if not has_values():
                refuse(
                    "it watches a plain array (lk.ops.convert_to_tensor makes one that compiles)"
                )
            followed = self._watch(lift(array))
            self._following.scope.aliases[id(array)] = array, followed  # type: ignore[union-attr]
            escape(followed, f"Arithmetic on a plain array cannot be followed. {_CONVERT}")
            return followed
        if isinstance(_source(array), Node) and not _is_watched(array):
            array.memory, array.where = _Watched(array.node), None
        self._watched[id(array)] = array, self._key(array)
        return array

    def _key(self, source: Any) -> Node | Parameter:
        """A source stands for the value that it had when this tape first watched it."""
        assert self._following
        if id(source) in self._watched:
            return self._watched[id(source)][1]
        if isinstance(key := _source(source), Node) and _is_watched(source):
            (before,) = key.args  # if it was made in the block, its earlier uses count too
            return before if before.op != "view" and self._following.scope.covers(before) else key
        return key

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """Return the gradient of the sum of the target, nested as the sources are.

        It is None for a source on which the target does not depend, inside the `with` block.

        Args:
            output_gradients: Factors for the target's elements. By default, ones.
        """
        if self._is_spent or self._following is None:
            raise RuntimeError(
                "A tape gives gradients once, after its `with` block has begun. For more, use "
                "GradientTape(persistent=True)."
            )
        scope = self._following.scope
        form, wanted = trees.split(sources, lambda leaf: True)
        keys = [self._key(scope.aliases.get(id(each), (each, each))[1]) for each in wanted]
        targets = list(map(_target, trees.leaves(target)))
        if any(isinstance(key, Node) and key.op == "view" for key in keys):
            raise ValueError(
                "A source is a slice or a reshape. Call tape.watch on it before its use."
            )
        factors = trees.leaves([1] * len(targets) if output_gradients is None else output_gradients)
        if len(targets) == 1 < len(factors):
            factors = [np.asarray(output_gradients)]
        seeds = [
            (node, broadcast(cast(lift(factor).node, node.dtype), node.shape))
            for node, factor in zip(targets, factors, strict=True)
            if node.dtype.kind == "f"
        ]
        with LAYER_LOCK:
            found = scope.gradients(seeds, set(keys))
        if not self.persistent:
            self._watched.clear()
            self._is_spent, self._following = True, self._following if scope.is_entered else None
        return trees.filled(form, [_result(found.get(key)) for key in keys])


class _Watched(Memory):
    def __init__(self, node: Node) -> None:
        self.mark = marked("watched", node)
        super().__init__(self.mark)


def _is_watched(array: StandIn) -> bool:
    return isinstance(array.memory, _Watched) and array.node is array.memory.mark


def _target(target: Any) -> Node:
    if not isinstance(target, Parameter | StandIn):
        raise TypeError(
            f"The target is a plain {type(target).__name__}, which the tape has not seen made. "
            f"Compute it inside the `with` block. {_CONVERT}"
        )
    return lift(target).node


def _source(source: Any) -> Node | Parameter:
    if not isinstance(source, Parameter | StandIn):
        raise TypeError(f"A tape cannot follow a plain {type(source).__name__}. {_CONVERT}")
    if source.dtype.kind != "f":
        raise TypeError(f"A source must hold floats, not {source.dtype}. Use lk.ops.cast.")
    return (
        source
        if isinstance(source, Parameter)
        else getattr(source.memory, "parameter", None) or source.node
    )


def _result(gradient: Node | None) -> Any:
    if gradient is None:
        return None
    if has_values() and SCOPE.get() is None:  # nothing can differentiate it again
        gradient = known(plain(StandIn(gradient)))
    return computed(gradient)
