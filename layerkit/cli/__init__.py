"""The `layerkit` command.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`. Its docstring is
its help. The table commands import `tabular` only when they run, since it needs an extra.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from layerkit import __version__
from layerkit.cli import demo, evaluate, predict, train

COMMANDS = {"demo": demo, "train": train, "evaluate": evaluate, "predict": predict}

# What bad input or a missing package raises. Anything else is a bug, and keeps its traceback.
USER_ERRORS = (OSError, ValueError, ImportError, ArithmeticError, RuntimeError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's script.
    parser = _Parser(prog="layerkit", description="Train neural networks on a CPU.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    arguments = parser.parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except USER_ERRORS as error:
        print("layerkit:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("layerkit: interrupted", file=sys.stderr)
        return 130
    return 0
