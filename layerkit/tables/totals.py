"""Find the rows that sum up other rows. A label alone could be a company's name."""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from layerkit.tables.cells import kind_of
from layerkit.tables.numbers import Numbers
from layerkit.tables.options import TableError, quoted

# Valid both for `re` and for Arrow.
_SUM = r"(?:grand |sub-? ?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt|итого"
_SUM += r"|[合总總小][ 　]*[计計]|합계"
_MEAN = "average|avg|mean|mittelwert|durchschnitt|平均值?"
_LABEL = rf"(?:.+ )?(?i:{_SUM}|{_MEAN})(?:[ :：].*)?"
_BARE_LABEL = re.compile(rf"(?i)(?:{_SUM})[:：]?")
_LABEL_COLUMNS = 5


def _labels(body: pd.DataFrame) -> dict[int, str]:
    """By position. A label in many rows is a category, such as Total beside Male and Female."""
    labels: dict[int, str] = {}
    for _, cells in body.iloc[:, :_LABEL_COLUMNS].items():
        found = np.flatnonzero(cells.str.fullmatch(_LABEL))
        if len(found) < len(cells) / 3 or len(found) == 1:
            labels = dict(zip(found.tolist(), cells.iloc[found], strict=True)) | labels
    return dict(sorted(labels.items()))


class Totals:
    """Checks each row that is called a total or an average against the rows that it would cover."""

    def __init__(self, body: pd.DataFrame) -> None:
        self.body, self.labels = body, _labels(body)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The columns in which the rows in question have numbers, with NaN for any other cell."""
        columns = []
        samples = self.body.iloc[[*list(self.labels)[:10], -1], :100]
        for index, sample in samples.items():
            if "number" in map(kind_of, sample):
                numbers = Numbers(self.body[index])
                columns.append(numbers.values(numbers.own_mark() or ".")[0])
        return np.array(columns, float).reshape(-1, len(self.body)).T

    def find(self, is_strict: bool) -> list[int]:
        """The totals' positions. If strict, a last `Total` that does not add up is an error."""
        last = len(self.body) - 1
        if last < 2:
            return []
        label = self.labels.get(last, "")
        is_last_bare = _BARE_LABEL.fullmatch(label) and list(self.labels.values()).count(label) == 1
        found = []
        is_data = ~np.isin(np.arange(last + 1), list(self.labels))
        marks = [-1, *self.labels, last + 1]
        for before, at, after in zip(marks, marks[1:], marks[2:], strict=False):
            groups = [slice(before + 1, at), slice(at + 1, after)]
            if self._is_outside(at):
                groups.append(slice(None))
            if any(self._covers(at, self._numbers[rows][is_data[rows]]) for rows in groups):
                found.append(at)
        if len(found) < len(self.labels) / 2:  # Chance, among the rows of a category.
            found = [at for at in found if at == last and is_last_bare]
        elif len(found) == 1 and not self._is_outside(found[0]):  # Subtotals come in numbers.
            found = []
        if last not in self.labels and self._ends_with_unlabelled_sums():
            found.append(last)
        if is_strict and last not in found and is_last_bare:
            line = self.body.index[last]
            raise TableError(
                f"Line {line} is called {quoted(label)}, but is not the sum of the "
                f"rows above. Pass --skip-lines {line} to leave it out, or --header yes (or no) "
                "to read it as data."
            )
        return found

    def _is_outside(self, at: int) -> bool:
        """Whether a row is the first, or only such rows follow it."""
        rest = range(at, len(self.body))
        return at == 0 or (len(rest) <= 5 and all(row in self.labels for row in rest))

    def _covers(self, at: int, parts: np.ndarray) -> bool:
        label = self.labels[at]
        if not len(parts):
            return False
        if re.search(f"(?i){_MEAN}", label):
            # An ordinary row can be near the mean, so every number must agree.
            agrees = self._agrees(at, pd.DataFrame(parts).mean().to_numpy(), 5e-3)
            return self._is_outside(at) and len(agrees) > 0 and bool(agrees.all())
        agrees = self._agrees(at, np.nansum(parts, axis=0), 1e-3)
        # A row of totals may also hold a mean or a share, but `Total Recall` needs more proof.
        needed = 1 if len(parts) == 1 else 0 if _BARE_LABEL.fullmatch(label) else 0.5
        return bool(agrees.any() and agrees.mean() >= needed)

    def _agrees(self, at: int, expected: np.ndarray, tolerance: float) -> np.ndarray:
        """For each of a row's numbers but zeros, whether it is as expected."""
        row = self._numbers[at]
        stated = np.nan_to_num(row) != 0
        return np.asarray(np.isclose(expected[stated], row[stated], rtol=tolerance, atol=0))

    def _ends_with_unlabelled_sums(self) -> bool:
        last = self.body.iloc[-1].tolist()
        if len(self.body) < 4 or last[0] or "text" in map(kind_of, last):
            return False
        agrees = self._agrees(-1, np.nansum(self._numbers[:-1], axis=0), 1e-3)
        # One number can be the sum of a few others by chance.
        return len(agrees) > (len(self.body) < 10) and bool(agrees.all())
