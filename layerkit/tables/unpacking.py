"""The bytes of the table in a file, which may be compressed."""

import bz2
import gzip
import io
import lzma
from zipfile import ZipFile

from layerkit.tables.grid import check_size
from layerkit.tables.options import TableError, listed, quoted

_FORMATS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}


def unpacked(data: bytes, limit: int) -> bytes:
    """Take off each layer of compression. A workbook is a zip too, and is only measured."""
    check_size(len(data), limit, "bytes when unpacked")
    # Tables shrink far less than this, so a bomb is refused long before it fills the memory.
    limit = min(limit, max(2**25, 200 * len(data)))
    for magic, module in _FORMATS.items():
        if data.startswith(magic):
            return unpacked(module.open(io.BytesIO(data)).read(limit + 1), limit)
    if not data.startswith(b"PK\3\4"):
        return data
    archive = ZipFile(io.BytesIO(data))
    check_size(sum(m.file_size for m in archive.infolist()), limit, "bytes when unpacked")
    # Reading proves the stated sizes. Hidden files, which macOS adds, do not count.
    files = {m.filename: archive.open(m).read(limit) for m in archive.infolist() if not m.is_dir()}
    names = [name for name in files if "/." not in "/" + name.removeprefix("./")]
    if "[Content_Types].xml" in names or "META-INF/manifest.xml" in names:
        return data
    if len(names) != 1:
        raise TableError(f"It holds {len(names)} files: {listed(map(quoted, names))}. Unpack one.")
    return unpacked(files[names[0]], limit)
