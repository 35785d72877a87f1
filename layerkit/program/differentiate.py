"""Reverse-mode differentiation. A gradient is made of nodes, so it can be differentiated again."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from layerkit.program.cycles import loops_in
from layerkit.program.derivatives import Scatter, inputs_of, passed_back
from layerkit.program.indexing import axes_used
from layerkit.program.program import Node, constant, in_order, marked, view
from layerkit.program.tracer.stand_in import StandIn

Test = Callable[[Node], bool]
# From the gradient for each result, and whether each input's is wanted, those for the inputs.
Backward = Callable[[list[Node | None], list[bool]], Sequence[Node | None]]


def with_backward(values: Sequence[Node], inputs: Sequence[Node], backward: Backward) -> list[Node]:
    """Return the values, with gradients that reach the inputs through `backward` alone."""
    call = Node("call", tuple(inputs), (), constant(0.0).dtype, (backward, len(values)))
    return [marked("result", value, call, detail=number) for number, value in enumerate(values)]


def depending(roots: Iterable[Node], is_source: Test, covers: Test) -> dict[Node, None]:
    """Return, oldest first, the nodes between the sources and the roots.

    Args:
        covers: Whether an operation was followed. Nothing passes through one that was not.
    """
    inputs: dict[Node, list[Node]] = {}
    pending = [root for root in roots if root.dtype.kind == "f"]
    while pending:
        if (node := pending.pop()) not in inputs:
            # A view's node is made each time that it is read, so its age means nothing.
            inputs[node] = inputs_of(node) if node.op == "view" or covers(node) else []
            inputs[node] += [node.later] if node.later and inputs[node] else []
            pending += inputs[node]
    order, found = sorted(inputs, key=operator.attrgetter("born")), set[Node]()
    while True:  # once, unless there are loops
        for node in order:
            if is_source(node) or not found.isdisjoint(inputs[node]):
                found.add(node)
        if not any(n.later in found and inputs[n] and n not in found for n in order):
            return {node: None for node in order if node in found}


def gradients(
    seeds: Sequence[tuple[Node, Node]], is_source: Test, covers: Test
) -> dict[Node, Node]:
    """Given some nodes with their gradients, return that of each source which they depend on."""
    wanted = depending([node for node, _ in seeds], is_source, covers)
    shares: dict[Node, list[Node | Scatter]] = defaultdict(list)
    at_results: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node, dy in seeds:
        shares[node].append(dy)
    # The gradient of a loop is a loop the other way, which carries the gradient of each carry.
    returning: dict[Node, Node] = {}
    for node in (each for each in wanted if each.later in wanted and covers(each)):
        back = returning[node] = node.with_args([_zeros(node.args[0])])
        back.detail, back.later = not node.detail, _zeros(node)
        shares[node.later].append(back)  # type: ignore[index]
    in_loops = loops_in(in_order(returning))
    found = {}
    for node in reversed(wanted):
        if node in at_results:
            (backward, count), asked = node.detail, [arg in wanted for arg in node.args]
            given = backward(list(map(at_results[node].get, range(count))), asked)
            for arg, share in zip(node.args, given, strict=True):
                shares[arg] += [] if share is None else [share]
        elif shares[node]:
            given_shares = shares.pop(node)
            dy = total(_stepwise(given_shares, node) if node in in_loops else given_shares, node)
            if is_source(node):
                found[node] = dy
            if node in returning:
                returning[node].later = dy
            if (node.op == "view" or covers(node)) and any(a in wanted for a in inputs_of(node)):
                if node.op == "result":
                    at_results[node.args[1]][node.detail] = dy
                    continue
                for arg, part in passed_back(node, dy, wanted.__contains__):
                    shares[arg].append(part)
    return found


def total(shares: Sequence[Node | Scatter], like: Node) -> Node:
    """Add up the shares of a node's gradient."""
    whole = [StandIn(share) for share in shares if isinstance(share, Node)]
    dy = _zeros(like)
    if whole:
        dy = functools.reduce(operator.add, whole).node
    for share in shares:
        if isinstance(share, Scatter):
            dy = Node("update", (dy, *share.args), like.shape, like.dtype, share.update)
    return dy


def _stepwise(shares: list[Node | Scatter], like: Node) -> list[Node | Scatter]:
    """In a loop, add up beforehand the shares that are for some steps only, such as the last."""

    def fits(share: Node | Scatter) -> bool:
        if isinstance(share, Node):
            return True
        first, *others = share.update.where
        is_whole = first.plain_axis == 0 and share.args[0].shape[:1] == like.shape[:1]
        return is_whole and 0 not in axes_used(tuple(others))

    rest = [share for share in shares if not fits(share)]
    return [*filter(fits, shares), *([total(rest, like)] if rest else [])]


def _zeros(like: Node) -> Node:
    return view(constant(0, like.dtype), (), like.shape)
