"""Read a data set that is published as four IDX files, downloading them if need be."""

import gzip
import hashlib
import io
import os
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerkit.datasets.splits import TrainAndTest

MAX_BYTES = 64 * 2**20  # packed or unpacked; the largest real file holds 45 MiB
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class IdxDataset:
    """Where a data set is published, and how to recognise it.

    Attributes:
        name: Names the data set in errors, and its folder in the cache.
        url: The address that, followed by a file's name and ".gz", gives that file.
        checksums: The MD5 of each file's unpacked bytes by the file's name, in the order training
            images, training labels, test images, test labels.
    """

    name: str
    url: str
    checksums: Mapping[str, str]

    def load(self, folder: str | os.PathLike[str] | None) -> TrainAndTest:
        """Read the files in `folder` or, without one, in the user's cache."""
        x_train, y_train, x_test, y_test = (
            _parse(self._cached(file) if folder is None else self._read(Path(folder), file))
            for file in self.checksums
        )
        return (x_train, y_train), (x_test, y_test)

    def _read(self, folder: Path, file: str) -> bytes:
        for path in (folder.expanduser() / f"{file}.gz", folder.expanduser() / file):
            if path.is_file():
                with path.open("rb") as stream:
                    return self._unpack(stream.read(MAX_BYTES), file, origin=str(path))
        raise FileNotFoundError(f"Found neither {file}.gz nor {file} in {folder}.")

    def _cached(self, file: str) -> bytes:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = cache / "layerkit" / self.name
        try:
            return self._read(folder, file)
        except (FileNotFoundError, ValueError):  # absent or damaged
            url = f"{self.url}{file}.gz"
        packed = _download(url)
        content = self._unpack(packed, file, origin=url)
        folder.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that another process never reads half a file.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            partial = Path(scratch, file)
            partial.write_bytes(packed)
            partial.replace(folder / f"{file}.gz")
        return content

    def _unpack(self, content: bytes, file: str, origin: str) -> bytes:
        if origin.endswith(".gz"):
            try:
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise ValueError(f"{origin} is damaged: {error}.") from error
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != self.checksums[file]:
            raise ValueError(
                f"{origin} has the wrong checksum: it is damaged, or is not part of {self.name}."
            )
        return content


def _download(url: str) -> bytes:
    # Imported here because they would slow down `import layerkit`.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return bytes(response.read(MAX_BYTES))
    except (OSError, HTTPException) as error:
        raise ConnectionError(
            f"Could not download {url} ({error}). If you have the files, call load_data(folder)."
        ) from error


def _parse(content: bytes) -> NDArray[np.uint8]:
    """The fourth byte counts the axes. Their big-endian lengths follow, and then the values."""
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()
