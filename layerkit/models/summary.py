"""The table that `model.summary()` prints."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from layerkit.layers import Layer
from layerkit.layers.base.symbolic import Application, only_or_all

if TYPE_CHECKING:
    from layerkit.models.network import Network


def lines(network: Network, expand_nested: bool, show_trainable: bool) -> list[str]:
    """Return the table, line by line."""
    rows = [
        ["Layer (type)", "Output shape", "Params", "Trainable", "Connected to"],
        *_rows(network, expand_nested, ""),
    ]
    columns = [0, 1, 2, 3, 4] if show_trainable else [0, 1, 2, 4]
    widths = {column: max(len(row[column]) for row in rows) for column in columns}
    header, *body = (
        "   ".join(f"{row[c]:{'>' if c == 2 else '<'}{widths[c]}}" for c in columns).rstrip()
        for row in rows
    )
    rule = "-" * (sum(widths.values()) + 3 * (len(columns) - 1))
    total = network.count_params()
    trainable = sum(weight.value.size for weight in network.trainable_weights)
    return [
        f'Model: "{network.name}" ({network.dtype})',
        *(rule, header, rule, *body, rule),
        f"Total params: {total:,}",
        f"Trainable params: {trainable:,}",
        f"Non-trainable params: {total - trainable:,}",
    ]


def _rows(network: Network, expand_nested: bool, indent: str) -> Iterator[list[str]]:
    by_layer: dict[Layer, list[Application]] = {}
    if getattr(network, "_signature", None):
        with suppress(ValueError):  # to build its layers. Its outputs need not suit `predict`.
            network.require_topology()
    for application in network.require_topology().applications if network._is_graph else ():
        by_layer.setdefault(application.layer, []).append(application)
    for layer in network.layers:
        applications = by_layer.get(layer) or [
            layer.output.application for _ in range(network._is_graph)
        ]
        shapes = (
            str(only_or_all([tensor.shape for tensor in application.outputs]))
            for application in applications
        )
        sources = (
            ", ".join(tensor.name for tensor in application.inputs) for application in applications
        )
        title = f"{indent}{layer.name} ({type(layer).__name__})"
        yield [
            title,
            "; ".join(dict.fromkeys(shapes)) or _shape_alone(layer),
            f"{layer.count_params():,}",
            "Y" if layer.trainable_weights else "N" if layer.weights else "-",
            "; ".join(sources),
        ]
        if expand_nested and hasattr(layer, "topology"):
            yield from _rows(layer, expand_nested, indent + "  ")  # type: ignore[arg-type]


def _shape_alone(layer: Any) -> str:
    """For a layer that is in no graph: its output's shape for the input that it was built for."""
    with suppress(ValueError, TypeError, IndexError, AttributeError):
        if layer.built:
            return str(layer.compute_output_shape(layer._input_shape or layer.input_shape))
    return "?"
