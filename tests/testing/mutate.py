"""Mutation test of every backward pass: `python -m tests.testing.mutate [PART PARTS]`.

Cosmic Ray makes the mutants. Each is patched into a forked process, so no file changes, and faces
the contract test of the classes that use it, without the native engine.
"""

import ast
import difflib
import inspect
import os
import signal
import sys
import textwrap
from collections import Counter

from cosmic_ray import plugins
from cosmic_ray.mutating import mutate_code
from hypothesis import Phase, settings

import tests.conftest  # noqa: F401  (loads the settings of the test suite)
from layerkit import losses
from layerkit.layers import convolution, merging, pooling, windows
from tests.testing.test_contract import BRIDGES, EXPORTED, check_contract

KINDS = EXPORTED + BRIDGES
# Functions that only backward passes call, and the classes that do.
HELPERS = {
    losses.loss.spread: losses.Loss,
    losses.CategoricalCrossentropy.to_logits: losses.CategoricalCrossentropy,
    losses.Crossentropy.to_logits: losses.Crossentropy,
    **dict.fromkeys(losses.bridges.BRIDGES.values(), (*BRIDGES, losses.Crossentropy)),
    merging._sum_to: (merging.Add, merging.Multiply),
    windows.Window.add_back: (convolution.Convolution, pooling.Pooling),
}


def backward_functions():
    """Map each function to the base classes of its users."""
    found = dict(HELPERS)
    for kind in KINDS:
        found |= {
            inspect.unwrap(function): base
            for base in kind.__mro__
            for name in ("backward", "backward_logits")
            if (function := vars(base).get(name))
        }
    return found


def mutants(source):
    for name in plugins.operator_names():
        operator, occurrence = plugins.get_operator(name), 0
        while not operator.arguments() and (code := mutate_code(source, operator(), occurrence)):
            yield code
            occurrence += 1


def patch(function, source):
    # The class gives `super()` the cell that it needs.
    namespace = dict(function.__globals__)
    exec("class Holder:\n" + textwrap.indent(source, "    "), namespace)
    function.__code__ = vars(namespace["Holder"])[function.__name__].__code__


def outcome(function, source, users):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return ["survived", "failed a check", "raised an error"][status] if status >= 0 else "hung"
    signal.alarm(60)
    patch(function, source)
    try:
        for kind in (kind for kind in KINDS if issubclass(kind, users)):
            check_contract(kind, native_examples=0)
    except Exception as error:
        os._exit(1 if isinstance(error, AssertionError) else 2)
    os._exit(0)


def main(part=0, parts=1):
    settings.register_profile("mutation", settings(), phases=[Phase.generate])
    settings.load_profile("mutation")
    check_contract(KINDS[0], native_examples=0)  # imports what every child needs
    counts = Counter()
    for function, users in list(backward_functions().items())[part::parts]:
        source = textwrap.dedent(inspect.getsource(function))
        # Annotations are not behaviour.
        tree = ast.parse(source)
        tree.body[0].returns = None
        for argument in tree.body[0].args.args:
            argument.annotation = None
        source = ast.unparse(tree) + "\n"
        changed = list(mutants(source))
        assert not changed or outcome(function, source, users) == "survived", function
        for mutant in changed:
            counts[result := outcome(function, mutant, users)] += 1
            if result == "survived":
                lines = difflib.ndiff(source.splitlines(), mutant.splitlines())
                edit = [line for line in lines if line[0] in "+-"]
                print(function.__qualname__, *edit, sep="\n  ", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
