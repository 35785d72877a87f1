"""How long a step takes on NumPy, and so whether compiling it pays."""

from layerkit.models.graph import Graph

# Compiling is chosen once NumPy would have spent about this many seconds on the same work.
_WORTH_COMPILING = 0.03


class Cost:
    """The estimates for one model."""

    def __init__(self, graph: Graph, weight_count: int) -> None:
        self._operations, self._work_per_row = len(graph.operations), graph.work_per_row()
        self._weight_count = weight_count
        self._steps_inspected = 0.0

    def step_seconds(self, batch_size: int) -> float:
        """Estimate a NumPy training step's time from shapes alone, so that it is reproducible."""
        calls = 40e-6 + 15e-6 * self._operations
        return calls + 3e-9 * self._weight_count + 1e-10 * self._work_per_row * batch_size

    def steps_before_compiling(self, batch_size: int) -> int:
        """Return the most steps that are better left to NumPy."""
        return int(_WORTH_COMPILING / self.step_seconds(batch_size))

    def compiling_pays(self, steps: float, batch_size: int) -> bool:
        """Whether this many steps are worth compiling."""
        return steps > self.steps_before_compiling(batch_size)

    def inspecting_pays(self, steps: float, batch_size: int) -> bool:
        """The same for `evaluate` and `gradients`, where many small calls add up."""
        self._steps_inspected += max(steps, 1)
        return self.compiling_pays(self._steps_inspected, batch_size)
