"""Wraps each class's `forward` and `backward`, so that every call goes on the current tape."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from layerkit.core import trees
from layerkit.core.precision import ROUNDED, rounding
from layerkit.core.sandbox import TRUSTED, seen, trusted
from layerkit.layers.base import mask_table, masked_result, masking
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.base.derivation import Derivation
from layerkit.layers.base.tape import TAPE, Call, Method, Tape, names_in
from layerkit.program.program import marked
from layerkit.program.scope import plain
from layerkit.program.tracer.stand_in import StandIn, lift


def wrap_methods(cls: Any, base: type) -> None:
    """Also gives `call` a `forward`, and a new `forward` the derived `backward`."""

    def place(*names: str) -> int:
        return next(n for n, each in enumerate(cls.__mro__) if vars(each).keys() & names)

    has_both = place("call") == place("forward") < cls.__mro__.index(base) - 1
    if has_both and "call" not in names_in(cls.forward):
        raise TypeError(f"{cls.__name__} defines both `call` and `forward`. Rename one of them.")
    if place("call") < place("forward"):
        cls.forward = forward_by_call
    if place("forward") < place("backward"):
        cls.backward = derived_backward
    for name, wrap in ("forward", _pushing), ("backward", _popping):
        owner = cls.__mro__[place(name)]
        method = vars(owner)[name]
        holder = owner if issubclass(owner, base) else cls  # a mixin is left as it is
        if inspect.isfunction(method) and method not in TRUSTED:
            squashing = vars(owner).get("squashing") if owner.__bases__ != (base,) else None
            setattr(holder, name, wrap(method, holder, squashing, "_reshapes" in vars(owner)))


def forward_by_call(self: Any, /, *args: Any, **options: Any) -> Any:
    """Run `call`."""
    return with_known_options(self.call, *args, **options)


@trusted
def with_known_options(method: Method, /, *args: Any, **options: Any) -> Any:
    if not parameters_of(method).takes_training:
        options.pop("training", None)
    return method(*args, **options)


@trusted
def inherited_forward(layer: Any) -> Method:
    """Return the nearest `forward` that does more than run `call`."""
    found = (each for each in layer.__class__.__mro__ if "forward" in vars(each))
    owner = next(each for each in found if inspect.unwrap(each.forward) is not forward_by_call)
    return MethodType(seen(owner).forward, layer)


@trusted
def defines_call(layer: Any) -> bool:
    return inspect.unwrap(layer.__class__.forward) is forward_by_call


@trusted
def own_backward(layer: Any, owner: type | None = None) -> Method | None:
    """Return the hand-written `backward` that answers a class's `forward`, or else None."""
    classes, method = layer.__class__.__mro__, layer.backward
    for place in range(classes.index(owner) if owner in classes else 0):
        if "forward" in vars(classes[place]):  # which has called the owner's through `super()`
            heir = next(each for each in classes[place + 1 :] if "backward" in vars(each))
            method = MethodType(seen(heir).backward, layer)
    return None if getattr(method, "__func__", None) is derived_backward else method


def _newly_rounded(layer: Any, products: str) -> str | None:
    """Return what this layer rounds, unless that is in force already."""
    # A policy cannot change once the layer has run, so a recording needs no guard for it.
    own = products if object.__getattribute__(layer, "__dict__").get("_is_mixed") else "none"
    return None if ROUNDED.get() in (own, "never") else own


def _pushing(forward: Method, owner: Any, squashing: Method | None, reshapes: bool) -> Method:
    may_derive, composes = owner.backward is derived_backward, "_composes" in vars(owner)
    takes_training = parameters_of(forward).takes_training

    def masked(layer: Any, /, *args: Any, **options: Any) -> Any:
        if not takes_training:
            options.pop("training", None)
        method = MethodType(seen(forward), layer)
        takes = layer.call if forward is forward_by_call else method
        return masking.run(layer, method, takes, args, options)

    def followed(layer: Any, /, *args: Any, **options: Any) -> Any:
        if products := _newly_rounded(layer, "all"):
            return rounding(products, followed, layer, *args, **options)
        if masking.concerns(layer):
            y = masked(layer, *args, **options)
        else:
            y = with_known_options(MethodType(seen(forward), layer), *args, **options)
        if squashing and args and (kind := seen(squashing)(layer, y.ndim)):
            node = marked("squashed", y.node, lift(args[0]).node, detail=kind)
            return mask_table.hand_over(y, StandIn(node))
        return y

    def modeless(layer: Any, /, *args: Any, training: Any = None, **options: Any) -> Any:
        return seen(forward)(layer, *args, **options)

    def derived(layer: Any, /, *args: Any, **options: Any) -> Any:
        tape: Any = TAPE.get()
        tape.call.derivation = Derivation(tape, layer, MethodType(followed, layer), args, options)
        return tape.call.derivation.result

    @functools.wraps(forward)
    def push(layer: Any, /, *args: Any, **options: Any) -> Any:
        tape: Any = TAPE.get()
        if tape is None:  # called directly, so the caches stay for `backward`
            args, options = masked_result.taken_in(trees.mapped(plain, (args, options)))
            with Tape(releases=False) as tape:
                y = push(layer, *args, **options)
            object.__setattr__(layer, "_last_call", tape.calls[-1])
            object.__setattr__(layer, "_last_added", tape.added)
            return masked_result.given_out(y)
        if tape.follows:
            backward = None if composes else own_backward(layer, owner)
            bound = MethodType(push if backward else followed, layer)
            return tape.apply(layer, bound, backward, args, options)
        if products := _newly_rounded(layer, "einsum"):
            return rounding(products, push, layer, *args, **options)
        is_derived = may_derive and own_backward(layer, owner) is None
        method = derived if is_derived else seen(forward) if takes_training else modeless
        if not is_derived and masking.concerns(layer):
            method = masked
        if tape.running is layer:  # the graph has pushed this call, or it comes by `super()`
            y = method(layer, *args, **options)
        else:
            y, call = tape.forward(layer, MethodType(method, layer), args, options)
            tape.calls.append(call)
            y = tape.call.keep(y) if tape.call else y
        if squashing and args and tape.releases and not is_derived:
            tape.logits.note(y, seen(squashing)(layer, y.ndim), args[0])
        elif reshapes and args:
            tape.logits.note_reshape(args[0], y)
        return y

    return trusted(push)


def _popping(backward: Method, owner: Any, squashing: Method | None, reshapes: bool) -> Method:
    @functools.wraps(backward)
    def pop(layer: Any, /, *args: Any, **options: Any) -> Any:
        if (tape := TAPE.get()) is None:
            with Tape(releases=False) as tape:
                tape.calls = [getattr(layer, "_last_call", None) or Call(layer)]
                return pop(layer, *args, **options)
        if products := _newly_rounded(layer, "einsum"):
            return rounding(products, pop, layer, *args, **options)
        known = tape.logits.gradient_behind(args[0]) if squashing and args else None
        call, calls = None, tape.calls
        for number in range(len(calls) - 1, -1, -1) if tape.running is not layer else ():
            if calls[number].layer is layer:
                call = calls.pop(number)
                break
        if known is not None:
            return known
        method: Callable[..., Any] = functools.partial(seen(backward), layer, **options)
        dx = method(*args) if call is None else tape.backward(call, method, args)
        if reshapes and args:
            tape.logits.note_reshape(args[0], dx)
        return dx

    return trusted(pop)


@functools.partial(_popping, owner=None, squashing=None, reshapes=False)
@trusted
def derived_backward(layer: Any, dy: Any) -> Any:
    """Given the gradient for the output, add to each weight's `grad`, and return x's.

    Define it by hand, or leave it out to have it derived. It sees the cache of the last `forward`
    that no `backward` has answered yet.
    """
    tape: Any = TAPE.get()
    if tape.running is not layer or tape.call.derivation is None:
        raise TypeError(
            f"{layer.__class__.__name__}.backward has nothing to work from. Call `forward` first. "
            "A class that defines its own `backward` cannot also call the derived one."
        )
    return tape.call.derivation.backward(dy, tape.call.needs_dx)
