"""A memory-mapped file is read in place: the heap holds row numbers, never the rows."""

import tracemalloc

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers

ROWS, WIDTH, CLASSES = 40_000, 512, 128


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.fixture(scope="module")
def one_hot(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "y.npy"
    yield mapped(path, lk.utils.to_categorical(np.arange(ROWS) % CLASSES))
    path.unlink()


@pytest.fixture(
    scope="module", params=["float32 C", "float64 C", "uint8 C", "float16 C", "uint8 F"]
)
def x(request, tmp_path_factory):
    dtype, order = request.param.split()
    path = tmp_path_factory.mktemp("maps") / "x.npy"
    values = np.random.default_rng(0).integers(4, size=(ROWS, WIDTH), dtype=np.uint8)
    yield mapped(path, values.astype(dtype, order))
    path.unlink()


def test_no_path_copies_the_file(engine, x, one_hot):
    scale = layers.Normalization()
    features = lk.Sequential([lk.Input((WIDTH,)), scale, layers.Dense(2)])
    model = lk.Sequential([features, layers.Dense(CLASSES, "softmax")])
    model.compile("sgd", "categorical_crossentropy", metrics=["accuracy"], engine=engine)
    features.compile(engine=engine)
    scale.adapt(x[:256])
    model.fit(x[:256], one_hot[:256], 256, verbose=0)  # imports the compiler

    tracemalloc.start()
    scale.adapt(x)
    model.fit(x, one_hot, 256, verbose=0, validation_split=0.2, class_weight={0: 2.0})
    model.evaluate(x, one_hot, verbose=0)
    outputs = features.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert model.engine == features.engine == engine
    assert peak < min(x.nbytes, one_hot.nbytes) / 2
    np.testing.assert_allclose(outputs[-9:], features.predict(np.array(x[-9:])), atol=1e-4)
