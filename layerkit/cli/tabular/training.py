"""`layerkit train`."""

import dataclasses
from argparse import Namespace
from typing import Any

import pandas as pd

from layerkit.cli.arguments import reading_options
from layerkit.cli.tabular import report, rows, scores
from layerkit.cli.tabular.scores import Truth
from layerkit.cli.tabular.summary import Summary
from layerkit.estimators import NetClassifier, NetRegressor, TableEncoder
from layerkit.tables import Schema, load_table
from layerkit.tables.options import quoted
from layerkit.tables.schema import find_column, folded

_NETWORK = "hidden_units", "n_networks", "epochs", "batch_size", "learning_rate", "dropout"


def train(arguments: Namespace) -> None:
    frame, schema, summary = _read(arguments)
    target = frame[summary.target]
    if summary.task == "classification":
        target = rows.as_labels(target)
    is_held = _hold_out(arguments, frame, schema, summary)
    features, chosen_roles = _features(arguments, frame, schema)
    training, held = features[~is_held], features[is_held]

    encoder = TableEncoder(chosen_roles).fit(training)
    summary.columns = encoder.column_roles_
    used = scores.used_columns(encoder)
    if not used:
        roles = ", ".join(f"{quoted(name)} is {role}" for name, role in summary.columns.items())
        raise ValueError(f"No column is left to learn from: {roles}. --keep COLUMN keeps one.")
    _note_leaks(arguments, frame[[*used, summary.target]], is_held, summary)
    if summary.task == "classification":
        summary.classes = list(map(str, sorted(target[~is_held].unique())))
    if not arguments.output:
        summary.notes.append("The model will not be saved. -o model.lk saves it.")
    if not arguments.json:
        summary.print_understood()

    settings = {name: vars(arguments)[name] for name in _NETWORK}
    estimator = (NetClassifier if summary.classes else NetRegressor)(
        **{name: value for name, value in settings.items() if value is not None},
        column_roles=chosen_roles,
        random_state=arguments.seed,
        verbose=1,
    ).fit(training, target[~is_held])

    learned, truth = Truth.of(target[~is_held], estimator), Truth.of(target[is_held], estimator)
    forecasts = {
        "network": scores.forecast(estimator, held),
        "linear": scores.linear_forecast(encoder, training, learned, held),
        "constant": truth.repeated(learned.constant()),
    }
    summary.scores = {model: truth.scores(forecast) for model, forecast in forecasts.items()}
    if not arguments.json:
        summary.print_scores()
    page = arguments.report and report.page(summary, estimator, held, truth, forecasts["network"])

    if arguments.output:
        if arguments.refit:
            learned = Truth.of(target, estimator.fit(features, target))
        _save(estimator, arguments, schema, learned, frame)
        summary.model = str(arguments.output)
        if not arguments.json:
            print(f"Saved {summary.model}, trained on {len(learned.values):,} rows.")
    report.finish(arguments, summary, page)


def _read(arguments: Namespace) -> tuple[pd.DataFrame, Schema, Summary]:
    """Return the rows that can be used."""
    if arguments.refit and not arguments.output:
        raise ValueError("--refit changes only the saved model, so it needs -o model.lk.")
    # An ignored column may hold anything, unless it also orders the rows.
    unread = [name for name in arguments.ignore if folded(name) != folded(arguments.time or "")]
    table = load_table(arguments.data, reading_options(arguments, arguments.text + unread))
    frame, schema, summary = table.frame, table.schema, Summary.of(arguments.data, table)
    summary.target = schema.target = target = find_column(arguments.target, frame)
    if any(find_column(name, frame) == target for name in arguments.ignore + arguments.keep):
        raise ValueError(f"{quoted(target)} is the target, so it cannot be ignored or kept.")
    frame = rows.with_value(frame, target, summary.notes)
    if arguments.time:
        frame = rows.with_value(frame, find_column(arguments.time, frame), summary.notes)
    summary.rows["dropped"] = summary.rows["read"] - len(frame)
    kind = schema.columns[target].kind
    summary.task = rows.choose_task(frame[target], kind, arguments.task, summary.notes)
    return frame, schema, summary


def _hold_out(
    arguments: Namespace, frame: pd.DataFrame, schema: Schema, summary: Summary
) -> pd.Series:
    target, by_class = frame[summary.target], summary.task == "classification"
    if arguments.time:
        times = frame[find_column(arguments.time, frame)]
        held = rows.latest_holdout(times, schema.columns[times.name].kind, arguments.holdout)
        since = str(times[held].min()).removesuffix(" 00:00:00")
        summary.scored_on = f"the latest {held.sum():,} rows ({times.name} from {since}), held out"
    else:
        held = rows.random_holdout(target, by_class, arguments.holdout, arguments.seed)
        summary.scored_on = f"{held.sum():,} rows held out at random"
    summary.rows |= {"training": int((~held).sum()), "scored": int(held.sum())}
    if target[~held].nunique() == 1:
        raise ValueError("All training rows have the same target. Choose a smaller --holdout.")
    if by_class and (count := (~target[held].isin(target[~held])).sum()):
        summary.notes.append(f"{count:,} held-out rows have a class that no training row has.")
    return held


def _features(
    arguments: Namespace, frame: pd.DataFrame, schema: Schema
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the other columns, and the roles that the user chose for them."""
    if frame.shape[1] == 1:
        raise ValueError(
            "The table has no column beside the target. If it should, name the --separator."
        )
    chosen = {}
    for name in (find_column(wanted, frame) for wanted in arguments.keep):
        kind = schema.columns[name].kind
        chosen[name] = kind if kind in ("number", "date") else "category"
    chosen |= {find_column(wanted, frame): "left out" for wanted in arguments.ignore}
    features = frame.drop(columns=schema.target)
    # As categories, codes like 01 and 02 cannot be taken for numbers again.
    texts = [name for name in features if schema.columns[name].kind == "text"]
    return features.astype(dict.fromkeys(texts, "category")), chosen


def _note_leaks(
    arguments: Namespace, frame: pd.DataFrame, is_held: pd.Series, summary: Summary
) -> None:
    dates = [name for name, role in summary.columns.items() if role == "date"]
    if dates and not arguments.time:
        summary.notes.append(
            "Rows are held out at random, so the scores do not measure forecasting. "
            f"--time {quoted(dates[0])} holds out the latest."
        )
    copies = rows.count_copies(frame[is_held], frame[~is_held])
    if copies > is_held.sum() / 20:
        summary.notes.append(
            f"{copies:,} held-out rows equal a training row. If they are duplicates, the scores "
            "are too good."
        )


def _save(
    estimator: Any, arguments: Namespace, schema: Schema, learned: Truth, frame: pd.DataFrame
) -> None:
    needed = [*scores.used_columns(estimator.encoder_), str(schema.target)]
    schema = dataclasses.replace(schema, columns={name: schema.columns[name] for name in needed})
    metadata = {
        "schema": dataclasses.asdict(schema),
        "constant": learned.constant(),
        "fingerprint": rows.fingerprint(frame[needed]),
    }
    estimator.set_params(verbose=0).save(arguments.output, metadata)
