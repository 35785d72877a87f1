"""A stamp that is replaced whenever an attribute of a layer, loss or optimizer is set.

While it stays the same, compiled code need not compare those attributes with the ones that it was
made from, which would take longer than predicting one row.
"""

stamp = object()


def note() -> None:
    """Call this after changing an attribute."""
    global stamp
    stamp = object()
