"""Give each column of text its type. A cell that does not fit is an error, never a gap."""

import re
from collections import Counter
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from layerkit.tables import dates
from layerkit.tables.cells import MISSING, MISSING_VALUE, TEXT, WORDS, kind_of
from layerkit.tables.numbers import Numbers, are_codes
from layerkit.tables.options import Options, TableError, quoted
from layerkit.tables.schema import Column, Schema, find_column, normal

_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?:date|datum|fecha)(?![a-z]))|[a-z]Date\b|日期")


class ColumnReader:
    """Reads the columns of one table, which share a decimal mark and an order of dates.

    `cells` is indexed by line. `like` fixes each column's kind, and settles what this file leaves
    open. `notes` collects what a user should know.
    """

    def __init__(
        self, cells: pd.DataFrame, options: Options, separator: str | None, like: Schema | None
    ) -> None:
        self.cells, self.options, self.separator, self.like = cells, options, separator, like
        self.notes: list[str] = []
        self.missing = [str(value) for value in (*options.missing, *(like.missing if like else ()))]
        self.as_text = {find_column(name, cells.columns) for name in options.text}
        self.decimal = options.decimal  # Once numbers are read, the mark that they had.

    def read(self, name: str, may_be_numbers: bool = True) -> tuple[pd.Series, Column]:
        known = self.like.columns[name] if self.like else None
        cells = self._values(name)
        kind = known.kind if known else self._likely_kind(name, cells)
        if kind == "number" and not known and not may_be_numbers:
            kind = "text"
        if known and cells.empty:
            self.notes.append(f"Column {quoted(name)} has no values.")
        if kind == "text":
            return self._text(name, known)
        notes_before = len(self.notes)
        if kind == "number":
            values, column = self._numbers(name, cells, known)
        elif kind == "date":
            values, column = self._dates(name, cells, known)
        else:
            values = cells.str.lower().map({"true": True, "false": False}).astype("boolean")
            column = Column("boolean")
        if values.isna().any():
            if not known and self._is_mixed(name, cells, values.notna(), kind):
                del self.notes[notes_before:-1]  # They said how its numbers were read.
                return self._text(name, None)
            line = values.isna().idxmax()
            raise TableError(
                f"Line {line}: {quoted(cells[line])} is not a {kind} like the rest of column "
                f"{quoted(name)}{' in training' if known else ''}. Correct it, count it as empty "
                f"with --missing {quoted(cells[line])}, or "
                + (f"use --skip-lines {line}." if known else f"use --text {quoted(name)}.")
            )
        if kind == "number":
            values = self.without_markers(name, values)
        return _narrowed(values.reindex(self.cells.index)), column

    def _values(self, name: str) -> pd.Series:
        cells = self.cells[name]
        empty = _among(cells, MISSING_VALUE)
        if self.missing:
            empty |= cells.isin(self.missing)
        return cells[~empty] if empty.any() else cells

    def _likely_kind(self, name: str, cells: pd.Series) -> str:
        if name in self.as_text:
            return "text"
        if cells.empty:
            return "number" if _among(self.cells[name], MISSING).all() else "text"
        sample = cells.iloc[:: 1 + len(cells) // 200].tolist()
        # Counted once each as well, so that numbers show among many cells of "unknown".
        for counted in (sample, set(sample)):
            kinds = Counter(map(kind_of, counted))
            kind, count = kinds.most_common(1)[0]
            if kind in ("number", "date", "boolean") and count > kinds.total() / 2:
                return "text" if kind == "number" and are_codes(cells) else kind
        return "text"

    def _is_mixed(self, name: str, cells: pd.Series, fits: pd.Series, kind: str) -> bool:
        """Tell codes such as 113803 and PC 17599, or 2 and 3+, from values with a stray word."""
        others = cells[~fits]
        few_levels = cells[fits].nunique() <= 12 and len(others) >= 2 * others.nunique()
        many_others = fits.mean() < 0.9 and others.nunique() > 2
        if (
            kind == "number"
            and Numbers.from_cells(others).digits.str.fullmatch(r"\d+[.,]\d+").any()
        ):
            return False  # Measurements, with two decimal marks or two units.
        if not (few_levels or many_others or not fits.any()):
            return False
        self.notes.append(
            f"Column {quoted(name)} is text, since not every cell is a {kind}: "
            f"line {others.index[0]} has {quoted(others.iloc[0])}."
        )
        return True

    def _text(self, name: str, known: Column | None) -> tuple[pd.Series, Column]:
        cells = self.cells[name]
        empty = _among(cells, MISSING) | cells.isin(self.missing)
        empty &= ~cells.isin(WORDS)
        among_codes = bool(cells[~empty].str.fullmatch("[A-Z]{2}").all())
        column = known or Column("text", na_is_a_code=among_codes)
        if column.na_is_a_code and "NA" not in self.missing:
            empty &= cells != "NA"
        cells = cells.mask(empty)
        return as_text(cells if known or name in self.as_text else self._one_case(cells)), column

    def _one_case(self, cells: pd.Series) -> pd.Series:
        """Make Male and male one label. Short codes, such as the genotypes AA and Aa, differ."""
        counts = cells.value_counts()
        if len(counts) > min(1000, counts.sum() / 2):
            return cells
        usual: dict[str, str] = {}
        are_initials = set(counts.index.str.lower()) in ({"y", "n"}, {"m", "f"}, {"t", "f"})
        changes = {
            label: spelling
            for label in counts.index
            if (are_initials or len(label) > 2 or label.lower() == "no")
            and label in (label.lower(), label.upper(), label.title(), label.capitalize())
            and (spelling := usual.setdefault(normal(label), label)) != label
        }
        for label, spelling in list(changes.items())[:3]:
            self.notes.append(
                f"In column {quoted(cells.name)}, {quoted(label)} is read as {quoted(spelling)}. "
                f"--text {quoted(cells.name)} keeps every label as it is written."
            )
        return cells.replace(changes) if changes else cells

    def _numbers(
        self, name: str, cells: pd.Series, known: Column | None
    ) -> tuple[pd.Series, Column]:
        numbers = Numbers.from_cells(cells)
        values, unit = numbers.values(self._decimal_mark(name, numbers))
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
        named_as_date = not known and len(values) and _DATE_NAME.search(name)
        if named_as_date and (days := dates.from_numbers(values)) is not None:
            self.notes.append(
                f"Column {quoted(name)} is read as dates: {cells.iloc[0]} is "
                f"{days.iloc[0]:%Y-%m-%d}. Rename the column to keep its numbers."
            )
            return days, Column("date")
        return values, Column("number", unit)

    def _decimal_mark(self, name: str, numbers: Numbers) -> str:
        if self.options.decimal:
            return self.options.decimal
        if mark := numbers.own_mark():
            self.decimal = mark
            return mark
        undecided = numbers.undecided()
        if undecided.empty:
            return "."
        has_commas = undecided.str.contains(",").any()
        if self.separator is None and not has_commas and "," not in self._marks:
            return "."  # A workbook stores its numbers with a point. Only typed text may differ.
        marks = self._marks
        if not marks and self.like and self.like.decimal and self.like.separator == self.separator:
            marks = {self.like.decimal}
        if len(marks) == 1 and (self.separator or has_commas):
            (mark,) = marks
            # Beside 955, a 1,056 may be thousands even where other columns have decimal commas.
            beside_hundreds = numbers.digits.str.fullmatch(r"[1-9]\d\d").any()
            if not (mark == "," and has_commas and beside_hundreds):
                return mark
        if not has_commas and self.separator != ";" and not self._marks:
            if self.separator != ",":
                self.notes.append(
                    f"In column {quoted(name)}, {undecided.iloc[0]} is read with a decimal point. "
                    "If points separate thousands, pass --decimal ','."
                )
            return "."
        raise TableError(
            f"Line {undecided.index[0]}: {quoted(undecided.iloc[0])} in column {quoted(name)} has "
            "either three decimals or a thousands separator. Name the decimal mark with "
            "--decimal '.' or --decimal ','."
        )

    def _columns_of(self, kind: str) -> list[pd.Series]:
        names = [name for name in self.cells if self.cells[name].dtype == TEXT]
        columns = {name: self._values(name) for name in names}
        return [cells for name, cells in columns.items() if self._likely_kind(name, cells) == kind]

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's columns prove."""
        marks = (Numbers.from_cells(cells).own_mark() for cells in self._columns_of("number"))
        return {mark for mark in marks if mark}

    @cached_property
    def _orders(self) -> set[str]:
        """The orders of day and month that the table's columns prove."""
        each = (dates.possible_orders(c, dates.readings(c)) for c in self._columns_of("date"))
        return {orders[0] for orders in each if len(orders) == 1}

    def _dates(self, name: str, cells: pd.Series, known: Column | None) -> tuple[pd.Series, Column]:
        if known and len(cells) and cells.str.fullmatch(r"\d+\.?\d*").all():
            days = dates.from_numbers(cells.astype(float))
            if days is not None:
                return days, known
        readings = dates.readings(cells)
        orders = dates.possible_orders(cells, readings)
        first = readings[orders[0]]
        if not self.options.date_order and all(first.equals(readings[o]) for o in orders):
            return first, Column("date", date_order=orders[0] if len(orders) == 1 else None)
        order = self.options.date_order
        if order is None and len(proven := self._orders.intersection(orders)) == 1:
            order = proven.pop()
        if order is None and known and known.date_order in orders:
            order = known.date_order
        if order is None:
            other = next(readings[o] for o in orders if not first.equals(readings[o]))
            line = (first.ne(other) & first.notna()).idxmax()
            raise TableError(
                f"Line {line}: {quoted(cells[line])} in column {quoted(name)} could be "
                f"{first[line].date()} or {other[line].date()}. Say which with "
                + " or ".join(f"--date-order {order}" for order in orders)
                + "."
            )
        return readings[order], Column("date", date_order=order)

    def without_markers(self, name: str, values: pd.Series) -> pd.Series:
        """Empty the numbers that the user calls missing, and point out one that looks so."""
        if values.dtype.kind not in "iuf":
            return values
        for marker in self.missing:
            with suppress(ValueError):
                values = values.mask(values == float(marker))
        lowest = values.min()
        if values.count() and lowest <= -99 and (count := (values == lowest).sum()) > 2:
            rest = values[values > lowest]
            if rest.nunique() > 10 and rest.min() > lowest / 4:
                self.notes.append(
                    f"Column {quoted(name)} has {lowest:g} in {count:,} rows, far below the rest. "
                    f"If that means missing, pass --missing={lowest:g}."
                )
        return values


def _among(cells: pd.Series, words: set[str]) -> pd.Series:
    """Which cells are one of these words, in any letter case."""
    return cells.str.fullmatch(f"(?i:{'|'.join(map(re.escape, words))})")


def as_text(cells: pd.Series) -> pd.Series:
    """The cells in pandas' usual type for text, with NaN where one is missing."""
    return pd.Series(cells.to_numpy(object, na_value=np.nan), cells.index)


def _narrowed(values: pd.Series) -> pd.Series:
    """Use int64 and bool where nothing is missing, as pandas does."""
    if values.dtype == "boolean" and not values.hasnans:
        return values.astype(bool)
    numbers = values.to_numpy()
    if values.dtype == float and ((numbers == numbers.round()) & (abs(numbers) < 2**53)).all():
        return values.astype(np.int64)
    return values
