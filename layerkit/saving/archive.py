"""The .lk container: a zip of one JSON document and named arrays. It knows nothing of models."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.saving.atomic import FilePath, replacing

VERSION = 2
MANIFEST = "layerkit.json"
MOST_JSON_BYTES = 2**26
MOST_JSON_LEVELS = 100


class ModelFileError(ValueError):
    """A file is damaged, is of another kind, or describes something that cannot be made."""


@dataclass(frozen=True)
class Archive:
    """What a file holds.

    Attributes:
        kind: What `content` describes, such as "model".
        content: JSON values.
    """

    kind: str
    content: Any
    arrays: dict[str, Array]


def write(path: FilePath, archive: Archive) -> None:
    """Replace the file in one step. Equal archives give equal bytes."""
    manifest = encode_json({"version": VERSION, "kind": archive.kind, "content": archive.content})
    decode_json(manifest)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for name, array in archive.arrays.items():
            require_numbers(name, array.dtype)
            with zipped.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array, order="C"), version=(1, 0))


def read(path: FilePath, *kinds: str) -> Archive:
    """Read a file of one of these kinds, in memory that is proportional to its size."""
    with open(path, "rb") as file, blaming(path):
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a layerkit file, or its end is missing.")
        with zipfile.ZipFile(file) as zipped:
            _check_entries(zipped, os.fstat(file.fileno()).st_size)
            manifest = decode_json(zipped.read(MANIFEST))
            if manifest["version"] not in range(1, VERSION + 1):
                raise ValueError(
                    f"it has format version {manifest['version']!r}, and this layerkit reads "
                    f"up to version {VERSION}. Upgrade layerkit."
                )
            if manifest["kind"] not in kinds:
                raise ValueError(f"its kind is {manifest['kind']!r}, not {kinds[0]!r}.")
            arrays = {
                name.removesuffix(".npy"): _decode_array(name, zipped.read(name))
                for name in zipped.namelist()
                if name != MANIFEST
            }
        return Archive(manifest["kind"], manifest["content"], arrays)


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Report whatever goes wrong as a fault of this file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        explained = isinstance(error, ValueError)
        reason = str(error) if explained else f"it is damaged ({type(error).__name__}: {error})."
        raise ModelFileError(f"Cannot load {os.fspath(path)}: {reason}") from error


def encode_json(document: Any) -> bytes:
    """Return the bytes that a file would hold."""
    return json.dumps(document, separators=(",", ":")).encode()


def decode_json(text: bytes) -> Any:
    """Parse JSON that is within the limits."""
    _require_short(len(text))
    too_deep = ValueError(f"its JSON is nested more than {MOST_JSON_LEVELS} levels deep.")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    for depth, _ in enumerate(levels(document)):
        if depth >= MOST_JSON_LEVELS:
            raise too_deep
    return document


def levels(document: Any) -> Iterator[list[Any]]:
    """Yield the lists and dicts at each depth of a document, without recursion."""
    values = [document]
    while level := [value for value in values if isinstance(value, list | dict)]:
        yield level
        values = [v for one in level for v in (one if isinstance(one, list) else one.values())]


def _check_entries(zipped: zipfile.ZipFile, file_size: int) -> None:
    if MANIFEST not in zipped.namelist():
        raise ValueError(f"it is a zip without {MANIFEST}, so it is not a layerkit file.")
    check_sizes(zipped, file_size)
    _require_short(zipped.getinfo(MANIFEST).file_size)


def check_sizes(zipped: zipfile.ZipFile, file_size: int) -> None:
    """Refuse a zip whose entries could take more memory than the file has bytes."""
    entries, names = zipped.infolist(), zipped.namelist()
    if len(set(names)) < len(names):
        raise ValueError("two of its entries have the same name.")
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ValueError("it has compressed entries, which neither layerkit nor Keras writes.")
    # The sum also catches entries that overlap, and so would be read many times.
    declared = sum(max(entry.file_size, entry.compress_size) for entry in entries)
    if declared > file_size:
        raise ValueError(f"it declares {declared:,} bytes, but has only {file_size:,}.")


def _decode_array(name: str, data: bytes) -> Array:
    stream = io.BytesIO(data)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError(f"'{name}' is not in version 1.0 of NumPy's format.")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    require_numbers(name, dtype)
    held = len(data) - stream.tell()
    if math.prod(shape) * dtype.itemsize != held:
        raise ValueError(f"'{name}' declares {dtype} of shape {shape}, but holds {held:,} bytes.")
    array = np.frombuffer(data, dtype, offset=stream.tell())
    return array.reshape(shape, order="F" if fortran_order else "C")


def require_numbers(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        raise ValueError(f"'{name}' has dtype {dtype}, but a file can hold only real numbers.")


def _require_short(size: int) -> None:
    if size > MOST_JSON_BYTES:
        raise ValueError(f"its JSON has {size:,} bytes, and the limit is {MOST_JSON_BYTES:,}.")
