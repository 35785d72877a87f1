"""Files that real Keras wrote predict the same here and, once exported, in ONNX Runtime."""

import inspect
import io
import json
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import layerkit as lk
from layerkit.layers.base.symbolic import listed
from layerkit.saving import ModelFileError
from layerkit.saving.from_keras.objects import UNREAD
from tests.parity.cases import CASES, STEPS, TABLE, VALUES, compiled, mlp, train
from tests.samples import Gain
from tests.saving.runtime import assert_exports

keras = pytest.importorskip("keras")
L = keras.layers

TOLERANCE = {"rtol": 2e-5, "atol": 2e-6}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.keras"


def through(path, theirs, x, **options):
    """Return the loaded model, after comparing predictions with weights that all differ."""
    generator = np.random.default_rng(0)
    for weight in theirs.weights:
        if weight.name not in ("mean", "variance", "count"):  # Normalization keeps copies of these
            weight.assign(weight.numpy() * 1.1 + generator.uniform(0, 0.1, weight.shape))
    theirs.save(path)
    ours = lk.models.load_model(path, **options)
    assert_same_predictions(ours, theirs, x)
    return ours


def assert_same_predictions(ours, theirs, x):
    actual, expected = ours(x), theirs.predict(x, verbose=0)
    if isinstance(expected, dict):
        expected = {key: expected[key] for key in actual}
    for a, b in zip(listed(actual), listed(expected), strict=True):
        np.testing.assert_allclose(a, b, **TOLERANCE)


def stack(*members):
    return keras.Sequential([keras.Input((4,)), *members])


@pytest.mark.parametrize("name", CASES)
def test_a_model_predicts_exports_and_trains_on_as_in_keras(path, name):
    case = CASES[name]
    keras.utils.set_random_seed(0)
    theirs = compiled(keras, case)
    train(keras, case, theirs)
    ours = through(path, theirs, case.x)
    fixed = ours
    if None in ours.inputs[0].shape[1:]:  # only the batch axis of an export may be free
        fixed = lk.Sequential([lk.Input(case.x.shape[1:]), ours])
    assert_exports(fixed, case.x, path.with_suffix(".onnx"), theirs.predict(case.x, verbose=0))

    history, expected = train(lk, case, ours), train(keras, case, theirs)
    assert history.keys() == expected.keys()
    for key, values in history.items():
        np.testing.assert_allclose(values, expected[key], err_msg=key, **TOLERANCE)
    assert ours.optimizer.iterations == int(theirs.optimizer.iterations)


def test_the_cases_have_every_layer_that_both_libraries_have():
    used = {type(layer) for case in CASES.values() for layer in case.model(lk).family()}
    shared = {
        kind for name, kind in inspect.getmembers(lk.layers, inspect.isclass) if name in dir(L)
    }
    used |= {lk.layers.RepeatVector, lk.layers.TimeDistributed}  # in the next test
    refused = {getattr(lk.layers, name) for name in UNREAD} | {lk.layers.Masking}
    assert shared - used - refused == {lk.layers.Layer, lk.layers.Lambda}  # which is code


def test_layers_for_each_step_are_read_and_recurrent_ones_refused(path):
    through(path, stack(L.RepeatVector(2), L.TimeDistributed(L.Dense(3))), TABLE)
    stack(L.RepeatVector(2), L.LSTM(3, name="memory")).save(path)
    with pytest.raises(ModelFileError, match="LSTM 'memory' cannot be read from a Keras file"):
        lk.models.load_model(path)


def test_weights_are_found_by_class_and_counter_whatever_the_names(path):
    names = ["dense_2", "dense", "dense_1"] + [f"layer {n}" for n in range(9)]
    ours = through(path, stack(*(L.Dense(4, "tanh", name=name) for name in names)), TABLE)
    assert [layer.name for layer in ours.layers] == names
    assert type(ours) is lk.Sequential
    assert ours.optimizer is None


def test_layers_shared_between_nested_models_stay_shared(path):
    shared, a = L.Dense(4, L.ReLU(2.0)), keras.Input((4,))
    inner = stack(shared, L.Dense(4, name="twin"))
    block = keras.Model(a, {"z": shared(a), "a": L.Dense(4, name="twin")(inner(a))})
    block(keras.Input((4,)))  # an application that is no part of the saved model
    x, y = keras.Input((4,), name="x"), keras.Input((4,), name="y")
    first = block(inner(x))
    second = block(first["z"] * shared(y))
    joined = keras.ops.concatenate([first["a"], inner(y)], axis=-1)
    theirs = keras.Model({"y": y, "x": x}, {"q": second["z"], "p": joined, "r": second["a"]})
    ours = through(path, theirs, {"x": TABLE, "y": -TABLE})
    assert ours.count_params() == theirs.count_params()


def test_nested_models_take_lists_and_dicts(path):
    a, b, x, y = (keras.Input((4,), name=name) for name in "abxy")
    by_name = keras.Model({"b": b, "a": a}, L.Concatenate()([a, L.Dense(2)(b)]))
    by_place = keras.Model([b, a], L.Concatenate()((a, L.Dense(2)(b))))
    outputs = [by_name({"b": x, "a": y}), by_place([x, y]), L.Dense(1)(inputs=x)]
    through(path, keras.Model([x, y], outputs), [TABLE, -TABLE])


def test_models_without_an_input_or_with_free_axes(path):
    late = keras.Sequential([L.Dense(2), keras.Sequential([L.Dense(3)])])
    late(TABLE)
    through(path, late, TABLE)
    through(path, keras.Sequential([keras.Input((None, 2), 24), L.Conv1D(2, 3)]), STEPS)


def test_normalization_of_a_constant_feature_and_over_other_axes(path):
    constant = L.Normalization()
    constant.adapt(TABLE * [1, 0, 1, 1])
    for layer in constant, L.Normalization(mean=np.zeros(4), variance=np.arange(4.0)):
        stack(layer).save(path)
        assert_same_predictions(lk.models.load_model(path), stack(layer), TABLE)
    for axis in None, 1, (1, 2):
        layer = L.Normalization(axis)
        layer.adapt(STEPS * 2 + 1)
        theirs = keras.Sequential([keras.Input((7, 2)), layer, L.Rescaling([1.0, 2.0])])
        theirs.save(path)
        assert_same_predictions(lk.models.load_model(path), theirs, STEPS)


def test_float64_stays_float64(path):
    keras.Sequential([keras.Input((4,), dtype="float64"), L.Identity(dtype="float64")]).save(path)
    assert lk.models.load_model(path).dtype == "float64"


def test_a_fixed_training_mode_means_what_it_does_in_keras(path):
    x = keras.Input((4,))
    through(path, keras.Model(x, L.BatchNormalization()(x, training=True)), TABLE)


def test_older_versions_record_a_training_mode_that_they_do_not_obey(path):
    x = keras.Input((4,))
    keras.Model(x, L.Dropout(0.5)(x, training=False)).save(path)
    rewrite(path, "metadata.json", lambda _: b'{"keras_version": "3.8.0"}')
    assert (lk.models.load_model(path)(TABLE, training=True) == 0).any()


def test_a_loaded_model_can_be_saved_under_the_same_name(path):
    theirs = compiled(keras, CASES["adam"])
    through(path, theirs, TABLE).save(path)
    assert_same_predictions(lk.models.load_model(path), theirs, TABLE)


def test_keras_is_not_imported(path):
    compiled(keras, CASES["adam"]).save(path)
    code = "import sys; sys.modules.update(keras=None, jax=None); import layerkit as lk;"
    subprocess.run(
        [sys.executable, "-c", code + "lk.models.load_model(sys.argv[1])", path], check=True
    )


class Scale(keras.Layer):
    def build(self, input_shape):
        self.gain = self.add_weight(input_shape[-1:])

    def call(self, x):
        return x * self.gain


def test_a_custom_layer_is_replaced_by_the_one_given(path):
    through(path, stack(L.Dense(4), Scale(), Scale()), TABLE, custom_objects={"Scale": Gain})


def applying(function):
    x = keras.Input((4,))
    return keras.Model(x, function(x))


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: stack(L.PReLU(name="odd")), "has no PReLU 'odd'"),
        (lambda: stack(L.Lambda(lambda x: x, name="odd")), "Lambda 'odd' is Python code"),
        (lambda: stack(L.Dense(2, lambda x: x)), "lambda"),
        (lambda: stack(L.Dense(2, "mish", name="odd")), "Dense 'odd'.*'mish'"),
        (lambda: stack(Scale()), "Scale .* custom_objects"),
        (lambda: stack(type("Dense", (L.Dense,), {})(2)), "Dense .* is not part of Keras"),
        (lambda: stack(L.Embedding(3, 2, mask_zero=True)), "mask_zero=True"),
        (lambda: stack(L.Dense(2, kernel_constraint="non_neg")), "kernel_constraint=NonNeg"),
        (lambda: stack(L.Dense(2, dtype="mixed_float16")), "mixed_float16"),
        (lambda: stack(L.Reshape((2, 2)), L.Conv1D(2, 1, groups=2)), "groups"),
        (lambda: stack(L.Reshape((2, 2)), L.Flatten("channels_first")), "channels_first"),
        (lambda: applying(keras.ops.sin), "has no Sin"),
        (lambda: applying(lambda x: x * 2.0), "Multiply .* 2.0"),
        (lambda: applying(lambda x: L.Softmax()(x, mask=x)), "Softmax .* `mask`"),
    ],
)
def test_what_layerkit_lacks_is_named(path, make, message):
    make().save(path)
    with pytest.raises(ModelFileError, match=message):
        lk.models.load_model(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: ("lion", "mse"), "Lion"),
        (lambda: (keras.optimizers.Adam(use_ema=True), "mse"), "use_ema"),
        (lambda: ("adam", "hinge"), "hinge"),
    ],
)
def test_training_settings_that_layerkit_lacks_can_be_left_out(path, arguments, message):
    theirs = mlp()(keras)
    theirs.compile(*arguments())
    assert through(path, theirs, TABLE, compile=False).optimizer is None
    with pytest.raises(ModelFileError, match=f"{message}.*compile=False"):
        lk.models.load_model(path)


def test_functions_of_keras_are_found_by_name(path):
    theirs = mlp()(keras)
    theirs.compile("sgd", keras.losses.huber, metrics=[keras.metrics.mean_absolute_error])
    actual = through(path, theirs, TABLE).evaluate(TABLE, VALUES, verbose=0)
    np.testing.assert_allclose(actual, theirs.evaluate(TABLE, VALUES, verbose=0), **TOLERANCE)


def test_optimizer_state_for_other_weights_is_dropped_with_a_warning(path):
    theirs = compiled(keras, CASES["adam"])
    theirs.optimizer.build(theirs.trainable_variables)
    theirs.layers[0].trainable = False
    with pytest.warns(UserWarning, match="starts afresh"):
        assert len(through(path, theirs, TABLE).trainable_weights) == 2


def rewrite(path, name, change, **options):
    with zipfile.ZipFile(path) as zipped:
        entries = {entry: zipped.read(entry) for entry in zipped.namelist()}
    with zipfile.ZipFile(path, "w", **options) as zipped:
        for entry, data in (entries | {name: change(entries[name])}).items():
            zipped.writestr(entry, data)


def virtual(group, other):
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource(other, "bias", (3,))
    group.create_virtual_dataset("1", layout)


@pytest.mark.parametrize(
    ("replace_bias", "message"),
    [
        (lambda g, other: g.update({"1": h5py.ExternalLink(other, "bias")}), "is a link"),
        (lambda g, other: g.update({"1": h5py.SoftLink("/layers/dense/vars/0")}), "is a link"),
        (lambda g, other: g.update({"1": g.parent}), "second link"),
        (virtual, "virtual"),
        (lambda g, other: g.create_dataset("1", (3,), "f4", external=other), "another file"),
        (lambda g, other: g.create_dataset("1", (3,), "f4", compression="gzip"), "chunks"),
        (lambda g, other: g.create_dataset("1", (2**40,), "f4"), "more than the file holds"),
        (lambda g, other: g.update({"1": ["a", "b", "c"]}), "only real numbers"),
        (lambda g, other: g.update({"1": np.zeros(4, "f4")}), r"shape \(4,\) instead of \(3,\)"),
        (lambda g, other: g.update({"2": np.zeros(3, "f4")}), "2 is not in the model.* missing"),
    ],
)
def test_bad_weight_files_are_refused(path, replace_bias, message):
    other = str(path.with_name("other.h5"))
    with h5py.File(other, "w") as file:
        file["bias"] = np.ones(3, "f4")

    def change(data):
        stream = io.BytesIO(data)
        with h5py.File(stream, "r+") as file:
            del file["layers/dense/vars/1"]
            replace_bias(file["layers/dense/vars"], other)
        return stream.getvalue()

    stack(L.Dense(3)).save(path)
    rewrite(path, "model.weights.h5", change)
    with pytest.raises(ModelFileError, match=message):
        lk.models.load_model(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x, dense: dense["config"].update(units=10**12), "ask for at least"),
        (lambda x, dense: x["config"].update(batch_shape=[None, 10**12, 4]), "The limits are"),
        (lambda x, dense: x["config"].update(dtype="string"), "dtype='string'"),
        (lambda x, dense: dense.update(module="this", class_name="s"), "not part of Keras"),
        (lambda x, dense: dense.update(class_name="add"), "has no add"),
        (lambda x, dense: dense["config"].update(novelty=False), "novelty=False"),
        (lambda x, dense: x.update(inbound_nodes=7), "damaged"),
    ],
)
def test_bad_descriptions_are_refused(path, edit, message):
    def change(data):
        description = json.loads(data)
        edit(*description["config"]["layers"])
        return json.dumps(description)

    applying(L.Dense(3)).save(path)
    rewrite(path, "config.json", change)
    with pytest.raises(ModelFileError, match=message):
        lk.models.load_model(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("name", "change", "options", "message"),
    [
        ("metadata.json", lambda _: b'{"keras_version": "2.15.0"}', {}, "Keras 2.15.0 wrote it"),
        ("model.weights.h5", lambda data: data[:-500], {}, "damaged"),
        ("config.json", bytes, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
    ],
)
def test_bad_archives_are_refused(path, name, change, options, message):
    stack(L.Dense(3)).save(path)
    rewrite(path, name, change, **options)
    with pytest.raises(ModelFileError, match=message):
        lk.models.load_model(path)


def test_a_missing_extra_is_named(path, monkeypatch):
    stack(L.Dense(3)).save(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="'keras' extra"):
        lk.models.load_model(path)
