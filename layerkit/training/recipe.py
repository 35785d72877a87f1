"""The arguments of `compile`, as objects, and sorted by output."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from layerkit import losses, metrics
from layerkit.core.errors import number
from layerkit.engines.runner import EngineChoice
from layerkit.graph.topology import in_order
from layerkit.optimizers import Optimizer

ACCURACY = "accuracy", "acc"  # these stay names until the output and the targets are known

MetricChoice = metrics.Metric | str


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. Each list has one entry for each output."""

    optimizer: Optimizer | None
    losses: list[losses.Loss]
    loss_weights: list[float]
    metrics: list[list[MetricChoice]]
    weighted_metrics: list[list[MetricChoice]]
    engine: EngineChoice
    names: list[str]  # of the outputs
    given: tuple[Any, ...]

    @classmethod
    def read(
        cls,
        names: list[str] | None,
        optimizer: Optimizer | None,
        loss: Any,
        loss_weights: Any,
        plain: Any,
        weighted: Any,
        engine: EngineChoice,
    ) -> Self:
        """Accept the forms that Keras does: one for all outputs, a list, or a dict by name.

        Where the outputs are not known yet, `loss` stands for them until `for_outputs`.
        """
        given = loss, loss_weights, plain, weighted
        if names is None:
            count = len(loss) if isinstance(loss, list | tuple) else 1
            keyed = next((each for each in given if isinstance(each, Mapping)), None)
            names = list(keyed or (f"output_{number + 1}" for number in range(count)))
        chosen = [] if loss is None else _for_each(loss, names, "`loss`")
        if isinstance(loss_weights, Mapping):
            loss_weights = dict.fromkeys(names, 1.0) | dict(loss_weights)
        factors = _for_each(1.0 if loss_weights is None else loss_weights, names, "`loss_weights`")
        return cls(
            optimizer,
            [identifier and losses.get(identifier) for identifier in chosen],
            [number("loss_weights", factor) for factor in factors],
            _metrics(plain, names, "`metrics`"),
            _metrics(weighted, names, "`weighted_metrics`"),
            engine,
            names,
            given,
        )

    def for_outputs(self, names: list[str]) -> Self:
        if names == self.names or (
            len(names) == 1 == len(self.names)
            and not any(isinstance(each, Mapping) for each in self.given)
        ):
            return self
        return self.read(names, self.optimizer, *self.given, self.engine)  # type: ignore[call-arg]

    def arguments(self) -> dict[str, Any]:
        """Return arguments for `compile` that give this recipe."""
        arguments = dict(vars(self))
        arguments["loss"] = arguments.pop("losses") or None
        del arguments["names"], arguments["given"]
        return arguments


def _for_each(value: Any, names: list[str], what: str) -> list[Any]:
    if not isinstance(value, Mapping | list | tuple):
        return [value] * len(names)
    if isinstance(value, Mapping) or len(value) != len(names):
        if len(names) == 1 and not isinstance(value, Mapping):
            raise ValueError(f"{what} has {len(value)} items, but the model has one output.")
        return in_order(value, names, what)
    return list(value)


def _metrics(value: Any, names: list[str], what: str) -> list[list[MetricChoice]]:
    if isinstance(value, Mapping):
        value = {name: [] for name in names} | dict(value)
    elif len(names) == 1 and not any(isinstance(item, list | tuple) for item in _listed(value)):
        value = [_listed(value)]
    return [
        [item if item in ACCURACY else metrics.get(item) for item in _listed(items)]
        for items in _for_each(value, names, what)
    ]


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
