"""The `layerkit` command.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`. Its docstring is
its help.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from layerkit.cli import demo

COMMANDS = {"demo": demo}

# What bad input or a missing package raises. Anything else is a bug, and keeps its traceback.
USER_ERRORS = (OSError, ValueError, ImportError, ArithmeticError, RuntimeError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    parser = _Parser(prog="layerkit", description="Train neural networks on a CPU.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except USER_ERRORS as error:
        print("layerkit:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("layerkit: interrupted", file=sys.stderr)
        return 130
    return 0
