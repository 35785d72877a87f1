"""Notices the axes whose length keeps changing, and says what to pad a batch to."""

from collections import defaultdict

from layerkit.engines.accounts import Account, Form

KEPT_APART = 2  # lengths of one axis that each get a program, as an epoch's full and short batch do
SHORTEST = 16
REGULAR_STEPS = 32  # a shape that comes this often in a row gets a program of its own
PADDING_SECONDS = 5e-5  # for the Python that pads a batch and runs it alone
NATIVE_SHARE = 0.1  # of the time on NumPy, at a guess


class Lengths:
    def __init__(self) -> None:
        self._seen: dict[object, set[int]] = defaultdict(set)
        self.vary = False

    def note(self, form: Form, rows: int) -> None:
        for axis, length in (("rows", rows), *_axes(form)):
            self._seen[axis].add(length)
            self.vary |= len(self._seen[axis]) > KEPT_APART

    def rounded(self, account: Account, rows: int) -> tuple[Form, int]:
        """Return the shape with each changing length raised to a power of two.

        If that was a misfit, as where a table of positions ends, it stays below the longest so far.
        After another misfit, it is not raised.
        """

        def up(axis: object, length: int) -> int:
            if len(seen := self._seen[axis]) <= KEPT_APART or length == 1 or account.misfits > 1:
                return length
            power = max(1 << (length - 1).bit_length(), SHORTEST)
            is_capped = account.misfits and axis != "rows"
            return max(min(power, max(seen)) - 1, length) if is_capped else power

        form = tuple(
            (tuple(up((number, axis), length) for axis, length in enumerate(shape)), dtype)
            for number, (shape, dtype) in enumerate(account.form)
        )
        return form, up("rows", rows)


def deserves_its_own(account: Account, longer: Account) -> bool:
    """Whether a shape comes so often that a program for it alone would repay compiling."""
    wasted = NATIVE_SHARE / 2 * longer.cost.each_row * account.rows
    lost = PADDING_SECONDS * account.steps + wasted
    return account.is_regular or lost > longer.cost.compiling > 0


def _axes(form: Form) -> list[tuple[object, int]]:
    return [
        ((number, axis), length)
        for number, (shape, _) in enumerate(form)
        for axis, length in enumerate(shape)
    ]
