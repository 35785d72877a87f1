"""Finds the loops of a program: the nodes that feed, and are fed by, the same `previous` nodes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from layerkit.program.program import Node

Item = TypeVar("Item", bound=Hashable)


def loops_in(nodes: Sequence[Node]) -> dict[Node, Node]:
    """For nodes in order, map each that is in a loop to that loop's first `previous` node."""
    carries = [node for node in nodes if node.later]
    if not carries:
        return {}
    # Sets of carries are bits: those that a node depends on, and those whose next row needs it.
    own = {carry: 1 << number for number, carry in enumerate(carries)}
    above, below = dict.fromkeys(nodes, 0), dict.fromkeys(nodes, 0)
    before = None
    while before != (above, below):
        before = above.copy(), below.copy()
        for node in nodes:
            for source in node.sources:
                above[node] |= above[source] | own.get(source, 0)
        for node in reversed(nodes):
            for source in node.sources:
                below[source] |= below[node] | own.get(node, 0)
    cycles = {node: above[node] & below[node] for node in nodes}
    return {node: carries[(bits & -bits).bit_length() - 1] for node, bits in cycles.items() if bits}


def loops_together(
    items: Sequence[Item],
    needs: Callable[[Item], Iterable[Item]],
    loop_of: Callable[[Item], object],
) -> list[Item]:
    """Reorder as little as it takes for each loop to be unbroken. Items follow what they need."""
    blocks: dict[object, list[Item]] = defaultdict(list)
    key = {item: ("loop", loop) if (loop := loop_of(item)) else item for item in items}
    for item in items:
        blocks[key[item]].append(item)
    done: dict[object, None] = {}
    pending, opened = list(blocks)[::-1], set[object]()
    while pending:
        block = pending[-1]
        needed = dict.fromkeys(key[each] for item in blocks[block] for each in needs(item))
        if missing := [each for each in needed if each not in done and each != block]:
            assert block not in opened, "a loop needs something that needs it"
            opened.add(block)
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return [item for block in done for item in blocks[block]]
