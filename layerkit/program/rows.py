"""Finds out whether a program treats each row of its batch alone and alike.

If it does, any batch size gives the same results, so a few sizes can serve every row count.
"""

from layerkit.program.indexing import IndexMap
from layerkit.program.program import Node, Program

BatchAxes = dict[Node, int | None]


def batch_axes(program: Program, other: Program) -> BatchAxes | None:
    """Each node's batch axis, given traces at two batch sizes. None if rows affect each other.

    The batch must be the last input. An axis may hold several consecutive places
    for each row, as after `x.reshape(-1, width)`.
    """
    sizes = (program.inputs[-1].shape[0], other.inputs[-1].shape[0])
    nodes, others = program.nodes(), other.nodes()
    if len(nodes) != len(others):
        return None
    twins = dict(zip(nodes, others, strict=True))
    axes: BatchAxes = {}
    for node, twin in twins.items():
        mine = (node.op, node.dtype, node.detail, len(node.shape), *map(twins.get, node.args))
        if mine != (twin.op, twin.dtype, twin.detail, len(twin.shape), *twin.args):
            return None
        pairs = list(zip(node.shape, twin.shape, strict=True))
        growing = [axis for axis, (one, another) in enumerate(pairs) if one != another]
        for axis in growing:
            each = node.shape[axis] // sizes[0]
            if len(growing) > 1 or pairs[axis] != (each * sizes[0], each * sizes[1]):
                return None
        axes[node] = growing[0] if growing else None
        if not _keeps_rows_apart(node, axes, sizes[0]):
            return None
    changes_state = any(
        old is not new and axes[old] is None
        for old, new in zip(program.inputs, program.updates, strict=True)
    )
    same_results = tuple(map(twins.get, program.results)) == other.results
    if changes_state or not same_results or any(axes[node] != 0 for node in program.results):
        return None
    return axes


def _keeps_rows_apart(node: Node, axes: BatchAxes, rows: int) -> bool:
    match node.op:
        case "reduce":
            return axes[node.args[0]] not in node.detail.axes
        case "previous":
            return axes[node] != 0
        case "reshape":
            return axes[node] == axes[node.args[0]] and not axes[node]
        case "view":
            return _row_to_row(node.detail, node, node.args[0], axes, rows)
        case "gather":
            return axes[node.args[0]] == axes[node]
        case "update":
            same = (axes[node] is None) == (axes[node.args[1]] is None)
            return same and _row_to_row(node.detail.where, node.args[1], node, axes, rows)
    return True


def _row_to_row(where: IndexMap, view: Node, source: Node, axes: BatchAxes, rows: int) -> bool:
    """Whether each row of the view lies in the same row of the source, at the same places."""
    view_axis, source_axis = axes[view], axes[source]
    if any(c.step(view_axis) for axis, c in enumerate(where) if axis != source_axis):
        return False
    if source_axis is None or view_axis is None:
        return source_axis is None
    coordinate, places = where[source_axis], source.shape[source_axis] // rows
    one_row = {**dict(enumerate(view.shape)), view_axis: view.shape[view_axis] // rows}
    if any(axis not in one_row or step < 0 for axis, step in coordinate.terms):
        return False
    last = coordinate.offset + sum(step * (one_row[axis] - 1) for axis, step in coordinate.terms)
    return coordinate.step(view_axis) * one_row[view_axis] == places and last < places


def same_arithmetic(program: Program, other: Program) -> bool:
    """Whether two traces differ only in shapes. Unlike `batch_axes`, this suits a single row."""

    def steps(traced: Program) -> list[object]:
        return [
            (node.op, node.dtype, node.detail if node.op in ("constant", "reduce") else None)
            for node in traced.nodes()
            if node.op not in ("view", "reshape")
        ]

    return steps(program) == steps(other)
