"""Threads change nothing but the time."""

import multiprocessing
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.compiler.runtime import executable as runtime
from layerkit.compiler.runtime import threads


def build(batch_normalization=False):
    lk.utils.set_random_seed(0)
    middle = [layers.BatchNormalization()] * batch_normalization
    model = lk.Sequential(
        [lk.Input((200,)), layers.Dense(300, "relu"), *middle, layers.Dropout(0.1), layers.Dense(7)]
    )
    model.compile("adam", "mse", engine="native")
    return model


def train(model, batch_size=64):
    x = np.random.default_rng(0).standard_normal((5000, 200), np.float32)
    history = model.fit(x, x[:, :7], batch_size, epochs=2, verbose=0)
    return [*model.get_weights(), history.history["loss"], model.predict(x)]


@pytest.mark.parametrize("batch_size", [64, 1100])
def test_results_are_identical_for_any_number_of_threads(batch_size, monkeypatch):
    teams, outcomes = [], []
    monkeypatch.setattr(
        runtime, "with_team", lambda *args: teams.append(args[1]) or threads.with_team(*args)
    )
    for count in ("1", "2", "5"):
        monkeypatch.setenv("LAYERKIT_NUM_THREADS", count)
        outcomes.append(train(build(batch_normalization=True), batch_size))
        np.testing.assert_equal(outcomes[-1], outcomes[0])
    assert set(teams) == {2, 5}


def test_models_train_side_by_side(monkeypatch):
    monkeypatch.setenv("LAYERKIT_NUM_THREADS", "2")
    expected = train(build())
    with ThreadPoolExecutor(3) as pool:
        for outcome in pool.map(train, [build() for _ in range(3)]):
            np.testing.assert_equal(outcome, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_trains_on(monkeypatch):
    monkeypatch.setenv("LAYERKIT_NUM_THREADS", "2")
    expected = train(build())
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(train(build())))
    with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of any fork with threads
        child.start()
    assert receiver.poll(300)
    np.testing.assert_equal(receiver.recv(), expected)
    child.join()


def test_limits_on_the_number_of_threads(monkeypatch):
    monkeypatch.delenv("LAYERKIT_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1
    monkeypatch.setenv("LAYERKIT_NUM_THREADS", "3")
    assert threads.thread_count() == 3
    monkeypatch.setenv("LAYERKIT_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="LAYERKIT_NUM_THREADS must be"):
        threads.thread_count()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": ""}, threads.MOST_BY_DEFAULT),
        ({"cpu.max": "100000 0"}, threads.MOST_BY_DEFAULT),
        ({"cpu/cpu.cfs_quota_us": "", "cpu/cpu.cfs_period_us": ""}, threads.MOST_BY_DEFAULT),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, threads.MOST_BY_DEFAULT),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        (
            {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
            threads.MOST_BY_DEFAULT,
        ),
    ],
)
def test_a_containers_quota_is_read(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._cpu_quota(tmp_path) == cores
