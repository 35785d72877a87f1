"""Charts as SVG and HTML. Their labels are real text, so the browser's fonts draw any script."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from layerkit.cli.tabular.summary import figure
from layerkit.core.parameter import Array

_WIDTH, _HEIGHT = 480, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 456, 12, 312
MOST_POINTS = 2000
MOST_CLASSES = 20


class _Axis:
    """Maps values to pixels, between round numbers."""

    def __init__(self, values: Array, start: int, end: int, least_step: float = 0) -> None:
        low, high = float(values.min()), float(values.max())
        rough = max((high - low) or abs(high) or 1, abs(high) * 1e-9) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = max(least_step, next(power * k for k in (1, 2, 5, 10) if power * k >= rough))
        first = math.floor(low / step)
        self.ticks = [step * i for i in range(first, max(first + 1, math.ceil(high / step)) + 1)]
        self.pixels = start, end

    def __call__(self, value: float) -> str:
        return f"{np.interp(value, (self.ticks[0], self.ticks[-1]), self.pixels):.1f}"

    def label(self, tick: float) -> str:
        return f"{tick:.4g}" if self.ticks[1] - self.ticks[0] >= 1e6 else f"{tick:,.10g}"


def _svg(x: _Axis, y: _Axis, x_name: str, y_name: str, marks: list[str]) -> str:
    parts = []
    for tick in x.ticks:
        parts.append(f'<path class="grid" d="M{x(tick)} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x(tick)}" y="{_BOTTOM + 18}">{x.label(tick)}</text>')
    for tick in y.ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 6}" y="{y(tick)}">{y.label(tick)}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 8}">{escape(x_name)}</text>')
    upright = f"translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    parts.append(f'<text transform="{upright}">{escape(y_name)}</text>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(y_name)} against {escape(x_name)}">{"".join(parts + marks)}</svg>'
    )


def loss_curves(histories: Sequence[Mapping[str, list[float]]]) -> str:
    curves = [(name, h[name]) for h in histories for name in ("loss", "val_loss") if h.get(name)]
    losses = np.concatenate([[0.0], *(values for _, values in curves)])
    x = _Axis(np.array([0, max(len(values) for _, values in curves)]), _LEFT, _RIGHT, least_step=1)
    y = _Axis(losses[np.isfinite(losses)], _BOTTOM, _TOP)
    marks = []
    for name, values in curves:
        points = " ".join(f"{x(epoch)},{y(loss)}" for epoch, loss in enumerate(values, start=1))
        marks.append(f'<polyline class="{name}" points="{points}"/>')
        if name == "val_loss":
            best = int(np.argmin(values))
            marks.append(f'<circle class="kept" cx="{x(best + 1)}" cy="{y(values[best])}" r="4"/>')
    return _svg(x, y, "epoch", "loss", marks)


def predicted_against_actual(actual: Array, predicted: Array, target: str) -> str:
    both = np.concatenate([actual, predicted])
    x, y = _Axis(both, _LEFT, _RIGHT), _Axis(both, _BOTTOM, _TOP)
    shown = np.random.default_rng(0).permutation(len(actual))[:MOST_POINTS]
    marks = [f'<path class="ideal" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"/>']
    radius = 4 if len(shown) < 200 else 2
    marks += [f'<circle cx="{x(actual[i])}" cy="{y(predicted[i])}" r="{radius}"/>' for i in shown]
    return _svg(x, y, f"actual {target}", f"predicted {target}", marks)


def confusion_matrix(actual: Array, predicted: Array, classes: list[str]) -> str:
    """Takes indices into `classes`. The rarest classes, and any unknown one, share a row."""
    sizes = np.bincount(actual[actual >= 0], minlength=len(classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    places = np.full(len(classes) + 1, len(shown))
    places[shown] = range(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (places[actual], places[predicted]), 1)
    names = [escape(classes[index]) for index in shown]
    if counts[-1].any() or counts[:, -1].any():
        names.append("<i>others</i>")
    lines = ["<tr><td></td>" + "".join(f'<th scope="col">{name}</th>' for name in names) + "</tr>"]
    for name, row in zip(names, counts[:, : len(names)], strict=False):
        cells = "".join(
            f'<td style="background:rgb(59 130 246/{0.7 * n / max(row.sum(), 1):.2f})">{n:,}</td>'
            for n in row
        )
        lines.append(f'<tr><th scope="row">{name}</th>{cells}</tr>')
    return f'<div class="scroll"><table class="matrix">{"".join(lines)}</table></div>'


def bars(values: Mapping[str, float]) -> str:
    largest = max(*values.values(), 1e-300)
    lines = (
        f'<tr><th scope="row">{escape(name)}</th><td>{figure(value)}</td>'
        f'<td class="bar"><div style="width:{max(value, 0) / largest:.1%}"></div></td></tr>'
        for name, value in values.items()
    )
    return f'<table class="bars">{"".join(lines)}</table>'
