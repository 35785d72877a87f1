"""Gather operations into kernels, so that few values ever reach memory.

A kernel holds at most one reduction, with the cheap operations that feed it and all the
element-wise operations that follow it. That one rule puts bias and activation at the end of a
layer's product, and the optimizer's update at the end of the weight gradient's.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from layerkit.compiler.elementary import FORMULAS, expand
from layerkit.compiler.loops import Port
from layerkit.compiler.schedule.carries import find_time_axes, lower_carries
from layerkit.compiler.schedule.isolate import isolate, parts_of
from layerkit.compiler.schedule.kernels import (
    Access,
    Buffer,
    Kernel,
    Lookup,
    Steps,
    Store,
    in_c_order,
    load,
)
from layerkit.compiler.schedule.order import in_place_order
from layerkit.compiler.schedule.precedence import Precedence
from layerkit.compiler.target import CACHE_BYTES
from layerkit.program.cycles import loops_together
from layerkit.program.indexing import IndexMap, compose, identity, picking
from layerkit.program.program import Node, Program, in_order

# A reduction's term is repeated for each register of a tile, so it has to stay small.
MOST_INLINED = 6
MOST_MEMBERS = 100
COSTLY = frozenset(
    {*FORMULAS, "power", "sin", "cos", "log2", "log10", "sqrt", "floor_divide", "remainder"}
)


@dataclass(eq=False)
class Group:
    """The nodes of one future kernel."""

    root: Node
    members: list[Node] = field(default_factory=list)  # computed once at each point
    inlined: set[Node] = field(default_factory=set)  # computed wherever they are read
    reduction: Node | None = None
    steps: Steps | None = None
    readers: set["Group"] = field(default_factory=set)

    @property
    def scatters(self) -> bool:
        """Threads cannot share such a kernel out, so it takes in no product."""
        return self.root.op == "update" and bool(self.root.args[2:])

    def feeds(self, other: "Group", precedence: Precedence) -> bool:
        if not self.steps or self.steps is not other.steps:
            return precedence.leads_to(self, other)
        seen, pending = {self}, [self]  # within one step of their loop
        while pending:
            new = {each for each in pending.pop().readers - seen if each.steps is self.steps}
            seen |= new
            pending += new
        return other in seen


def fuse(program: Program, ports: Sequence[Port]) -> list[Kernel]:
    """Turn a simplified program, whose only effects are its updates, into kernels in run order."""
    updates, patches = isolate(program)
    outputs = [*updates.values(), *(arg for patch in patches for arg in parts_of(patch))]
    carries, loop = lower_carries(outputs)
    groups, stored = _group([*outputs, *carries], loop)
    buffers = {node: _input_buffer(node, ports[node.detail]) for node in program.inputs}
    kernels = {group: _Lowering(group, buffers).kernel(stored) for group in groups}
    readers = {kernels[group]: {kernels[other] for other in group.readers} for group in groups}
    ordered = in_place_order(readers, {buffers[new]: buffers[old] for old, new in updates.items()})
    find_time_axes(ordered)
    return ordered + [_Lowering(Group(each, [each]), buffers).kernel(stored) for each in patches]


def _group(outputs: list[Node], loop: dict[Node, Steps]) -> tuple[list[Group], set[Node]]:
    """Work back from the outputs: each node joins a group that reads it, or starts its own."""
    groups: list[Group] = []
    stored = set(outputs)
    # For each node, the groups that read it, and how: at their own "point", at any "place"
    # (once for each element), or from "memory" only.
    uses: dict[Node, list[tuple[Group, str]]] = defaultdict(list)
    precedence, firsts = Precedence(), dict[Steps, Group]()
    nodes = in_order(outputs)
    echoes = _echoes(nodes) - stored - loop.keys()
    for node in reversed(
        loops_together(nodes, lambda node: node.args, loop.get) if loop else nodes
    ):
        if node.op in ("view", "reshape"):
            repeats = node.op == "reshape" or node.size > node.args[0].size
            for group, how in uses[node]:
                uses[node.args[0]].append(
                    (group, "memory" if repeats or how == "memory" else "place")
                )
            continue
        if not node.args:
            continue
        readers = {group: None for group, _ in uses[node]}
        if node in echoes and len(readers) > 1 and all(map(_can_recompute, uses[node])):
            for group in readers:
                group.inlined.add(node)
            for arg in node.args:
                uses[arg] += uses[node]
            continue
        steps = loop.get(node)
        # From outside, a loop takes in only what it alone reads, and no product.
        is_guest = not steps and len(readers) == 1 and node.op != "reduce" and node not in stored
        hosts = (group for group in readers if group.steps is steps or is_guest)
        host = next(
            (group for group in hosts if _can_join(node, group, uses[node], precedence)), None
        )
        if host is None and node not in stored and _can_inline(node, uses[node]):
            (host,) = readers
            host.inlined.add(node)
        else:
            if host is None:
                groups.append(host := Group(node, steps=steps))
                precedence.add(host)
                if steps:  # a loop comes round
                    precedence.link(host, first := firsts.setdefault(steps, host))
                    precedence.link(first, host)
            host.members.append(node)
            for reader in readers.keys() - host.readers - {host}:
                host.readers.add(reader)
                precedence.link(host, reader)
            if readers.keys() - {host}:
                stored.add(node)
            if node.op == "reduce":
                host.reduction = node
        for arg, how in zip(node.args, _how_read(node, node in host.members), strict=False):
            uses[arg].append((host, how))
    return groups[::-1], stored


def _echoes(nodes: list[Node]) -> set[Node]:
    """Large values that follow cheaply from one array that is kept anyway, such as x - mean."""
    uses, found = Counter(arg for node in nodes for arg in set(node.args)), set[Node]()
    for node in nodes:
        if (
            _is_cheap(node)
            and node.op != "copy"
            and node.size * node.dtype.itemsize > 4 * CACHE_BYTES
        ):
            large = {a for a in node.args if a.op != "view" or a.args[0].size >= node.size}
            if len(large) == 1 and (source := large.pop()).dtype == node.dtype:
                found |= {node} if source in found or uses[source] > 1 else set()
    return found


def _can_recompute(use: tuple[Group, str]) -> bool:
    group, how = use
    return how != "memory" and not group.steps and len(group.inlined) < 2 * MOST_INLINED


def _is_cheap(node: Node) -> bool:
    return node.is_elementwise and node.op not in COSTLY


def _how_read(node: Node, is_member: bool) -> list[str]:
    special = {
        "reduce": ["place"],
        "gather": ["memory", "place"],
        "update": ["memory", "point", "place"],
        "export": ["memory"],
    }
    return special.get(node.op) or ["point" if is_member else "place"] * len(node.args)


def _can_join(node: Node, group: Group, uses: list[tuple[Group, str]], order: Precedence) -> bool:
    if node.op == "update" or len(group.members) > MOST_MEMBERS:
        return False
    if node.op == "reduce" and (group.reduction or group.scatters):
        return False
    return all(
        how == "point" if user is group else not user.feeds(group, order) for user, how in uses
    )


def _can_inline(node: Node, uses: list[tuple[Group, str]]) -> bool:
    group = uses[0][0]
    is_private = all(user is group and how != "memory" for user, how in uses)
    return _is_cheap(node) and is_private and len(group.inlined) < MOST_INLINED


def _input_buffer(node: Node, port: Port) -> Buffer:
    layout = in_c_order(node.shape, port.strides)
    return Buffer(node.shape, node.dtype, layout, fixed=True, position=node.detail, port=port)


class _Lowering:
    """Writes one group's nodes as expressions of its loop axes."""

    def __init__(self, group: Group, buffers: dict[Node, Buffer]) -> None:
        self.group = group
        self.buffers = buffers
        root, reduction = group.root, group.reduction
        shape = root.args[1].shape if root.op == "update" else root.shape
        self.rank = len(shape)
        summed = [reduction.args[0].shape[a] for a in reduction.detail.axes] if reduction else []
        self.extents = (*shape, *summed)
        self.expressions: dict[tuple[Node, IndexMap], Node] = {}

    def kernel(self, stored: set[Node]) -> Kernel:
        group, here = self.group, identity(self.rank)
        stores = []
        for node in reversed(group.members):
            if node.op == "update":
                stores.append(self._update(node))
            elif node in stored:
                stores.append(Store(Access(self._buffer(node), here), self._value(node, here)))
        kernel = Kernel(self.extents, self.rank, stores, steps=group.steps)
        if group.reduction:
            kernel.combine, axes = group.reduction.detail
            source = group.reduction.args[0]
            kept = iter(range(self.rank))
            where = picking(
                self.rank + axes.index(axis) if axis in axes else next(kept)
                for axis in range(len(source.shape))
            )
            kernel.term = self._value(source, where)
        return kernel

    def _update(self, node: Node) -> Store:
        here, extra = identity(self.rank), len(self.extents)
        where = compose(node.detail.where, (*here, *picking([extra])))
        lookup = None
        if node.args[2:]:
            lookup = Lookup(extra, self._value(node.args[2], here), node.detail.choices)
        access = Access(self._buffer(node), where, lookup)
        return Store(access, self._value(node.args[1], here), node.detail.accumulate)

    def _buffer(self, node: Node) -> Buffer:
        if node.op == "update" and node not in self.buffers:
            self.buffers[node] = self._buffer(node.args[0])
        if node not in self.buffers:
            buffer = self.buffers[node] = Buffer(node.shape, node.dtype, in_c_order(node.shape))
            buffer.is_carry = node.op == "empty" and node.detail == "carry"
            if node.op == "constant":
                buffer.constant, buffer.fixed = node.detail, True
            if node.op == "reshape":
                buffer.reshape_of = self._buffer(node.args[0])
                buffer.fixed = buffer.reshape_of.fixed = True
        return self.buffers[node]

    def _value(self, node: Node, where: IndexMap) -> Node:
        """The expression for the node's element at `where`."""
        if (node, where) not in self.expressions:
            self.expressions[node, where] = self._new_value(node, where)
        return self.expressions[node, where]

    def _new_value(self, node: Node, where: IndexMap) -> Node:
        if node.op == "view":
            return self._value(node.args[0], compose(node.detail, where))
        if node.op == "constant" and not node.shape:
            return node
        if node not in self.group.members and node not in self.group.inlined:
            return load(Access(self._buffer(node), where))
        if node.op == "reduce":
            return Node("reduced", (), (), node.dtype)
        if node.op == "gather":
            table, index = node.args
            lookup = Lookup(len(self.extents), self._value(index, where), table.shape[-1])
            where = (*where, *picking([lookup.axis]))
            if table.op == "view":
                table, where = table.args[0], compose(table.detail, where)
            return load(Access(self._buffer(table), where, lookup))
        args = tuple(self._value(arg, where) for arg in node.args)
        if node.op in ("copy", "export"):
            return args[0]
        return expand(Node(node.op, args, (), node.dtype))
