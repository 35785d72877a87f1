"""Runs a NumPy function as machine code, on arrays that betray any access out of bounds."""

import ctypes
import mmap
import sys

import numpy as np

from layerkit.compiler.emit.frame import Slot
from layerkit.compiler.loops import Loop, Port
from layerkit.compiler.runtime.executable import Executable, Frame
from layerkit.compiler.target import current_target
from layerkit.program.program import Program
from layerkit.program.tracer import trace

MARK = 0xA5


class Guarded:
    """A copy with marked bytes before it, and after it a page that crashes whoever touches it."""

    def __init__(self, array):
        size = (array.nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        self.memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        if sys.platform != "win32":
            last_page = ctypes.c_void_p(self.memory.ctypes.data + size)
            assert ctypes.CDLL(None).mprotect(last_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        self.before = self.memory[: size - array.nbytes]
        self.before[:] = MARK
        self.array = self.memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
        self.array[...] = array


def loop_for(function, arrays, many_steps=False):
    """A loop whose inputs are the arrays, and then an output for each of its results."""
    signature = [(array.shape, array.dtype) for array in arrays]
    program = trace(lambda inputs: function(*inputs), signature)
    signature += [(node.shape, node.dtype) for node in program.results]
    outputs = trace(lambda inputs: [], signature).inputs[len(arrays) :]
    whole = Program(program.inputs + outputs, program.updates + program.results)
    return Loop(whole, (Port(),) * len(signature), 1, many_steps)


def run_natively(function, arrays, many_steps=False):
    """Return what the arrays hold after `function(*arrays)`, followed by its results."""
    loop = loop_for(function, arrays, many_steps)
    outputs = [np.zeros(node.shape, node.dtype) for node in loop.program.inputs[len(arrays) :]]
    guarded = [Guarded(array) for array in [*arrays, *outputs]]
    frame = Frame(Executable(loop, current_target()), [each.array for each in guarded])
    arena = Guarded(frame.arena)
    frame.words[Slot.ARENA] = arena.array.ctypes.data
    frame.aim([], steps=1)
    frame.wants_team = frame.threads > 1
    frame.run()
    assert all((each.before == MARK).all() for each in [*guarded, arena])
    return [each.array for each in guarded]
