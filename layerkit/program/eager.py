"""What stand-ins do outside a recording, where they have values.

Whatever has no rule runs on the values. That is an error only once a gradient has to pass through.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from layerkit.core import trees
from layerkit.core.errors import NoGradientError, users_line
from layerkit.core.sandbox import trusted
from layerkit.program.differentiate import with_backward
from layerkit.program.evaluate import value_of
from layerkit.program.program import Node, UnsupportedError, known, supports, tick
from layerkit.program.scope import SCOPE, Scope
from layerkit.program.tracer.stand_in import StandIn, by_rule, computed, rule

_TAKEN = (
    "It turns an array into plain numbers, and plain numbers are used later. Leave out np.asarray "
    "and float, and make scratch arrays with np.zeros_like(x, shape=...). If no gradient is meant "
    "to pass, write x.numpy() or lk.ops.stop_gradient(x)."
)


@rule("eagerly")
def eagerly(key: Any, name: str, args: Any, options: Any) -> Any:
    if (scope := SCOPE.get()) is None:
        return _without_history(key, name, args, options)
    if scope.escapes:
        args, options = entering((args, options))
    try:
        return by_rule(key, name, args, options)
    except UnsupportedError:
        return _on_values(key, name, args, options)


def _without_history(key: Any, name: str, args: Any, options: Any) -> Any:
    """Where nothing is followed, `total += loss` must not keep every step's arrays."""
    with Scope():
        result = eagerly(key, name, args, options)
    shared = {id(each.memory) for each in trees.leaves(args) if isinstance(each, StandIn)}
    for each in trees.leaves(result):
        if isinstance(each, StandIn) and id(each.memory) not in shared:
            each.memory.node = known(value_of(each.memory.node))
    return result


def _on_values(key: Any, name: str, args: Any, options: Any) -> Any:
    form, given = trees.split((args, options), lambda leaf: isinstance(leaf, StandIn))
    inputs, values = [each.node for each in given], [each.numpy() for each in given]
    args, options = trees.filled(form, values)
    function = getattr(*key) if type(key) is tuple else key
    result = (getattr(np.ndarray, key) if type(key) is str else function)(*args, **options)
    for array, node, value in zip(given, inputs, values, strict=True):
        if value.tobytes() != value_of(node).tobytes():
            array.write(without_gradient([known(value)], inputs, name)[0])

    def followed(part: Any) -> Any:
        if isinstance(part, np.ndarray | np.generic) and part.size and supports(part.dtype):
            return computed(without_gradient([known(part)], inputs, name)[0])
        if isinstance(part, float | complex | np.ndarray) and np.size(part):
            for array in given:
                escape(array)
        return part

    return trees.mapped(followed, result)


def without_gradient(values: Sequence[Node], inputs: Sequence[Node], what: str) -> list[Node]:
    """Return values that depend on the inputs in a way that cannot be differentiated."""
    line = users_line()

    def refuse(*_: object) -> NoReturn:
        what_it_is = "Assigning through an index array" if what == "[]" else what
        raise NoGradientError(
            f"{what_it_is} has no gradient, but one is needed at {line}\nUse another operation or "
            "lk.ops.stop_gradient, or put it in a layer that has its own `backward`."
        )

    return with_backward(values, inputs, refuse)


@rule("escape")
def escape(array: StandIn, advice: str = _TAKEN) -> None:
    """Note that code has taken an array's values where the gradient cannot follow."""
    if (scope := SCOPE.get()) and scope.depth and array.dtype.kind == "f":
        scope.escapes.append((array.node, f"{users_line()}\n{advice}"))


@trusted
def entering(arguments: Any, may_return: bool = True) -> Any:
    """Return arguments for a followed operation, with the stand-ins of watched plain arrays.

    Plain numbers that come in after an escape may be made from it, but for round Python floats.
    """
    if not (scope := SCOPE.get()) or not scope.escapes:
        return arguments
    arguments = trees.mapped(lambda x: scope.aliases.get(id(x), (x, x))[1], arguments)
    if may_return and any(map(_may_be_computed, trees.leaves(arguments))):
        scope.returns.append((tick(), len(scope.escapes)))
    return arguments


def _may_be_computed(thing: Any) -> bool:
    if type(thing) is float:
        return float(f"{thing:.4g}") != thing
    is_plain = isinstance(thing, np.floating | np.ndarray) and not isinstance(thing, StandIn)
    return is_plain and thing.dtype.kind == "f"
