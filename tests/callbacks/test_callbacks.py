import csv

import pytest

import layerkit as lk
from layerkit import callbacks
from tests.samples import assert_same_weights, line, regressor


class Script(callbacks.Callback):
    """Logs given values, and keeps each epoch's weights."""

    def __init__(self, values, name="made_up_loss"):
        self.values, self.name, self.weights = values, name, []

    def on_epoch_end(self, epoch, logs):
        if self.values[epoch] is KeyboardInterrupt:
            raise KeyboardInterrupt
        logs[self.name] = self.values[epoch]
        self.weights.append(self.model.get_weights())


def fit(script, *others, model=None, **options):
    model = model or regressor()
    model.fit(*line(), epochs=len(script.values), callbacks=[script, *others], verbose=0, **options)
    return model


@pytest.mark.parametrize(("patience", "epochs"), [(2, 4), (10, 5)])
def test_early_stopping_restores_the_best_weights(patience, epochs, engine):
    script = Script([3, 1, 2, 2, 2])
    model = fit(
        script,
        callbacks.EarlyStopping(script.name, patience=patience),
        model=regressor(engine=engine),
    )
    assert len(model.history.epoch) == epochs
    assert_same_weights(model, script.weights[1])


def test_early_stopping_restores_after_ctrl_c_and_knows_that_accuracy_rises():
    script, model = Script([1, 3, 2, KeyboardInterrupt], "loss_head_accuracy"), regressor()
    with pytest.raises(KeyboardInterrupt):
        fit(script, callbacks.EarlyStopping(script.name, patience=5), model=model)
    assert_same_weights(model, script.weights[1])


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.EarlyStopping(),
        callbacks.ReduceLROnPlateau(),
        callbacks.ModelCheckpoint("unused.lk", save_best_only=True),
    ],
)
def test_an_unknown_monitor_lists_the_names(callback):
    with pytest.raises(ValueError, match=r"'val_loss'.*\['loss', 'made_up_loss'"):
        fit(Script([1]), callback)


def test_an_unknown_direction_is_asked_for():
    with pytest.raises(ValueError, match="mode='max'"):
        fit(Script([1], "score"), callbacks.EarlyStopping("score"))


def test_epochs_without_validation_are_skipped():
    model = fit(
        Script([1] * 4), callbacks.EarlyStopping(), validation_data=line(), validation_freq=2
    )
    assert model.history.logged_at["val_loss"] == [1, 3]


def test_reduce_on_plateau():
    reduce = callbacks.ReduceLROnPlateau("made_up_loss", 0.5, patience=2, min_lr=0.003)
    rates = fit(Script([1] * 8), reduce).history.history["learning_rate"]
    assert rates == [0.01] * 3 + [0.005] * 2 + [0.003] * 3


def test_the_scheduler_sets_the_rate_before_each_epoch(engine):
    script, scheduler = (
        Script([1] * 3),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * (epoch < 1)),
    )
    model = fit(script, scheduler, model=regressor(engine=engine))
    assert model.history.history["learning_rate"] == [0.01, 0, 0]
    assert_same_weights(model, script.weights[0])


def test_checkpoints_are_saved_only_for_improvements(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(lk.Model, "save", lambda self, path: saved.append(path.name), raising=False)
    pattern = tmp_path / "{epoch}-{made_up_loss}.lk"
    fit(Script([3, 4, 2]), callbacks.ModelCheckpoint(pattern, "made_up_loss", save_best_only=True))
    assert saved == ["1-3.lk", "3-2.lk"]


def test_csv_logger_appends_and_keeps_text_as_text(tmp_path):
    path = tmp_path / "log.csv"
    for append in False, True:
        fit(Script([-1, "=2"], "=note"), callbacks.CSVLogger(path, append=append))
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["epoch", "'=note", "loss"]
    assert [row[:2] for row in rows] == [["0", "-1"], ["1", "'=2"]] * 2
    with pytest.raises(ValueError, match="no columns"):
        fit(Script([1]), callbacks.CSVLogger(path, append=True))


def test_hooks_run_in_order_and_do_not_change_the_result(engine):
    calls = []
    expected = [
        "train_begin",
        "epoch_begin",
        *["batch_begin", "batch_end"] * 2,
        "test_begin",
        "test_end",
        "epoch_end",
        "train_end",
    ]
    hooks = {f"on_{name}": lambda *_, name=name: calls.append(name) for name in expected}
    watched, plain = regressor(engine=engine), regressor(engine=engine)
    watched.fit(
        *line(), validation_data=line(), callbacks=[callbacks.LambdaCallback(**hooks)], verbose=0
    )
    plain.fit(*line(), validation_data=line(), verbose=0)
    assert calls == expected
    assert watched.history.history == plain.history.history


def test_a_batch_hook_can_stop_training():
    class Stop(callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = batch == 2

    assert fit(Script([1, 1]), Stop(), batch_size=4).optimizer.iterations == 3
