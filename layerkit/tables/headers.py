"""Join a header of several rows, as pandas and merged cells make one, into one name a column."""

from itertools import compress


def joined(levels: list[list[str]], index_names: list[str]) -> list[str] | None:
    """The names, or None if these rows may as well be groups, units or data around a header."""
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
