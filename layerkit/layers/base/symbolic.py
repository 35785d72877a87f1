"""The record of which layer was called on what, from which a model's graph is read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from layerkit.core import trees
from layerkit.core.config import find_op

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

Shape = tuple[Any, ...]  # sizes, with None for the batch and for any other axis that may vary


class Tensor(NDArrayOperatorsMixin):
    """An array that does not exist yet: a model's input, or the result of a layer.

    Attributes:
        columns: The columns of the data frame that a model with this input was trained on.
        target_columns: The same for the targets of a model with this output.
        inner: The inputs of the nested models that this tensor feeds.
    """

    def __init__(self, shape: Shape, dtype: str, application: Any = None) -> None:
        self.application: Application
        self.shape, self.dtype, self.application = shape, dtype, application
        self.columns: list[str] | None = None
        self.target_columns: list[str] | None = None
        self.inner: list[Tensor] = []

    def known_columns(self) -> list[str] | None:
        """Return this tensor's columns, or else those that a nested model expects of it."""
        return next((tensor.columns for tensor in self._inwards() if tensor.columns), None)

    def name_columns(self, columns: list[str] | None) -> None:
        """Set the columns, also for the nested models that know none."""
        self.columns = columns
        for tensor in self._inwards():
            tensor.columns = tensor.columns or columns

    def _inwards(self) -> list[Tensor]:
        found, seen = [self], {self}  # two models may each be called on the other's input
        for tensor in found:
            found += [inner for inner in tensor.inner if inner not in seen]
            seen.update(tensor.inner)
        return found

    @property
    def name(self) -> str:
        return self.application.layer.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __getitem__(self, key: Any) -> Any:
        return find_op("get_item")(self, key)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self} has no rows yet to loop over. Use lk.ops.split or lk.ops.unstack.")

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} has no values yet to branch on. Use lk.ops.where.")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        from layerkit.layers import merging

        options.pop("out", None)  # `x += y` makes a new tensor
        merge = getattr(merging, ufunc.__name__, None)
        are_batches = all(isinstance(x, Tensor) and x.shape[:1] == (None,) for x in args)
        if merge and are_batches and any("float" in x.dtype for x in args):
            return merge(list(args))
        return self.__array_function__(ufunc if method == "__call__" else self, (), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return (find_op(getattr(function, "__name__", "")) or self.__array__)(*args, **options)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} has no values yet. Use lk.ops on it, or put the code in a Layer.")

    def __repr__(self) -> str:
        return f"<Tensor from '{self.application and self.name}' shape={self.shape}>"


class Application:
    """One application of a layer to tensors.

    Attributes:
        form: Its positional and keyword arguments, with a hole for each of the `inputs`.
        training: The mode that this application always runs in, or None to follow the model.
    """

    def __init__(
        self, layer: Any, args: Any = (), options: Any = None, training: Any = None
    ) -> None:
        self.layer: Layer = layer
        self.inputs: list[Tensor]
        self.form, self.inputs = trees.split((tuple(args), options or {}), is_tensor)
        self.training: bool | None = training
        self.outputs: list[Tensor] = []


def is_tensor(thing: Any) -> bool:
    return isinstance(thing, Tensor)


def tensors_of(shapes: Any) -> Any:
    """Return a loose tensor for a shape, or for each in a list or a dict."""
    if isinstance(shapes, dict):
        return {key: tensors_of(shape) for key, shape in shapes.items()}
    if shapes and isinstance(shapes[0], list | tuple):
        return list(map(tensors_of, shapes))
    return Tensor((None, *shapes[1:]), "float32")


def only_or_all(items: list[Any]) -> Any:
    """Return a lone item bare, as Keras does."""
    return items[0] if len(items) == 1 else items


def listed(items: Any) -> list[Any]:
    """Return one item, a list of them or a dict of them as a list."""
    if isinstance(items, Mapping):
        return list(items.values())
    return list(items) if isinstance(items, list | tuple) else [items]


def is_several(inputs: Any) -> bool:
    """Whether this is a list of arrays or tensors, and not one array written as a list."""
    if not isinstance(inputs, list | tuple):
        return False
    return any(getattr(leaf, "shape", ()) for item in inputs for leaf in (item, *_inside(item)))


def _inside(item: Any) -> list[Any]:
    return list(item.values()) if isinstance(item, dict) else []
