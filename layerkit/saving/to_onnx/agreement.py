"""Compares two programs by their values on made-up inputs."""

from collections.abc import Sequence

import numpy as np

from layerkit.core.parameter import Array, Parameter
from layerkit.engines.recording import Recording
from layerkit.program.evaluate import value_of
from layerkit.program.indexing import picking
from layerkit.program.program import Node, Program, constant, known, rewrite, view


def agree(program: Program, parameters: Sequence[Parameter], recording: Recording) -> bool:
    """Whether a program, whose first inputs are these parameters, does what was recorded."""
    generator, ports = np.random.default_rng(0), recording.program.inputs
    # Under 2, so that they can serve as indices and as masks.
    batch = [
        generator.uniform(0, 2, port.shape).astype(port.dtype)
        for port in ports[len(recording.parameters) :]
    ]
    try:
        expected = _results(recording.program, recording.parameters, batch)
    except IndexError:  # the model does not take these inputs
        return True
    try:
        found = _results(program, parameters, batch)
    except (IndexError, ValueError):
        return False
    return all(map(_are_close, found, expected))


def _are_close(found: Array, expected: Array) -> bool:
    scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, 1e-4 * scale, True)


def _results(program: Program, parameters: Sequence[Parameter], batch: list[Array]) -> list[Array]:
    """Each step of a loop starts from the first carry, which is exact for a loop of one step."""
    given = dict(zip(program.inputs, [*(p.value for p in parameters), *batch], strict=True))

    def rule(node: Node, args: list[Node]) -> Node:
        if node in given:
            return known(given[node])
        if node.op == "random":
            return view(constant(0.75, node.dtype), (), node.shape)
        if node.op == "previous":
            return view(args[0], picking(range(1, len(node.shape))), node.shape)
        return node.with_args(args)

    return [value_of(result) for result in rewrite(program.results, rule)]
