"""The program as loop nests over buffers: what the stages after `fuse` work on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from layerkit.compiler.loops import Port
from layerkit.program.indexing import IndexMap, Shape, axes_used, describe, identity
from layerkit.program.program import DType, Node, contents, in_order, rewrite


class Layout(NamedTuple):
    """Where a buffer's elements are, counted in elements."""

    strides: Shape
    lane: int | None  # the axis whose neighbours are next to each other
    size: int
    padded: bool = False  # whole vectors can be read and written at the end of the lane axis
    panel_stride: int = 0  # if set, the lane axis is cut into panels this far apart


@dataclass(eq=False)
class Buffer:
    shape: Shape
    dtype: DType
    layout: Layout
    fixed: bool = False  # others rely on this layout
    position: int | None = None  # which input it is; otherwise it lives in the arena
    port: Port = field(default_factory=Port)
    constant: bytes | None = None
    reshape_of: "Buffer | None" = None
    is_carry: bool = False

    @property
    def memory(self) -> "Buffer":
        return self.reshape_of or self

    @property
    def bytes(self) -> int:
        return self.layout.size * self.dtype.itemsize


def in_c_order(shape: Shape, strides: Shape | None = None) -> Layout:
    dense = [1]
    for length in reversed(shape):
        dense.insert(0, dense[0] * length)
    strides = strides or tuple(dense[1:])
    return Layout(strides, len(shape) - 1 if strides[-1:] == (1,) else None, dense[0])


class Lookup(NamedTuple):
    """A computed index. In the index map it acts as one more loop axis."""

    axis: int
    value: Node
    length: int


@dataclass(eq=False)
class Access:
    buffer: Buffer
    where: IndexMap  # from the kernel's loop axes
    lookup: Lookup | None = None

    @cached_property
    def lookup_axes(self) -> set[int]:
        """The loop axes on which the computed index depends."""
        inner = loads([self.lookup.value]) if self.lookup else []
        return {axis for access in inner for axis in access.axes}

    @cached_property
    def axes(self) -> set[int]:
        return axes_used(self.where) | self.lookup_axes

    def runs_along(self, axis: int | None) -> int | None:
        """The one buffer axis that advances by 1 with this loop axis, if that is all that moves."""
        moving = [own for own, coordinate in enumerate(self.where) if coordinate.step(axis)]
        if len(moving) == 1 and self.where[moving[0]].step(axis) == 1:
            return None if axis in self.lookup_axes else moving[0]
        return None

    def copies(self, axis: int) -> set[int]:
        """The buffer axes whose coordinate is exactly this loop axis."""
        return {own for own, coordinate in enumerate(self.where) if coordinate.plain_axis == axis}


class Store(NamedTuple):
    access: Access
    value: Node
    accumulate: bool = False


class Tiling(NamedTuple):
    """Which loop axes fill the vector registers."""

    lane: int | None = None  # a vector holds neighbouring results along this axis
    inner: int | None = None  # or, during the reduction, neighbouring terms along this one
    row: int | None = None  # several vectors along this axis share their loads
    cycles: float = 0.0


class Blocks(NamedTuple):
    """A reduced axis is cut into blocks, which the kernel's axis 0 counts."""

    axis: int
    length: int
    run: int = 1  # this many in a row are added to the same result


class Cut(NamedTuple):
    """An axis, and how much of it is taken at a time."""

    axis: int
    chunk: int


@dataclass(eq=False)
class Steps:
    """A loop: its kernels all run for one step, and then all for the next."""

    count: int
    reverse: bool


@dataclass(eq=False)
class Kernel:
    """For each point of the first `rank` axes: reduce `term` over the other axes, then store.

    Expressions are nodes without a shape. Their leaves are `constant`, `load` (whose detail is an
    `Access`) and, in the stores, `reduced`.
    """

    extents: Shape
    rank: int
    stores: list[Store]
    term: Node | None = None
    combine: str = "add"
    blocks: Blocks | None = None
    cut: Cut | None = None  # into tasks
    window: Cut | None = None  # beside a loop: the axis of its steps, and how many at a time
    # If set, all results take this much of a reduced axis, and one place of those before it, at a
    # time. So the operands stay in cache. The kernel must only store its sums.
    passes: Cut | None = None
    tiling: Tiling = field(default_factory=Tiling)
    transposes: bool = False  # it only copies a buffer to one with another lane axis
    steps: Steps | None = None
    time: int | None = None  # the axis that counts those steps

    @cached_property
    def term_loads(self) -> list[Access]:
        return loads([self.term] if self.term else [])

    @cached_property
    def store_loads(self) -> list[Access]:
        indices = [store.access.lookup.value for store in self.stores if store.access.lookup]
        return loads([store.value for store in self.stores] + indices)

    @cached_property
    def reads(self) -> list[Access]:
        return self.term_loads + self.store_loads

    @cached_property
    def writes(self) -> list[Access]:
        return [store.access for store in self.stores]

    @cached_property
    def term_operations(self) -> int:
        return _operations([self.term] if self.term else [])

    @cached_property
    def store_operations(self) -> int:
        return _operations(store.value for store in self.stores)

    @property
    def free_axes(self) -> list[int]:
        """The axes of the result that the kernel itself loops over."""
        return [axis for axis in range(1 if self.blocks else 0, self.rank) if axis != self.time]

    @cached_property
    def splittable(self) -> list[int]:
        """The axes along which tasks would write different elements."""
        if self.blocks:
            return [self.blocks.axis]
        return [a for a in self.free_axes if all(access.copies(a) for access in self.writes)]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for access in self.reads + self.writes))

    def form(self) -> Hashable:
        """Equal for kernels that differ only in which buffers they use, as in a deep network."""
        buffers = [access.buffer for access in self.reads + self.writes]
        kinds = [(buffers.index(b), b.shape, b.dtype, b.layout, b.fixed) for b in buffers]
        cuts = self.blocks, self.cut, self.window, self.passes, self.time
        return self._arithmetic, self.extents, self.rank, self.tiling, self.transposes, cuts, *kinds

    @cached_property
    def _arithmetic(self) -> str:
        accesses = self.reads + self.writes
        roots = [store.value for store in self.stores] + ([self.term] if self.term else [])
        roots += [access.lookup.value for access in accesses if access.lookup]
        number = {node: place for place, node in enumerate(in_order(roots))}
        nodes = [
            (
                n.op,
                n.dtype.char,
                accesses.index(n.detail) if n.op == "load" else n.detail,
                *map(number.get, n.args),
            )
            for n in number
        ]
        places = [(describe(a.where), a.lookup and a.lookup[::2]) for a in accesses]
        adds = [store.accumulate for store in self.stores]
        return repr((nodes, [*map(number.get, roots)], places, adds, self.combine))

    def stretches(self, axis: int) -> list[int]:
        """The length of each task's share of an axis."""
        extent = self.extents[axis]
        cuts = (cut.chunk for cut in (self.cut, self.window) if cut and cut.axis == axis)
        chunk = next(cuts, extent)
        return [min(chunk, extent - start) for start in range(0, extent, chunk)]

    def may_overrun(self, access: Access) -> bool:
        """Whether the lanes past the end of the last vector fall in this access's padding."""
        lane, layout = self.tiling.lane, access.buffer.layout
        if lane is None or layout.lane is None or not layout.padded:
            return False
        is_whole = self.extents[lane] == access.buffer.shape[layout.lane]
        return is_whole and access.runs_along(lane) == layout.lane

    def describe(self, names: dict[Buffer, str]) -> list[str]:
        """The kernel as lines of pseudo-code. Buffers not yet in `names` are added to it."""
        loops = [f"i{axis} < {extent}" for axis, extent in enumerate(self.extents)]
        roles = zip(("vectors", "partial sums", "tiles"), self.tiling, strict=False)
        notes = ", ".join(f"{role} along i{axis}" for role, axis in roles if axis is not None)
        if self.window:
            loops[self.window.axis] += f" in windows of {self.window.chunk}"
        own = [
            f"i{axis} = the step" if axis == self.time else loops[axis] for axis in range(self.rank)
        ]
        lines = [f"for {', '.join(own) or 'one element'}:  # {notes or 'scalar'}"]
        text: dict[Node, str] = {}

        def place(access: Access) -> str:
            buffer = access.buffer
            new = f"t{len(names)}" if buffer.position is None else f"input{buffer.position}"
            if access.lookup:
                lines.append(f"  i{access.lookup.axis} = {value(access.lookup.value)}")
            return names.setdefault(buffer, new) + describe(access.where)

        def value(root: Node) -> str:
            for node in (node for node in in_order([root]) if node not in text):
                if node.args:
                    text[node] = f"v{len(text)}"
                    lines.append(
                        f"  {text[node]} = {node.op}({', '.join(text[a] for a in node.args)})"
                    )
                elif node.op == "load":
                    text[node] = place(node.detail)
                else:
                    text[node] = str(contents(node)) if node.op == "constant" else node.op
            return text[root]

        if self.term:
            if self.blocks:
                loops[self.blocks.axis] += f" in blocks of {self.blocks.length}"
            over = ", ".join(loops[self.rank :])
            lines.append(f"  reduced = {self.combine} of {value(self.term)} over {over}")
        for access, root, accumulate in self.stores:
            lines.append(f"  {place(access)} {'+=' if accumulate else '='} {value(root)}")
        return lines


def load(access: Access) -> Node:
    return Node("load", (), (), access.buffer.dtype, access)


def loads(roots: Iterable[Node]) -> list[Access]:
    direct: list[Access] = [node.detail for node in in_order(roots) if node.op == "load"]
    indices = [access.lookup.value for access in direct if access.lookup]
    return list(dict.fromkeys(direct + loads(indices))) if indices else direct


def with_loads(roots: Sequence[Node], changed: Callable[[Access], Access]) -> list[Node]:
    """Return the same expressions, with other accesses."""

    def rule(old: Node, args: list[Node]) -> Node:
        return load(changed(old.detail)) if old.op == "load" else old.with_args(args)

    return rewrite(roots, rule)


def copy_kernel(source: Buffer, destination: Buffer) -> Kernel:
    where = identity(len(source.shape))
    store = Store(Access(destination, where), load(Access(source, where)))
    return Kernel(source.shape, len(source.shape), [store])


def _operations(roots: Iterable[Node]) -> int:
    """The work in an expression, in vector additions."""
    slow = {"divide": 8, "sqrt": 12, "bitcast": 0}
    return sum(slow.get(node.op, 1) for node in in_order(roots) if node.args)
