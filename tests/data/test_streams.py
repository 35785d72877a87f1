"""Generators and PyDataset objects do what the same rows do as arrays."""

import itertools
import os
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.data import gathering
from layerkit.engines.runner import Runner
from tests.samples import assert_same_weights

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 4)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
W = RNG.uniform(size=100)


def classifier(engine="numpy", shape=(4,)):
    lk.utils.set_random_seed(0)
    stack = [layers.Dense(6, "tanh"), layers.Dropout(0.1), layers.Dense(3, "softmax")]
    model = lk.Sequential([lk.Input(shape), *stack] if shape else stack)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], engine=engine)
    return model


def batches(*arrays, size=8):
    for first in range(0, len(arrays[0]), size):
        yield tuple(array[first : first + size] for array in arrays)


class Slices(lk.utils.PyDataset):
    def __init__(self, *arrays, size=8, **options):
        super().__init__(**options)
        self.batches, self.events = list(batches(*arrays, size=size)), []

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        self.events.append(index)
        return self.batches[index]

    def on_epoch_begin(self):
        self.events.append("begin")

    def on_epoch_end(self):
        self.events.append("end")


class Endless(Slices):
    num_batches = None

    def __getitem__(self, index):
        self.events.append(index)
        return self.batches[0]


@pytest.mark.parametrize("buffered", [1, 3, 12, 128])
@pytest.mark.parametrize("weighting", ["none", "sample", "class"])
def test_training_equals_arrays_bit_for_bit_whatever_the_buffer(
    engine, buffered, weighting, monkeypatch
):
    monkeypatch.setattr("layerkit.data.streams.BUFFER_BATCHES", buffered)
    weights = [W] * (weighting == "sample")
    options = {"epochs": 2, "shuffle": False, "verbose": 0}
    options["class_weight"] = {0: 3.0} if weighting == "class" else None
    expected, model = classifier(engine), classifier(engine)
    expected.fit(X, Y, 8, sample_weight=W if weights else None, **options)
    model.fit(Slices(X, Y, *weights), **options)
    assert model.engine == engine
    assert model.history.history == expected.history.history
    assert_same_weights(model, expected)


def test_a_generator_may_reuse_its_arrays_and_is_not_read_past_the_epochs(engine):
    def reusing():
        x, y = X[:10].copy(), Y[:10].copy()
        for x[...], y[...] in itertools.cycle(batches(X, Y, size=10)):
            yield x, y

    expected, model, generator = classifier(engine), classifier(engine), reusing()
    expected.fit(X, Y, 10, 3, 0, shuffle=False, steps_per_epoch=4)
    model.fit(generator, epochs=3, verbose=0, steps_per_epoch=4)
    assert_same_weights(model, expected)
    np.testing.assert_array_equal(next(generator)[0], X[20:30])


def test_many_batches_share_a_call_to_the_engine(monkeypatch):
    rows, accumulate = [], Runner.accumulate

    def counting(self, data, order, *rest):
        rows.append(order.size)
        return accumulate(self, data, order, *rest)

    monkeypatch.setattr(Runner, "accumulate", counting)
    classifier().fit(batches(X, Y), verbose=0)
    assert rows == [100]


@pytest.mark.parametrize("stream", [batches, Slices])
def test_evaluate_and_predict(engine, stream):
    model = classifier(engine)
    expected = model.evaluate(X, Y, verbose=0, sample_weight=W)
    assert model.evaluate(stream(X, Y, W), verbose=0) == pytest.approx(expected, rel=1e-6)
    first = pytest.approx(model.evaluate(X[:24], Y[:24], verbose=0), rel=1e-6)
    assert model.evaluate(stream(X, Y), verbose=0, steps=3) == first
    assert model.evaluate(X, Y, 8, verbose=0, steps=3) == first
    for x in stream(X), stream(X, Y, W), (x for (x,) in stream(X)):
        np.testing.assert_allclose(model.predict(x), model.predict(X), rtol=1e-5)
    for outputs in model.predict(stream(X), steps=3), model.predict(X, 8, steps=3):
        np.testing.assert_allclose(outputs, model.predict(X[:24]), rtol=1e-5)
    assert model.engine == engine


def test_validation_streams(engine):
    def losses(given, **options):
        model = classifier(engine)
        model.fit(X, Y, 8, 2, 0, validation_data=given, **options)
        return model.history.history["val_loss"]

    assert losses(Slices(X, Y)) == pytest.approx(losses((X, Y)), rel=1e-6)
    start = pytest.approx(losses((X[:16], Y[:16])), rel=1e-6)
    assert losses(Slices(X, Y), validation_steps=2) == start
    assert losses((X, Y), validation_steps=2) == start
    assert losses(itertools.cycle(batches(X[:16], Y[:16])), validation_steps=2) == start
    assert losses(batches(X, Y), validation_freq=2) == pytest.approx(losses((X, Y))[1:], rel=1e-6)


def events(dataset, model=None, **options):
    (model or classifier()).fit(dataset, verbose=0, **{"epochs": 2, "shuffle": False} | options)
    return dataset.events


def test_hooks_and_the_order_of_batches():
    assert events(Slices(X[:24], Y[:24])) == ["begin", 0, 1, 2, "end"] * 2
    short = events(Slices(X[:24], Y[:24]), steps_per_epoch=2)
    assert short == ["begin", 0, 1, "end", "begin", 2, 0, "end"]
    assert events(Endless(X, Y), steps_per_epoch=2) == ["begin", 0, 1, "end", "begin", 2, 3, "end"]
    shuffled = events(Slices(X, Y), shuffle=True)
    first, second = shuffled[1:14], shuffled[16:29]
    assert first != second
    assert sorted(first) == sorted(second) == list(range(13))
    assert shuffled == events(Slices(X, Y), shuffle=True)


def test_a_dataset_may_change_its_length():
    class Shrinking(Slices):
        def on_epoch_end(self):
            self.batches.pop()

    assert events(Shrinking(X[:24], Y[:24])) == ["begin", 0, 1, 2, "begin", 0, 1]


@pytest.mark.parametrize("stream", [batches, Slices])
def test_the_first_batch_builds_a_model_and_is_still_trained_on(stream):
    model = classifier(shape=None)
    model.fit(stream(X, Y), verbose=0)
    assert model.optimizer.iterations == 13
    assert classifier(shape=None).predict(stream(X)).shape == (100, 3)


@pytest.mark.parametrize("engine", ["auto", "numpy"])
def test_two_epochs_and_two_more_equal_four(engine):
    whole, resumed = classifier(engine), classifier(engine)
    whole.fit(Slices(X, Y, size=3), epochs=8, verbose=0)
    resumed.fit(Slices(X, Y, size=3), epochs=4, verbose=0)
    resumed = pickle.loads(pickle.dumps(resumed))
    resumed.fit(Slices(X, Y, size=3), epochs=8, initial_epoch=4, verbose=0)
    assert_same_weights(resumed, whole)


def test_batch_callbacks_see_each_batch_before_the_next_is_loaded():
    model, dataset = classifier(), Slices(X, Y)

    def note(batch, logs):
        dataset.events.append(f"trained {batch}")
        model.stop_training = batch == 1

    watcher = lk.callbacks.LambdaCallback(on_train_batch_end=note)
    assert events(dataset, model, callbacks=[watcher]) == ["begin", 0, "trained 0", 1, "trained 1"]


def test_several_inputs_and_outputs_by_name(engine):
    def build():
        lk.utils.set_random_seed(0)
        a, b = lk.Input((4,), name="a"), lk.Input((1,), name="b")
        both = layers.Concatenate()([a, layers.Flatten()(layers.Embedding(3, 2)(b))])
        heads = {name: layers.Dense(1, name=name)(both) for name in "pq"}
        model = lk.Model({"a": a, "b": b}, heads)
        model.compile("sgd", "mse", engine=engine)
        return model

    def named():
        return (({"b": y, "a": x}, {"q": w, "p": y}, w) for x, y, w in batches(X, Y, W))

    expected, model, x = build(), build(), {"a": X, "b": Y}
    expected.fit(x, {"p": Y, "q": W}, 8, verbose=0, shuffle=False, sample_weight=W)
    model.fit(named(), verbose=0)
    assert_same_weights(model, expected)
    np.testing.assert_allclose(model.predict(named())["q"], model.predict(x)["q"], atol=1e-6)


def test_data_frames_are_matched_by_name():
    frames = [(pd.DataFrame(x, columns=list("abcd")), y) for x, y in batches(X, Y)]
    frames[1:] = [(x[list("dcab")], y) for x, y in frames[1:]]
    expected, model = classifier(), classifier()
    expected.fit(batches(X, Y), verbose=0)
    model.fit(iter(frames), verbose=0)
    assert_same_weights(model, expected)
    assert model.input_columns == [list("abcd")]


def test_each_batch_keeps_its_own_size_and_dtype(engine):
    edges = [0, 8, 16, 20, 24, 28, 40, 48, 52]
    mixed = [(X[a:b], Y[a:b]) for a, b in itertools.pairwise(edges)]
    mixed[0] = mixed[0][0].astype(np.int64), mixed[0][1]
    expected, model = classifier(), classifier(engine)
    for x, y in mixed:
        expected.train_on_batch(x, y)
    model.fit(iter(mixed), verbose=0)
    for ours, theirs in zip(model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_endlessly_varied_shapes_are_not_all_compiled(monkeypatch):
    native_engine = pytest.importorskip("layerkit.engines.native_engine")
    compiled, executable_for = [], native_engine.executable_for
    monkeypatch.setattr(
        native_engine, "executable_for", lambda loop: compiled.append(1) or executable_for(loop)
    )
    model = lk.Sequential([lk.Input((None, 2)), layers.GlobalAveragePooling1D(), layers.Dense(1)])
    model.compile("sgd", "mse")
    varied = [(np.ones((n % 7 + 1, n, 2)), np.ones(n % 7 + 1)) for n in range(1, 100)]
    model.fit(iter(varied), verbose=0)
    assert not compiled
    assert len(model.predict(iter(varied))) == sum(len(y) for _, y in varied)
    assert 0 < len(compiled) <= 4


def test_a_long_stream_needs_only_the_buffer():
    model, batch = classifier(shape=(4096,)), (np.ones((32, 4096), np.float32), Y[:32])
    tracemalloc.start()
    model.fit(itertools.repeat(batch, 200), verbose=0)  # 100 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * gathering.BUFFER_BYTES


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((np.full((8, 4), np.nan, np.float32), Y[:8]), "x has nan in row 0, column 0"),
        ((X[:8], np.array([0, 0, -1, 0, 0, 0, 0, 0])), "y has -1 in row 2"),
        ((X[:8], Y[:7]), "x has 8 rows, but y has 7"),
        ((X[:8, :3], Y[:8]), r"x has shape \(8, 3\)"),
        ((X[:0], Y[:0]), "x has no rows"),
        ((X[:8], Y[:8], -W[:8]), "sample_weight has -"),
        (X[:8], "A batch must be a tuple"),
    ],
)
def test_a_bad_batch_is_named_and_changes_no_weight(engine, bad, message):
    good = list(batches(X, Y))[:5]
    model = classifier(engine)
    with pytest.raises(ValueError, match=f"In batch 5 of x: {message}"):
        model.fit(iter([*good, bad, *good]), verbose=0)
    assert model.optimizer.iterations <= 5
    with pytest.raises(ValueError, match=f"In batch 5 of validation_data: {message}"):
        model.fit(X, Y, verbose=0, validation_data=iter([*good, bad]))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (batches, {"epochs": 2}, "only once, but 2 epochs"),
        (batches, {"shuffle": "resample"}, "cannot be resampled"),
        (lambda *_: iter([]), {}, "gave no batches"),
        (lambda *_: Slices(X[:0]), {}, r"len\(x\)"),
        (lambda *data: list(batches(*data)), {}, r"pass iter\(x\)"),
        (Endless, {}, "endless PyDataset, so give `steps_per_epoch`"),
        (Slices, {"steps_per_epoch": 14}, "has 13 batches"),
        (Slices, {"y": Y}, "leave out `y`"),
        (Slices, {"batch_size": 8}, "leave out `batch_size`"),
        (Slices, {"sample_weight": W}, "leave out `sample_weight`"),
        (Slices, {"validation_split": 0.1}, "leave out `validation_split`"),
        (Slices, {"validation_steps": 2}, "needs `validation_data`"),
        (Slices, {"epochs": 2, "validation_data": iter([])}, "give `validation_steps`"),
    ],
)
def test_impossible_requests_are_refused_before_training(x, options, message):
    model = classifier()
    with pytest.raises(ValueError, match=message):
        model.fit(x(X, Y), verbose=0, **options)
    assert model.optimizer.iterations == 0


def test_a_generator_that_runs_dry_is_an_error_and_the_work_is_kept():
    model = classifier()
    with pytest.raises(ValueError, match="ran out after 13 batches, but steps_per_epoch=5"):
        model.fit(batches(X, Y), epochs=3, steps_per_epoch=5, verbose=0)
    assert (model.optimizer.iterations, len(model.history.history["loss"])) == (13, 2)


@pytest.mark.parametrize("several_first", [False, True])
def test_accuracy_counts_each_label_once_any_row_has_had_several(several_first, engine):
    model = lk.Sequential([lk.Input((4,)), layers.Dense(3, "sigmoid")])
    model.compile(lk.optimizers.SGD(0.0), "bce", metrics=["accuracy"], engine=engine)
    targets = [lk.utils.to_categorical(Y), X[:, :3] > 0][:: -1 if several_first else 1]
    logs = model.fit(((X, y) for y in targets), verbose=0).history
    expected = np.mean([(model.predict(X) > 0.5) == y for y in targets])
    assert logs["accuracy"] == pytest.approx([expected])


class Noise(lk.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return np.array([[os.getpid(), np.random.random(), index]])  # noqa: NPY002


def test_threads_load_at_once_and_keep_the_order():
    meeting = threading.Barrier(2)

    class Paired(Slices):
        def __getitem__(self, index):
            meeting.wait(timeout=30)
            return self.batches[index]

    expected, model = classifier(), classifier()
    expected.fit(Slices(X, Y, size=10), epochs=2, verbose=0)
    model.fit(Paired(X, Y, size=10, workers=2), epochs=2, verbose=0)
    assert_same_weights(model, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_keep_the_order_and_draw_new_but_repeatable_random_numbers():
    model = lk.Sequential([lk.Input((3,)), layers.Identity()], dtype="float64")
    lk.utils.set_random_seed(0)
    first, second = (model.predict(Noise(2, use_multiprocessing=True)) for _ in range(2))
    assert os.getpid() not in first[:, 0]
    assert len({*first[:, 1], *second[:, 1]}) == 12
    assert first[:, 2].tolist() == list(range(6))
    lk.utils.set_random_seed(0)
    again = model.predict(Noise(1, use_multiprocessing=True))
    np.testing.assert_array_equal(again[:, 1], first[:, 1])


def test_a_workers_error_reaches_the_caller_and_no_thread_is_left():
    class Failing(Slices):
        def __getitem__(self, index):
            raise FileNotFoundError("missing.png")

    before = threading.active_count()
    with pytest.raises(FileNotFoundError, match="missing"):
        classifier().fit(Failing(X, Y, workers=3), verbose=0)
    assert threading.active_count() == before
