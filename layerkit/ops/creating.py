"""Making arrays, converting them, and steering gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Parameter
from layerkit.core.sandbox import trusted
from layerkit.layers.base.symbolic import is_tensor
from layerkit.layers.base.tape import current_tape
from layerkit.ops.defining import op
from layerkit.program import scan as looping
from layerkit.program.program import marked
from layerkit.program.scope import SCOPE
from layerkit.program.tracer.stand_in import StandIn, lift

# fmt: off
__all__ = [
    "arange", "array", "cast", "cond", "convert_to_numpy", "convert_to_tensor", "copy", "dtype",
    "eye", "fori_loop", "full", "full_like", "identity", "linspace", "ndim", "ones", "ones_like",
    "scan", "shape", "size", "stop_gradient", "tri", "zeros", "zeros_like",
]
# fmt: on

_KERAS_DTYPES = {"f": np.float32, "i": np.int32}


def as_array(x: Any) -> Any:
    """Python's numbers become float32 and int32, as in Keras. An array keeps its dtype."""
    if isinstance(x, Parameter):
        return x.value
    if isinstance(x, np.ndarray | np.generic):
        return x
    if _holds_arrays(x):
        return np.stack([as_array(item) for item in x])
    array = np.asarray(x)
    is_huge = array.dtype.kind == "i" and array.size and np.abs(array).max() >= 2**31
    return array if is_huge else array.astype(_KERAS_DTYPES.get(array.dtype.kind, array.dtype))


def _holds_arrays(x: Any) -> bool:
    return any(isinstance(leaf, np.ndarray | np.generic | Parameter) for leaf in trees.leaves(x))


def as_floats(x: Any) -> Any:
    return x if (x := as_array(x)).dtype.kind == "f" else x.astype(np.float32)


def alike(*operands: Any) -> list[Any]:
    """Integers that meet floats take their dtype, where NumPy would widen both to float64.

    Python's numbers stay as they are beside an array, and so take that array's dtype.
    """
    numbers = (int, float)
    if all(type(x) in numbers for x in operands):
        return list(as_array(operands))
    found = [x if type(x) in numbers else as_array(x) for x in operands]
    floats = [x.dtype for x in found if type(x) not in numbers and x.dtype.kind == "f"]
    if not floats and float not in map(type, found):
        return found
    common = np.result_type(*floats or [np.float32])
    return [x if type(x) in numbers or x.dtype.kind == "f" else x.astype(common) for x in found]


def followed(array: Any) -> Any:
    """In derived code, make it one that can be watched, and written to."""
    return lift(array) if SCOPE.get() and np.size(array) else array


@trusted
def convert_to_tensor(x: Any, dtype: Any = None) -> Any:
    """Return an array that a `GradientTape` can watch. It has `.numpy()`."""
    if is_tensor(x):
        return x if dtype is None else cast(x, dtype)
    x = as_array(x) if dtype is None else cast(x, dtype)
    is_hand_written = (tape := current_tape()) and not tape.follows
    return x if is_hand_written or not x.size else lift(x)


@trusted
def convert_to_numpy(x: Any) -> Any:
    """Return the values, through which no gradient passes."""
    return x.numpy() if isinstance(x, StandIn | Parameter) else np.asarray(x)


@trusted
def shape(x: Any) -> tuple[Any, ...]:
    """A tuple of numbers. Only a symbolic tensor's has None."""
    return tuple(x.shape) if hasattr(x, "shape") else np.shape(x)


@trusted
def ndim(x: Any) -> int:
    return len(shape(x))


@trusted
def size(x: Any) -> int:
    return int(np.prod(shape(x)))


@trusted
def dtype(x: Any) -> str:
    return str(np.dtype(x.dtype))


@op
def cast(x: Any, dtype: Any) -> Any:
    return (as_array(x) if _holds_arrays(x) else np.asarray(x)).astype(dtype)


@op
def stop_gradient(variable: Any) -> Any:
    """The same values, through which no gradient passes."""
    return StandIn(marked("stopped", variable.node)) if isinstance(variable, StandIn) else variable


@op
def array(x: Any, dtype: Any = None) -> Any:
    return followed(as_array(x).copy() if dtype is None else cast(x, dtype))


@op
def copy(x: Any) -> Any:
    return array(x)


@op
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return followed(np.broadcast_to(cast(fill_value, dtype or "float32"), shape).copy())


@op
def zeros(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 0, dtype)


@op
def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1, dtype)


@op
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    return full(np.shape(x), fill_value, dtype or as_array(x).dtype)


@op
def zeros_like(x: Any, dtype: Any = None) -> Any:
    return full_like(x, 0, dtype)


@op
def ones_like(x: Any, dtype: Any = None) -> Any:
    return full_like(x, 1, dtype)


@op
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if step == 0:
        raise ValueError("The step of arange cannot be 0.")
    values = np.arange(0 if stop is None else start, start if stop is None else stop, step or 1)
    return followed(values.astype(dtype or _KERAS_DTYPES[values.dtype.kind]))


@op
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    start, stop = (x if type(x) in (int, float) else as_array(x) for x in (start, stop))
    shares = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * max(np.ndim(start), np.ndim(stop)))
    return followed(cast(start + (stop - start) * shares, dtype or "float32"))


@op
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Any:
    return followed(np.eye(N, M, k, dtype or "float32"))


@op
def identity(n: int, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@op
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Any:
    return followed(np.tri(N, M, k, dtype or "float32"))


@trusted
def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Call one of two functions. A condition that depends on data does not compile: see `where`."""
    return true_fn() if pred else false_fn()


@trusted
def fori_loop(lower: int, upper: int, body_fun: Callable[[int, Any], Any], init_val: Any) -> Any:
    """Replace the value with `body_fun(i, value)` for each i. Compiling unrolls the loop."""
    value = init_val
    for i in range(lower, upper):
        value = body_fun(i, value)
    return value


@trusted
def scan(
    f: looping.Body,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis. Return the last carry and the stacked y.

    Compiled, it stays a loop. Without `xs`, it takes `length` steps. `unroll` changes nothing.
    """
    if any(map(is_tensor, trees.leaves((init, xs)))):
        raise TypeError("scan takes no symbolic tensors. Call it in a layer's `call`, or a Lambda.")
    lengths = {np.shape(x)[:1] for x in trees.leaves(xs) if x is not None}
    if length is not None and lengths - {(length,)}:
        raise ValueError(f"scan got length={length}, but `xs` has another number of steps.")
    if lengths:
        return looping.scan(f, init, xs, reverse)
    steps = np.arange(whole_number("length", length))
    return looping.scan(lambda carry, _: f(carry, xs), init, steps, reverse)
