"""`layerkit evaluate` and `layerkit predict`: a saved model on another file."""

import re
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from layerkit import estimators
from layerkit.cli.arguments import reading_options
from layerkit.cli.tabular import report, rows, scores, spreadsheet
from layerkit.cli.tabular.scores import Truth
from layerkit.cli.tabular.summary import Summary, printable
from layerkit.saving.atomic import replacing
from layerkit.tables import Schema, load_table
from layerkit.tables.options import quoted
from layerkit.tables.schema import normal


def evaluate(arguments: Namespace) -> None:
    estimator, schema = _load(arguments.model)
    table = load_table(arguments.data, reading_options(arguments), like=schema)
    summary = Summary.of(arguments.data, table)
    summary.target, summary.model = str(schema.target), str(arguments.model)
    frame = rows.with_value(table.frame, summary.target, summary.notes)
    if rows.fingerprint(frame) == estimator.metadata_["fingerprint"]:
        summary.notes.append(
            "This is the training table, so these scores are better than new rows will get."
        )
    frame = _known_spellings(frame, estimator, schema, summary.notes)
    summary.rows |= {"dropped": len(table.frame) - len(frame), "scored": len(frame)}
    summary.scored_on, summary.columns = f"{len(frame):,} rows", estimator.column_roles_

    target, summary.task = frame[summary.target], "regression"
    if hasattr(estimator, "classes_"):
        summary.task, summary.classes = "classification", list(map(str, estimator.classes_))
        labels = rows.as_labels(target).astype(str)
        target = _respelled(labels, summary.classes, "count as wrong", summary.notes)
    truth = Truth.of(target, estimator)
    forecast = scores.forecast(estimator, frame)
    summary.scores = {
        "network": truth.scores(forecast),
        "constant": truth.scores(truth.repeated(estimator.metadata_["constant"])),
    }
    if not arguments.json:
        summary.print_understood()
        summary.print_scores()
    page = arguments.report and report.page(summary, estimator, frame, truth, forecast)
    report.finish(arguments, summary, page)


def predict(arguments: Namespace) -> None:
    estimator, schema = _load(arguments.model)
    del schema.columns[str(schema.target)]
    table = load_table(arguments.data, reading_options(arguments), like=schema)
    frame = _known_spellings(table.frame, estimator, schema, table.notes)
    forecast = scores.forecast(estimator, frame)
    results = {f"predicted {schema.target}": forecast}
    if hasattr(estimator, "classes_"):
        results = {f"predicted {schema.target}": estimator.classes_[forecast.argmax(axis=1)]}
        for label, probabilities in zip(estimator.classes_, forecast.T, strict=True):
            results[f"probability of {label}"] = probabilities.round(6)
    output = pd.DataFrame(results, table.cells.index)
    while output.columns.isin(table.cells.columns).any():
        output = output.add_suffix(" (new)")
    output = pd.concat([table.cells, output], axis="columns")

    for line in (f"Rows: {len(output):,}, from {arguments.data} ({table.source}).", *table.notes):
        print(printable(line), file=sys.stderr)
    if arguments.output:
        with replacing(arguments.output) as file:
            spreadsheet.write_csv(output, file, for_excel=True)
    else:
        spreadsheet.write_csv(output, sys.stdout.buffer, for_excel=False)


def _load(path: Path) -> tuple[Any, Schema]:
    estimator = estimators.load(path)
    try:
        return estimator, Schema.from_dict(estimator.metadata_["schema"])
    except (KeyError, TypeError):
        raise ValueError(
            f"{path} does not come from `layerkit train`, so it does not say how to read a table. "
            "Use it in Python, with layerkit.estimators.load."
        ) from None


def _known_spellings(
    frame: pd.DataFrame, estimator: Any, schema: Schema, notes: list[str]
) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, labels in estimator.encoder_.labels_.items():
        if schema.columns[name].kind == "text":
            fate = "were rare or absent in training"
            frame[name] = _respelled(frame[name], labels, fate, notes)
    return frame


def _respelled(cells: pd.Series, known: list[str], fate: str, notes: list[str]) -> pd.Series:
    """Spell labels as training did: a spreadsheet turns 007 into 7, and people type MALE."""
    spellings = Counter(map(_essence, known))
    usual = {_essence(label): label for label in known if spellings[_essence(label)] == 1}
    cells = cells.map({text: usual.get(_essence(text), text) for text in cells.dropna().unique()})
    if len(new := cells[cells.notna() & ~cells.isin(known)]):
        notes.append(
            f"In column {quoted(cells.name)}, {len(new):,} of the rows have labels that {fate}, "
            f"such as {quoted(new.iloc[0])} on line {new.index[0]}."
        )
    return cells


def _essence(label: str) -> str:
    return re.sub(r"^0*(\d+)(?:\.0)?$", r"\1", normal(label).removesuffix("."))
