import io
import json
import pickle
import struct
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers
from layerkit.saving import ModelFileError, archive
from tests.samples import assert_same_weights, classifier, regressor


@pytest.fixture
def path(tmp_path):
    classifier().save(tmp_path / "model.lk")
    return tmp_path / "model.lk"


def rewrite(path, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as zipped:
        entries = {name: zipped.read(name) for name in zipped.namelist()} | changes
    with zipfile.ZipFile(path, "w", compression) as zipped:
        for name, data in entries.items():
            if data is not None:
                zipped.writestr(name, data)


def edit(path, old, new):
    with zipfile.ZipFile(path) as zipped:
        text = zipped.read(archive.MANIFEST).decode()
    assert old in text
    rewrite(path, {archive.MANIFEST: text.replace(old, new)})


def assert_refused(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            lk.models.load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_truncated_files(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        assert_refused(path, "end is missing")


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    whole, model, refused = path.read_bytes(), classifier(), 0
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert_same_weights(lk.models.load_model(path), model)
        except ModelFileError:
            refused += 1
    assert refused > 0.8 * len(whole) / 7


def test_foreign_files(path):
    path.write_bytes(pickle.dumps([1]))
    assert_refused(path, "not a layerkit file")
    with path.open("wb") as file:
        np.savez(file, a=[1])
    assert_refused(path, "not a layerkit file")
    with pytest.raises(FileNotFoundError):
        lk.models.load_model(path.with_name("absent.lk"))


def header(descr, shape):
    stream = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights/0.npy": header("<f4", (10**6, 10**6))}, "holds 0 bytes"),
        ({"weights/0.npy": header("|O", (1,)) + pickle.dumps([1])}, "only real numbers"),
        ({"weights/1.npy": header("<f4", (9,)) + bytes(36)}, r"\(9,\) instead of \(8,\)"),
        ({"training/optimizer/0.npy": None}, "'iterations'.* is missing"),
        ({"weights/9.npy": header("<f4", ()) + bytes(4)}, "not in the model"),
        ({archive.MANIFEST: "[" * 10**5}, "nested"),
        ({archive.MANIFEST: "[" * 101 + "]" * 101}, "nested"),
        ({archive.MANIFEST: "[]"}, "damaged"),
        ({archive.MANIFEST: '{"version": 3}'}, "Upgrade layerkit"),
    ],
)
def test_altered_entries(path, changes, message):
    rewrite(path, changes)
    assert_refused(path, message)


def test_a_zip_bomb(path):
    rewrite(path, {"weights/0.npy": bytes(2**25)}, zipfile.ZIP_DEFLATED)
    assert_refused(path, "compressed")


def test_an_entry_that_declares_more_than_the_file(path):
    data = bytearray(path.read_bytes())
    struct.pack_into("<II", data, data.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)
    path.write_bytes(data)
    assert_refused(path, "declares .* bytes, but has only")


def test_too_much_json_is_neither_written_nor_read(path, monkeypatch):
    monkeypatch.setattr(archive, "MOST_JSON_BYTES", 100)
    assert_refused(path, "the limit is 100")
    with pytest.raises(ValueError, match="the limit is 100"):
        classifier().save(path)


def test_nothing_is_imported(path):
    edit(path, '"module":"layers","class_name":"Dense"', '"module":"this","class_name":"s"')
    assert_refused(path, "'s' is not built in")
    assert "this" not in sys.modules


# In each of these, the number 77 is replaced by a huge one.
@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((77,), lambda: layers.Dense(2)),
        ((2,), lambda: layers.Dense(77)),
        ((2,), lambda: layers.Embedding(77, 2)),
        ((77, 2), lambda: layers.Dense(2)),
        ((77,), layers.ReLU),
        ((2, 1), lambda: layers.ZeroPadding1D(77)),
        ((2, 1), lambda: layers.Dense(1, activation=layers.ZeroPadding1D(77))),
        ((2, 1), lambda: layers.Conv1D(1, 2, dilation_rate=77, padding="same")),
        ((2, 1), lambda: layers.AveragePooling1D(77, padding="same")),
        ((77, 1), lambda: lk.Sequential([lk.Input((None, 1)), layers.ReLU()])),
    ],
)
def test_a_config_cannot_ask_for_much_memory(path, shape, make):
    lk.Sequential([lk.Input(shape), make()]).save(path)
    saved = archive.read(path, "model")
    text = json.dumps(saved.content, indent=0).replace(" 77", " 10000000000")
    content = json.loads(text.replace("\n77", "\n10000000000"))
    archive.write(path, archive.Archive("model", content, saved.arrays))
    assert_refused(path, "arrays hold only|values for each example")


def test_broadcasting_and_thresholds_cannot_ask_for_much_memory(path):
    inputs = [lk.Input((77, 1)), lk.Input((1, 77))]
    for merge in layers.Add(), layers.Dot((2, 1)):
        lk.Model(inputs, merge(inputs)).save(path)
        edit(path, "[77,1]", "[100000,1]")
        edit(path, "[1,77]", "[1,100000]")
        assert_refused(path, "values for each example")
    regressor(layers.Dropout(0.5, noise_shape=[4])).save(path)
    edit(path, '"noise_shape":[4]', '"noise_shape":[10000000000]')
    assert_refused(path, "cannot take input")
    regressor(metrics=["auc"]).save(path)
    edit(path, '"num_thresholds":null', '"num_thresholds":10000000')
    assert_refused(path, "values for each example")


def test_nesting_cannot_multiply_the_work(path):
    model = layers.ReLU()
    for _ in range(16):
        x = lk.Input((1,))
        model = lk.Model(x, model(model(x)))
    with pytest.raises(ValueError, match="more than 50,000 times"):
        model.save(path)


def test_too_many_metrics(path):
    edit(path, '["accuracy"]', json.dumps(["accuracy"] * 3000))
    assert_refused(path, "more than 2,000 outputs and metrics")


def test_an_id_cannot_stand_for_another_object(path):
    edit(path, '"id":1}', '"id":0}')
    assert_refused(path, "two different objects")
