"""A whole short program: `python -m benchmarks.one_epoch PEER WORKLOAD`."""

import sys

from benchmarks.peers import trainer_class
from benchmarks.workloads import STANDARD


def train_one_epoch(peer, workload):
    kind = trainer_class(peer)
    trainer = kind(workload, *workload.data(), **kind.forms[0])
    trainer.fit(1)
    return trainer


if __name__ == "__main__":
    train_one_epoch(sys.argv[1], STANDARD[sys.argv[2]])
