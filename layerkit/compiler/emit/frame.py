"""The one argument of `run`: an array of 64-bit words that says what to do, and on what."""

from enum import IntEnum

from layerkit.compiler.emit.builder import Function, Integer


class Slot(IntEnum):
    # Set by the caller.
    ARENA = 0
    TEAM = 1  # 0 to work alone
    PASSES = 2
    STEPS = 3  # in each pass
    FIRST_ROW = 4
    ROWS_PER_PASS = 5
    THEN = 6  # if not 0, another program's `one_pass`, to call after each pass
    THEN_FRAME = 7
    # Kept by the machine code.
    PASS = 8
    ROW = 9
    AHEAD = 10  # rows from this step to the next one, or 0 in the last
    STEPS_TIMED = 11
    TIME_ALONE = 12
    TIME_WITH_TEAM = 13
    # From here on, the address of each input.
    INPUTS = 16


def read(function: Function, slot: int, type_name: str = "i64") -> str:
    return function.value(f"load {type_name}, ptr {function.offset('%frame', 'i64', int(slot))}")


def write(function: Function, slot: int, value: Integer) -> None:
    function.do(f"store i64 {value}, ptr {function.offset('%frame', 'i64', int(slot))}")
