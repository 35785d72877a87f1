"""Give each column of text its type. A cell that does not fit is an error, never a gap."""

import re
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd

from layerkit.tables import dates
from layerkit.tables.cells import MISSING, MISSING_VALUE, SAMPLE, TEXT, WORDS, kind_of, usual_kind
from layerkit.tables.grid import Grid
from layerkit.tables.numbers import EITHER_WAY, Numbers, are_codes
from layerkit.tables.options import Options, TableError, listed, quoted
from layerkit.tables.schema import Column, Schema, find_column, normal

_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:date|datum|fecha)(?:time)?(?![a-z])|yymm|mmyy|ddyy|дата)|[a-z]Date\b|日[期付]"
)
_KINDS = {"i": "number", "u": "number", "f": "number", "b": "boolean", "M": "date"}
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


class ColumnReader:
    """Reads the named columns of one grid, which share a decimal mark and an order of dates.

    `like` fixes each column's kind, and settles what this file leaves open.
    """

    def __init__(self, grid: Grid, options: Options, like: Schema | None = None) -> None:
        self.grid, self.options, self.like = grid, options, like
        self.notes, self.known = grid.notes, like.columns if like else {}
        self.missing = [str(value) for value in (*options.missing, *(like.missing if like else ()))]
        self.as_text = {find_column(name, grid.cells.columns) for name in options.text}

    def read(self, name: str) -> tuple[pd.Series, Column]:
        known, values = self.known.get(name), self.grid.cells[name]
        kind = _KINDS.get(values.dtype.kind)
        if kind and name not in self.as_text and (not known or known.kind == kind):
            if kind == "date":
                values = pd.to_datetime(values, utc=bool(known and known.in_utc))
                values = values.dt.tz_localize(None).dt.as_unit("us")
            return self._without_markers(name, values), Column(kind)
        values, column = self.parse(name, known)
        if column.kind != "text" and values.hasnans:
            line = values.isna().idxmax()
            cell = quoted(self.grid.cells[name][line])
            raise TableError(
                f"Line {line}: {cell} is not a {column.kind} like the rest of column "
                f"{quoted(name)}{' in training' if known else ''}. Correct it, count it as empty "
                f"with --missing {cell}, or "
                + (f"use --skip-lines {line}." if known else f"use --text {quoted(name)}.")
            )
        if known and values.empty:
            self.notes.append(f"Column {quoted(name)} has no values.")
        return _narrowed(self._without_markers(name, values).reindex(self.grid.cells.index)), column

    def parse(self, name: str, known: Column | None) -> tuple[pd.Series, Column]:
        """The values of the cells that are not missing, with NaN for each that does not fit."""
        cells = self._values(name)
        kind = known.kind if known else self._likely_kind(name, cells)
        if kind == "text":
            return self._labels(name, known)
        notes_before = len(self.notes)
        if kind == "number":
            values, column = self._numbers(name, cells, known)
        elif kind == "date":
            values, column = self._dates(name, cells, known)
        else:
            values, column = cells.str.lower().map(BOOLEANS).astype("boolean"), Column(kind)
        if values.hasnans and not known and self._is_mixed(name, cells, values.notna(), kind):
            del self.notes[notes_before:-1]  # They said how its numbers were read.
            return self._labels(name, None)
        return values, column

    def ambiguity(self, name: str, line: int, problem: str, options: list[str]) -> ValueError:
        cell = f"{quoted(self.grid.cells[name][line])} in column {quoted(name)}"
        return TableError(f"Line {line}: {cell} {problem}. Say which with {' or '.join(options)}.")

    def _values(self, name: str, marks: str = MISSING_VALUE) -> pd.Series:
        cells = self.grid.cells[name].astype(TEXT).fillna("")
        empty = ~cells.str.match("-?[0-9]")  # The longer pattern takes time even to compile.
        empty = cells.str.fullmatch(f"(?i:{marks})") if empty.any() else empty
        empty = empty | cells.isin(self.missing) if self.missing else empty
        return cells[~empty] if empty.any() else cells

    def _likely_kind(self, name: str, cells: pd.Series) -> str:
        if name in self.as_text:
            return "text"
        if cells.empty:
            return "number" if self._values(name, f"{MISSING}|:.*").empty else "text"
        kind = usual_kind(cells.iloc[:: 1 + len(cells) // SAMPLE].tolist())
        if kind == "number" and _DATE_NAME.search(name):
            readings = dates.readings(cells.unique().tolist())
            kind = "number" if np.isnat(list(readings.values())).any() else "date"
        is_text = kind == "number" and (self.grid.is_declared or are_codes(name, cells))
        return "text" if is_text else kind

    def _is_mixed(self, name: str, cells: pd.Series, fits: pd.Series, kind: str) -> bool:
        """Tell codes such as 113803 and PC 17599, or 2 and 3+, from values with a stray word."""
        others = cells[~fits]
        few_levels = cells[fits].nunique() <= 12 and len(others) >= 2 * others.nunique()
        many_others = fits.mean() < 0.9 and others.nunique() > 2
        if kind == "number" and Numbers(others).digits.str.fullmatch(r"\d+[.,]\d+").any():
            return False  # Measurements, with two decimal marks or two units.
        if not (few_levels or many_others or not fits.any()):
            return False
        self.notes.append(
            f"Column {quoted(name)} is text, since not every cell is a {kind}: "
            f"line {others.index[0]} has {quoted(others.iloc[0])}."
        )
        return True

    def _labels(self, name: str, known: Column | None) -> tuple[pd.Series, Column]:
        cells = self.grid.cells[name].astype(TEXT).fillna("")
        missing, column = gaps(cells.unique().tolist(), self.missing, known)
        cells = cells[~cells.isin(missing)]
        if not (known or name in self.as_text) and (changes := aliases(Counter(cells.tolist()))):
            pairs = listed((f"{quoted(old)} as {quoted(new)}" for old, new in changes.items()), 3)
            self.notes.append(f"Column {quoted(name)} reads {pairs}. --text keeps them.")
            cells = cells.replace(changes)
        return pd.Series(cells.to_numpy(object), cells.index), column  # pandas' usual text type.

    def _numbers(
        self, name: str, cells: pd.Series, known: Column | None
    ) -> tuple[pd.Series, Column]:
        typed = np.isin(cells.index, self.grid.typed.get(name, []))
        numbers = Numbers(cells[~typed] if typed.any() else cells)
        mark = self.options.decimal or numbers.own_mark() or self._likely_mark(name, numbers, known)
        if typed.any():  # They say nothing about the mark, and keep their values under either.
            numbers = Numbers(cells.mask(typed, cells.str.replace(".", mark or ".")))
        values, unit = numbers.values(mark or ".")
        if unit == "%" and re.search("[%％]", name):
            unit = ""  # The column is in percent, with or without the sign.
        elif unit == "%":  # A spreadsheet holds 12% as 0.12, so its CSV and xlsx files agree.
            self.notes.append(f"Column {quoted(name)} is read as fractions: 12% is 0.12.")
            values, unit = values / 100, ""
        if known and unit and unit != known.unit:
            raise TableError(
                f"Line {cells.index[0]}: column {quoted(name)} is in {unit}, but in training it "
                f"had {known.unit or 'no unit'}. Convert the numbers and remove the unit."
            )
        if unit:
            self.notes.append(f"Column {quoted(name)} is read as numbers in {unit}.")
        return values, Column("number", unit, decimal=mark)

    def _likely_mark(self, name: str, numbers: Numbers, known: Column | None) -> str | None:
        """The decimal mark of a column that proves none, if it matters."""
        undecided = numbers.digits[numbers.digits.str.fullmatch(EITHER_WAY)]
        if undecided.empty:
            return None
        has_commas, separator = undecided.str.contains(",").any(), self.grid.separator
        marks = self._proven & {".", ","}
        if not marks and known and self.like and self.like.separator == separator:
            marks = set(known.decimal or self.like.decimal or "")
        # Beside 955, a 1,056 may be thousands even where other columns have decimal commas.
        beside_hundreds = has_commas and numbers.digits.str.fullmatch(r"[1-9]\d\d").any()
        if len(marks) == 1 and (separator or has_commas) and not ("," in marks and beside_hundreds):
            return min(marks)
        if not has_commas and separator != ";" and "," not in self._proven:
            if separator != ",":
                self.notes.append(
                    f"In column {quoted(name)}, {undecided.iloc[0]} is read with a decimal point. "
                    "If points separate thousands, pass --decimal ','."
                )
            return "."
        problem = "has either three decimals or a thousands separator"
        raise self.ambiguity(name, undecided.index[0], problem, ["--decimal '.'", "--decimal ','"])

    @cached_property
    def _proven(self) -> set[str]:
        """The decimal marks, and the orders of day and month, that the table's columns prove."""
        proven = set()
        for name in self.grid.cells.select_dtypes(exclude=["number", "datetime", "datetimetz"]):
            cells = self._values(name).drop(self.grid.typed.get(name, []), errors="ignore")
            kind = self._likely_kind(name, cells)
            if kind == "number" and (mark := Numbers(cells).own_mark()):
                proven.add(mark)
            elif kind == "date" and not cells.str.isdigit().all():
                readings = dates.readings(cells.unique().tolist(), self.known.get(name))
                proven.update(readings if len(readings) == 1 else ())
        return proven

    def _dates(self, name: str, cells: pd.Series, known: Column | None) -> tuple[pd.Series, Column]:
        rows, distinct = pd.factorize(cells)  # Most columns repeat their dates.
        found = dates.readings(distinct.tolist(), known, self.options.date_order)
        readings = {order: pd.Series(each[rows], cells.index) for order, each in found.items()}
        first, *others = readings.values()
        order = None if others else min(readings)
        if other := [reading for reading in others if not reading.equals(first)]:
            proven = self._proven & readings.keys()
            order = min(proven) if len(proven) == 1 else known.date_order if known else None
            if order not in readings:
                line = (first.ne(other[0]) & first.notna()).idxmax()
                problem = f"could be {first[line].date()} or {other[0][line].date()}"
                raise self.ambiguity(name, line, problem, [f"--date-order {o}" for o in readings])
            first = readings[order]
        if not known and kind_of(cells.iloc[0]) == "number":
            self.notes.append(
                f"Column {quoted(name)} is read as dates: {cells.iloc[0]} is "
                f"{first.iloc[0].date()}. Rename the column to keep its numbers."
            )
        return first, Column(
            "date", date_order=order, has_points=dates.have_points(distinct.tolist())
        )

    def _without_markers(self, name: str, values: pd.Series) -> pd.Series:
        """Empty the numbers that the user calls missing, and point out one that looks so."""
        if values.dtype.kind not in "iuf":
            return values
        if self.missing:
            values = values.mask(values.isin(pd.to_numeric(self.missing, errors="coerce")))
        lowest = values.min()
        if values.count() and lowest <= -99 and (count := (values == lowest).sum()) > 2:
            rest = values[values > lowest]
            if rest.nunique() > 10 and rest.min() > lowest / 4:
                self.notes.append(
                    f"Column {quoted(name)} has {lowest:g} in {count:,} rows, far below the rest. "
                    f"If that means missing, pass --missing={lowest:g}."
                )
        return values


def gaps(cells: list[str], marks: list[str], known: Column | None) -> tuple[set[str], Column]:
    """Which of a text column's distinct cells are missing. `marks` are more words for that."""
    found = (
        set(filter(re.compile(f"(?i){MISSING}").fullmatch, cells)).difference(WORDS).union(marks)
    )
    codes = (cell in found or re.fullmatch("[A-Z]{2}", cell) for cell in cells)
    column = known or Column("text", na_is_a_code=all(codes))
    return found - {"NA"} if column.na_is_a_code and "NA" not in marks else found, column


def aliases(counts: Counter[str]) -> dict[str, str]:
    """Make Male and male one label. Short codes, such as the genotypes AA and Aa, differ."""
    if len(counts) > min(1000, counts.total() / 2):
        return {}
    usual: dict[str, str] = {}
    are_initials = set(map(str.lower, counts)) in ({"y", "n"}, {"m", "f"}, {"t", "f"})
    return {
        label: spelling
        for label, _ in counts.most_common()
        if (are_initials or len(label) > 2 or label.lower() == "no")
        and label in (label.lower(), label.upper(), label.title(), label.capitalize())
        and (spelling := usual.setdefault(normal(label), label)) != label
    }


def _narrowed(values: pd.Series) -> pd.Series:
    """Use int64 and bool where nothing is missing, as pandas does."""
    if values.dtype == "boolean" and not values.hasnans:
        return values.astype(bool)
    numbers = values.to_numpy()
    is_whole = values.dtype == float and ((numbers % 1 == 0) & (abs(numbers) < 2**53)).all()
    return values.astype(np.int64) if is_whole else values
