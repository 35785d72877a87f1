"""Arguments that the table commands share."""

import argparse
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from layerkit.tables import Options

NOT_CSV = ".xlsx", ".xls", ".xlsb", ".ods", ".parquet", ".arff", ".gz", ".bz2", ".xz", ".zip"
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def whole_numbers(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"expected positive numbers like 3,8, not {text!r}")
    return list(map(int, parts))


def line_numbers(text: str) -> list[int]:
    spans = [whole_numbers(part.replace("-", ",", 1)) for part in text.split(",")]
    if any(not 0 <= span[-1] - span[0] < 10**7 for span in spans):
        raise argparse.ArgumentTypeError(f"expected lines like 3,8-12, not {text!r}")
    return [line for span in spans for line in range(span[0], span[-1] + 1)]


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading the table (needed only if a message asks)"
    ).add_argument
    add("--encoding", help="such as gbk, big5, shift_jis or cp1251")
    add("--separator", type=lambda s: _SEPARATORS.get(s, s), help="a character, tab or space")
    add("--sheet", help="the name of a sheet in a workbook")
    add("--header", choices=["yes", "no"], help="whether the first row holds column names")
    add("--skip-lines", type=line_numbers, action="extend", default=[], metavar="N,N-N")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--date-order", choices=["dmy", "mdy", "ymd", "ym"], help="for dates like 01/02/2024")
    add("--missing", action="append", default=[], metavar="VALUE", help="count it as an empty cell")


def reading_options(arguments: argparse.Namespace, text: Iterable[str] = ()) -> "Options":
    from layerkit.tables import Options

    given = {
        field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Options)
    }
    given |= {"header": {"yes": True, "no": False}.get(arguments.header), "text": list(text)}
    return Options(**given)  # type: ignore[arg-type]


def check_not_tables(outputs: list[Path | None]) -> None:
    """A model or a page under a table's name is a slip, and could replace someone's data."""
    for output in filter(None, outputs):
        if output.suffix.lower() in (".csv", ".tsv", *NOT_CSV):
            raise ValueError(
                f"{output} is the name of a table. Call a model NAME.lk and a report NAME.html. "
                "`layerkit predict` writes predictions."
            )


def check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace a needed file."""
    taken = list(inputs)
    for output in filter(None, outputs):
        for other in taken:
            both_exist = output.exists() and other.exists()
            if output.resolve() == other.resolve() or (both_exist and output.samefile(other)):
                raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
        if output.is_dir():
            raise ValueError(f"Cannot write {output}: it is a folder. Give a file name.")
        if not os.access(folder := output.resolve().parent, os.W_OK) or not folder.is_dir():
            raise ValueError(f"Cannot write {output}: there is no writable folder {folder}.")
        taken.append(output)
