"""Makes one program for all lengths out of recordings at several, and turns it back into one.

Its shapes and index maps hold `Size`s, and it has two more operations: `size` is the number in
its detail, and `arange` counts along its one axis.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.program.indexing import Coordinate, identity, picking
from layerkit.program.program import DType, Node, Program, Update, constant, contents, rewrite, view
from layerkit.saving.to_onnx.fitting import Fitter, NoFormulaError
from layerkit.saving.to_onnx.sizes import Length, Lengths, any_free, value_at
from layerkit.saving.to_onnx.updates import as_padding

INT64 = np.dtype(np.int64)


def generalise(programs: Sequence[Program], fitter: Fitter) -> Program:
    """The program that is each of these at its lengths. The fitter has those, in the same order."""
    programs = _padded_alike(programs)
    if len({_outline(program) for program in programs}) > 1:
        raise NoFormulaError("changes its operations with a free length")
    twins = {each[0]: each for each in zip(*(p.nodes() for p in programs), strict=True)}

    def shape_of(node: Node) -> tuple[Length, ...]:
        shape = tuple(map(fitter.fit, zip(*(twin.shape for twin in twins[node]), strict=True)))
        fitter.note_products(shape)
        return shape

    # An array of zeros may come before the array that it took its shape from.
    count = None
    while count != len(fitter.known):
        count = len(fitter.known)
        for node in twins:
            with suppress(NoFormulaError):
                shape_of(node)

    def rule(node: Node, args: list[Node]) -> Node:
        shape = shape_of(node)
        if node.op == "constant" and len({(t.shape, t.detail) for t in twins[node]}) > 1:
            return _formula([contents(twin) for twin in twins[node]], shape, fitter)
        if node.op == "update" and len(shape) == len(args[1].shape):
            for whole, part in zip(shape, args[1].shape, strict=True):
                fitter.note(whole - part)  # padding is shared between the two ends
        columns = zip(*map(_numbers, twins[node]), strict=True)
        detail = _detail(node, lambda _: fitter.fit(next(columns)))
        return Node(node.op, tuple(args), shape, node.dtype, detail)

    return _rewritten(programs[0], rule)


def specialise(program: Program, lengths: Lengths) -> Program:
    """The ordinary program that a general one is at these lengths."""

    def rule(node: Node, args: list[Node]) -> Node:
        shape = tuple(value_at(length, lengths) for length in node.shape)
        if node.op == "size":
            return constant(value_at(node.detail, lengths), INT64)
        if node.op == "arange":
            return constant(np.arange(shape[0]), INT64)
        detail = _detail(node, lambda number: value_at(number, lengths))
        return Node(node.op, tuple(args), shape, node.dtype, detail)

    return _rewritten(program, rule)


def _rewritten(program: Program, rule: Callable[[Node, list[Node]], Node]) -> Program:
    roots, count = tuple(rewrite(program.inputs + program.results, rule)), len(program.inputs)
    return Program(roots[:count], roots[:count], roots[count:])


def _detail(node: Node, change: Callable[[Length], Length]) -> Any:
    """The node's detail, with a change to each number in it that may depend on a length."""
    if node.op not in ("view", "update"):
        return node.detail
    where = tuple(
        Coordinate(change(offset), tuple((axis, change(step)) for axis, step in terms))
        for offset, terms in (node.detail if node.op == "view" else node.detail.where)
    )
    if node.op == "view":
        return where
    return node.detail._replace(where=where, choices=change(node.detail.choices))


def _numbers(node: Node) -> list[int]:
    numbers: list[int] = []
    _detail(node, numbers.append)
    return numbers


def _outline(program: Program) -> Hashable:
    """A program's key, without its sizes and constants."""

    def rule(node: Node, args: list[Node]) -> Node:
        detail = None if node.op == "constant" else _detail(node, lambda _: 0)
        return Node(node.op, tuple(args), (0,) * len(node.shape), node.dtype, detail)

    return _rewritten(program, rule).key()


def _padded_alike(programs: Sequence[Program]) -> list[Program]:
    """Padding by nothing leaves no record. Put it back under a window that is padded elsewhere."""
    windows = [
        [n for n in p.nodes() if n.op == "view" and any(len(c.terms) > 1 for c in n.detail)]
        for p in programs
    ]
    fills: dict[Node, Any] = {}
    for twins in zip(*windows, strict=False):
        paddings = {twin: as_padding(twin.args[0]) for twin in twins}
        if found := next(filter(None, paddings.values()), None):
            fills |= {twin: found.fill for twin in twins if not paddings[twin]}

    def rule(node: Node, args: list[Node]) -> Node:
        if node in fills:
            shape, dtype = args[0].shape, node.dtype
            base = view(constant(fills[node], dtype), (), shape)
            everywhere = Update(identity(len(shape)), accumulate=False)
            args = [Node("update", (base, args[0]), shape, dtype, everywhere)]
        return node.with_args(args)

    return [_rewritten(program, rule) for program in programs]


def _formula(arrays: Sequence[Array], shape: tuple[Length, ...], fitter: Fitter) -> Node:
    """Compute a constant that was made from lengths: a count, its inverse, a range, a triangle."""
    dtype = arrays[0].dtype
    if triangle := _triangle(arrays, shape, fitter):
        return _apply("cast", dtype, triangle)
    if ramp := _ramp(arrays, shape, fitter):
        return _apply("cast", dtype, ramp)
    if dtype.kind == "f" and not shape:
        with np.errstate(all="ignore"):
            counts = [np.rint(1 / array) for array in arrays]
            are_inverses = all(1 / n == array for n, array in zip(counts, arrays, strict=True))
        if are_inverses and (ramp := _ramp(counts, shape, fitter)):
            return _apply("divide", dtype, constant(1, dtype), _apply("cast", dtype, ramp))
    raise NoFormulaError("computes a constant from a free length")


def _ramp(arrays: Sequence[Array], shape: tuple[Length, ...], fitter: Fitter) -> Node | None:
    """Whole numbers that rise evenly along each axis."""
    starts, steps = [], []
    for array in arrays:
        with np.errstate(all="ignore"):
            whole = array.astype(np.int64)
        start = int(whole.flat[0])
        own = [int(whole.take(min(1, n - 1), a).flat[0]) - start for a, n in enumerate(whole.shape)]
        indices = np.ix_(*map(np.arange, array.shape))
        if not (array == start + sum(map(np.multiply, own, indices))).all():
            return None
        starts.append(start)
        steps.append(own)
    return _linear(fitter.fit(starts), list(map(fitter.fit, zip(*steps, strict=True))), shape)


def _triangle(arrays: Sequence[Array], shape: tuple[Length, ...], fitter: Fitter) -> Node | None:
    """Ones on one side of a diagonal and zeros on the other, as `np.tri` makes them."""
    long = [axis for axis, length in enumerate(shape) if length != 1]
    if len(long) != 2 or not any_free(shape):
        return None
    sign, limits = 1 if np.squeeze(arrays[0])[-1, 0] else -1, []
    for matrix in map(np.squeeze, arrays):
        if matrix.ndim != 2 or not matrix.any():
            return None
        distance = sign * np.subtract.outer(*(np.arange(n, dtype=np.int32) for n in matrix.shape))
        limits.append(distance[matrix != 0].min())
        if not np.array_equal(matrix, distance >= limits[-1]):
            return None
    steps = [{long[0]: sign, long[1]: -sign}.get(axis, 0) for axis in range(len(shape))]
    sides = _linear(0, steps, shape), _linear(fitter.fit(limits), [], shape)
    return _apply("greater_equal", np.dtype(bool), *sides)


def _linear(start: Length, steps: Sequence[Length], shape: tuple[Length, ...]) -> Node:
    """`start + sum(step * index)`, at each index."""

    def everywhere(number: Length) -> Node:
        return view(Node("size", (), (), INT64, number), (), shape)

    total = everywhere(start)
    for axis, step in enumerate(steps):
        if step != 0:
            index = view(Node("arange", (), (shape[axis],), INT64), picking([axis]), shape)
            total = _apply("add", INT64, total, _apply("multiply", INT64, index, everywhere(step)))
    return total


def _apply(op: str, dtype: DType, *args: Node) -> Node:
    return Node(op, args, args[0].shape, dtype)
