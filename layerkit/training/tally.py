"""What a step has returned so far, for each of one epoch or more."""

from layerkit.metrics.ranking import Ranking
from layerkit.parameter import Array


class Tally:
    """Each sum has a leading axis of epochs, and each metric that ranks has a list of them."""

    def __init__(self) -> None:
        self.sums: list[Array] = []
        self.rankings: list[list[Ranking]] = []
        self.rows = 0

    @property
    def start(self) -> list[Array]:
        """The sums for an engine to carry on from."""
        return [total[0] for total in self.sums]

    def add(self, results: list[Array], unsummed: int, rows: int) -> None:
        """Take what an engine returned for this many more rows."""
        count = len(results) - unsummed
        self.sums, self.rows = results[:count], self.rows + rows
        for number, first in enumerate(range(count, len(results), 3)):
            if number == len(self.rankings):
                self.rankings.append([Ranking() for _ in results[first]])
            for epoch, ranking in enumerate(self.rankings[number]):
                ranking.add(*(result[epoch] for result in results[first : first + 3]))
