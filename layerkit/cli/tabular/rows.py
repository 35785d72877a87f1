"""Which rows are learned from, which are held out, and what the target asks for."""

import numpy as np
import pandas as pd

from layerkit.tables.options import lines, quoted

FEWEST_ROWS = 10
MOST_CLASSES = 1000
MOST_NUMBERED_CLASSES = 10


def with_value(frame: pd.DataFrame, name: str, notes: list[str]) -> pd.DataFrame:
    """Drop the rows that have nothing in this column. A target or a time is never filled in."""
    missing = frame[name].isna()
    if missing.all():
        raise ValueError(f"Column {quoted(name)} is empty.")
    if not missing.any():
        return frame
    dropped = frame.index[missing].tolist()
    count = f"{len(dropped):,} row{'s' * (len(dropped) > 1)}"
    notes.append(f"Dropped {count} with no {quoted(name)} ({lines(dropped)}).")
    return frame[~missing]


def choose_task(target: pd.Series, kind: str, asked: str | None, notes: list[str]) -> str:
    name, distinct = quoted(target.name), target.nunique()
    if len(target) < FEWEST_ROWS:
        raise ValueError(f"Training needs {FEWEST_ROWS} rows with a target, not {len(target)}.")
    if kind == "date":
        raise ValueError(f"The target {name} holds dates. Choose a column of numbers or classes.")
    if distinct == 1:
        raise ValueError(f"The target {name} is {quoted(target.iloc[0])} in every row.")
    if kind == "number" and asked is None:
        few = distinct <= min(MOST_NUMBERED_CLASSES, len(target) / 5) and (target % 1 == 0).all()
        asked = "classification" if few or distinct == 2 else "regression"
        if asked == "classification" and distinct > 2:
            notes.append(
                f"The {distinct} whole numbers in {name} are taken as classes. "
                "If they are amounts, pass --task regression."
            )
    if asked == "regression":
        if kind != "number":
            stray = target[pd.to_numeric(target.astype(str), errors="coerce").isna()]
            example = stray if len(stray) else target
            raise ValueError(
                f"Regression needs numbers, but {name} is {kind}: line {example.index[0]} has "
                f"{quoted(example.iloc[0])}. Correct it, or count it as empty with --missing."
            )
        return asked
    if distinct > min(MOST_CLASSES, len(target) / 2):
        raise ValueError(
            f"The target {name} has {distinct:,} different values in {len(target):,} rows, such as "
            f"{quoted(target.iloc[0])}. That is too many classes: the limit is {MOST_CLASSES:,}, "
            "and one for every two rows."
        )
    return "classification"


def as_labels(target: pd.Series) -> pd.Series:
    """Classes that are the same whether or not their column had gaps: 1 is never 1.0."""
    if target.dtype.kind == "b":
        return target.astype(bool)
    if target.dtype.kind in "iuf":
        whole = target % 1 == 0
        if whole.all():
            return target.astype(np.int64)
        return target.astype(str).str.removesuffix(".0")
    return target.astype(str)


def random_holdout(target: pd.Series, by_class: bool, share: float, seed: int) -> pd.Series:
    """Mark a share of the rows, or of each class. Every class keeps a row for training."""
    shuffled = target.sample(frac=1, random_state=seed)
    groups = shuffled.groupby(shuffled if by_class else np.zeros(len(shuffled)))
    sizes = groups.transform("size")
    held = groups.cumcount() < np.minimum((sizes * share).round(), sizes - 1)
    if not held.any():
        raise ValueError(f"--holdout {share:g} leaves no row to score on. Choose a larger share.")
    return held.reindex(target.index)


def latest_holdout(times: pd.Series, kind: str, share: float) -> pd.Series:
    """Mark the latest rows. Those of one moment stay together, so that none leaks."""
    if kind not in ("date", "number"):
        raise ValueError(
            f"--time needs dates or numbers, but line {times.index[0]} of {quoted(times.name)} has "
            f"{quoted(times.iloc[0])}. Write dates like 2024-01-31."
        )
    counts = times.value_counts().sort_index()
    if len(counts) == 1:
        raise ValueError(f"--time needs several times, but {quoted(times.name)} has only one.")
    later = len(times) - counts.cumsum().iloc[:-1]
    return times > (later - share * len(times)).abs().idxmin()


def count_copies(held: pd.DataFrame, training: pd.DataFrame) -> int:
    """The number of held-out rows that are also among the training rows."""
    ours, theirs = (pd.util.hash_pandas_object(rows, index=False) for rows in (held, training))
    return int(ours.isin(theirs).sum())


def fingerprint(frame: pd.DataFrame) -> str:
    """Recognises a table later, whatever the order of its rows, and holds none of it."""
    return str(pd.util.hash_pandas_object(frame[sorted(frame)], index=False).to_numpy().sum())
