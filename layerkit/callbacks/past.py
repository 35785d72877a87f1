"""What a model remembers of its training, so that a resumed run carries on where it stopped."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np

Logs = dict[str, Any]

_RECENT_EPOCHS = 1000  # a file holds these, and the earlier ones with a least or a greatest value


@dataclass
class Past:
    """The logs of the epochs that led to the present weights.

    Attributes:
        scored_on: A checksum of the rows that were scored. Logs of other rows cannot be compared.
    """

    logs: dict[int, Logs] = field(default_factory=dict)
    scored_on: int = 0

    def rewind(self, epoch: int) -> None:
        """Forget this epoch and the later ones."""
        self.logs = {number: logs for number, logs in self.logs.items() if number < epoch}

    def values(self, name: str) -> dict[int, float]:
        """Return one quantity, by epoch."""
        found = {epoch: logs.get(name) for epoch, logs in self.logs.items()}
        found |= {epoch: v[()] for epoch, v in found.items() if isinstance(v, np.ndarray)}
        return {e: float(v) for e, v in found.items() if isinstance(v, Real) and not math.isnan(v)}

    def to_json(self) -> dict[str, Any]:
        names = {name for logs in self.logs.values() for name in logs if isinstance(name, str)}
        series = {name: values for name in sorted(names) if (values := self.values(name))}
        extremes = {pick(v, key=v.__getitem__) for v in series.values() for pick in (min, max)}
        epochs = sorted(extremes.union(list(self.logs)[-_RECENT_EPOCHS:]))
        logs = [[e, {name: v[e] for name, v in series.items() if e in v}] for e in epochs]
        return {"logs": logs, "scored_on": self.scored_on}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls({int(epoch): dict(logs) for epoch, logs in saved["logs"]}, saved["scored_on"])
