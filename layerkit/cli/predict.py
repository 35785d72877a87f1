"""Write a table again as CSV, with a saved model's prediction beside each row."""

import argparse
from pathlib import Path

from layerkit.cli.arguments import NOT_CSV, add_reading_options, check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a file from `layerkit train`")
    add("data", type=Path, help="a table with the columns that the model uses")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="default: standard output")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.model, arguments.data], [arguments.output])
    if arguments.output and arguments.output.suffix.lower() in NOT_CSV:
        raise ValueError(f"The output is CSV, so call it {arguments.output.with_suffix('.csv')}.")
    from layerkit.cli.tabular import applying

    applying.predict(arguments)
