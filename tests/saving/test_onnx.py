"""Exported models pass the ONNX checker, and predict the same in ONNX Runtime."""

import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from layerkit import layers
from layerkit.testing import strategies
from layerkit.testing.catalog import CATALOG
from tests.samples import Gain
from tests.saving.runtime import assert_exports
from tests.saving.specimens import menagerie, menagerie_data

# The contract test makes sure that the catalog has every exported layer.
KINDS = [kind for kind in CATALOG if not issubclass(kind, lk.losses.Loss)]
IMAGES = np.random.default_rng(0).normal(size=(3, 9, 8, 4))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx") / "model.onnx"


class Apply(layers.Layer):
    def __init__(self, function, weight_shape=(), **options):
        super().__init__(**options)
        self.function, self.w = function, self.add_weight(weight_shape, "random_normal")

    def forward(self, x, training=False):
        return self.function(x, self.w.value)


def stack(*members, shape=IMAGES.shape[1:], **options):
    return lk.Sequential([lk.Input(shape), *members], **options)


def shaken(model):
    """Zeros and ones would hide a weight that is misplaced."""
    generator = np.random.default_rng(0)
    model.set_weights([w + generator.uniform(0, 0.5, w.shape) for w in model.get_weights()])
    return model


def operators(exported):
    return Counter(node.op_type for node in exported.graph.node)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@given(data=st.data(), dtype=st.sampled_from(["float32", "float64"]))
def test_every_layer(path, kind, data, dtype):
    entry, layer = CATALOG[kind], data.draw(strategies.layers([kind]))
    shape = strategies.shapes(entry.rank, max_side=7)
    if entry.merges:
        x = data.draw(strategies.batch_lists(shape, pairs=entry.pairs))
    else:
        x = [data.draw(strategies.batches(shape, layer.index_limit))]
    inputs = [lk.Input(a.shape[1:], dtype="int32" if layer.index_limit else None) for a in x]
    shapes = [tensor.shape for tensor in inputs]
    assume(strategies.accepts(layer, shapes if entry.merges else shapes[0]))
    model = lk.Model(inputs, layer(inputs if entry.merges else inputs[0]), dtype=dtype)
    assert_exports(shaken(model), x, path)


@given(strategies.stacks(strategies.shapes(max_side=8), max_layers=6) | strategies.graphs())
def test_random_models(path, drawn):
    model, x = drawn
    with np.errstate(all="ignore"):
        outputs = model(x)
    assume(np.all([abs(y).max() < 1e3 for y in (outputs if type(outputs) is list else [outputs])]))
    assert_exports(model, x, path)


def test_names_dtypes_and_weights_are_the_models(path):
    model = shaken(menagerie())
    graph = assert_exports(model, menagerie_data()[0], path).graph
    ports = {port.name: port.type.tensor_type for port in [*graph.input, *graph.output]}
    assert list(ports) == ["image", "words", "table", "kind", "size"]
    assert {port.shape.dim[0].dim_param for port in ports.values()} == {"batch"}
    assert ports["words"].elem_type == graph.initializer[0].INT32
    assert {"size/kernel", "size/bias"} <= {weight.name for weight in graph.initializer}


def test_an_input_can_be_an_output(path):
    x = lk.Input((9, 8, 4), name="x")
    graph = assert_exports(lk.Model(x, [x, layers.Identity(name="y")(x)]), IMAGES, path).graph
    assert [port.name for port in graph.output] == ["x_output", "y"]


def test_a_convolutional_network_is_written_as_one_would_by_hand(path):
    model = stack(
        layers.Conv2D(5, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(3, 2, "same"),
        layers.Conv2D(6, 2),
        layers.AveragePooling2D(),
        layers.Flatten(),
        layers.Dense(2),
    )
    used = operators(assert_exports(model, IMAGES, path))
    assert used >= Counter(Conv=2, MaxPool=1, AveragePool=1, MatMul=1)
    assert used.keys().isdisjoint({"Gather", "Expand", "Pad", "ReduceSum"})


@pytest.mark.parametrize("pool", [layers.MaxPooling2D, layers.AveragePooling2D])
@pytest.mark.parametrize("size", [2, 3])
def test_zero_padding_takes_part_in_pooling(path, pool, size):
    for before in [], [layers.Conv2D(4, 1)]:
        model = stack(*before, layers.Rescaling(1, -9), layers.ZeroPadding2D(), pool(size))
        assert_exports(model, IMAGES, path)
    channels_first = Apply(
        lambda x, w: sliding_window_view(
            np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (size, size), (2, 3)
        ).max(axis=(4, 5))
    )
    assert_exports(stack(channels_first), IMAGES - 9, path)


def scattered(x, w):
    y = np.zeros_like(x)
    y[:, ::2, 1] = x[:, 4:, 3] * w
    y[:, 2:5] += x[:, :3]
    return y


def windows(x):
    return sliding_window_view(x, (3, 2), (1, 2))


OWN_LAYERS = {
    "depthwise": (lambda x, w: np.einsum("bpqctu,tuc->bpqc", windows(x), w), (3, 2, 4), "Conv"),
    "cropped": (lambda x, w: (w * windows(x[:, 2:, :, ::2])).sum((3, 4, 5)), (3, 2), "Conv"),
    "local": (lambda x, w: (windows(x) * w).sum((4, 5)), (7, 7, 1, 3, 2), "Gather"),
    "min pooling": (lambda x, w: windows(x).min((4, 5)), (), "ReduceMin"),
    "attention": (lambda x, w: lk.einsum("bhic,bhjc->bhij", x @ w, x), (4, 4), "MatMul"),
    "diagonal": (lambda x, w: np.einsum("biic->bci", x[:, 1:]), (), "Slice"),
    "mirrored": (lambda x, w: np.stack([x[:, ::-1], np.ones_like(x)], 2), (), "Concat"),
    "scattered": (scattered, (4,), "ScatterElements"),
    "chosen": (
        lambda x, w: np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
        (),
        "GatherElements",
    ),
    "constant": (lambda x, w: np.zeros_like(x, shape=(len(x), 3)) + w, (3,), "Expand"),
}


@pytest.mark.parametrize("name", OWN_LAYERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_own_layers_need_no_extra_code(path, name, dtype):
    function, weight_shape, operator = OWN_LAYERS[name]
    model = shaken(stack(Gain(), Apply(function, weight_shape), dtype=dtype))
    used = operators(assert_exports(model, IMAGES, path))
    assert operator in used or (operator, dtype) == ("Conv", "float64")


def always_measuring():
    x = lk.Input((4,))
    return lk.Model(x, layers.Dense(2)(layers.BatchNormalization(name="odd")(x, training=True)))


def around(function):
    return lambda: stack(layers.Dense(4), Apply(function, name="odd"), layers.Dense(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (around(lambda x, w: x - x.mean(axis=0)), "Apply 'odd' mixes the rows"),
        (around(lambda x, w: x / len(x)), "Apply 'odd' mixes the rows"),
        (around(lambda x, w: x if x.sum() > 0 else -x), "'odd'.*branches"),
        (around(lambda x, w: x.view(np.int32) * w), "views float32 as int32"),
        (always_measuring, "BatchNormalization 'odd' .* changes its own state"),
        (lambda: lk.Sequential([layers.Dense(2)]), "not built"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path, make, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        make().export(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_free_axes_can_be_fixed(path):
    free = stack(layers.Conv2D(2, 3), shape=(None, None, 4))
    assert_exports(lk.Sequential([lk.Input((9, 8, 4)), free]), IMAGES, path)


def test_other_formats_and_a_missing_extra_are_named(path, monkeypatch):
    with pytest.raises(ValueError, match="'onnx', not 'tf_saved_model'"):
        stack().export(path, format="tf_saved_model")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        stack().export(path)
