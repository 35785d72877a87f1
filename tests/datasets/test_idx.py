import gzip
import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from layerkit.datasets import fashion_mnist, idx, mnist

ARRAYS = {
    file: np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for file, shape in zip(mnist.DATASET.checksums, [(300, 2, 3), 300, (4, 2, 3), 4], strict=True)
}
CONTENTS = {
    file: bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    for file, array in ARRAYS.items()
}
FIRST = "train-images-idx3-ubyte.gz"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Publish a small data set on the loopback interface, and point both loaders at it."""
    files = {f"{file}.gz": gzip.compress(content) for file, content in CONTENTS.items()}
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(name := self.path.lstrip("/"))
            self.send_response(200 if name in files else 404)
            self.end_headers()
            self.wfile.write(files.get(name, b""))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checksums = {file: hashlib.md5(content).hexdigest() for file, content in CONTENTS.items()}
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        url = f"http://127.0.0.1:{http.server_port}/"
        for module in (mnist, fashion_mnist):
            small = replace(module.DATASET, url=url, checksums=checksums)
            monkeypatch.setattr(module, "DATASET", small)
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(files=files, requests=requests, cache=tmp_path / "cache/layerkit")
        http.shutdown()


def assert_is_the_small_data_set(loaded):
    train, test = loaded
    for actual, expected in zip([*train, *test], ARRAYS.values(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.writeable


def test_downloads_once(server):
    assert_is_the_small_data_set(mnist.load_data())
    assert_is_the_small_data_set(mnist.load_data())
    assert server.requests == list(server.files)


def test_data_sets_with_equal_file_names_are_cached_apart(server):
    mnist.load_data()
    fashion_mnist.load_data()
    for name in ("mnist", "fashion_mnist"):
        assert {path.name for path in (server.cache / name).iterdir()} == set(server.files)


def test_a_damaged_cache_file_is_downloaded_again(server):
    mnist.load_data()
    (server.cache / "mnist" / FIRST).write_bytes(server.files[FIRST][:50])
    assert_is_the_small_data_set(mnist.load_data())
    assert server.requests == [*server.files, FIRST]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (gzip.compress(b"other data"), "wrong checksum"),
        (gzip.compress(b"cut short")[:15], "is damaged"),
        (b"<html>Please log in</html>", "is damaged"),
    ],
    ids=["foreign", "truncated", "not gzip"],
)
def test_a_bad_download_is_refused_and_not_cached(server, body, message):
    server.files[FIRST] = body
    with pytest.raises(ValueError, match=f"{FIRST}.*{message}"):
        mnist.load_data()
    assert not server.cache.exists()


def test_a_failed_download_names_the_address_and_the_way_out(server):
    del server.files[FIRST]
    with pytest.raises(ConnectionError, match=rf"{FIRST}.*404.*load_data\(folder\)"):
        mnist.load_data()


def test_unpacking_stops_at_the_limit(server, monkeypatch):
    content = CONTENTS[FIRST.removesuffix(".gz")]
    server.files[FIRST] = gzip.compress(content * 100)[:-4]  # damage that lies past the limit
    monkeypatch.setattr(idx, "MAX_BYTES", 10 * len(content))
    with pytest.raises(ValueError, match="wrong checksum"):
        mnist.load_data()


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), ("", bytes)])
def test_reads_a_folder_without_downloading(server, tmp_path, suffix, pack):
    for file, content in CONTENTS.items():
        (tmp_path / f"{file}{suffix}").write_bytes(pack(content))
    assert_is_the_small_data_set(mnist.load_data(str(tmp_path)))
    assert not server.requests


def test_a_missing_file_is_named_and_not_downloaded(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=FIRST):
        mnist.load_data(tmp_path)
    assert not server.requests


def test_real_mnist(data_folder):
    (x, y), (x_test, y_test) = mnist.load_data(data_folder / "mnist")
    assert (x.shape, x_test.shape) == ((60_000, 28, 28), (10_000, 28, 28))
    assert (y[:5].tolist(), y_test[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])


def test_mnist_files_do_not_pass_for_fashion_mnist(data_folder):
    with pytest.raises(ValueError, match="not part of fashion_mnist"):
        fashion_mnist.load_data(data_folder / "mnist")
