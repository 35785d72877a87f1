"""Records a step as a program, or says which part of the model cannot be recorded and why."""

import sys
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NoReturn

from layerkit.compiler.program import Node, Program, UnsupportedError
from layerkit.compiler.tracer import Signature, trace
from layerkit.compiler.tracer.stand_in import OBSERVER
from layerkit.errors import CompileError
from layerkit.parameter import Parameter
from layerkit.training.side_effects import SideEffects
from layerkit.training.step import Step


class Recorder:
    """Traces a step as its parts are now. Call it with `LAYER_LOCK` held."""

    def __init__(self, step: Step, parameters: Sequence[Parameter]) -> None:
        self.function, self.unsummed = step.function, step.unsummed
        self.parameters = parameters
        self.parts = list(step.parts())

    def program(self, batch: Signature, known: Program | None = None) -> Program:
        """The step for a batch of these shapes and dtypes. Its first inputs are the parameters.

        If it is still the same as `known`, that very object is returned.
        """
        program = self.trace_once(batch)
        if known and known.key() == program.key():
            return known
        if not self.snapshot.complete and self._trace(batch).key() != program.key():
            self._refuse(
                self._first_to_vary(batch),
                "it computes something else each time, as with random numbers or the clock",
            )
        return program

    def trace_once(self, batch: Signature) -> Program:
        """The same as `program`, without checking that a second trace agrees."""
        for parameter in self.parameters:
            parameter.clear_grad()
        self.snapshot = SideEffects(self.parts)
        return self._trace(batch)

    def require_unchanged(self, batch: Signature, program: Program) -> None:
        """Call this after the program has changed weights. It finds any that became constants."""
        if self.trace_once(batch).key() != program.key():
            self._refuse(
                None,
                "a class of yours reads a weight through get_weights(), numpy() or an array kept "
                "from earlier (read weight.value each time)",
            )

    def _trace(self, batch: Signature) -> Program:
        def with_stand_ins(arrays: list[Any]) -> Sequence[Any]:
            for parameter, array in zip(self.parameters, arrays, strict=False):
                parameter.stand_in = array
            try:
                return self.function(arrays[len(self.parameters) :])
            finally:
                for parameter in self.parameters:
                    parameter.stand_in = None

        try:
            program = trace(
                with_stand_ins, [*((p.shape, p.dtype) for p in self.parameters), *batch]
            )
        except Exception as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            cause = error.__cause__ or error  # NumPy wraps some errors in its own
            is_known = isinstance(cause, UnsupportedError)
            is_ours = frames[-1].f_globals["__name__"].startswith("layerkit.layers")
            if isinstance(cause, ValueError) and is_ours:  # bad input, on any engine
                raise
            reason = str(cause) if is_known else f"tracing it raised {error!r}"
            self._refuse(self._innermost_part(reversed(frames)), reason)
        finally:
            changed = self.snapshot.undo()
        if changed:
            self._refuse(*changed[0])
        return program

    def _innermost_part(self, frames: Iterable[FrameType]) -> object:
        owners = (f.f_locals.get(name) for f in frames for name in f.f_code.co_varnames[:1])
        return next((owner for owner in owners if any(owner is p for p in self.parts)), None)

    def _first_to_vary(self, batch: Signature) -> object:
        makers: dict[Node, object] = {}

        def note_maker(node: Node) -> None:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            makers.setdefault(node, self._innermost_part(frames))

        token = OBSERVER.set(note_maker)
        try:
            first, second = self._trace(batch).nodes(), self._trace(batch).nodes()
        finally:
            OBSERVER.reset(token)
        pairs = enumerate(zip(first, second, strict=False))
        start = next((n for n, (a, b) in pairs if (a.op, a.detail) != (b.op, b.detail)), 0)
        affected = set(first[start : start + 1])
        for node in first[start:]:
            if node in affected or not affected.isdisjoint(node.args):
                if node in makers:
                    return makers[node]
                affected.add(node)
        return None

    @staticmethod
    def _refuse(part: object, reason: str) -> NoReturn:
        name = f" '{part.name}'" if hasattr(part, "name") else ""
        subject = "The model" if part is None else f"{type(part).__name__}{name}"
        error = CompileError(f"{subject} cannot be compiled: {reason}.")
        error.part = part
        raise error
