"""The base class of layers, losses and models. Its machinery is in `base/`."""

from types import SimpleNamespace
from typing import Any, Self

from layerkit.core import trees
from layerkit.core.config import Config, deserialize
from layerkit.core.members import members
from layerkit.core.sandbox import trusted
from layerkit.layers.base import wrapping
from layerkit.layers.base.tape import AddedLoss, current_tape
from layerkit.layers.base.wiring import Wired
from layerkit.program.tracer.stand_in import lift


class Layer(Wired):
    """A function of a batch, with its own derivative.

    A subclass defines `forward` or Keras's `call`, and `build` if it has weights. It may define
    `backward` too, which is otherwise derived. Calling a layer builds it if need be, and runs it on
    arrays or joins it to symbolic tensors.

    Args:
        name: By default, the class's name and a number.
        trainable: Whether training changes its weights, and those of the layers inside it.
        dtype: "float32", "float64" or "mixed_bfloat16". By default, the model's.
        input_shape: One example's shape, in place of an `Input` at the start of a `Sequential`.
        input_dim: The same for a vector.
    """

    def build(self, input_shape: Any) -> None:
        """Create the weights with `add_weight`. The shape starts with None, for the batch."""

    def forward(self, x: Any, training: bool = False) -> Any:
        """Return the output for a batch, and cache on `self` what your own `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define call(x) or forward(x).")

    backward: Any = wrapping.derived_backward

    def call(self, *args: Any, **options: Any) -> Any:
        """Keras's name for `forward`."""
        return wrapping.inherited_forward(self)(*args, **options)

    @trusted
    def add_loss(self, loss: Any) -> None:
        """From `call`, add the sum of these numbers to the model's loss."""
        if not (tape := current_tape()) or not tape.follows:
            raise TypeError(
                f"'{self.name}' can call add_loss only inside `call`, or inside a `forward` that "
                "has no `backward`. For a penalty on a weight, give add_weight a regularizer."
            )
        tape.added += [AddedLoss(self, lift(each).sum()) for each in trees.leaves(loss)]

    @property
    def losses(self) -> list[Any]:
        """What the last call gave to `add_loss`, here or inside, and then the penalties."""
        penalties = [penalty(weight.value) for weight, penalty in self._penalties()]
        return _added_by(self, self.family()) + penalties

    @trusted
    def forward_arrays(self) -> list[Any]:
        """For `backward`: the arrays that `forward` was given, then got from layers or `random`."""
        tape = current_tape()
        return list((tape.call if tape and tape.running is self else self._last_call).arrays or ())

    def squashing(self, ndim: int) -> str | None:
        """Optional: "sigmoid", or "softmax" on the last of `ndim` axes, if `forward` is that.

        A cross-entropy then works from its input, also in subclasses that call `super()`.
        """
        return None

    def final_activation(self) -> "Layer | None":
        """Optional: the sublayer whose output `forward` returns. It is checked against the loss."""
        return None

    @classmethod
    def from_config(cls, config: Config) -> Self:
        if config.get("trainable", True):
            return super().from_config(config)
        config = deserialize(config)
        layer = super().from_config(config)
        given = members(SimpleNamespace(**config), Layer)  # which have flags of their own
        layer._adopt_parts({inner for each in given for inner in each.family()})
        return layer


@trusted
def _added_by(layer: Layer, family: list[Layer]) -> list[Any]:
    added = tape.added if (tape := current_tape()) else getattr(layer, "_last_added", ())
    return [each.value for each in added if each.layer in family]
