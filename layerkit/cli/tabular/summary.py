"""What a command understood and found, as text for a terminal or as JSON."""

import json
import sys
from dataclasses import asdict, dataclass, field
from typing import Self

from layerkit.tables import Table
from layerkit.tables.options import listed

METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
}
_MOST_NAMES = 30


@dataclass
class Summary:
    file: str
    format: str
    encoding: str | None
    rows: dict[str, int]  # How many were "read", "dropped", used for "training" and "scored".
    notes: list[str]
    target: str = ""
    task: str = ""
    classes: list[str] | None = None
    columns: dict[str, str] = field(default_factory=dict)  # Each one's role.
    scored_on: str = ""
    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)  # By model.
    model: str | None = None
    report: str | None = None

    @classmethod
    def of(cls, path: object, table: Table) -> Self:
        return cls(str(path), table.source, table.encoding, {"read": len(table.frame)}, table.notes)

    def facts(self) -> list[tuple[str, str]]:
        task = f"{self.task}, {len(self.classes)} classes" if self.classes else self.task
        facts = [
            ("File", f"{self.file} ({self.format})"),
            ("Rows", ", ".join(f"{count:,} {what}" for what, count in self.rows.items())),
            ("Target", f"{self.target} ({task})"),
        ]
        for role in sorted(set(self.columns.values()), key=lambda role: (":" in role, role)):
            names = [name for name in self.columns if self.columns[name] == role]
            facts.append((role.capitalize(), listed(names, _MOST_NAMES)))
        return facts

    def score_rows(self) -> list[list[str]]:
        """A header, and a row for each model."""
        header = ["", *(METRICS[metric] for metric in self.scores["network"])]
        return [header] + [
            [model, *(_score(metric, value) for metric, value in scores.items())]
            for model, scores in self.scores.items()
        ]

    def print_understood(self) -> None:
        facts = self.facts() + [("Note", note) for note in self.notes]
        width = max(len(label) for label, _ in facts)
        for label, text in facts:
            print(printable(f"{label:{width}}  {text}"), flush=True)

    def print_scores(self) -> None:
        print(printable(f"Scores on {self.scored_on}:"))
        rows = self.score_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            print(f"  {name:{widths[0]}}", *map(str.rjust, cells, widths[1:]), sep="   ")
        if verdict := self.verdict():
            print(verdict)
        sys.stdout.flush()

    def verdict(self) -> str:
        metric = "log_loss" if self.classes else "rmse"
        best = min(self.scores, key=lambda model: self.scores[model][metric] or 0)
        if best == "network":
            return ""
        return f"The {best} baseline has a lower {METRICS[metric]} than the network on these rows."

    def print_json(self) -> None:
        print(json.dumps(asdict(self), indent=2))


def figure(value: float) -> str:
    """About four significant digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _score(metric: str, value: float | None) -> str:
    if value is None:
        return "-"
    if "accuracy" in metric:
        return f"{value:.1%}"
    return f"{value:.4f}" if metric in ("r2", "log_loss") and abs(value) < 100 else figure(value)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)
