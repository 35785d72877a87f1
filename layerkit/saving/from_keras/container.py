"""The .keras container: a zip of two JSON documents and an HDF5 file."""

import io
import os
import zipfile
from typing import Any, NamedTuple

from layerkit.core.parameter import Array
from layerkit.saving import archive
from layerkit.saving.atomic import FilePath

METADATA, CONFIG, WEIGHTS = "metadata.json", "config.json", "model.weights.h5"


class Contents(NamedTuple):
    """What an HDF5 file holds, by path."""

    groups: set[str]
    arrays: dict[str, Array]


def is_keras_file(path: FilePath) -> bool:
    """Go by the contents, since a script that was written for Keras may name any file .keras."""
    if not zipfile.is_zipfile(path):
        return False
    with archive.blaming(path), zipfile.ZipFile(path) as zipped:
        names = zipped.namelist()
    return CONFIG in names and archive.MANIFEST not in names


def read(path: FilePath) -> tuple[tuple[int, ...], Any, Contents]:
    """Return Keras's version, the description and the arrays, in memory bounded by the file's."""
    with zipfile.ZipFile(path) as zipped:
        archive.check_sizes(zipped, os.path.getsize(path))
        for name in METADATA, WEIGHTS:
            if name not in zipped.namelist():
                raise ValueError(f"it has no {name}, which a file of Keras 3 has.")
        version = archive.decode_json(zipped.read(METADATA))["keras_version"]
        if not version.startswith("3."):
            raise ValueError(f"Keras {version} wrote it. Load it in Keras 3 and save it again.")
        description = archive.decode_json(zipped.read(CONFIG))
        return (
            tuple(map(int, version.split(".")[:2])),
            description,
            _read_hdf5(zipped.read(WEIGHTS)),
        )


def _read_hdf5(data: bytes) -> Contents:
    import h5py

    store, room, seen = Contents(set(), {}), len(data), set()
    with h5py.File(io.BytesIO(data), "r") as file:
        pending = [("", file)]
        while pending:
            path, item = pending.pop()
            if item in seen or path.count("/") > archive.MOST_JSON_LEVELS:
                raise ValueError(f"'{path}' is a second link to something, or lies too deep.")
            seen.add(item)
            if isinstance(item, h5py.Group):
                store.groups.add(path)
                for name in item:
                    if not isinstance(item.get(name, getlink=True), h5py.HardLink):
                        raise ValueError(f"'{path}/{name}' is a link, and links are not followed.")
                    pending.append((f"{path}/{name}", item[name]))
                continue
            # Chunks are what filters need, and a filter can be a plug-in that HDF5 would load.
            if item.is_virtual or item.external or item.chunks:
                raise ValueError(f"'{path}' is virtual, stored in another file, or in chunks.")
            archive.require_numbers(path, item.dtype)
            room -= item.nbytes
            if room < 0:
                raise ValueError(f"'{path}' declares shape {item.shape}, more than the file holds.")
            store.arrays[path] = item[...]
    return store
