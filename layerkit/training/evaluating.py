"""Steps that change nothing, run over a whole feed."""

from collections.abc import Collection
from contextlib import closing

from layerkit.callbacks import CallbackList
from layerkit.callbacks.past import Logs
from layerkit.data.feed import Feed
from layerkit.engines.runner import Runner
from layerkit.training.custom import CustomObjective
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
    objective: Objective | CustomObjective,
    feed: Feed,
    callbacks: CallbackList,
    pace: Pace | None = None,
    multi_label: Collection[int] = (),
) -> tuple[Logs, str]:
    """Return the logs and the engine. `multi_label` is what other targets have shown."""
    callbacks.call("on_test_begin", {})
    objective.refresh()
    runner = objective.prepare(False, feed.form, feed.sample)
    objective.reset()
    tally = sum_over(runner, feed, pace)
    logs = last_of(objective.logs(tally, {*multi_label, *feed.multi_label}))
    callbacks.call("on_test_end", logs)
    return logs, runner.engine


def last_of(epochs: dict[str, list[object]]) -> Logs:
    return {name: values[-1] for name, values in epochs.items()}
