"""One HTML page that needs no other file, no script and no network."""

from argparse import Namespace
from html import escape
from itertools import islice
from typing import Any

import pandas as pd

from layerkit.cli.tabular import charts, scores
from layerkit.cli.tabular.scores import Truth
from layerkit.cli.tabular.summary import Summary
from layerkit.core.parameter import Array
from layerkit.saving.atomic import replacing

_MOST_BARS = 30
_STYLE = """
:root { color-scheme: light dark; --blue: #3b82f6; --orange: #ea7317; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 1.8rem 0 .3rem }
p { margin: .3rem 0 .6rem } .pair { display: flex; flex-wrap: wrap; gap: 0 2rem }
.pair section { flex: 1 1 24rem; min-width: 0 } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid var(--line) }
th[scope=row], .facts td { text-align: left; vertical-align: top }
.facts td, .bars th { overflow-wrap: anywhere }
.matrix td, .matrix th[scope=col] { text-align: center }
.bars { width: 100% } .bars th { font-weight: normal } .bar { width: 50% }
.bar div { height: .9rem; background: var(--blue) }
text { font-size: 12px; fill: currentColor; text-anchor: middle }
text.y { text-anchor: end; dominant-baseline: middle }
.grid { stroke: var(--line) } .ideal { stroke: gray; stroke-dasharray: 5 }
polyline { fill: none; stroke: currentColor; opacity: .75 }
.loss { color: var(--blue) } .val_loss { color: var(--orange) }
circle { fill: var(--blue); opacity: .5 } circle.kept { fill: var(--orange); opacity: 1 }
"""


def page(
    summary: Summary, estimator: Any, rows: pd.DataFrame, truth: Truth, forecast: Array
) -> str:
    title = f"Predicting {escape(summary.target)}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{_scores(summary)}
<div class="pair">
<section>{_predictions(summary, truth, forecast)}</section>
<section>
<h2>Loss curves</h2>
<p>Each network's <b class="loss">training</b> and <b class="val_loss">validation</b> loss, within
the training rows. A dot marks its best epoch.{_trend(estimator)}</p>
{charts.loss_curves(estimator.histories_)}
</section>
</div>
{_importance(estimator, rows, truth)}
{_facts(summary)}
</body>
</html>
"""


def finish(arguments: Namespace, summary: Summary, html: str | None) -> None:
    """Write the page and print the JSON, where each was asked for."""
    if html:
        with replacing(arguments.report) as file:
            file.write(html.encode(errors="replace"))
        summary.report = str(arguments.report)
    if arguments.json:
        summary.print_json()
    elif html:
        print(f"Wrote {summary.report}.")


def _scores(summary: Summary) -> str:
    header, *rows = summary.score_rows()
    lines = ["".join(f'<th scope="col">{name}</th>' for name in header)]
    lines += [f'<th scope="row">{name}</th><td>{"</td><td>".join(row)}</td>' for name, *row in rows]
    return (
        f"<h2>Scores</h2><p>On {escape(summary.scored_on)}. {summary.verdict()}</p>"
        f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'
    )


def _predictions(summary: Summary, truth: Truth, forecast: Array) -> str:
    if truth.classes:
        return (
            "<h2>Confusion matrix</h2><p>A row for each actual class, and a column for each "
            "predicted class. The diagonal counts the right answers.</p>"
        ) + charts.confusion_matrix(truth.values, forecast.argmax(axis=1), truth.classes)
    return (
        f"<h2>Predicted against actual</h2><p>A dot for each scored row, up to "
        f"{charts.MOST_POINTS:,} chosen at random. Exact predictions lie on the dashed line.</p>"
    ) + charts.predicted_against_actual(truth.values, forecast, summary.target)


def _trend(estimator: Any) -> str:
    if not hasattr(estimator, "slopes_") or not estimator.slopes_.any():
        return ""
    return " A straight line nearly explains this target: the networks learn only what it leaves."


def _importance(estimator: Any, rows: pd.DataFrame, truth: Truth) -> str:
    growth = scores.importance(estimator, rows, truth)
    if not growth:
        return f"<p>Importance is measured for up to {scores.MOST_COLUMNS_RANKED:,} columns.</p>"
    cut = f" These are the top {_MOST_BARS} of {len(growth)}." if len(growth) > _MOST_BARS else ""
    return (
        f"<h2>Column importance</h2><p>How much the {'log loss' if truth.classes else 'RMSE'} "
        "grows when one column is shuffled among the scored rows. It shows what the model relies "
        f"on, not what causes the target.{cut}</p>"
    ) + charts.bars(dict(islice(growth.items(), _MOST_BARS)))


def _facts(summary: Summary) -> str:
    lines = (
        f'<tr><th scope="row">{escape(label)}</th><td>{escape(text)}</td></tr>'
        for label, text in summary.facts() + [("Note", note) for note in summary.notes]
    )
    return f'<h2>The data</h2><table class="facts">{"".join(lines)}</table>'
