"""Read separated text into a grid."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from chardet import detect

from layerkit.tables.cells import kind_of
from layerkit.tables.grid import Grid, Record, stack, usual_width
from layerkit.tables.options import Options, TableError, quoted
from layerkit.tables.typed_files import read_arff

SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar", " ": "space"}
# chardet knows many more, but with a few words to go by, a rare one often beats the right one.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253"
_ENCODINGS += " cp1254 cp1255 cp1256 cp1257 cp1258 cp874 iso8859-2 iso8859-15 koi8-r koi8-u"
_ENCODINGS += " cp932 euc-jp iso2022-jp cp949 gb18030 big5"
_CONTROL = r"[\x00-\x08\x0e-\x19\x1b\x7f]"
_MARKUP = re.compile(r'(?i)\s*(?:<(?:html|!doctype|table|\?xml)\b|\[?\s*\{\s*"[^"\n]*"\s*:)')


def read_text(data: bytes, options: Options, expected_separator: str | None) -> Grid:
    encoding = options.encoding or _encoding(data)
    head = list(islice(_lines(data, encoding, options), 1000))
    if any(line.lower().split()[:1] == ["@relation"] for line in head):
        return read_arff(list(_lines(data, encoding, options)))
    if _MARKUP.match("".join(head[:5])):
        raise TableError("It is HTML, XML or JSON. Save its table as CSV or xlsx.")
    separator = options.separator or _find_separator(head, expected_separator)
    cells, widths = stack(_records(_lines(data, encoding, options), separator))
    damaged = cells.apply(lambda column: column.str.contains(_CONTROL)).any(axis="columns")
    if line := damaged.any() and damaged.idxmax():
        raise TableError(
            f"Line {line} has a control character. Remove it, or pass --skip-lines {line}. If the "
            "file is no text, save it as CSV, xlsx or Parquet."
        )
    source = f"{SEPARATORS.get(separator, repr(separator))}-separated text, encoding {encoding}"
    grid = Grid(cells, source, widths, encoding, separator)
    is_guess = not (options.encoding or encoding.startswith(("utf", "ascii")))
    if is_guess and (words := re.search(r"[^\x00-\x7f].{0,20}", data.decode(encoding))):
        grid.notes.append(f"If {quoted(words[0])} is garbled, pass --encoding: it is a guess.")
    return grid


def _encoding(data: bytes) -> str:
    """Only the lines that are not ASCII tell encodings apart. Rows of digits would drown them."""
    telling = b"".join(islice((line for line in io.BytesIO(data) if not line.isascii()), 10_000))
    found = detect(telling or data, include_encodings=_ENCODINGS.split(), compat_names=False)
    return (found["encoding"] or "latin-1").replace("-", "_")  # It shows any control characters.


def _lines(data: bytes, encoding: str, options: Options) -> Iterator[str]:
    try:
        for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), start=1):
            is_skipped = number in options.skip_lines
            yield "\n" if is_skipped else unicodedata.normalize("NFC", line.lstrip("\ufeff"))
    except (UnicodeError, LookupError) as error:
        raise TableError(
            f"It is not xlsx, Parquet or text in {encoding} ({error}). Check --encoding."
        ) from None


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
        is_one_time = ":" in regular[-1][1] and kind_of(" ".join(regular[-1])) == "date"
        handicap = (2 if is_one_time else 0.3) * (separator == " ")  # Text and times have spaces.
        return len(regular) / len(rows) + values - handicap + 0.1 * (separator == expected)

    return max(SEPARATORS, key=score)
