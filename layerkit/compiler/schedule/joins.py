"""Finds arrays that are written piece by piece in full, and so need not be zeroed first."""

from collections import Counter
from itertools import combinations

from layerkit.program.indexing import compose, picking, splitting
from layerkit.program.program import Node, in_order, rewrite, uniform_value, view

MOST_PIECES = 100  # each pair is compared


def unshared(roots: list[Node]) -> list[Node]:
    """Where joined arrays begin with the same pieces, let each write those for itself."""
    uses = Counter(arg for node in in_order(roots) for arg in node.args)

    def is_piece(node: Node) -> bool:
        return node.op == "update" and node.detail.joins

    def rule(old: Node, args: list[Node]) -> Node:
        if is_piece(old) and uses[old.args[0]] > 1:
            pieces = [args[0]]
            while is_piece(pieces[-1]):
                pieces.append(pieces[-1].args[0])
            args[0] = pieces.pop()
            for piece in reversed(pieces):
                args[0] = piece.with_args((args[0], *piece.args[1:]))
        return old.with_args(args) if args else old

    is_shared = (
        is_piece(node) and is_piece(node.args[0]) and uses[node.args[0]] > 1
        for node in [*uses, *roots]
    )
    return rewrite(roots, rule) if any(is_shared) else roots


def before_spreading(roots: list[Node]) -> list[Node]:
    """Do the arithmetic on a rearranged array, such as a pooling's gradient, as it is written."""
    nodes = in_order(roots)
    if not any(map(_is_spreading, nodes)):
        return roots
    uses = Counter(arg for node in nodes for arg in node.sources) + Counter(roots)

    def rule(old: Node, args: list[Node]) -> Node:
        # Where nothing is written, a mask leaves the zeros as they are.
        masks = old.op == "multiply" and any(
            a.op == "cast" and a.args[0].dtype == bool for a in args
        )
        for arg, new in zip(old.args, args, strict=True):
            is_free = old.is_elementwise and old.dtype == arg.dtype and uses[arg] == 1
            if is_free and _is_spreading(new) and (masks or _is_rearranging(new)):
                (base, values), where = new.args, new.detail.where
                own = (values if a is new else view(a, where, values.shape) for a in args)
                return new.with_args([base, Node(old.op, tuple(own), values.shape, old.dtype)])
        return old.with_args(args) if args else old

    return rewrite(roots, rule)


def _is_spreading(node: Node) -> bool:
    """Whether it puts values into zeros, and merges some of their axes."""
    if node.op != "update" or node.args[2:] or node.detail.accumulate:
        return False
    return len(node.args[1].shape) > len(node.shape) and uniform_value(node.args[0]) == 0


def _is_rearranging(node: Node) -> bool:
    """Whether it also writes each element once."""
    shape, where = node.args[1].shape, node.detail.where
    order = [axis for each in where for axis, _ in sorted(each.terms, key=lambda term: -term[1])]
    if not _is_spreading(node) or sorted(order) != list(range(len(shape))):
        return False
    split = node.args[1].size == node.size and splitting(node.shape, tuple(shape[a] for a in order))
    return bool(split) and where == compose(split or (), picking(order))


def pieces_that_fill(last: Node, uses: Counter[Node | None]) -> list[Node]:
    """Return a chain of updates that write each element once, so that their base is not needed."""
    chain, room = [last], last.size
    if last.op != "update":
        return []
    while chain[-1].op == "update" and (chain[-1] is last or uses[chain[-1]] == 1) and room > 0:
        room -= chain[-1].args[1].size
        chain.append(chain[-1].args[0])
    *pieces, base = chain
    if room or uniform_value(base) != 0:
        return []
    if all(piece.detail.joins for piece in pieces) or _is_rearranging(last):
        return pieces
    boxes = [_box(piece) for piece in pieces[:MOST_PIECES]]
    if len(boxes) < len(pieces) or not all(boxes):
        return []
    overlaps = (
        all(a.start < b.stop and b.start < a.stop for a, b in zip(*pair, strict=True))
        for pair in combinations(boxes, 2)
    )
    return [] if any(overlaps) else pieces


def _box(update: Node) -> list[range]:
    """The solid block that an update writes once, if that is what it does."""
    shape, where = update.args[1].shape, update.detail.where
    if (
        update.args[2:]
        or [term for each in where for term in each.terms] != [(a, 1) for a in range(len(shape))]
        or any(each.terms[1:] for each in where)
    ):
        return []
    return [range(start, start + (shape[terms[0][0]] if terms else 1)) for start, terms in where]
