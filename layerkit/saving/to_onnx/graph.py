"""An ONNX graph under construction, and the tensors in it."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from layerkit.core.parameter import Array
from layerkit.program.program import DType
from layerkit.saving.to_onnx.sizes import Length, Quotient, Size, any_free, atom

OPSET = 19
LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less some room for the operations

Axes = dict[int, Length]  # the number of an axis in a program's array: its length


class Value(NamedTuple):
    """An array of the program, held with only some of its axes and in any order.

    The array repeats along the axes that are left out. So a transpose or a broadcast costs nothing
    until an operation insists on a layout.
    """

    name: str
    dtype: DType
    axes: Axes

    def only(self, wanted: Iterable[int]) -> Axes:
        chosen = set(wanted)
        return {axis: length for axis, length in self.axes.items() if axis in chosen}

    def without(self, unwanted: Iterable[int]) -> Axes:
        return self.only(self.axes.keys() - set(unwanted))


def singly(axes: Axes) -> list[Axes]:
    """A group for each axis."""
    return [{axis: length} for axis, length in axes.items()]


def merged_length(group: Axes) -> Length:
    return math.prod(group.values())


def joined(groups: Iterable[Axes]) -> Axes:
    return {axis: length for group in groups for axis, length in group.items()}


class Body:
    """A graph inside an operation. It may use whatever was made before it."""

    def __init__(self, new_name: Callable[[str], str]) -> None:
        self._new_name = new_name
        self.inputs: list[Value] = []
        self.outputs: dict[str, Value] = {}
        self.nodes: list[onnx.NodeProto] = []

    def input(self, dtype: DType, axes: Axes) -> Value:
        self.inputs.append(Value(self._new_name(f"row_{len(self.inputs)}"), dtype, axes))
        return self.inputs[-1]

    def output(self, tensor: Value) -> None:
        self.outputs[self._new_name(f"{tensor.name}_out")] = tensor


class OnnxGraph:
    """Collects operations. Those that no output needs are dropped at the end."""

    def __init__(self, inputs: Mapping[str, Value], output_names: Iterable[str]) -> None:
        self.inputs = dict(inputs)
        self._taken = {*inputs, *output_names}
        self._nodes: list[onnx.NodeProto] = []
        self._arrays: dict[str, Array] = {}
        self._known: dict[Hashable, str] = {}

    def _new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def weight(self, name: str, array: Array) -> str:
        name = self._new_name(name)
        self._arrays[name] = array
        return name

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(values, dtype)
        key = (array.shape, array.dtype, array.tobytes())
        if key not in self._known:
            self._known[key] = self.weight(f"constant_{len(self._known)}", array)
        return self._known[key]

    def op(self, kind: str, *inputs: str | Sequence[Length], **attributes: Any) -> str:
        """Add an operation, and return its result's name. Numbers become int64 tensors."""
        names = [item if isinstance(item, str) else self._vector(item) for item in inputs]
        key = (kind, *names, repr(attributes))
        if key not in self._known:
            name = self._known[key] = self._new_name(f"{kind}_{len(self._known)}")
            self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return self._known[key]

    def _vector(self, lengths: Sequence[Length]) -> str:
        if not any_free(lengths):
            return self.constant(lengths)
        parts = [self._computed(n) if isinstance(n, Size) else [n] for n in lengths]
        return self.op("Concat", *parts, axis=0)

    def _computed(self, size: Size) -> str:
        """A vector that holds the size, from the shapes of the inputs."""

        def factor(each: str | Quotient) -> str:
            if isinstance(each, Quotient):
                return self.op("Div", self._computed(each.dividend), [each.divisor])
            places = ((key, *axis) for key, x in self.inputs.items() for axis in x.axes.items())
            key, axis = next((key, axis) for key, axis, n in places if n == atom(each))
            return self.op("Shape", key, start=axis, end=axis + 1)

        products = []
        for factors, count in size.terms:
            scale = [] if count == 1 and factors else [self.constant([count])]
            parts = [*map(factor, factors), *scale]
            products.append(functools.reduce(functools.partial(self.op, "Mul"), parts))
        return functools.reduce(functools.partial(self.op, "Add"), products)

    def scalar(self, length: Length) -> str:
        if isinstance(length, Size):
            return self.op("Squeeze", self._computed(length), [0])
        return self.constant(length)

    def arange(self, length: Length) -> str:
        return self.op("Range", *map(self.scalar, (0, length, 1)))

    def reshape(self, name: str, lengths: Sequence[Length]) -> str:
        if sum(isinstance(n, Size) for n in lengths) == 1:  # runtimes optimise a constant shape
            lengths = [-1 if isinstance(n, Size) else n for n in lengths]
        return self.op("Reshape", name, lengths)

    @contextmanager
    def body(self) -> Iterator[Body]:
        """Have the operations go into a body for a while."""
        body, outside, known = Body(self._new_name), self._nodes, self._known.copy()
        self._nodes = body.nodes
        yield body
        self._nodes = outside
        self._known = known | {k: name for k, name in self._known.items() if name in self._arrays}

    def holding(self, kind: str, inputs: list[str], body: Body, **attributes: Any) -> list[str]:
        """Add an operation that has a result for each output of its body."""
        names = [self._new_name(f"{kind}_{key}") for key in body.outputs]
        graph = helper.make_graph(
            _needed_for(body.outputs, body.nodes)[0],
            f"{names[0]}_body",
            [_declared(tensor.name, tensor) for tensor in body.inputs],
            [_declared(*pair) for pair in body.outputs.items()],
        )
        self._nodes.append(
            helper.make_node(kind, inputs, names, names[0], body=graph, **attributes)
        )
        return names

    def cast(self, tensor: Value, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if tensor.dtype == dtype:
            return tensor
        name = self.op("Cast", tensor.name, to=helper.np_dtype_to_tensor_dtype(dtype))
        return Value(name, dtype, tensor.axes)

    def aligned(self, tensor: Value, order: Axes) -> str:
        """The tensor, ready to be broadcast against one that has these axes."""
        name, own = tensor.name, list(tensor.axes)
        permutation = [own.index(axis) for axis in order if axis in own]
        if permutation != sorted(permutation):
            name = self.op("Transpose", name, perm=permutation)
        present = [axis in own for axis in order]
        trailing = present[present.index(True) :] if own else []
        gaps = [place for place, is_present in enumerate(trailing) if not is_present]
        return self.op("Unsqueeze", name, gaps) if gaps else name

    def grouped(self, tensor: Value, groups: Sequence[Axes]) -> str:
        """The tensor in full, with one axis for each group. An empty group has length 1."""
        order = joined(groups)
        name = self.aligned(tensor, order)
        missing = {axis: length for axis, length in order.items() if axis not in tensor.axes}
        if set(missing.values()) - {1}:
            name = self.op("Expand", name, [missing.get(axis, 1) for axis in order])
        elif next(iter(order), None) in missing:
            return self.reshape(name, list(map(merged_length, groups)))
        if all(len(group) == 1 for group in groups):
            return name
        return self.reshape(name, list(map(merged_length, groups)))

    def ungrouped(self, name: str, dtype: DType, groups: Sequence[Axes]) -> Value:
        """The opposite of `grouped`."""
        axes = joined(groups)
        if any(len(group) != 1 for group in groups):
            name = self.reshape(name, list(axes.values()))
        return Value(name, dtype, axes)

    def finish(self, name: str, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """Return the model that computes these tensors, whose axes must be in order."""
        nodes, needed = _needed_for(outputs, self._nodes)
        arrays = {key: array for key, array in self._arrays.items() if key in needed}
        if (size := sum(array.nbytes for array in arrays.values())) > LARGEST_FILE:
            raise ValueError(f"'{name}' has {size:,} bytes of weights. An ONNX file holds 2 GB.")
        graph = helper.make_graph(
            nodes,
            name,
            [_declared(*pair) for pair in self.inputs.items()],
            [_declared(*pair) for pair in outputs.items()],
            [numpy_helper.from_array(array, key) for key, array in arrays.items()],
        )
        # The oldest file version that has this opset, so that older runtimes can read it.
        return helper.make_model_gen_version(
            graph, producer_name="layerkit", opset_imports=[helper.make_opsetid("", OPSET)]
        )


def _needed_for(
    outputs: Mapping[str, Value], made: Sequence[onnx.NodeProto]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the operations that give these outputs, and the names that they read."""
    needed = {tensor.name for tensor in outputs.values()}
    nodes = [helper.make_node("Identity", [t.name], [key]) for key, t in outputs.items()][::-1]
    for node in reversed(made):
        if not needed.isdisjoint(node.output):
            needed.update(node.input, *(inner.input for a in node.attribute for inner in a.g.node))
            nodes.append(node)
    return nodes[::-1], needed


def _declared(name: str, tensor: Value) -> onnx.ValueInfoProto:
    shape = [str(n) if isinstance(n, Size) else n for n in tensor.axes.values()]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)
