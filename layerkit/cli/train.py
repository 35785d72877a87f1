"""Train networks to predict one column of a table, and score them on held-out rows."""

import argparse
from pathlib import Path

from layerkit.cli.arguments import (
    add_reading_options,
    check_not_tables,
    check_outputs,
    whole_numbers,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="separated text, a workbook, Parquet or ARFF, compressed or not")
    add("--target", required=True, metavar="COLUMN", help="a name, or a position counted from 1")
    add("-o", "--output", type=Path, metavar="MODEL.lk", help="where to save the model")
    add("--report", type=Path, metavar="PAGE.html", help="write a page with scores and charts")
    add("--json", action="store_true", help="print the results as JSON")
    add("--task", choices=["regression", "classification"], help="default: from the target")
    add("--time", metavar="COLUMN", help="hold out the latest rows by this column")
    add("--holdout", type=float, default=0.2, metavar="SHARE", help="of the rows (default: 0.2)")
    add("--refit", action="store_true", help="after scoring, train again on every row")
    add("--seed", type=int, default=0, help="for the split and the training (default: 0)")

    add = parser.add_argument_group("columns (each option can be repeated)").add_argument
    add("--ignore", action="append", default=[], metavar="COLUMN", help="leave it out")
    add("--keep", action="append", default=[], metavar="COLUMN", help="it is no identifier")
    add("--text", action="append", default=[], metavar="COLUMN", help="its numbers are categories")

    add = parser.add_argument_group("network").add_argument
    add("--hidden-units", type=whole_numbers, metavar="N,N", help="the width of each hidden layer")
    add("--networks", type=int, dest="n_networks", metavar="N", help="how many to average")
    add("--epochs", type=int, metavar="N", help="for each network")
    add("--batch-size", type=int, metavar="N")
    add("--learning-rate", type=float, metavar="RATE")
    add("--dropout", type=float, metavar="RATE")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    check_outputs([arguments.data], [arguments.output, arguments.report])
    check_not_tables([arguments.output, arguments.report])
    if not 0 < arguments.holdout < 1:
        raise ValueError(f"--holdout must be between 0 and 1, not {arguments.holdout:g}.")
    if not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {arguments.seed}.")
    from layerkit.cli.tabular import training

    training.train(arguments)
