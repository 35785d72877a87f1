"""Score a saved model on a table that has the target column."""

import argparse
from pathlib import Path

from layerkit.cli.arguments import add_reading_options, check_not_tables, check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a file from `layerkit train`")
    add("data", type=Path, help="a table with the columns that the model uses, and the target")
    add("--report", type=Path, metavar="PAGE.html", help="write a page with scores and charts")
    add("--json", action="store_true", help="print the results as JSON")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.model, arguments.data], [arguments.report])
    check_not_tables([arguments.report])
    from layerkit.cli.tabular import applying

    applying.evaluate(arguments)
