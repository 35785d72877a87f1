import numpy as np
import pandas as pd
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.saving import archive, packing
from tests.samples import Gain, assert_same_weights, blobs, classifier, line, regressor
from tests.saving.specimens import menagerie, menagerie_data


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.lk"


def reloaded(model, path, **options):
    model.save(path)
    return lk.models.load_model(path, **options)


def assert_resumes(path, engine, rows, epochs, **options):
    x, y = blobs(rows)
    options |= {"batch_size": 8, "verbose": 0}
    whole, halves = (
        classifier(layers.BatchNormalization(), layers.Dropout(0.3, seed=1), engine=engine)
        for _ in "ab"
    )
    expected = whole.fit(x, y, epochs=2 * epochs, **options).history
    halves.fit(x, y, epochs=epochs, **options)
    first_engine, resumed = halves.engine, reloaded(halves, path)
    history = resumed.fit(x, y, epochs=2 * epochs, initial_epoch=epochs, **options).history
    assert_same_weights(resumed, whole)
    assert history == {name: values[epochs:] for name, values in expected.items()}
    return first_engine, resumed.engine


@pytest.mark.parametrize("options", [{"validation_split": 0.2}, {"shuffle": "resample"}])
def test_training_resumes_bit_for_bit(path, engine, options):
    assert_resumes(path, engine, 60, 2, **options)


def test_training_resumes_bit_for_bit_while_auto_changes_engine(path):
    pytest.importorskip("llvmlite")
    engines = {assert_resumes(path, "auto", 64, epochs) for epochs in (2, 4, 8, 16, 32, 64)}
    assert engines == {("numpy", "numpy"), ("numpy", "native"), ("native", "native")}


def test_every_kind_of_layer_comes_back(path):
    model, (x, y) = menagerie(), menagerie_data()
    model.fit(x, y, batch_size=4, verbose=0)
    loaded = reloaded(model, path)
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in model.layers]
    for each in model, loaded:
        each.fit(x, y, batch_size=4, verbose=0)
    assert loaded.history.history == model.history.history
    assert_same_weights(loaded, model)


def test_changes_after_construction_are_kept(path):
    model = classifier(layers.Dropout(0.1), layers.Dense(2), optimizer=lk.optimizers.SGD(0.1, 0.9))
    model.fit(*blobs(), verbose=0)
    model.layers[0].trainable = model.layers[2].bias.trainable = False
    model.layers[1].rate, model.optimizer.learning_rate, model.optimizer.momentum = 0.4, 0.03, 0
    loaded = reloaded(model, path)
    assert len(loaded.trainable_weights) == 3
    for each in model, loaded:
        each.fit(*blobs(), verbose=0)
    assert_same_weights(loaded, model)


def test_float64_and_a_final_loss(path):
    model = lk.Sequential([layers.Dense(1), lk.losses.Huber()], dtype="float64")
    model.compile("adam")
    model.fit(*line(), verbose=0)
    loaded = reloaded(model, path)
    assert loaded.weights[0].dtype == np.float64
    assert loaded.test_on_batch(*line()) == model.test_on_batch(*line())


@pytest.mark.parametrize("fitted", [False, True])
def test_columns_are_still_matched_by_name(path, fitted):
    x, y = line()
    frame = pd.DataFrame(x, columns=["a", "b", "温度", "d"])
    model = regressor(layers.Normalization())
    model.layers[0].adapt(x if fitted else frame)
    if fitted:
        model.fit(frame, y, verbose=0)
    reordered = frame[frame.columns[::-1]]
    np.testing.assert_array_equal(reloaded(model, path).predict(reordered), model.predict(frame))


def worst_error(y_true, y_pred):
    return np.abs(y_true - y_pred).max(axis=-1)


def test_custom_objects(path):
    model = regressor(Gain(), metrics=[worst_error])
    model.fit(*line(), verbose=0)
    with pytest.raises(lk.saving.ModelFileError, match=r"custom_objects=\{'Gain': Gain\}"):
        reloaded(model, path)
    loaded = reloaded(model, path, custom_objects={"Gain": Gain, "worst_error": worst_error})
    assert loaded.test_on_batch(*line()) == model.test_on_batch(*line())
    with lk.saving.custom_object_scope({"Gain": Gain}):
        bare = lk.saving.load_model(path, compile=False)
    assert bare.optimizer is None
    assert_same_weights(bare, model)


class Shuffled(layers.Identity):
    def build(self, input_shape):
        self.order = lk.core.random.generator().permutation(input_shape[-1])

    def forward(self, x, training=False):
        return x[:, self.order]


class Opaque(layers.Identity):
    def __init__(self, thing):
        super().__init__()


def tied():
    model = regressor(layers.Dense(4), layers.Dense(4))
    first, second = model.layers[:2]
    second.kernel = second._weights[0] = first.kernel
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: regressor(metrics=[lambda y, p: y - p]), "lambda"),
        (lambda: regressor(Opaque(object())), "cannot be described"),
        (lambda: regressor(Gain(), type("Gain", (Gain,), {})()), "two classes"),
        (lambda: regressor(layers.Dense(20), Shuffled()), "predict differently"),
        (lambda: lk.Sequential([layers.Dense(1)]), "not built"),
        (tied, "could not be loaded again"),
    ],
)
def test_a_model_that_would_not_come_back_is_not_saved(path, make, message):
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=message):
        make().save(path)
    assert path.read_bytes() == b"earlier"


def test_saving_and_loading_use_up_no_seeds(path):
    def next_weights(between):
        between(classifier(layers.Dropout(0.5)))
        return lk.Sequential([lk.Input((2,)), layers.Dense(2)])

    assert_same_weights(next_weights(lambda model: reloaded(model, path)), next_weights(id))


@pytest.mark.parametrize("weights_only", [False, True])
def test_weights_load_from_either_kind_of_checkpoint(path, weights_only):
    model, fresh = classifier(), classifier()
    checkpoint = lk.callbacks.ModelCheckpoint(path, save_weights_only=weights_only)
    model.fit(*blobs(), epochs=2, callbacks=[checkpoint], verbose=0)
    fresh.load_weights(path)
    assert_same_weights(fresh, model)


def test_weights_that_do_not_fit_change_nothing(path):
    regressor(layers.Dense(8)).save_weights(path)
    model = classifier()
    model.weights[0].value += 1
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"weights/2 \('kernel'\) has shape \(8, 1\).*weights/3"):
        model.load_weights(path)
    assert_same_weights(model, before)
    with pytest.raises(ValueError, match="its kind is 'weights'"):
        lk.models.load_model(path)


def test_one_archive_holds_several_models(path):
    models = {"first/": classifier(), "second/": regressor()}
    content, arrays = {}, {}
    for prefix, model in models.items():
        content[prefix], own = packing.pack(model, prefix)
        arrays |= own
    archive.write(path, archive.Archive("pair", content, arrays))
    saved = archive.read(path, "pair")
    for prefix, model in models.items():
        loaded = packing.unpack(saved.content[prefix], saved.arrays, prefix=prefix)
        assert_same_weights(loaded, model)
