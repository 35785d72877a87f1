"""Pictures of a training run and of a model's graph. These need Matplotlib."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.errors import import_extra

if TYPE_CHECKING:
    from layerkit.callbacks import History
    from layerkit.layers.symbolic import Node
    from layerkit.models import Model

Destination = str | os.PathLike[str] | None


def plot_history(history: History, path: Destination = None) -> Any:
    """Draw one panel for each logged quantity, with its validation curve beside it."""
    logs = history.history
    names = [name for name in logs if not (name.startswith("val_") and name[4:] in logs)]
    if not names:
        raise ValueError("The history is empty: no epoch has finished.")
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = _figure(4.8 * columns, 3.6 * rows, path)
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, index)
        curves = {"training": name} | (
            {"validation": f"val_{name}"} if f"val_{name}" in logs else {}
        )
        for label, key in curves.items():
            marker = "." if len(logs[key]) <= 30 else ""
            axes.plot(np.add(history.logged_at[key], 1), logs[key], marker=marker, label=label)
        if name.endswith("loss") and 0 < 50 * min(logs[name]) < max(logs[name]):
            axes.set_yscale("log")
        axes.set_xlabel("epoch")
        axes.set_ylabel(name, parse_math=False)
        axes.locator_params(axis="x", integer=True, nbins=6)
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
    return _finish(figure, path)


def plot_model(
    model: Model,
    to_file: Destination = "model.png",
    show_shapes: bool = False,
    *,
    show_layer_names: bool = True,
    dpi: int = 150,
) -> Any:
    """Draw a box for each application of a layer, from the inputs down, and return the figure."""
    topology = model.require_topology()
    depth: dict[Node, int] = {tensor.node: 0 for tensor in topology.inputs.tensors}
    for node in topology.nodes:
        depth[node] = 1 + max(depth[tensor.node] for tensor in node.inputs)
    levels: defaultdict[int, list[Node]] = defaultdict(list)
    for node, level in depth.items():
        levels[level].append(node)
    place = {
        node: (index - (len(nodes) - 1) / 2, -level)
        for level, nodes in levels.items()
        for index, node in enumerate(nodes)
    }
    width = max(map(len, levels.values())) + 0.6
    figure = _figure(2.4 * width, 1.05 * len(levels), to_file)
    figure.set_dpi(dpi)
    axes = figure.add_subplot(xlim=(-width / 2, width / 2), ylim=(0.5 - len(levels), 0.5))
    axes.set_axis_off()
    boxes = {}
    for node, (x, y) in place.items():
        lines = [type(node.layer).__name__, *[node.layer.name] * show_layer_names]
        lines += [str(tensor.shape) for tensor in node.outputs if show_shapes]
        style = {"boxstyle": "round,pad=0.4", "facecolor": "#e8f0fa", "edgecolor": "#456"}
        boxes[node] = axes.text(
            x, y, "\n".join(lines), ha="center", va="center", size=9, bbox=style, parse_math=False
        )
    for node in topology.nodes:
        for source in (tensor.node for tensor in node.inputs):
            bend = 0.0 if depth[node] - depth[source] == 1 else -0.6  # around the boxes between
            arrow = {"arrowstyle": "-|>", "color": "#456", "connectionstyle": f"arc3,rad={bend}"}
            ends = {
                "patchA": boxes[source].get_bbox_patch(),
                "patchB": boxes[node].get_bbox_patch(),
            }
            axes.annotate("", place[node], place[source], arrowprops=arrow | ends)
    return _finish(figure, to_file)


def _figure(width: float, height: float, path: Destination) -> Any:
    # A figure for a file stays out of pyplot, which would keep it alive and may need a display.
    if path is None:
        make = import_extra("matplotlib.pyplot", "plot").figure
    else:
        make = import_extra("matplotlib.figure", "plot").Figure
    return make(figsize=(width, height), layout="constrained", dpi=120)


def _finish(figure: Any, path: Destination) -> Any:
    if path is not None:
        figure.savefig(path, dpi=figure.dpi)
    return figure
