"""Mixed precision: the factors of matrix products are rounded to bfloat16, and nothing else is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from layerkit.core.errors import one_of
from layerkit.core.sandbox import trusted

MIXED = "mixed_bfloat16"

# Which products the running layer rounds: "none", "all" where its gradient is derived, or "einsum"
# in hand-written code, where NumPy's own cannot be reached. With "never", layers leave it as it is.
ROUNDED: ContextVar[str] = ContextVar("rounded", default="none")


class Policy(str):
    """A name, "float32" or "mixed_bfloat16", with the attributes that Keras gives it."""

    def __new__(cls, name: str) -> "Policy":
        one_of("policy", name, "float32", "float64", MIXED)
        return super().__new__(cls, name)

    @property
    def name(self) -> str:
        return self[:]

    @property
    def compute_dtype(self) -> str:
        return self.name.removeprefix("mixed_")

    @property
    def variable_dtype(self) -> str:
        return "float32" if self == MIXED else self.name


_global = [Policy("float32")]


def set_global_policy(policy: str) -> None:
    """Choose "float32" or "mixed_bfloat16" for the layers that are made from now on."""
    one_of("policy", policy, "float32", MIXED)
    _global[0] = Policy(policy)


@trusted
def global_policy() -> Policy:
    """Return the policy of layers that are made without a `dtype`."""
    return _global[0]


def rounding(products: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if ROUNDED.get() == "never":
        return function(*args, **options)
    token = ROUNDED.set(products)
    try:
        return function(*args, **options)
    finally:
        ROUNDED.reset(token)


@contextmanager
def exactly() -> Iterator[None]:
    """Let no layer round, whatever its policy."""
    token = ROUNDED.set("never")
    try:
        yield
    finally:
        ROUNDED.reset(token)


def is_matrix_product(terms: Sequence[str], output: str) -> bool:
    """Whether an einsum of two arrays sums over an axis, and uses each element several times."""
    if len(terms) != 2:
        return False
    first, second = map(set, terms)
    return all(
        [(first & second) - {*output}, (first - second) & {*output}, (second - first) & {*output}]
    )


def bfloat16(x: Any) -> Any:
    """Round float32 numbers to 8 significant bits. A tie goes to the even neighbour."""
    bits = x.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    return np.where(x != x, x, rounded.view(np.float32))
