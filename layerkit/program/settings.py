"""Turns constants that may change into inputs, so that one compilation serves every value."""

from collections.abc import Collection

from layerkit.core.parameter import Array
from layerkit.program.program import Node, Program, contents, rewrite


def changed_constants(old: Program, new: Program) -> set[int]:
    """Return the places of the constants that differ, if the programs are alike apart from them."""
    before, after = old.nodes(), new.nodes()
    if [(n.op, n.shape, n.dtype) for n in before] != [(n.op, n.shape, n.dtype) for n in after]:
        return set()
    pairs = enumerate(zip(before, after, strict=True))
    return {place for place, (a, b) in pairs if a.op == "constant" and a.detail != b.detail}


def as_inputs(step: Program, changing: Collection[int]) -> tuple[Program, list[Array]]:
    """Return the program with new inputs, which come first, and their values.

    They replace the constants at these places, and the numbers in scalar arithmetic, such as a
    schedule's rate. Reading those costs nothing beside the work on arrays.
    """
    nodes = step.nodes()
    scalar = {arg for node in nodes if node.is_elementwise and not node.shape for arg in node.args}
    chosen = [
        node
        for place, node in enumerate(nodes)
        if node.op == "constant"
        and (place in changing or (node in scalar and node.dtype.kind == "f"))
    ]
    settings = {
        node: Node("input", (), node.shape, node.dtype, position)
        for position, node in enumerate(chosen, len(step.inputs))
    }

    def replace(old: Node, args: list[Node]) -> Node:
        return old.with_args(args) if args else settings.get(old, old)

    new, count = rewrite(step.updates + step.results, replace), len(step.inputs)
    added = tuple(settings.values())
    program = Program(added + step.inputs, (*added, *new[:count]), tuple(new[count:]))
    return program, [contents(node).copy() for node in chosen]
