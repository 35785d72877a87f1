"""Time layerkit beside its peers, each in a process of its own."""

import argparse
import os
import sys

from benchmarks.report import hardware
from benchmarks.suites import (
    auto,
    busy,
    cluster,
    compiling,
    convolution,
    cores,
    derived,
    embeddings,
    features,
    gradcheck,
    interfaces,
    large,
    layers,
    lbfgs,
    memory,
    own,
    precision,
    predict,
    random,
    scale,
    sequences,
    startup,
    stateful,
    steps,
    tables,
    training,
)

SUITES = [
    *(training, features, random, convolution, layers, derived, steps, lbfgs),
    *(sequences, stateful, scale, precision, embeddings, compiling, cores),
    *(predict, startup, interfaces, own, auto, busy, memory, large, cluster, gradcheck, tables),
]
AVX2 = {
    "LAYERKIT_CPU": "haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    for suite in SUITES:
        name = suite.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        subparser.add_argument("--avx2", action="store_true", help="limit layerkit, JAX and NumPy")
        subparser.set_defaults(run=suite.run)
        suite.add_arguments(subparser)
    arguments = parser.parse_args()

    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they can hold NumPy to older kernels
        os.environ.pop(name, None)
    os.environ.update(AVX2 if arguments.avx2 else {}, KERAS_BACKEND="jax")
    print(hardware() + (", limited to AVX2" if arguments.avx2 else ""))
    return arguments.run(arguments)


if __name__ == "__main__":
    sys.exit(main())
