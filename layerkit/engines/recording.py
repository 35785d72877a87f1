"""Records a step as a program, or says which part of the model cannot be recorded and why."""

import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from layerkit.core.collector import without_collecting
from layerkit.core.errors import CompileError, users_line
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import COPIER
from layerkit.engines.copies import Copier, innermost_part
from layerkit.engines.guards import Guards
from layerkit.engines.journals import Entries, with_journals
from layerkit.engines.shadows import STATE
from layerkit.program.padding import padded
from layerkit.program.program import Program, UnsupportedError
from layerkit.program.settings import as_inputs, changed_constants
from layerkit.program.sparse import by_rows
from layerkit.program.tracer import Signature, trace, without_marks


@dataclass(eq=False)
class Recording:
    """A program, whose inputs are these parameters and then the batch.

    Attributes:
        is_derived: Whether NumPy runs some of it on stand-ins, which is slow.
        changing: The places of its constants that have been seen to change.
        executables, codes: What the native engine has made of it.
        padded: A longer recording, and this one in its shapes.
    """

    program: Program
    parameters: list[Parameter]
    guards: Guards
    is_derived: bool
    changing: set[int] = field(default_factory=set)
    executables: dict[Hashable, Any] = field(default_factory=dict)
    codes: dict[Hashable, Any] = field(default_factory=dict)
    padded: "tuple[Recording, Recording] | None" = None

    @property
    def rows(self) -> int:
        return self.program.inputs[-1].shape[0]

    @property
    def keeps_state(self) -> bool:
        """Whether each batch changes a parameter."""
        pairs = zip(self.program.inputs[: len(self.parameters)], self.program.updates, strict=False)
        return any(old is not new for old, new in pairs)

    @cached_property
    def general(self) -> tuple[Program, list[Array], Entries]:
        """The program to compile, the arrays that come before the parameters, and its journals."""
        program, settings = as_inputs(self.program, self.changing)
        parameters = dict(zip(self.program.inputs, self.parameters, strict=False))
        program, arrays, entries = with_journals(*by_rows(program), parameters)
        return program, arrays + settings, entries

    def padded_like(
        self, twin: "Recording", shared: dict[Hashable, dict[Hashable, Any]]
    ) -> "Recording":
        """Return this one in a longer one's shapes. Equal programs find their code in `shared`."""
        if self.padded is None or self.padded[0] is not twin:
            batch = len(self.program.inputs) - len(self.parameters)
            try:
                program, lengths = padded(self.program, twin.program, batch, twin.changing)
            except UnsupportedError as error:
                raise CompileError(f"The step cannot be padded: {error}.") from None
            parameters = [*map(Parameter, lengths), *self.parameters]
            self.padded = twin, Recording(program, parameters, self.guards, self.is_derived)
            self.padded[1].executables = shared.setdefault(self.padded[1].general[0].key(), {})
        return self.padded[1]

    def follow(self, old: "Recording") -> None:
        """Take over what still fits from an earlier recording of the same step."""
        self.changing = old.changing | changed_constants(old.program, self.program)
        if self.general[0].key() == old.general[0].key():
            self.executables = old.executables


@without_collecting()
def record(function: Callable[[list[Array]], list[Array]], batch: Signature) -> Recording:
    """Run a step's function once, on copies, for a batch of these shapes and dtypes.

    Raises:
        CompileError: If machine code could not do what the function does. It has the `guards`.
    """
    copier = Copier()
    token = COPIER.set(copier)
    try:
        traced = trace(function, batch)
        updates = [stand_in.node for _, stand_in in copier.parameters.values()]
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))[::-1]
        cause = error.__cause__ or error  # NumPy wraps some errors in its own
        reason: object = (
            cause if isinstance(cause, UnsupportedError) else f"recording it raised {error!r}"
        )
        reason = f"{reason} ({line})" if (line := users_line(frames)) else reason
        raise _refusal(innermost_part(frame for frame, _ in frames), reason, copier) from error
    finally:
        COPIER.reset(token)
    for part in copier.changed_parts():
        raise _refusal(part, STATE, copier)
    inputs = [node for node, _ in copier.parameters.values()]
    program = Program((*inputs, *traced.inputs), (*updates, *traced.updates), traced.results)
    program, is_derived = without_marks(program)
    if any(node.op == "step" for node in program.nodes()):
        raise _refusal(None, "an array leaves the body of a scan other than as its result", copier)
    written = [
        p for p, old, new in zip(copier.parameters, inputs, updates, strict=True) if old != new
    ]
    for array, part in copier.arrays:
        if any(np.may_share_memory(array, parameter.array) for parameter in written):
            reason = "it keeps a weight's array from earlier (read weight.value each time)"
            raise _refusal(part, reason, copier)
    for position, node in enumerate(program.inputs):
        node.detail = position
    return Recording(program, list(copier.parameters), copier.guards, is_derived)


def _refusal(part: Any, reason: object, copier: Copier) -> CompileError:
    name = f" '{part.name}'" if hasattr(part, "name") else ""
    subject = "The model" if part is None else f"{type(part).__name__}{name}"
    error = CompileError(f"{subject} cannot be compiled: {reason}.")
    error.part, error.guards = part, copier.guards
    return error
