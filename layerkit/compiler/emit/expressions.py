"""Evaluates a kernel's expressions at one point of its loops: addresses, loads and stores."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from layerkit.compiler.emit.arithmetic import Arithmetic, element_type
from layerkit.compiler.emit.builder import Function, Integer
from layerkit.compiler.schedule.kernels import Access, Buffer, Kernel, Layout
from layerkit.compiler.target import Vectors
from layerkit.program.indexing import IndexMap
from layerkit.program.program import Node, contents, in_order

INDEX = np.dtype(np.int64)


class Index(NamedTuple):
    """A loop's position, `start + within + offset`, in parts so that addresses can share work."""

    start: Integer = 0
    within: Integer = 0
    offset: int = 0
    in_panel: bool = True  # the sum is in the same panel as `start`


Point = dict[int, Index]


class Lanes(NamedTuple):
    """A vector runs along this loop axis, and this many of its lanes are inside the array."""

    axis: int | None = None
    valid: int = 1


def locate(
    function: Function, layout: Layout, where: IndexMap, point: Point, panel: int
) -> tuple[Integer, int]:
    """An element's distance from the start of its buffer: a run-time part and a constant."""
    moving: Integer = 0
    constant = 0
    for own, (coordinate, stride) in enumerate(zip(where, layout.strides, strict=True)):
        constant += coordinate.offset * stride
        for axis, step in coordinate.terms:
            start, within, offset, in_panel = point.get(axis, Index())
            if own == layout.lane and layout.panel_stride:
                if not in_panel:
                    start, offset = function.add(start, offset), 0
                panels = function.times(function.bits(start, -panel), layout.panel_stride // panel)
                start = function.add(panels, function.bits(start, panel - 1))
            for part in (start, within, offset):
                if isinstance(part, int):
                    constant += part * step * stride
                else:
                    moving = function.add(moving, function.times(part, step * stride))
    return moving, constant


def _steps(roots: tuple[Node, ...]) -> list[tuple[Node, int | None]]:
    """Each node in order, with which of its arguments is a product that only it uses, if any."""
    nodes = in_order(roots)
    uses = Counter(arg for node in nodes for arg in node.args) + Counter(roots)
    private = {n for n in nodes if n.op == "multiply" and n.dtype.kind == "f" and uses[n] == 1}
    return [(n, next((k for k, arg in enumerate(n.args) if arg in private), None)) for n in nodes]


class Expressions:
    def __init__(self, function: Function, pointers: dict[Buffer, str], vectors: Vectors) -> None:
        self.function = function
        self.pointers = pointers
        self.vectors = vectors
        self._steps = cache(_steps)
        self.joins: str | None = None  # if this is true, a store combines with what is there

    def arithmetic(self, lanes: Lanes) -> Arithmetic:
        return Arithmetic(self.function, 1 if lanes.axis is None else self.vectors.width)

    def evaluate(
        self, roots: Sequence[Node], point: Point, lanes: Lanes, reduced: str = ""
    ) -> list[str]:
        arithmetic = self.arithmetic(lanes)
        values: dict[Node, str] = {}
        for node, product in self._steps(tuple(roots)):
            args = [values[arg] for arg in node.args]
            match node.op:
                case "add" | "subtract" if product is not None:
                    (a, b), other = (
                        map(values.__getitem__, node.args[product].args),
                        args[1 - product],
                    )
                    if node.op == "subtract" and product:
                        a = arithmetic.apply("negative", node.dtype, a)
                    elif node.op == "subtract":
                        other = arithmetic.apply("negative", node.dtype, other)
                    value = arithmetic.multiply_add(node.dtype, a, b, other)
                case "reduced":
                    value = reduced
                case "constant":
                    value = arithmetic.literal(contents(node), node.dtype)
                case "load":
                    value = self._load(node.detail, point, lanes)
                case "where":
                    value = arithmetic.select(args[0], args[1], args[2], node.dtype)
                case "cast":
                    value = arithmetic.convert(args[0], node.args[0].dtype, node.dtype)
                case "bitcast":
                    old, new = arithmetic.type(node.args[0].dtype), arithmetic.type(node.dtype)
                    value = self.function.value(f"bitcast {old} {args[0]} to {new}")
                case _:
                    value = arithmetic.apply(node.op, node.args[0].dtype, *args)
            values[node] = value
        return [values[root] for root in roots]

    def store(self, kernel: Kernel, point: Point, lanes: Lanes, reduced: str = "") -> None:
        """Work out every value before writing any, since a store may overwrite what is read."""
        arithmetic, stores = self.arithmetic(lanes), kernel.stores
        values = self.evaluate([store.value for store in stores], point, lanes, reduced)
        addresses = [self.address(store.access, point) for store in stores]
        for (access, _, accumulate), value, address in zip(stores, values, addresses, strict=True):
            dtype = access.buffer.dtype
            if accumulate:
                value = arithmetic.apply(
                    "add", dtype, self._load(access, point, lanes, True), value
                )
            if self.joins:
                old, kind = self._load(access, point, lanes, True), arithmetic.type(dtype)
                both = arithmetic.apply(kernel.combine, dtype, old, value)
                value = self.function.value(
                    f"select i1 {self.joins}, {kind} {both}, {kind} {value}"
                )
            kind = arithmetic.of(element_type(dtype))
            if dtype.kind == "b":
                value = self.function.value(f"zext {arithmetic.type(dtype)} {value} to {kind}")
            if lanes.valid == 1 < arithmetic.width and not kernel.may_overrun(access):
                # With a mask of one lane, LLVM 22 stores a narrowed integer at its old width.
                first = self.function.value(f"extractelement {kind} {value}, i64 0")
                self.function.do(f"store {element_type(dtype)} {first}, ptr {address}, align 1")
            elif lanes.valid < arithmetic.width and not kernel.may_overrun(access):
                mask = f"{arithmetic.of('i1')} {arithmetic.first_lanes(lanes.valid)}"
                self.function.do(
                    f"call void @llvm.masked.store({kind} {value}, ptr {address}, {mask})"
                )
            else:
                self.function.do(f"store {kind} {value}, ptr {address}, align 1")

    def address(self, access: Access, point: Point, with_lookup: bool = True) -> str:
        if access.lookup and with_lookup:
            point = {**point, access.lookup.axis: Index(self._index(access, point, Lanes()))}
        buffer = access.buffer
        pointer = self.pointers[buffer]
        for count in locate(self.function, buffer.layout, access.where, point, self.vectors.panel):
            pointer = self.function.offset(pointer, element_type(buffer.dtype), count)
        return pointer

    def _index(self, access: Access, point: Point, lanes: Lanes) -> str:
        """A computed index, held in range. The program reports those that were not, separately."""
        assert access.lookup
        (index,) = self.evaluate([access.lookup.value], point, lanes)
        arithmetic = self.arithmetic(lanes)
        kind, last = arithmetic.type(INDEX), arithmetic.literal(access.lookup.length - 1, INDEX)
        return self.function.value(f"call {kind} @llvm.umin({kind} {index}, {kind} {last})")

    def _load(self, access: Access, point: Point, lanes: Lanes, changes: bool = False) -> str:
        arithmetic, layout = self.arithmetic(lanes), access.buffer.layout
        element = element_type(access.buffer.dtype)
        kind = arithmetic.of(element)
        read = self.function.fresh if changes else self.function.value
        along = access.runs_along(lanes.axis)
        if lanes.axis not in access.axes:
            scalar = read(f"load {element}, ptr {self.address(access, point)}, align 1")
            value = arithmetic.spread(element, scalar)
        elif along is None or along != layout.lane:
            addresses = f"{arithmetic.of('ptr')} {self._addresses(access, point, lanes)}"
            value = read(f"call {kind} @llvm.masked.gather({addresses}, {self._mask(lanes, kind)})")
        elif lanes.valid < arithmetic.width and not layout.padded:
            address = f"ptr {self.address(access, point)}"
            value = read(f"call {kind} @llvm.masked.load({address}, {self._mask(lanes, kind)})")
        else:
            value = read(f"load {kind}, ptr {self.address(access, point)}, align 1")
        if access.buffer.dtype.kind == "b":
            return self.function.value(f"icmp ne {kind} {value}, zeroinitializer")
        return value

    def _mask(self, lanes: Lanes, kind: str) -> str:
        arithmetic = self.arithmetic(lanes)
        return (
            f"{arithmetic.of('i1')} {arithmetic.first_lanes(lanes.valid)}, {kind} zeroinitializer"
        )

    def _addresses(self, access: Access, point: Point, lanes: Lanes) -> str:
        """One address for each lane, for elements that are not next to each other."""
        arithmetic = self.arithmetic(lanes)

        def stride(axis: int | None) -> int:
            pairs = zip(access.where, access.buffer.layout.strides, strict=True)
            return sum(coordinate.step(axis) * stride for coordinate, stride in pairs)

        steps = (f"i64 {lane * stride(lanes.axis)}" for lane in range(arithmetic.width))
        offsets = f"<{', '.join(steps)}>"
        if access.lookup:
            scale = arithmetic.literal(stride(access.lookup.axis), INDEX)
            picked = arithmetic.apply("multiply", INDEX, self._index(access, point, lanes), scale)
            offsets = arithmetic.apply("add", INDEX, picked, offsets)
        first = self.address(access, point, with_lookup=False)
        element = element_type(access.buffer.dtype)
        return self.function.value(
            f"getelementptr {element}, ptr {first}, {arithmetic.type(INDEX)} {offsets}"
        )
