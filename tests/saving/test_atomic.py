"""`python -m tests.saving.test_atomic 100` kills that many saves."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import layerkit as lk
from tests.samples import assert_same_weights, classifier, regressor

SAVE_FOREVER = """
import itertools, sys
import layerkit as lk

model = lk.Sequential([lk.Input((500,)), lk.layers.Dense(500), lk.layers.Dense(500)])
for count in itertools.count():
    for weight in model.weights:
        weight.value[...] = count
    model.save(sys.argv[1])
    if not count:
        print(flush=True)
"""


def kill_saves(path, times):
    """Return how many of the kills came while a new file was being written."""
    moments = random.Random(0)
    for _ in range(times):
        command = [sys.executable, "-c", SAVE_FOREVER, path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            try:
                assert child.stdout.readline()
                time.sleep(moments.uniform(0, 0.05))
            finally:
                child.kill()
        weights = lk.models.load_model(path).get_weights()
        assert len(np.unique(np.concatenate(weights, axis=None))) == 1
    return len(list(path.parent.glob(".*.tmp")))


def test_a_killed_save_leaves_a_whole_file(tmp_path):
    kill_saves(tmp_path / "model.lk", 5)


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "model.lk"
    classifier().save(path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        regressor().save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_weights(lk.models.load_model(path), classifier())


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_links_and_permissions_stay(tmp_path):
    path, link = tmp_path / "model.lk", tmp_path / "latest.lk"
    path.touch(0o600)
    link.symlink_to(path)
    classifier().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same_weights(lk.models.load_model(path), classifier())


def test_places_that_cannot_hold_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        classifier().save(tmp_path / "absent" / "model.lk")
    with pytest.raises(FileExistsError, match="not a regular file"):
        classifier().save(tmp_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        interrupted = kill_saves(Path(folder, "model.lk"), int(sys.argv[1]))
    print(f"All {sys.argv[1]} files loaded. {interrupted} kills came in the middle of writing.")
