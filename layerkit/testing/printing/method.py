"""`derive_backward`: the source of a backward pass, which is tried before it is returned."""

import ast
import inspect
import itertools
import math
from typing import Any

import numpy as np

from layerkit.core import random, trees
from layerkit.core.precision import exactly
from layerkit.layers import Layer
from layerkit.layers.base.wrapping import derived_backward
from layerkit.models import Model
from layerkit.program.program import Node, UnsupportedError
from layerkit.testing.printing.layout import laid_out
from layerkit.testing.printing.sizes import for_any_batch
from layerkit.testing.printing.statements import Writer
from layerkit.testing.printing.tracing import trace_backward
from layerkit.testing.subjects import GradientError, LayerSubject, LossSubject, Subject, subject_for

_PLACEHOLDER = "def backward(self, dy): raise NotImplementedError"


class DerivationError(ValueError):
    """A layer's backward pass cannot be written out."""


def derive_backward(layer: Layer, x: Any, y: Any = None, *, training: bool = True) -> str:
    """Return the source of a `backward` method for a layer or a loss, derived from its `forward`.

    The method needs only `np`. It holds for any batch size, but the other sizes are x's, and the
    layer's settings are written as numbers. The layer is left as it is.

    Args:
        x: A batch, a list of them, or a tuple of arguments. For a loss, the predictions.
        y: Targets, for a loss.
        training: The mode to derive it for. The text says so if the other mode differs.

    Raises:
        DerivationError: If no such method would be right.
    """
    if not isinstance(layer, Layer) or (isinstance(layer, Model) and layer._is_graph):
        raise TypeError(f"Expected an instance of a layer or a loss, not {layer!r}.")
    with random.isolated(0), np.errstate(all="ignore"), exactly():
        subject = subject_for(_with_backward(layer, derived_backward), x, y, training)
        if not isinstance(subject, LayerSubject | LossSubject):
            raise TypeError("Derive a model and its loss one at a time.")
        try:
            lines = _body(subject, training)
            source = _method(subject, lines)
            _try_out(subject, source)
        except (UnsupportedError, GradientError) as error:
            raise DerivationError(
                f"The backward pass of {type(layer).__name__} cannot be written out: "
                f"{str(error).rstrip('.')}."
            ) from error
        try:
            is_for_both = _body(subject, not training) == lines
        except UnsupportedError:
            is_for_both = False
    return _method(subject, lines, f", with training={training}" * (not is_for_both))


def _method(subject: Subject, lines: list[str], mode: str = "") -> str:
    rows = len(subject.inputs[0])
    shapes = [("b", *a.shape[1:]) if a.shape[:1] == (rows,) else a.shape for a in subject.inputs]
    shown = " and ".join(map(str, shapes)).replace("'", "")
    comment = f"# For {'inputs' if shapes[1:] else 'an input'} of shape {shown}{mode}."
    return "\n    ".join(["def backward(self, dy):", comment, *lines]) + "\n"


def _with_backward(layer: Layer, backward: Any, dtype: str = "float64") -> Layer:
    """Return a copy, as an instance of a subclass that has this method or this source."""
    if isinstance(backward, str):
        names = {"np": np}
        exec(backward, names)  # the text is ours
        backward = names["backward"]
    twin, kind = layer.astype(dtype), getattr(layer, "_users_class", type(layer))
    attributes: dict[str, Any] = {"backward": backward, "_users_class": kind}
    if backward is derived_backward:  # a `forward` is derived only if its own class says so
        attributes["forward"] = inspect.unwrap(kind.forward)
    twin.__class__ = type(kind.__name__, (kind,), attributes)
    return twin


def _body(subject: Subject, training: bool) -> list[str]:
    if isinstance(subject, LossSubject):
        arguments: Any = (trees.HOLE, trees.HOLE), {}
        arrays = [subject.y_true, *subject.inputs]
    else:
        assert isinstance(subject, LayerSubject)
        arguments, arrays = (subject.form[0], {"training": training}), subject.inputs
    # Batch sizes that no other size is a multiple of.
    others = [n for a in [*arrays, *(w.array for w in subject.layer.weights)] for n in a.shape]
    primes = (n for n in itertools.count(101) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    first, second = itertools.islice((p for p in primes if all(n % p for n in others)), 2)
    versions = []
    for rows in first, second:
        layer = _with_backward(subject.layer, _PLACEHOLDER)
        nodes = [Node("input", (), a.shape, a.dtype) for a in _resized(arrays, rows)]
        try:
            trace = trace_backward(layer, arguments, nodes, training)
        except (TypeError, ValueError, IndexError) as error:
            raise UnsupportedError(
                f"beside a hand-written `backward`, and for {rows} rows, `forward` fails: {error}"
            ) from error
        versions.append(Writer(trace, layer._fixed_arguments).statements())
    one, other = (ast.parse("\n".join(each.lines)).body for each in versions)
    return laid_out(for_any_batch(one, other, (first, second), versions[0].rows), versions[0])


def _resized(arrays: list[Any], rows: int) -> list[Any]:
    batch = arrays[0].shape[:1]
    return [a[np.arange(rows) % len(a)] if a.shape[:1] == batch else a for a in arrays]


def _try_out(subject: Subject, source: str) -> None:
    """Compare the text with the derived pass, in case `forward` does what no trace can see."""

    def run(backward: Any, rows: int, dtype: str = "float64") -> list[Any]:
        layer = _with_backward(subject.layer, backward, dtype)
        with random.isolated(0):
            if isinstance(subject, LossSubject):
                x, y = _resized([*subject.inputs, subject.y_true], rows)
            else:
                assert isinstance(subject, LayerSubject)
                args, _ = trees.filled(subject.form, _resized(subject.inputs, rows))
                x, y = args if args[1:] else args[0], None
            trial = subject_for(layer, x, y, subject.training)
            outputs = trial.outputs()
            dy = np.random.default_rng(0).normal(size=outputs.shape).astype(dtype)
            return [outputs, *trial.gradients(dy)]

    rows = len(subject.inputs[0])
    for count in rows, rows + 1:
        expected = run(derived_backward, count)
        try:
            found = run(source, count)
            run(source, count, "float32")  # refuses results of another dtype
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise UnsupportedError(f"the text fails for {count} rows: {error}") from error
        scale = max(np.abs(each[np.isfinite(each)]).max(initial=0) for each in expected)
        for ours, theirs in zip(found, expected, strict=True):
            if not np.allclose(ours, theirs, rtol=1e-8, atol=1e-11 * scale, equal_nan=True):
                raise UnsupportedError(
                    f"for {count} rows the text gives other numbers than the derived pass. Does "
                    "`forward` keep state, use np.random, or treat some batch sizes differently"
                )
