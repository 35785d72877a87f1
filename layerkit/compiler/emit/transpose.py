"""Copies a buffer into one with another lane axis, a square of registers at a time."""

from layerkit.compiler.emit.arithmetic import Arithmetic, element_type
from layerkit.compiler.emit.builder import Function, Integer
from layerkit.compiler.emit.expressions import Index, Point
from layerkit.compiler.emit.loops import Loops

PARAMETERS = "ptr %from, i64 %from_stride, ptr %to, i64 %to_stride"


def write_transposing_loops(loops: Loops, point: Point) -> None:
    function, kernel, width = loops.function, loops.kernel, loops.vectors.width
    (source,), (destination,), (new, old, _, _) = kernel.reads, kernel.writes, kernel.tiling
    assert new is not None and old is not None
    element, address = element_type(source.buffer.dtype), loops.expressions.address
    for row in function.loop(*loops.ranges[new], width):
        for column in function.loop(*loops.ranges[old], width):
            corner = {**point, new: Index(row), old: Index(column)}
            arguments = ", ".join(
                f"ptr {address(side, corner)}, i64 {side.buffer.layout.strides[axis]}"
                for side, axis in ((source, new), (destination, old))
            )
            if kernel.extents[new] % width == kernel.extents[old] % width == 0:
                function.do(f"call void @transpose.{element}({arguments})")
                continue
            for axis, start in ((new, row), (old, column)):
                left = function.subtract(kernel.extents[axis], start)
                arguments += f", i64 {function.least(left, width)}"
            function.do(f"call void @transpose_edge.{element}({arguments})")


def transpose_function(name: str, width: int) -> str:
    """The parameters and body of the function for a whole square, or for one at an edge."""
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
