"""A call that both libraries accept means the same in both."""

import inspect
import operator

import pytest

import layerkit as lk
from tests.signatures import arguments_of

keras = pytest.importorskip("keras")

MODULES = (
    "layers losses metrics optimizers optimizers.schedules initializers regularizers callbacks"
)
CLASSES = [
    f"{module}.{name}"
    for module in MODULES.split()
    for name, cls in vars(operator.attrgetter(module)(lk)).items()
    if inspect.isclass(cls)
    and hasattr(operator.attrgetter(module)(keras), name)
    and name not in ("Metric", "CallbackList", "History")  # scripts never make these
]
METHODS = "compile fit evaluate predict train_on_batch test_on_batch get_layer save load_weights"

# docs/keras.md gives the reasons.
DEPARTURES = {
    "callbacks.EarlyStopping": {"restore_best_weights"},
    "metrics.AUC": {"num_thresholds"},
    "metrics.BinaryAccuracy": {"threshold"},
}


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def differing(ours, theirs):
    def same(a, b):
        return a == b or (a, a) == b or {"required", inspect.Parameter.empty} & {a, b}

    return {name for name in ours.keys() & theirs.keys() if not same(ours[name], theirs[name])}


@pytest.mark.parametrize("name", CLASSES)
def test_constructor(name):
    ours, theirs = (operator.attrgetter(name)(package) for package in (lk, keras))
    order = positional(ours.__init__)
    assert order == positional(theirs.__init__)[: len(order)]
    # Where Keras spells out a default name, ours is made from the class's.
    different = differing(arguments_of(ours), arguments_of(theirs)) - {"name"}
    assert different == DEPARTURES.get(name, set())


@pytest.mark.parametrize("name", METHODS.split())
def test_method(name):
    ours, theirs = (getattr(package.Model, name) for package in (lk, keras))
    assert positional(ours) == positional(theirs)[: len(positional(ours))]
    defaults = (
        {p.name: p.default for p in inspect.signature(method).parameters.values()}
        for method in (ours, theirs)
    )
    assert not differing(*defaults)
