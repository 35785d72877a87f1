"""A run that is resumed from a file behaves like one that was never stopped."""

import csv
import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import layerkit as lk
from layerkit import callbacks, layers
from tests.samples import assert_same_weights, blobs, classifier, line, regressor

VALUES = [0.9, 0.275, 0.5, 0.6, 0.846, 0.7, 0.8, 0.2]


def run(model, first, last, *watchers, data=None):
    """Train with made-up values of `made_up_loss`."""
    script = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update(made_up_loss=VALUES[epoch])
    )
    options = {"initial_epoch": first, "epochs": last, "callbacks": [script, *watchers]}
    return model.fit(*(data or line()), verbose=0, **options)


def reloaded(path, weights_only, make=regressor):
    if not weights_only:
        return lk.models.load_model(path)
    (model := make()).load_weights(path)
    return model


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize("source", ["best.lk", "last.lk", "memory"])
def test_the_best_file_is_replaced_only_by_a_better_one(tmp_path, weights_only, source):
    def checkpoints():
        options = {"monitor": "made_up_loss", "save_weights_only": weights_only}
        last = callbacks.ModelCheckpoint(tmp_path / "last.lk", **options)
        return last, callbacks.ModelCheckpoint(best, save_best_only=True, **options)

    best, model = tmp_path / "best.lk", regressor()
    run(model, 0, 4, *checkpoints())
    before = best.read_bytes()
    model = model if source == "memory" else reloaded(tmp_path / source, weights_only)
    run(model, 4, 7, *checkpoints())
    assert best.read_bytes() == before
    run(model, 7, 8, *checkpoints())
    assert_same_weights(reloaded(best, weights_only), model)


def test_numbered_checkpoints_know_the_best_so_far(tmp_path):
    model = regressor()
    for first, last in (0, 4), (4, 8):
        best = callbacks.ModelCheckpoint(tmp_path / "{epoch}.lk", "made_up_loss", 0, True)
        run(model, first, last, best)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.lk", "2.lk", "8.lk"]


def test_a_best_file_of_unknown_value_is_not_risked(tmp_path):
    old = (Path(__file__).parent.parent / "saving/version_1/two_heads.lk").read_bytes()
    (path := tmp_path / "best.lk").write_bytes(old)
    with pytest.raises(ValueError, match="initial_value_threshold"):
        run(regressor(), 4, 5, callbacks.ModelCheckpoint(path, "made_up_loss", 0, True))
    given = callbacks.ModelCheckpoint(path, "made_up_loss", 0, True, initial_value_threshold=0.3)
    run(regressor(), 4, 5, given)
    assert path.read_bytes() == old


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize("stop", [2, 3, 4])
def test_patience_and_lowered_rates_carry_on(tmp_path, weights_only, stop):
    def watchers():
        return (
            callbacks.ModelCheckpoint(tmp_path / "last.lk", save_weights_only=weights_only),
            callbacks.ReduceLROnPlateau("made_up_loss", 0.5, patience=2),
            callbacks.EarlyStopping("made_up_loss", patience=5, restore_best_weights=False),
        )

    expected = run(whole := regressor(), 0, 8, *watchers()).history["learning_rate"]
    assert expected == [0.01] * 4 + [0.005] * 2 + [0.0025]
    run(regressor(), 0, stop, *watchers())
    resumed = reloaded(tmp_path / "last.lk", weights_only)
    assert run(resumed, stop, 8, *watchers()).history["learning_rate"] == expected[stop:]
    assert_same_weights(resumed, whole)


def test_early_stopping_goes_back_to_the_weights_that_it_resumed_from():
    run(model := regressor(), 0, 4, callbacks.EarlyStopping("made_up_loss", patience=9))
    best = model.get_weights()
    run(model, 4, 7, callbacks.EarlyStopping("made_up_loss", patience=9))
    assert_same_weights(model, best)


def test_scores_on_other_rows_are_not_compared():
    run(model := regressor(), 0, 2)
    stopper = callbacks.EarlyStopping("made_up_loss", patience=9)
    run(model, 2, 4, stopper, data=line(50))
    assert (stopper.best, stopper.best_epoch) == (0.5, 2)


def test_the_log_of_a_resumed_run_keeps_its_earlier_epochs(tmp_path):
    model, path = regressor(), tmp_path / "new" / "folder" / "log.csv"
    for first, last in (0, 2), (2, 4):
        run(model, first, last, callbacks.CSVLogger(path))
    with path.open() as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("kind", [callbacks.CSVLogger, callbacks.ModelCheckpoint])
@pytest.mark.parametrize("name", ["file/log", "file/{epoch}", "folder"])
def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path, kind, name):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=name.partition("/")[0]):
        run(model := regressor(), 0, 1, kind(tmp_path / name))
    assert model.optimizer.iterations == 0


def scheduled(engine, steps=12):
    optimizer = lk.optimizers.Adam(lk.optimizers.schedules.CosineDecay(0.05, steps))
    hidden = layers.BatchNormalization(), layers.Dropout(0.3, seed=1)
    return classifier(*hidden, engine=engine, optimizer=optimizer)


@pytest.mark.parametrize("compile_again", [False, True])
def test_a_rebuilt_model_resumes_from_its_weights_bit_for_bit(tmp_path, engine, compile_again):
    x, y = blobs()
    frame = pd.DataFrame(x, columns=list("abcd"))
    whole, half, rebuilt = (scheduled(engine) for _ in range(3))
    whole.fit(frame, y, epochs=4, verbose=0)
    half.fit(frame, y, epochs=2, verbose=0)
    half.save_weights(tmp_path / "half.lk")
    rebuilt.load_weights(tmp_path / "half.lk")
    assert rebuilt.optimizer.learning_rate == half.optimizer.learning_rate
    if compile_again:
        rebuilt.compile_from_config(rebuilt.get_compile_config())
    rebuilt.fit(frame[list("dcba")], y, initial_epoch=2, epochs=4, verbose=0)
    assert_same_weights(rebuilt, whole)


@pytest.mark.parametrize(
    "make",
    [
        lambda: scheduled("numpy", steps=100),
        lambda: classifier(layers.BatchNormalization(), optimizer=lk.optimizers.Adam(1e-5)),
        lambda: classifier(layers.BatchNormalization(), optimizer="sgd"),
    ],
)
def test_an_optimizer_for_fine_tuning_starts_afresh(tmp_path, make):
    (first := scheduled("numpy")).fit(*blobs(), epochs=6, verbose=0)
    first.save_weights(tmp_path / "first.lk")
    model = make()
    rate = model.optimizer.learning_rate
    model.load_weights(tmp_path / "first.lk")
    assert_same_weights(model, first)
    assert (model.optimizer.iterations, model.optimizer.learning_rate) == (0, rate)


def test_weights_files_know_the_columns_of_targets_and_of_statistics(tmp_path):
    def make():
        model = lk.Sequential([lk.Input((4,)), layers.Normalization(), layers.Dense(2)])
        model.compile("sgd", "mse", engine="numpy")
        return model

    x = pd.DataFrame(line()[0], columns=list("abcd"))
    (model := make()).layers[0].adapt(x)
    model.fit(x.to_numpy(), x[["a", "b"]], verbose=0)
    model.save_weights(tmp_path / "weights.lk")
    (rebuilt := make()).load_weights(tmp_path / "weights.lk")
    expected = model.test_on_batch(x, x[["a", "b"]])
    assert rebuilt.test_on_batch(x[list("dcba")], x[["b", "a"]]) == expected


def decayed(epoch, base):
    return base / 2**epoch


@pytest.mark.parametrize(
    "schedule",
    [
        functools.partial(decayed, base=0.1),
        lambda epoch, *, base=0.1: decayed(epoch, base),
        lambda *arguments: arguments[1] / 2 if arguments[0] else 0.1,
    ],
)
def test_a_scheduler_gives_the_rate_only_to_a_function_that_takes_it(schedule):
    history = run(regressor(), 0, 2, callbacks.LearningRateScheduler(schedule)).history
    np.testing.assert_allclose(history["learning_rate"], [0.1, 0.05])


def test_weights_saved_before_training_bring_back_a_fresh_optimizer(tmp_path, engine):
    model = regressor()
    model.compile("adam", "mse", engine=engine)
    model.save_weights(tmp_path / "start.lk")
    first = model.fit(*line(), epochs=3, shuffle=False, verbose=0).history
    model.load_weights(tmp_path / "start.lk")
    assert model.fit(*line(), epochs=3, shuffle=False, verbose=0).history == first


def test_a_logged_value_may_be_an_array_of_no_dimensions():
    model = regressor()
    log = callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(f1=np.array(0.5)))
    model.fit(*line(), callbacks=[log], verbose=0)
    assert model.past.values("f1") == {0: 0.5}
