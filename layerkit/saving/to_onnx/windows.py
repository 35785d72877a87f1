"""Reductions over a sliding window, as ONNX's convolution and pooling.

A source axis slides when its coordinate is `stride * position + dilation * tap`, and the tap is
reduced while the position is not. Whatever does not fit here is gathered and then reduced.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from layerkit.program.indexing import Coordinate
from layerkit.program.program import Node
from layerkit.saving.to_onnx.graph import Axes, OnnxGraph, Value, merged_length, singly
from layerkit.saving.to_onnx.sizes import any_free
from layerkit.saving.to_onnx.updates import as_padding
from layerkit.saving.to_onnx.views import is_split, view


class Slide(NamedTuple):
    source_axis: int
    position: int
    stride: int
    tap: int
    dilation: int


class Patches(NamedTuple):
    image: Value  # what is slid over, with each spatial axis numbered as its position is
    positions: Axes
    taps: Axes
    attributes: dict[str, Any]


def _slides(node: Node, over: Axes) -> list[Slide]:
    if node.op != "view" or node.dtype != np.float32:  # runtimes convolve in no other dtype
        return []
    uses = [axis for coordinate in node.detail for axis, _ in coordinate.terms]
    slides = []
    for source_axis, (_, terms) in enumerate(node.detail):
        if len(terms) != 2 or any_free(step for _, step in terms):
            continue
        if all(step > 0 and uses.count(axis) == 1 for axis, step in terms):
            position, tap = sorted(terms, key=lambda term: term[0] in over)
            if tap[0] in over and position[0] not in over and not any_free([over[tap[0]]]):
                slides.append(Slide(source_axis, *position, *tap))
    return slides if len(slides) <= 3 else []


def _window(
    graph: OnnxGraph, node: Node, slides: list[Slide], tensors: Mapping[Node, Value], neutral: float
) -> Patches:
    source, where, shape = node.args[0], list(node.detail), list(node.shape)
    is_whole = True
    for source_axis, position, stride, tap, dilation in slides:
        start = where[source_axis].offset
        span = (shape[tap] - 1) * dilation + 1
        extent = (shape[position] - 1) * stride + span
        if start == 0 and (source.shape[source_axis] - span) // stride + 1 == shape[position]:
            extent = source.shape[source_axis]  # what is left over is too short for a position
        is_whole &= extent == source.shape[source_axis]
        where[source_axis], shape[position] = Coordinate(start, ((position, 1),)), extent
    margins = [(0, 0)] * len(slides)
    padding = as_padding(source) if is_whole else None
    if padding and padding.fill == neutral and not any(map(any_free, padding.margins)):
        own = [padding.margins[slide.source_axis] for slide in slides]
        # Runtimes refuse to pool over margins as wide as the window.
        narrow = all(max(ends) < shape[s.tap] for ends, s in zip(own, slides, strict=True))
        if narrow and np.sum(own) == np.sum(padding.margins):
            source, margins = padding.inner, own
            for slide in slides:
                shape[slide.position] = source.shape[slide.source_axis]
    image = view(graph, tensors[source], tuple(where), tuple(shape))
    order = image.axes | {slide.position: shape[slide.position] for slide in slides}
    return Patches(
        Value(graph.grouped(image, singly(order)), image.dtype, order),
        {slide.position: node.shape[slide.position] for slide in slides},
        {slide.tap: node.shape[slide.tap] for slide in slides},
        {
            "kernel_shape": [node.shape[slide.tap] for slide in slides],
            "strides": [slide.stride for slide in slides],
            "dilations": [slide.dilation for slide in slides],
            "pads": [ends[end] for end in (0, 1) for ends in margins],
        },
    )


def _channels_first(graph: OnnxGraph, window: Patches, rows: Axes, channels: Axes) -> str:
    space = [{axis: window.image.axes[axis]} for axis in window.positions]
    return graph.grouped(window.image, [rows, channels, *space])


def convolution(
    graph: OnnxGraph, patches: Node, kernel: Value, over: Axes, tensors: Mapping[Node, Value]
) -> Value | None:
    """The sum of `patches * kernel` over some axes, if that is a convolution."""
    slides = [s for s in _slides(patches, over) if s.position not in kernel.axes]
    if not slides or any_free(kernel.axes.values()):
        return None
    lengths = patches.args[0].shape
    if len(over) == len(slides) and all(
        is_split(patches.detail[s.source_axis], patches.shape, lengths[s.source_axis])
        for s in slides
    ):
        return None  # a matrix product after a reshape
    window = _window(graph, patches, slides, tensors, neutral=0)
    inputs = {axis: length for axis, length in over.items() if axis not in window.taps}
    groups = window.image.only(kernel.axes.keys() - over.keys())
    rows = window.image.without([*window.positions, *inputs, *groups])
    outputs = groups | kernel.without([*over, *groups])
    name = graph.op(
        "Conv",
        _channels_first(graph, window, rows, groups | inputs),
        graph.grouped(kernel, [outputs, inputs, *singly(window.taps)]),
        group=merged_length(groups),
        **window.attributes,
    )
    return graph.ungrouped(name, patches.dtype, [rows, outputs, *singly(window.positions)])


def pooling(
    graph: OnnxGraph, combine: str, patches: Node, over: Axes, tensors: Mapping[Node, Value]
) -> Value | None:
    """The maximum or the sum of `patches` over some axes, if those are a window's taps."""
    slides = _slides(patches, over)
    if not slides or len(slides) != len(over) or combine not in ("maximum", "add"):
        return None
    window = _window(graph, patches, slides, tensors, neutral=0 if combine == "add" else -np.inf)
    others = window.image.without(window.positions)
    rows = {axis: length for axis, length in others.items() if any_free([length])}
    channels = window.image.without([*window.positions, *rows])
    image = _channels_first(graph, window, rows, channels)
    if combine == "maximum":
        name = graph.op("MaxPool", image, **window.attributes)
    else:
        name = graph.op("AveragePool", image, count_include_pad=1, **window.attributes)
        # ONNX Runtime loses a value if it drops a product with 1 and also merges the next one.
        if (count := math.prod(over.values())) > 1:
            name = graph.op("Mul", name, graph.constant(count, patches.dtype))
    return graph.ungrouped(name, patches.dtype, [rows, channels, *singly(window.positions)])
