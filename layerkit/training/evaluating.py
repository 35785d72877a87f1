"""Steps that change nothing, run over a whole feed."""

from collections.abc import Collection
from contextlib import closing

from layerkit.callbacks import CallbackList
from layerkit.callbacks.past import Logs
from layerkit.data.feed import Feed
from layerkit.engines.runner import Runner
from layerkit.training.objective import Objective
from layerkit.training.pacing import Pace
from layerkit.training.tally import Tally


def sum_over(runner: Runner, feed: Feed, pace: Pace | None = None) -> Tally:
    tally, pace = Tally(runner), pace or Pace(runner, feed.size)
    with closing(feed.visit()) as pieces:
        for rows in pieces:
            runner.expect(*rows)
            for part in pace.cut(rows):
                tally.add(part)
    return tally


def evaluate(
    objective: Objective,
    feed: Feed,
    callbacks: CallbackList,
    pace: Pace | None = None,
    multi_label: Collection[int] = (),
) -> Logs:
    """Return the loss and the metrics. `multi_label` is what other targets have shown."""
    callbacks.call("on_test_begin", {})
    objective.refresh()
    tally = sum_over(objective.evaluation, feed, pace)
    logs = last_of(objective.logs(tally, {*multi_label, *feed.multi_label}))
    callbacks.call("on_test_end", logs)
    return logs


def last_of(epochs: dict[str, list[object]]) -> Logs:
    return {name: values[-1] for name, values in epochs.items()}
