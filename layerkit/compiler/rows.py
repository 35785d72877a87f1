"""Finds out whether a program treats each row of its batch alone and alike.

If it does, any batch size gives the same results, so a few sizes can serve every row count.
"""

from layerkit.compiler.indexing import IndexMap
from layerkit.compiler.program import Node, Program

BatchAxes = dict[Node, int | None]


def batch_axes(program: Program, other: Program) -> BatchAxes | None:
    """Each node's batch axis, given traces at two batch sizes. None if rows affect each other.

    The batch must be the last input.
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
        if [pair for pair in pairs if pair[0] != pair[1]] not in ([], [sizes]):
            return None
        axes[node] = pairs.index(sizes) if sizes in pairs else None
        if not _keeps_rows_apart(node, axes):
            return None
    changes_state = any(
        old is not new and axes[old] is None
        for old, new in zip(program.inputs, program.updates, strict=True)
    )
    same_results = tuple(map(twins.get, program.results)) == other.results
    if changes_state or not same_results or any(axes[node] != 0 for node in program.results):
        return None
    return axes


def _keeps_rows_apart(node: Node, axes: BatchAxes) -> bool:
    match node.op:
        case "reduce":
            return axes[node.args[0]] not in node.detail.axes
        case "reshape":
            return axes[node] == axes[node.args[0]] and not axes[node]
        case "view":
            return _row_to_row(node.detail, axes[node], axes[node.args[0]])
        case "gather":
            return axes[node.args[0]] == axes[node]
        case "update":
            same = (axes[node] is None) == (axes[node.args[1]] is None)
            return same and _row_to_row(node.detail.where, axes[node.args[1]], axes[node])
    return True


def _row_to_row(where: IndexMap, view_axis: int | None, source_axis: int | None) -> bool:
    return all(
        view_axis is not None and coordinate.plain_axis == view_axis
        if axis == source_axis
        else not coordinate.step(view_axis)
        for axis, coordinate in enumerate(where)
    )
