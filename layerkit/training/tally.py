"""Running a step over rows, and what it has returned so far."""

from layerkit.core.parameter import Array
from layerkit.data.feed import Rows
from layerkit.engines.runner import Runner
from layerkit.metrics.ranking import Ranking


class Tally:
    """Each sum has a leading axis of epochs, and each metric that ranks has a list of them."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.rows = runner, 0
        self.sums: list[Array] = []
        self.rankings: list[list[Ranking]] = []
        self.copied: tuple[object, float] = (
            None,
            0.0,
        )  # a `Rollback`'s copy, and until when it serves

    def add(self, rows: Rows) -> None:
        """Run the step on more rows."""
        results = self.runner.accumulate(*rows, [total[0] for total in self.sums])
        count = len(results) - self.runner.step.unsummed
        self.sums, self.rows = results[:count], self.rows + rows.order.shape[1]
        for number, first in enumerate(range(count, len(results), 3)):
            if number == len(self.rankings):
                self.rankings.append([Ranking() for _ in results[first]])
            for epoch, ranking in enumerate(self.rankings[number]):
                ranking.add(*(result[epoch] for result in results[first : first + 3]))
