"""Transposes a square of elements in registers. Every transposing kernel calls this code."""

from collections.abc import Sequence

from layerkit.compiler.emit.arithmetic import Arithmetic
from layerkit.compiler.emit.builder import Function, Integer

PARAMETERS = "ptr %from, i64 %from_stride, ptr %to, i64 %to_stride"


def transpose_call(
    element: str, source: tuple[str, int], to: tuple[str, int], sizes: Sequence[Integer] | None
) -> str:
    """The call for a whole square, or for the source's first `sizes` rows and columns."""
    arguments = "ptr {}, i64 {}, ptr {}, i64 {}".format(*source, *to)
    if sizes is None:
        return f"call void @transpose.{element}({arguments})"
    return f"call void @transpose_edge.{element}({arguments}, i64 {sizes[0]}, i64 {sizes[1]})"


def transpose_function(name: str, width: int) -> str:
    """The parameters and body of the function that `transpose_call` calls by this name."""
    variant, element = name.split(".")
    is_edge = variant == "transpose_edge"
    function = Function()
    arithmetic = Arithmetic(function, width)
    vector = arithmetic.of(element)

    def line(side: str, number: Integer) -> str:
        return function.offset(
            f"%{side}", element, function.value(f"mul i64 {number}, %{side}_stride")
        )

    def mask(count: str) -> str:
        lanes = ", ".join(f"i32 {lane}" for lane in range(width))
        limit = arithmetic.spread("i32", function.value(f"trunc i64 {count} to i32"))
        inside = function.value(f"icmp ult {arithmetic.of('i32')} <{lanes}>, {limit}")
        return f"{arithmetic.of('i1')} {inside}"

    rows = []
    for number in range(width):
        if is_edge:
            place = line("from", function.least(number, function.add("%rows", -1)))
            masking = f"{mask('%columns')}, {vector} zeroinitializer"
            read = f"call {vector} @llvm.masked.load(ptr {place}, {masking})"
        else:
            read = f"load {vector}, ptr {line('from', number)}, align 1"
        rows.append(function.fresh(read))
    for size in (1 << bit for bit in range(width.bit_length() - 1)):
        for n in (n for n in range(width) if not n & size):
            rows[n], rows[n + size] = arithmetic.exchange(vector, rows[n], rows[n + size], size)
    # At an edge, surplus lines go to the last real one, which is written after them.
    for number in reversed(range(width)):
        if is_edge:
            place = line("to", function.least(number, function.add("%columns", -1)))
            arguments = f"{vector} {rows[number]}, ptr {place}, {mask('%rows')}"
            function.do(f"call void @llvm.masked.store({arguments})")
        else:
            function.do(f"store {vector} {rows[number]}, ptr {line('to', number)}, align 1")
    return f"({PARAMETERS}{', i64 %rows, i64 %columns' * is_edge}) #0 {function.text()}"
