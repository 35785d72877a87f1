"""The facts that a recording relied on. It is reused for as long as they all hold."""

import functools
from collections.abc import Callable, Hashable
from typing import Any


class Guards:
    """Each fact is a Python condition, and all are joined into one function.

    That takes about 10 ns a fact, where a loop over them would take as long as predicting a row.
    """

    def __init__(self) -> None:
        self.facts: dict[Hashable, tuple[str, tuple[Any, ...]]] = {}

    def add(self, condition: str, subject: Any, *values: Any) -> None:
        """Note a condition, in which {0} is the subject, and {1} and so on are the values."""
        key = subject if type(subject) is tuple else id(subject)  # a tuple holds classes
        self.facts.setdefault((condition, key), (condition, (subject, *values)))

    def add_value(self, expression: str, subject: Any, value: Any) -> None:
        """Note that an expression of the subject, {0}, has this value."""
        condition = f"{expression} is {{1}}"
        if type(value) in (int, float, str):
            condition += f" or type({expression}) is type({{1}}) and {expression} == {{1}}"
        self.add(condition, subject, value)

    def add_contents(self, container: Any, items: list[Any]) -> None:
        """Note that it holds these very items. A dict's are its keys and then its values."""
        if type(container) is list and len(items) <= 8:  # the same as below, quickly
            each = (f" and {{0}}[{place}] is {{{place + 1}}}" for place in range(len(items)))
            self.add(f"len({{0}}) == {len(items)}{''.join(each)}", container, *items)
        else:  # the items go along only to keep their ids in use
            values = ", *map(id, {0}.values())" * isinstance(container, dict)
            self.add(f"[*map(id, {{0}}){values}] == {{1}}", container, [*map(id, items)], items)

    def covers(self, other: "Guards") -> bool:
        """Whether these still hold, and are about the same things as some that were just noted."""
        return self.facts.keys() >= other.facts.keys() and self.hold()

    @functools.cached_property
    def hold(self) -> Callable[[], bool]:
        """A function that tells whether every fact is still true."""
        names: dict[str, Any] = {}
        conditions = ["True"]
        for condition, operands in self.facts.values():
            names |= (own := {f"_{len(names) + n}": value for n, value in enumerate(operands)})
            conditions.append(f"({condition.format(*own)})")
        # The text holds only identifiers. All else is passed in by name.
        body = f"try: return {' and '.join(conditions)}\n except Exception: return False"
        exec(f"def hold():\n {body}", names)
        return names["hold"]  # type: ignore[no-any-return]
