"""Writes an operation of a program as NumPy code, to be run or to be read."""

import functools
import re
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

from layerkit.program.indexing import Coordinate, IndexMap, Shape, axes_used, identity, picking
from layerkit.program.program import MARKS, Node, UnsupportedError, view

OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "floor_divide": "//",
    "remainder": "%",
    "left_shift": "<<",
    "right_shift": ">>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_PREFIXES = {"negative": "-", "invert": "~"}
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


class Spelling(NamedTuple):
    """Lines that compute `y` from `a0`, `a1` and so on, which are the values of the operands."""

    lines: tuple[str, ...]
    operands: list[Node]


class _Laid(NamedTuple):
    """An expression, and for each of its axes the axis of the operation that it runs along."""

    text: str
    axes: tuple[int, ...]


Lettering = Callable[[list[int]], Sequence[str]]  # an einsum's letters, for axes of these lengths


def spell(
    node: Node,
    is_at_hand: Callable[[Node], bool],
    lettering: Lettering = lambda lengths: string.ascii_letters[8:],
) -> Spelling:
    """Views, products that are summed and earlier updates are spelled along, unless at hand."""
    writer = _Writer(is_at_hand, lettering)
    lines = writer.updates(node) if node.op == "update" else [f"y = {writer.expression(node)}"]
    return Spelling(tuple(lines), writer.operands)


class _Writer:
    def __init__(self, is_at_hand: Callable[[Node], bool], lettering: Lettering) -> None:
        self.is_at_hand, self.lettering = is_at_hand, lettering
        self.operands: list[Node] = []

    def name(self, node: Node) -> str:
        self.operands.append(node)
        return f"a{len(self.operands) - 1}"

    def laid(self, node: Node) -> _Laid:
        source, where = _as_view(node)
        text, axes = _seen_through(where, source.shape, node.shape)
        return _Laid(text.format(self.name(source)), axes)

    def whole(self, node: Node) -> str:
        return _spread(self.laid(node), node.shape)

    def expression(self, node: Node) -> str:
        first = node.args[0]
        match node.op:
            case "view":
                return self.whole(node)
            case "previous":
                raise UnsupportedError("it uses scan, which has no spelling as whole arrays")
            case "reshape":
                return f"{self.whole(first)}.reshape({node.shape})"
            case "reduce":
                return self.reduction(node)
            case "gather":
                source, where = _as_view(first)
                table = self.name(source)
                key = self.key(where, source.shape, node.shape, node.args[1])
                if len(node.shape) in axes_used(where):
                    return f"{table}[{', '.join(key)}]"
                return self.whole(view(first, picking([*range(len(node.shape)), None]), node.shape))
            case "bfloat16":
                return f"bfloat16({self.whole(first)})"
            case "cast" | "bitcast":
                method = "astype" if node.op == "cast" else "view"
                return f"{self.whole(first)}.{method}(np.{node.dtype})"
        return self.name(first) if node.op in MARKS else self.elementwise(node)

    def elementwise(self, node: Node) -> str:
        args = [self.laid(arg) for arg in node.args]
        texts = [_aligned(arg, len(node.shape)) for arg in args]
        if node.op in OPERATORS:
            text = f"({texts[0]} {OPERATORS[node.op]} {texts[1]})"
        elif node.op in _PREFIXES:
            text = f"({_PREFIXES[node.op]}{texts[0]})"
        else:
            text = f"np.{node.op.replace('absolute', 'abs')}({', '.join(texts)})"
        return _broadcast(text, [axis for arg in args for axis in arg.axes], node.shape)

    def reduction(self, node: Node) -> str:
        (term,), (combine, over) = node.args, node.detail
        if combine == "add" and term.op == "multiply" and not self.is_at_hand(term):
            return self.contraction(term, over, node.shape)
        if not over:
            return self.whole(term)
        axis = "" if not node.shape else f"axis={over if over[1:] else over[0]}"
        return f"{self.whole(term)}.{_REDUCTIONS[combine]}({axis})"

    def contraction(self, product: Node, over: tuple[int, ...], shape: Shape) -> str:
        factors = [self.laid(arg) for arg in product.args]
        present = list(dict.fromkeys(axis for factor in factors for axis in factor.axes))
        kept = [axis for axis in range(len(product.shape)) if axis not in over]
        lengths = [product.shape[axis] for axis in present]
        letters = dict(zip(present, self.lettering(lengths), strict=False))
        terms = ["".join(letters[axis] for axis in factor.axes) for factor in factors]
        output = "".join(letters.get(axis, "") for axis in kept)
        text = f"einsum('{','.join(terms)}->{output}', {factors[0].text}, {factors[1].text})"
        for axis in over:
            if axis not in present and product.shape[axis] > 1:
                text = f"({text} * {product.shape[axis]})"
        return _spread(_Laid(text, tuple(n for n, a in enumerate(kept) if a in present)), shape)

    def updates(self, node: Node) -> list[str]:
        chain = [node]
        while chain[-1].args[0].op == "update" and not self.is_at_hand(chain[-1].args[0]):
            chain.append(chain[-1].args[0])
        base = self.whole(chain[-1].args[0])
        copy = f"{base}.copy()" if node.shape else f"np.array({base})"  # a scalar is immutable
        return [f"y = {copy}", *map(self.update, chain[::-1])]

    def update(self, node: Node) -> str:
        (_, values, *index), (where, adds, *_) = node.args, node.detail
        target, axes = ("", ()) if index else _seen_through(where, node.shape, values.shape, True)
        if index or len(set(axes)) < len(axes):
            key = self.key(where, node.shape, values.shape, *index)
            key = ["slice(None)" if part == ":" else part for part in key]
            if axes_used(where) < set(range(len(values.shape))):  # the key lacks some axes
                key[0] = f"np.broadcast_to({key[0]}, {values.shape})"
            places, target, text = f"({', '.join(key)})", "y", self.whole(values)
        else:
            order = picking(axes.index(a) if a in axes else None for a in range(len(values.shape)))
            text = self.whole(view(values, order, tuple(values.shape[axis] for axis in axes)))
            places, target = "...", target.format("y")
        if adds and (places != "..." or ("sliding" in target and axes)):  # it may meet one twice
            return f"np.add.at({target}, {places}, {text})"
        if places != "..." or not target.endswith("]"):
            target += f"[{places}]"
        return f"{target} {'+=' if adds else '='} {text}"

    def key(self, where: IndexMap, source: Shape, shape: Shape, *index: Node) -> list[str]:
        """Return the parts of an index into the source. `index` gives the map's last axis."""
        rank, count = len(shape), len(shape) - len(source) + 1
        for place in range(len(source)) if index and count >= 0 else ():
            own, after = range(place, place + count), range(place + count, rank)
            is_take = where == picking([*range(place), rank, *after])
            is_whole = source[:place] + source[place + 1 :] == shape[:place] + shape[own.stop :]
            if is_take and is_whole and axes_used(_as_view(index[0])[1]) <= set(own):
                narrow = picking(a - place if a in own else None for a in range(rank))
                return [*":" * place, self.whole(view(index[0], narrow, shape[place : own.stop]))]
        counters = [_aligned(_Laid(f"np.arange({n})", (a,)), rank) for a, n in enumerate(shape)]
        counters += map(self.whole, index)
        return [
            " + ".join(
                [f"{step} * " * (step != 1) + counters[axis] for axis, step in terms]
                + [str(offset)] * (offset != 0 or not terms)
            )
            for offset, terms in where
        ]


def _as_view(node: Node) -> tuple[Node, IndexMap]:
    return (node.args[0], node.detail) if node.op == "view" else (node, identity(len(node.shape)))


@functools.lru_cache(maxsize=4096)
def _seen_through(where: IndexMap, source: Shape, shape: Shape, writes: bool = False) -> _Laid:
    """Return a view of `{}` with an axis for each term of the map, made without a copy."""
    text, parts, lengths, place = "{}", list(where), list(source), 0
    while place < len(parts):
        offset, terms = parts[place]
        if terms[1:]:
            terms = tuple(term for term in terms if shape[term[0]] > 1)
            parts[place] = Coordinate(offset, terms)
        if terms[1:]:
            (axis, step), *rest = sorted(terms, key=lambda term: -abs(term[1]))
            low = sum(min(0, each * (shape[a] - 1)) for a, each in rest)
            span = sum(abs(each) * (shape[a] - 1) for a, each in rest) + 1
            block, within = divmod(offset + low, step)
            if step > 0 and lengths[place] % step == 0 and within + span <= step:
                halves = Coordinate(block, ((axis, 1),)), Coordinate(within - low, tuple(rest))
                parts[place : place + 1] = halves
                lengths[place : place + 1] = lengths[place] // step, step
                text = (
                    re.sub(r"\.reshape\(\([\d, ]*\)\)$", "", text) + f".reshape({tuple(lengths)})"
                )
            else:
                text = f"sliding_window_view({text}, {span}, {place}{', writeable=True' * writes})"
                parts[place] = Coordinate(offset + low, ((axis, step),))
                parts.append(Coordinate(-low, tuple(rest)))
                lengths[place] -= span - 1
                lengths.append(span)
        place += 1
    key = [_slice(part, length, shape) for part, length in zip(parts, lengths, strict=True)]
    while key[-1:] == [":"]:
        key.pop()
    axes = tuple(terms[0][0] for _, terms in parts if terms)
    return _Laid(text + f"[{', '.join(key)}]" * bool(key), axes)


def _slice(coordinate: Coordinate, length: int, shape: Shape) -> str:
    start, terms = coordinate
    if not terms:
        return str(start)
    ((axis, step),) = terms
    stop = start + (shape[axis] - 1) * step + (1 if step > 0 else -1)
    first = "" if start == (0 if step > 0 else length - 1) else start
    return f"{first}:{stop if 0 <= stop < length else ''}" + f":{step}" * (step != 1)


@functools.lru_cache(maxsize=4096)
def _aligned(laid: _Laid, rank: int) -> str:
    """Put the axes in order, so that NumPy's broadcasting adds the missing ones."""
    text, axes = laid
    order = sorted(set(axes))
    if len(order) < len(axes):
        letters = ("".join(string.ascii_letters[axis] for axis in each) for each in (axes, order))
        text = f"einsum('{'->'.join(letters)}', {text})"
    elif list(axes) != order:
        text += ".T" if len(axes) == 2 else f".transpose({tuple(map(axes.index, order))})"
    if order and len(order) < rank - order[0]:
        text += f"[{', '.join(':' if a in order else 'None' for a in range(order[0], rank))}]"
    return text


def _spread(laid: _Laid, shape: Shape) -> str:
    return _broadcast(_aligned(laid, len(shape)), laid.axes, shape)


def _broadcast(text: str, axes: Sequence[int], shape: Shape) -> str:
    """Repeat an aligned expression along the axes that it lacks."""
    is_whole = all(axis in axes or (length == 1 and axis) for axis, length in enumerate(shape))
    return text if is_whole else f"np.broadcast_to({text}, {shape})"
