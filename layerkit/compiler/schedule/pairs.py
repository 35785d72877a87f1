"""Packs the rounded factors of a product in pairs, for processors that multiply two at once.

A term from the first half of a summed axis shares 32 bits with one from the second. So a vector has
as many lanes as ever, and the later stages see an ordinary product with half as many terms.
"""

import math

import numpy as np

from layerkit.program.indexing import Coordinate, identity, picking
from layerkit.program.program import Node, Program, constant, rewrite, view
from layerkit.program.simplify import simplify

LEAST_USES = 8  # of each element, to repay packing it
PAIR = np.dtype(np.uint32)


def in_pairs(program: Program, rows: int) -> Program:
    """`rows` is the size of the batch, whose axis is best left whole for tasks to share."""
    if all(node.op != "bfloat16" for node in program.nodes()):
        return program

    def rule(old: Node, args: list[Node]) -> Node:
        node = old.with_args(args) if args else old
        axis = _axis_to_halve(node, rows)
        if axis is None:
            return node
        factors = tuple(_packed(factor, axis) for factor in args[0].args)
        return node.with_args([Node("pair_product", factors, factors[0].shape, node.dtype)])

    updates = tuple(rewrite(program.updates, rule))
    return simplify(Program(program.inputs, updates))


def _axis_to_halve(node: Node, rows: int) -> int | None:
    if node.op != "reduce" or (node.detail.combine, node.args[0].op) != ("add", "multiply"):
        return None
    factors, shape = node.args[0].args, node.args[0].shape
    for factor in factors:
        if factor.op != "view" or factor.args[0].op != "bfloat16":
            return None
        if math.prod(shape) < LEAST_USES * factor.args[0].size:
            return None

    def suits(axis: int) -> bool:
        moving = [[each for each in factor.detail if each.step(axis)] for factor in factors]
        if not all(len(own) == 1 and own[0].step(axis) > 0 for own in moving):
            return False
        is_alone = all(len(own[0].terms) == 1 and own[0].plain_axis == axis for own in moving)
        return shape[axis] % 2 == 0 or (is_alone and shape[axis] > 8)

    axes = [axis for axis in node.detail.axes if suits(axis)]
    return max(axes, key=lambda axis: (shape[axis] != rows, shape[axis] > 8, axis), default=None)


def _packed(factor: Node, axis: int) -> Node:
    (source,), where = factor.args[0].args, factor.detail
    own = next(own for own, coordinate in enumerate(where) if coordinate.step(axis))
    half, is_odd = divmod(factor.shape[axis], 2)
    shift = half * where[own].step(axis)
    shape = (*source.shape[:own], source.shape[own] - shift, *source.shape[own + 1 :])
    first = identity(len(shape))
    second = (*first[:own], Coordinate(shift, ((own, 1),)), *first[own + 1 :])
    low, high = view(source, first, shape), view(source, second, shape)
    if is_odd:  # the middle term is in both halves
        is_new = view(constant(np.arange(shape[own]) > 0), picking([own]), shape)
        zero = view(constant(0, source.dtype), (), shape)
        high = Node("where", (is_new, high, zero), shape, source.dtype)
    terms = (*factor.shape[:axis], half + is_odd, *factor.shape[axis + 1 :])
    return view(Node("pair", (low, high), shape, PAIR), where, terms)
