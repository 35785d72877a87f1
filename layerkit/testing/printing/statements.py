"""Writes a backward pass with a statement for each operation, and numbered variables."""

import re
import string
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.program.program import (
    MARKS,
    Node,
    UnsupportedError,
    contents,
    in_order,
    uniform_value,
)
from layerkit.program.spelling import spell
from layerkit.testing.printing.tidying import tidied
from layerkit.testing.printing.tracing import Trace, last_word

_NOUNS = {
    "add": "total",
    "subtract": "difference",
    "multiply": "product",
    "divide": "ratio",
    "reduce": "reduced",
    "where": "chosen",
    "update": "joined",
    "gather": "rows",
    "reshape": "reshaped",
    "input": "kept",
    "watched": "kept",
    "absolute": "magnitude",
    "negative": "negated",
    "cast": "converted",
    "sqrt": "root",
}
_TAKE = re.compile(r"y = a0\[((?::, )*)(.*)\]").fullmatch
_LONGEST_LITERAL = 64  # elements


@dataclass
class Statements:
    """The body of the method.

    Attributes:
        names: What to call each variable. Several may ask for the same name.
        worth_a_line: The variables that have their names from the user's code.
        rows: The code for the batch size.
    """

    lines: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    worth_a_line: set[str] = field(default_factory=set)
    rows: str = ""


class Writer:
    def __init__(self, trace: Trace, fixed_arguments: int) -> None:
        self.trace, self.body = trace, Statements()
        self.new = tidied([*trace.effects, *trace.dx], trace.kept)
        self.kept = [self.new[node] for node in trace.kept]
        self.effects = [self.new[node] for node in trace.effects]
        self.dx = [self.new[node] for node in trace.dx]
        self.x = self.kept[fixed_arguments]
        self.order = in_order([*self.effects, *self.dx])
        self.uses = Counter(arg for node in self.order for arg in node.args)
        self.uses.update(self.dx)
        self.names, self.named = self._names()
        self.texts: dict[Node, str] = {}

    def statements(self) -> Statements:
        trace, lines = self.trace, self.body.lines
        lines.append(f"[{', '.join(map(self.variable, self.kept))}] = self.forward_arrays()")
        self.body.rows = f"len({self.texts[self.x]})"
        if trace.dy_form is trees.HOLE:
            self.texts[trace.dy[0]] = "dy"
        else:
            self.unpack(trace.dy_form, list(map(self.variable, trace.dy)), "dy")
        # The forward pass is repeated first, as far as it is needed.
        gradients = set(trace.dy)
        for node in self.order:
            if node.op == "backward" or not gradients.isdisjoint(node.args):
                gradients.add(node)
        start = len(lines)
        for effect in self.effects:
            self.effect(effect)
        lines.append(f"return {_nested(trace.dx_form, list(map(self.text, self.dx)))}")
        forward = {text for node, text in self.texts.items() if node not in gradients}
        lines[start:] = sorted(lines[start:], key=lambda line: _written_by(line) not in forward)
        return self.body

    def _names(self) -> tuple[dict[Node, str], set[Node]]:
        trace, names, named = self.trace, dict[Node, str](), set[Node]()

        def own(node: Node) -> str | None:
            while node not in trace.names and node.op in MARKS:
                node = node.args[0]
            return trace.names.get(node)

        def give(old: Node, name: str, is_chosen: bool) -> None:
            if node := self.new.get(old):
                node = node.args[0] if node.op == "view" else node
                if node not in names and node.size == old.size:
                    names[node] = name
                    named.update([node] * is_chosen)

        for node in [*trace.kept, *trace.names]:
            if name := own(node):
                give(node, name, True)
        for node, gradient in trace.gradients.items():
            if name := own(node):
                give(gradient, f"d_{name}", gradient not in trace.dx)
        for node, gradient in trace.gradients.items():
            if path := trace.sources.get(node):
                give(gradient, f"d_{last_word(path.removesuffix('.value'))}", False)
        for node, gradient in trace.gradients.items():
            if node.op != "view" and gradient.op != "part":
                give(gradient, f"d_{_noun(node)}", False)
        return names, named

    def variable(self, node: Node) -> str:
        text = self.texts[node] = f"_v{len(self.body.names)}"
        self.body.names[text] = self.names.get(node) or _noun(node)
        self.body.worth_a_line.update([text] * (node in self.named))
        return text

    def unpack(self, form: Any, variables: list[str], source: str) -> None:
        if "{" not in (pattern := _nested(form, variables).replace("None", "_")):
            self.body.lines.append(f"{pattern} = {source}")
        elif source == "dy":
            pairs = zip(variables, _paths(form, source), strict=True)
            self.body.lines += [f"{variable} = {path}" for variable, path in pairs]
        else:
            raise UnsupportedError("it gives a sublayer a dict")

    def effect(self, node: Node) -> None:
        args = list(map(self.text, node.args))
        if node.op == "grad":
            self.body.lines.append(f"{node.detail}.grad += {args[0]}")
            return
        path, dy_form, dx_form = node.detail
        call = f"{path}.backward({_nested(dy_form, args)})"
        parts = {n.detail: n for n in self.order if n.op == "part" and n.args[0] is node}
        places = range(len(_paths(dx_form, "")))
        if parts:
            self.unpack(
                dx_form, [self.variable(parts[n]) if n in parts else "_" for n in places], call
            )
        else:
            self.body.lines.append(call)

    def text(self, root: Node) -> str:
        """Return the code for a node, after adding the statements that it needs."""
        pending = [root]
        while pending:
            if (node := pending[-1]) in self.texts:
                pending.pop()
            elif node.op in ("input", "constant") or uniform_value(node) is not None:
                self.texts[node] = self.leaf(node)
            else:
                lines, operands = spell(node, self.is_at_hand, self.letters)
                operands = _with_plain_mask(operands) if node.op == "multiply" else operands
                if missing := [each for each in operands if each not in self.texts]:
                    pending += missing[::-1]
                else:
                    self.assign(node, lines, operands)
        return self.texts[root]

    def is_at_hand(self, node: Node) -> bool:
        return self.uses[node] > 1 or (node.op != "update" and node in self.named)

    def letters(self, lengths: list[int]) -> list[str]:
        """b is the batch, and i and o are the last axes of the input and of the output."""
        last_axes = [("i", self.x.shape[1:][-1:]), ("o", self.trace.dy[0].shape[1:][-1:])]
        meant = [("b", self.x.shape[:1]), *last_axes, ("t", self.x.shape[1:-1])]
        spare = [c for c in string.ascii_letters[9:] if c not in "lot"]
        found: list[str] = []
        for length in lengths:
            fitting = [letter for letter, sizes in meant if length in sizes]
            found.append(next(letter for letter in fitting + spare if letter not in found))
        return found

    def assign(self, node: Node, lines: tuple[str, ...], operands: list[Node]) -> None:
        texts = {f"a{n}": f"({self.texts[each]})" for n, each in enumerate(operands)}
        texts |= {"y": self.variable(node), "einsum": "np.einsum"}
        texts["sliding_window_view"] = "np.lib.stride_tricks.sliding_window_view"
        if node.op == "update":
            if uniform_value(operands[0]) is not None:
                base = Node("view", (operands[0],), node.shape, node.dtype, ())
                lines = (f"y = {self.filled(base)}", *lines[1:])
        elif node.op == "where" and all(uniform_value(a) is not None for a in node.args[1:]):
            lines = (f"{lines[0]}.astype(np.{node.dtype})",)  # numbers alone would give float64
        elif node.op == "gather" and operands[0].op == "constant" and (found := _TAKE(lines[0])):
            # An ordinary array cannot be indexed by one that is being compiled.
            lines = (f"y = np.take(a0, {found[2]}, axis={found[1].count(':')})",)
        for line in lines:
            line = line.replace("np.float64", f"{self.like}.dtype")
            # Quoted subscripts and attributes are matched whole, and so stay as they are.
            words = r"'[^']*'|\.?\w+"
            self.body.lines.append(re.sub(words, lambda m: texts.get(m[0], m[0]), line))

    @property
    def like(self) -> str:
        """An array in the layer's dtype, and in C order so that its reshapes are views."""
        found = [self.texts[node] for node in (self.x, *self.kept) if node.dtype == np.float64]
        found += [text for node, text in self.trace.sources.items() if node.dtype == np.float64]
        return [*found, f"{self.texts[self.trace.dy[0]]}.copy()"][0]

    def filled(self, node: Node) -> str:
        value, options = uniform_value(node), ""
        alike = {each: self.texts[each] for each in self.kept} | self.trace.sources
        fitting = (t for n, t in alike.items() if (n.shape, n.dtype) == (node.shape, node.dtype))
        if not (like := next(fitting, None)):
            like = self.like
            options = f", dtype=np.{node.dtype}" * (node.dtype != np.float64)
            options += f", shape={node.shape}"
        if value == 0:
            return f"np.zeros_like({like}{options})"
        return f"np.full_like({like}, {_literal(value)}{options})"

    def leaf(self, node: Node) -> str:
        if (value := uniform_value(node)) is not None:
            return self.filled(node) if node.shape else _literal(value)
        if node.op == "constant":
            code = self.array(contents(node))
            if re.fullmatch(r"[\w.]+", code):
                return code
            self.body.lines.append(f"{self.variable(node)} = {code}")
            return self.texts[node]
        if node not in self.trace.sources:
            raise UnsupportedError("it needs an array that `backward` has no way to reach")
        if node in self.trace.overwritten:
            path = self.trace.sources[node].removesuffix(".value")
            raise UnsupportedError(f"`forward` overwrites {path}, which `backward` would read")
        return self.trace.sources[node]

    def array(self, array: Any) -> str:
        dtype = f"{self.like}.dtype" if array.dtype == np.float64 else f"np.{array.dtype}"
        for path, held in self.trace.constants.items():
            if held.size == array.size and np.array_equal(held.ravel(), array.ravel()):
                path += f".reshape({array.shape})" * (held.shape != array.shape)
                is_safe = held.dtype.kind == array.dtype.kind and held.dtype != np.float64
                return path if is_safe else f"{path}.astype({dtype})"
        option = f", dtype={dtype}" * (array.dtype != np.int64)
        if np.array_equal(array.ravel(), np.arange(array.size)):
            reshape = f".reshape({array.shape})" if array.ndim > 1 else ""
            return f"np.arange({array.size}{option}){reshape}"
        for name in ("eye", "tri") if array.ndim == 2 else ():
            if np.array_equal(array, getattr(np, name)(*array.shape)):
                return f"np.{name}({array.shape[0]}, {array.shape[1]}, dtype={dtype})"
        if array.size > _LONGEST_LITERAL:
            raise UnsupportedError(
                f"it makes a constant array of shape {array.shape}. Hold that in an attribute"
            )
        literal = re.sub(r"\b(inf|nan)\b", r"np.\1", str(array.tolist()))
        return f"np.array({literal}{option})"


def _with_plain_mask(factors: list[Node]) -> list[Node]:
    """An array of floats can be multiplied by a mask as it is."""
    for place, (mask, other) in enumerate([factors, factors[::-1]]):
        if mask.op == "cast" and mask.args[0].dtype == bool and uniform_value(other) is None:
            return [mask.args[0], other][:: -1 if place else 1]
    return factors


def _noun(node: Node) -> str:
    if node.op == "part":
        return f"d_{last_word(node.args[0].detail.path)}_in"
    return "mask" if node.dtype == bool else _NOUNS.get(node.op, node.op)


def _literal(value: Any) -> str:
    number = float(str(value)) if value.dtype.kind == "f" else value.item()  # its shortest digits
    if isinstance(number, float) and number.is_integer() and abs(number) < 1e9:
        number = int(number)
    return re.sub("inf|nan", r"np.\g<0>", repr(number))


def _nested(form: Any, texts: list[str]) -> str:
    remaining = iter(texts)
    plain = trees.mapped(lambda leaf: ... if leaf is trees.HOLE else None, form)
    return re.sub("Ellipsis", lambda _: next(remaining), repr(plain))


def _paths(form: Any, path: str) -> list[str]:
    if not isinstance(form, list | tuple | dict):
        return [path] * (form is trees.HOLE)
    pairs = form.items() if isinstance(form, dict) else enumerate(form)
    return [each for key, item in pairs for each in _paths(item, f"{path}[{key!r}]")]


def _written_by(line: str) -> str | None:
    """Return the variable that a statement sets or writes into."""
    found = re.match(r"(?:np\.[\w.]+\()*(_v\d+)", line)
    return found[1] if found else None
