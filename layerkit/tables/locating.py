"""Find the table in a grid: titles above it, its header, its rows, and notes below it."""

import re
from collections import Counter
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from layerkit.tables.cells import kind_of
from layerkit.tables.grid import Grid, usual_width
from layerkit.tables.options import TableError, lines, quoted
from layerkit.tables.schema import Schema, folded
from layerkit.tables.totals import Totals

_EDGE = 300  # Titles and notes are looked for in this many rows at each end.
_YEAR = re.compile(r"(19|20)\d\d")
_COMMENT = re.compile(r"#(?: |#|$)|//|%|```|sep=")
_NOTE = re.compile(
    r"(?i)\*|©|\(?\d+ (?:rows?|records?)\b|(?:notes?|(?:data )?sources?|quelle)\s*\d*\s*[:.]"
    r"|(?:注|备注|说明|\w{0,2}来源)\d*[:：]|-{3}|={3}"
)


class Row:
    def __init__(self, line: int, width: int, cells: list[str]) -> None:
        self.line, self.width, self.cells = line, width, cells
        self.filled = [cell for cell in self.cells if cell] or [""]
        self.kinds = [kind_of(cell) for cell in self.cells]
        self.is_rule = not "".join(self.cells).strip("-=+:")


def _share_a_cell(row: Row, other: Row) -> bool:
    return any(ours and ours == theirs for ours, theirs in zip(row.cells, other.cells, strict=True))


def _names_the_index(row: Row, levels: list[Row]) -> bool:
    """Under the levels of a header, pandas names the first columns and leaves the rest empty."""
    count = len(row.filled)
    if len(levels) < 2 or count == row.width or row.kinds[:count] != ["text"] * count:
        return False
    top, last = levels[0].cells, levels[-1].cells
    return sum(map(bool, last[:count])) <= 1 and bool(last[0] or not top[0])


def _joined(levels: list[list[str]], index_names: list[str]) -> list[str] | None:
    """One name a column from a header's rows, or None if they may be groups, units or data."""
    first = len(index_names)
    top, last = (list(filter(None, level[first:])) for level in (levels[0], levels[-1]))
    is_one_ticker = not levels[-1][0] and len(last) > len(set(last)) == 1
    is_merged = "" in levels[0][1:] and len(set(last)) < len(last)
    if not (index_names or len(set(top)) < len(top) or is_merged or is_one_ticker):
        return None
    tells_apart = [row is levels[0] or len(set(row[first:]) - {""}) > 1 for row in levels]
    names, spanning = [], [""] * len(levels)
    for column in zip(*levels, strict=True):
        # A merged cell reaches to the right, over the columns that have a name under it.
        spanning = [cell or left for cell, left in zip(column, spanning, strict=True)]
        parts = compress(spanning if column[-1] else column, tells_apart)
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
    return index_names + names[first:]


class Locator:
    """Judges a row by whether it has numbers and dates where the other rows have them."""

    def __init__(self, grid: Grid, header: bool | None, like: Schema | None) -> None:
        self.grid, self.header, self.like = grid, header, like
        self.width = usual_width(grid.widths)
        # Wide tables have short titles, and each of their rows takes long to judge.
        self.edge = _EDGE if self.width < 100 else _EDGE // 10
        self.head = self._rows(0, self.edge)
        regular = [row for row in self.head if row.width == self.width] or self.head
        self.fullest = max(len(row.filled) for row in regular)
        self.top = next(i for i, row in enumerate(self.head) if self._is_full(row, regular))
        self.sample = [row for row in self.head[self.top + 1 :] if row.width == self.width]
        self.kinds = self._kinds_of_columns()

    def locate(self) -> tuple[list[str] | None, pd.DataFrame]:
        """Return the header's cells, if there is a header, and the data rows."""
        header, start = self._join_header() or self._find_start()
        end = self._find_end(start)
        body = self.grid.cells.iloc[start:end]
        self._check_widths(header, body, np.array(self.grid.widths[start:end]))
        if totals := body.index[Totals(body).find(is_strict=self.header is None)].tolist():
            self.grid.notes.append(f"Left out {lines(totals)}: totals or averages of other rows.")
            body = body.drop(index=totals)
        return header.cells if header else None, body.iloc[:, : self.width]

    def _rows(self, start: int, end: int) -> list[Row]:
        cells, widths = self.grid.cells.iloc[start:end], self.grid.widths[start:end]
        return list(map(Row, cells.index.tolist(), widths, cells.to_numpy().tolist()))

    def _is_full(self, row: Row, regular: list[Row]) -> bool:
        if _COMMENT.match(row.filled[0]) and row.width != self.width:
            return False
        if row.width != self.width and len(row.filled) < self.fullest:
            return row is regular[0]
        return len(row.filled) > self.fullest / 2 or (self.fullest == 2 and not row.cells[0])

    def _kinds_of_columns(self) -> dict[int, str]:
        """The kind of each column that holds values, as opposed to text."""
        kinds = {}
        for index, column in enumerate(zip(*(row.kinds for row in self.sample), strict=True)):
            counts = Counter(kind for kind in column if kind != "missing")
            for kind, count in counts.most_common():
                strays = counts.total() - count
                if kind != "text" and strays <= min(count, 3 + count / 10):
                    kinds[index] = kind
                    break
        return kinds

    def _compare(self, row: Row) -> tuple[list[int], list[int]]:
        """The columns of values in which a row has such a value, and those where it has another."""
        present = [index for index in self.kinds if row.kinds[index] != "missing"]
        fits = [index for index in present if row.kinds[index] == self.kinds[index]]
        return fits, [index for index in present if row.kinds[index] != self.kinds[index]]

    def _join_header(self) -> tuple[Row, int] | None:
        """A header of several rows, and the start of the data. Merged upper rows are sparse."""
        for at in range(max(0, self.top - 2), self.top + 1) if self.header is None else ():
            levels: list[Row] = []
            for row, below in pairwise(self.head[at : at + 6]):
                index = row.filled if _names_the_index(row, levels) else []
                if index or not self._is_level(row, levels, below):
                    break
                levels.append(row)
            names = len(levels) > 1 and _joined([row.cells for row in levels], index)
            if names and (not self.like or self._are_known(names)):
                self._leave_out(self.head[:at], "above the header")
                self._leave_out(levels[1:], "as part of the header")
                return Row(levels[0].line, self.width, names), at + len(levels) + bool(index)
        return None

    def _is_level(self, row: Row, levels: list[Row], below: Row) -> bool:
        """Whether a row labels the values. Numbers do so only for columns that are still alike."""
        fits, misfits = self._compare(row)
        if row.width != self.width or (levels and row.line > levels[-1].line + 1):
            return False
        are_years = all(_YEAR.fullmatch(row.cells[index]) for index in fits)
        if not (fits and levels):
            return bool(fits or misfits) and are_years and any(row.cells[1:])
        columns = {tuple(level.cells[index] for level in levels) for index in fits}
        are_alike = len(columns) < len(fits) or not all(map(any, columns))
        return are_alike and (are_years or _names_the_index(below, [*levels, row]))

    def _find_start(self) -> tuple[Row | None, int]:
        rows = self.head if self.like and self.header is not False else []
        at = next((at for at, row in enumerate(rows) if self._are_known(row.cells)), None)
        if at is None:
            at = self.top
            if self.header is None:
                at = self._last_heading(at)
            if self._follows_a_sparse_header(at):
                at -= 1
            elif not (self._is_header(self.head[at]) if self.header is None else self.header):
                return None, self._start_without_header()
        self._leave_out(self.head[:at], "above the header")
        # A rule under the header, or a row of units in which no column has one.
        rule = [row for row in self.head[at + 1 : at + 2] if row.is_rule]
        self._leave_out(rule, "under the header")
        return self.head[at], at + 1 + len(rule)

    def _follows_a_sparse_header(self, at: int) -> bool:
        """A header that leaves half of its columns unnamed does not count as a full row."""
        if at == 0 or self.header is False:
            return False
        above, row = self.head[at - 1 : at + 1]
        if above.width != self.width or above.line + 1 < row.line or len(above.filled) < 2:
            return False
        (fits, misfits), (values, words) = self._compare(above), self._compare(row)
        return bool(misfits and values and not (fits or words or self._is_header(row)))

    def _are_known(self, names: list[str]) -> bool:
        known = set(map(folded, self.like.columns if self.like else ()))
        return len(known.intersection(map(folded, names))) > len(known) / 2

    def _last_heading(self, at: int) -> int:
        """Pass over details such as `Author,Ann`, which can be as wide as a narrow table."""
        after_data = False
        for index in range(at + 1, len(self.head) - 1):
            above, row = self.head[index - 1], self.head[index]
            fits, misfits = self._compare(above)
            after_data |= bool(fits and not misfits and len(above.filled) >= min(3, self.fullest))
            fits, misfits = self._compare(row)
            if fits or not misfits or row.is_rule:
                continue
            apart = row.line > above.line + 1 or _COMMENT.match(above.filled[0])
            # In a header of merged cells, a name spans either both rows or several columns.
            is_grouped = _share_a_cell(above, row) and len(above.filled) < len(row.filled)
            if after_data:
                is_followed = self._compare(self.head[index + 1])[0]
                is_all_words = len(misfits) == len(self.kinds) and len(row.filled) > 1
                if apart and is_followed and is_all_words:
                    raise TableError(
                        f"Line {row.line} looks like a header, but there is data above it. Keep "
                        "one table in the file, or leave out lines with --skip-lines. If line "
                        f"{row.line} is data, pass --header yes or --header no."
                    )
            elif (apart or is_grouped) and len(misfits) > len(self.kinds) / 2:
                at = index
            elif index == at + 1:
                raise TableError(
                    f"Lines {above.line} and {row.line} both have words where the other rows have "
                    f"values ({quoted(row.cells[misfits[0]])}). Keep one header: pass "
                    f"--skip-lines {row.line} for a row of units, or --skip-lines {above.line} for "
                    f"a row of groups. If line {row.line} is data, pass --header yes."
                )
        return at

    def _is_header(self, row: Row) -> bool:
        fits, misfits = self._compare(row)
        if not fits and not misfits:
            if self.sample and not self.kinds and not self.like and "date" in row.kinds:
                raise self._header_or_data(row)
            if any(kind != "text" for kind, cell in zip(row.kinds, row.cells, strict=True) if cell):
                return False
            if self.like or self.kinds:
                return False  # Known names would have been found, and values have names too.
            # Only text to go by: a category comes up again in its column, and a name does not.
            below = {cell for other in self.sample for cell in enumerate(other.cells) if cell[1]}
            return len(below.intersection(enumerate(row.cells))) < len(row.filled) / 2
        if len(misfits) > len(fits) or self._numbers_are_names(row, fits, bool(misfits)):
            return True
        if len(fits) >= 3 * len(misfits):
            return False
        raise self._header_or_data(row)

    def _numbers_are_names(self, row: Row, fits: list[int], beside_words: bool) -> bool:
        """Whether a row's numbers label their columns: years, wavelengths, or 0 1 2 3."""
        labels = [row.cells[index] for index in fits]
        steps = np.diff(pd.to_numeric(labels, errors="coerce"))
        in_order = bool((steps > 0).all() or (steps < 0).all())
        below = [other.cells[index] for other in self.sample for index in fits]
        years_below = sum(bool(_YEAR.fullmatch(cell)) for cell in below)
        if all(map(_YEAR.fullmatch, labels)) and in_order and years_below < len(below) / 2:
            looks_deliberate = len(fits) > 1 and (len(fits) > 3 or len(set(steps)) == 1)
            if beside_words or (looks_deliberate and abs(steps).min() <= 10):
                return True
            raise self._header_or_data(row)
        if len(fits) >= 3 and beside_words:
            return in_order and (len(fits) >= 10 or bool(np.allclose(steps, steps[0])))
        if len(fits) >= 2 and row.filled == [str(i) for i in range(len(row.filled))]:
            if all(cell.isdecimal() and int(cell) < 2 * len(row.filled) for cell in below):
                raise self._header_or_data(row)
            return True
        if len(fits) >= 3 and (steps == 1).all() and sum("." in c for c in below) > len(below) / 2:
            raise self._header_or_data(row)
        return False

    def _header_or_data(self, row: Row) -> TableError:
        return TableError(
            f"Line {row.line} ({quoted(', '.join(row.filled))}) could be the header or a row of "
            f"data. Say which with --header yes or --header no, or use --skip-lines {row.line}."
        )

    def _start_without_header(self) -> int:
        start = 0
        while start < self.top:
            row = self.head[start]
            apart = (row.width == 1 < self.width - 1) or self.head[start + 1].line > row.line + 1
            if not (apart or _COMMENT.match(row.filled[0])) or not self._is_note(row, apart):
                break
            start += 1
        self._leave_out(self.head[:start], "above the data")
        return start

    def _find_end(self, start: int) -> int:
        first = max(start, len(self.grid.cells) - self.edge)
        tail = self._rows(first, len(self.grid.cells))
        end = len(tail)
        while end > 1 and self._is_note(tail[end - 1], set_apart=True):
            end -= 1
        # Of those that could be notes, the first is one beyond doubt or comes after a gap.
        is_dense = all(len(row.filled) > 1 for row in tail[:end])
        while end < len(tail):
            row = tail[end]
            after_gap = row.line > tail[end - 1].line + 1
            if self._is_note(row, after_gap and (is_dense or row.width != self.width)):
                break
            end += 1
        self._leave_out(tail[end:], "below the data")
        return first + end

    def _is_note(self, row: Row, set_apart: bool) -> bool:
        """Whether a row is no data. One that may be data counts only if it stands apart."""
        text = row.filled[0]
        if text.startswith("```"):
            return True
        if self.fullest == 1 or kind_of(text) != "text":
            return False
        index, (fits, _) = row.cells.index(text), self._compare(row)
        is_ragged = row.width != self.width
        if not is_ragged and (fits or len(row.filled) > min(2, self.fullest - 1)):
            return False
        if _COMMENT.match(text) or _NOTE.match(text):
            return True
        others = [other.cells[index] for other in self.sample if len(other.filled) > 2]
        others = others or [other.cells[index] for other in self.sample if other is not row]
        fuller = (other for other in self.sample if len(other.filled) > len(row.filled))
        has_a_category = not is_ragged and any(_share_a_cell(row, other) for other in fuller)
        if fits or text in others or has_a_category:
            return False
        is_prose = len(text) > max(20, 2 * max(map(len, others), default=len(text)))
        if is_prose or (index in self.kinds and len(row.filled) == 1):
            return True
        # Such as `Exported,2024-01-31`.
        return set_apart and (len(row.filled) == 1 or (is_ragged and len(row.filled) == 2))

    def _leave_out(self, rows: list[Row], where: str) -> None:
        for row in rows[:5]:
            text = quoted(" ".join(row.filled))
            self.grid.notes.append(f"Left out line {row.line}, {where}: {text}")
        if rows[5:]:
            self.grid.notes.append(f"Left out lines {rows[5].line} to {rows[-1].line}, {where}.")

    def _check_widths(self, header: Row | None, body: pd.DataFrame, widths: np.ndarray) -> None:
        """Rows may differ only in empty fields at their ends, under no column."""
        least = self.width
        if header:
            named = max(index for index, cell in enumerate(header.cells) if cell) + 1
            if named > self.width or (widths == header.width).sum() >= len(widths) / 2:
                self.width = header.width
            least = self.width
            while least > named and (body.iloc[:, least - 1] == "").all():
                least -= 1
            if header.width < least and (body.iloc[:, header.width : least] != "").any(axis=None):
                raise TableError(
                    f"Line {header.line}, the header, has {header.width} fields, but line "
                    f"{body.index[np.argmax(widths > header.width)]} has {self.width}. Name every "
                    "column, put text or numbers that hold the separator in quotes, or pass "
                    f"--skip-lines {header.line} if that line is a title."
                )
        wrong = (widths < least) | (widths > self.width)
        if wrong.any():
            line, width = body.index[wrong.argmax()], widths[wrong.argmax()]
            raise TableError(
                f"Line {line} has {width} field{'s' * int(width != 1)}, but the table has "
                f"{self.width} ({self.grid.source}). If it is the header, name every column or "
                f"check --separator. Else correct it, or leave it out with --skip-lines {line}."
            )
