"""Pictures of a training run and of a model's graph. These need Matplotlib."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core.errors import import_extra

if TYPE_CHECKING:
    from layerkit.callbacks import History
    from layerkit.graph.topology import Topology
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
    place, routes = _lay_out(model.require_topology())
    width = 2 * max(x for x, _ in place.values()) + 1.2
    height = 1 - min(y for _, y in place.values())
    figure = _figure(2.4 * width, 1.05 * height, to_file)
    figure.set_dpi(dpi)
    axes = figure.add_subplot(xlim=(-width / 2, width / 2), ylim=(0.5 - height, 0.5))
    axes.set_axis_off()
    boxes = {}
    for application, (x, y) in place.items():
        if isinstance(application, tuple):
            continue
        lines = [type(application.layer).__name__, *[application.layer.name] * show_layer_names]
        lines += [str(tensor.shape) for tensor in application.outputs if show_shapes]
        style = {"boxstyle": "round,pad=0.4", "facecolor": "#e8f0fa", "edgecolor": "#456"}
        boxes[application] = axes.text(
            x, y, "\n".join(lines), ha="center", va="center", size=9, bbox=style, parse_math=False
        )
    for route in routes:
        for start, end in itertools.pairwise(route):
            arrow: dict[str, Any] = {
                "arrowstyle": "-|>" if end in boxes else "-",
                "color": "#456",
                "shrinkA": 0,
                "shrinkB": 0,
            }
            for key, stop in ("patchA", start), ("patchB", end):
                arrow[key] = boxes[stop].get_bbox_patch() if stop in boxes else None
            axes.annotate("", place[end], place[start], arrowprops=arrow)
    return _finish(figure, to_file)


def _lay_out(topology: Topology) -> tuple[dict[Any, tuple[float, int]], list[list[Any]]]:
    """Place applications in rows. An edge gets a place of its own in each row that it passes."""
    depth: dict[Any, int] = {tensor.application: 0 for tensor in topology.inputs.tensors}
    routes: list[list[Any]] = []
    for application in topology.applications:
        sources = [tensor.application for tensor in application.inputs]
        depth[application] = 1 + max(depth[source] for source in sources)
        for source in sources:
            bends = {
                (source, application, row): row
                for row in range(depth[source] + 1, depth[application])
            }
            depth |= bends
            routes.append([source, *bends, application])
    above, rows = defaultdict(list), defaultdict(list)
    for start, end in (pair for route in routes for pair in itertools.pairwise(route)):
        above[end].append(start)
    for stop, row in depth.items():
        rows[row].append(stop)
    place: dict[Any, tuple[float, int]] = {}
    for row, stops in sorted(rows.items()):
        stops.sort(key=lambda stop: np.mean([place[start][0] for start in above[stop]] or 0))
        place |= {stop: (index - (len(stops) - 1) / 2, -row) for index, stop in enumerate(stops)}
    return place, routes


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
