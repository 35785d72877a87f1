"""Read separated text into a grid."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import charset_normalizer

from layerkit.tables.cells import kind_of
from layerkit.tables.grid import Grid, Record, stack, usual_width
from layerkit.tables.options import Options, TableError, quoted

# Given every encoding that exists, the detector takes a short GBK header for Korean.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}

_BINARY = re.compile("[\x01-\x08\x10-\x19]|(?:\x00[^\x00]){3}")
_NOT_TEXT = (
    "It is not xlsx, Parquet or text in a common encoding. "
    "Unpack it, save it as CSV or xlsx, or name its encoding with --encoding."
)
_FOREIGN = re.compile(r"\w{0,20}[^\x00-\x7f]\S{0,20}")
_FOREIGN_BYTES = re.compile(rb"[\x80-\xff][0-9@-~\x80-\xff]*")
_CHUNKS = 32
_MARKUP = re.compile(r'(?i)\s*(?:<(?:html|!doctype|table|\?xml)\b|\[?\s*\{\s*"[^"\n]*"\s*:)')


def read_text(data: bytes, options: Options, expected_separator: str | None) -> Grid:
    encoding = options.encoding
    if encoding is None:
        match = charset_normalizer.from_bytes(
            _sample(data), steps=_CHUNKS, chunk_size=128, threshold=5, cp_isolation=ENCODINGS
        ).best()
        if match is None:
            raise TableError(_NOT_TEXT)
        encoding = match.encoding
    try:
        head = list(islice(_lines(data, encoding, options), 1000))
        if _BINARY.search("".join(head)):
            raise TableError(_NOT_TEXT)
        if _MARKUP.match("".join(head[:5])):
            raise TableError("It is HTML, XML or JSON. Save its table as CSV or xlsx.")
        separator = options.separator or _find_separator(head, expected_separator)
        cells, widths = stack(_records(_lines(data, encoding, options), separator))
    except (UnicodeError, LookupError) as error:
        raise TableError(f"It cannot be read as {encoding} ({error}). Check --encoding.") from None
    source = f"{SEPARATORS.get(separator, repr(separator))}-separated text, encoding {encoding}"
    grid = Grid(cells, widths, source, encoding, separator)
    if options.encoding is None and encoding in ("gb18030", "cp1252"):
        for number, line in enumerate(_lines(data, encoding, options), start=1):
            if not line.isascii() and (words := _FOREIGN.search(line)):
                grid.notes.append(
                    f"The encoding is a guess: line {number} reads {quoted(words[0])}. If that is "
                    "garbled, pass --encoding with cp1252, gbk, cp1251, big5, shift_jis or another."
                )
                break
    return grid


def _sample(data: bytes) -> bytes:
    """The words that encodings disagree about, which the digits of a table would drown.

    They are repeated, since the detector does not judge a few characters. Plain letters stand
    between them, and blank chunks follow, so that its doubts about odd words such as a lone Å do
    not outweigh valid UTF-8.
    """
    if b"\0" in data[:1000]:  # Cutting out words would split characters of two or four bytes.
        return data
    found = islice(_FOREIGN_BYTES.finditer(data), 100_000)
    words = b"".join(dict.fromkeys(data[max(0, m.start() - 1) : m.end()] + b" a " for m in found))
    words *= 1 + 256 // (len(words) + 1)
    return words.ljust(_CHUNKS * min(len(words) + 1, 2**20))


def _lines(data: bytes, encoding: str, options: Options) -> Iterator[str]:
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), start=1):
        is_skipped = number in options.skip_lines
        yield "\n" if is_skipped else unicodedata.normalize("NFC", line.lstrip("\ufeff"))


def _records(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"Line {line} has a quotation mark that does not enclose a whole field, or an overlong "
            f"field ({error}). Correct it, or leave it out with --skip-lines {line}."
        ) from None


def _find_separator(head: list[str], expected: str | None) -> str:
    """Choose the separator that gives rows of one width, with numbers and dates in their cells."""

    def score(separator: str) -> float:
        rows: list[list[str]] = []
        with suppress(TableError):  # Judge by the rows so far. Reading reports the fault.
            rows.extend(fields for _, fields in _records(head, separator, strict=False) if fields)
        width = usual_width(map(len, rows)) if rows else 1
        if width == 1:
            return 0.5 + 0.01 * (separator == ",")  # One column, unless another does better.
        regular = [row for row in rows if len(row) == width]
        sample = [cell.strip() for row in regular[-20:] for cell in row[:100]]
        if separator == " " and all(row[1] in ",;|" or row[0][-1:] in ",;|" for row in regular):
            return 0  # The spaces only follow the real separator.
        kinds = [kind for kind in map(kind_of, sample) if kind != "missing"]
        values = sum(kind != "text" for kind in kinds) / max(len(kinds), 1)
        handicap = 0.3 * (separator == " ")  # Any text has spaces.
        return len(regular) / len(rows) + values - handicap + 0.1 * (separator == expected)

    return max(SEPARATORS, key=score)
