"""Answers "must this run before that?" at once, while more such constraints are being added."""

from collections.abc import Hashable


class Precedence:
    def __init__(self) -> None:
        self._bit: dict[Hashable, int] = {}
        self._later: dict[Hashable, int] = {}  # the bits of an item and of all that follow it
        self._leaders: dict[Hashable, list[Hashable]] = {}

    def add(self, item: Hashable) -> None:
        self._bit[item] = len(self._bit)
        self._later[item], self._leaders[item] = 1 << self._bit[item], []

    def link(self, leader: Hashable, follower: Hashable) -> None:
        """This is quickest if links are made from the last item backwards."""
        self._leaders[follower].append(leader)
        pending, new = [leader], self._later[follower]
        while pending:
            item = pending.pop()
            if (both := self._later[item] | new) != self._later[item]:
                self._later[item] = both
                pending += self._leaders[item]

    def leads_to(self, first: Hashable, second: Hashable) -> bool:
        return bool(self._later[first] >> self._bit[second] & 1)
