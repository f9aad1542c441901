"""What a dialect declares, and where its commands lie."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from xce.cli.loading import load
from xce.compat.options import Given, Table
from xce.model.errors import XceError

NAMES = ("lsf", "slurm")
INTERPRETER = "xce-compat"


class Dialect(NamedTuple):
    """Each command is a function in a module of the dialect. Its table has the same name, in capitals."""

    name: str
    commands: dict[str, str]  # the module of each
    version: str
    help_options: tuple[str, ...]
    version_options: tuple[str, ...]
    warning: Callable[[str, str], str]  # the line for a command and a text
    failure: Callable[[str, XceError], tuple[str, int]]  # the printable lines and the exit status for an error
    exports: dict[str, str]  # what its clients look for in the environment

    def load(self, command: str) -> tuple[Table, Callable[[Given], int | None]]:
        module = load(f"xce.compat.{self.name}.{self.commands[command]}")
        return getattr(module, command.upper()), getattr(module, command)


def dialect(name: str) -> Dialect:
    found: Dialect = load(f"xce.compat.{name}.dialect").DIALECT
    return found


def commands_folder(name: str) -> str:
    """It is part of the package, so every host with the installation has it and nothing is written at first use.

    Each file in it is only a #! line. A shell wrapper would lose exported functions from the job's environment.
    """
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), name, "bin")


def interpreter_folder() -> str:
    """Where the program in those #! lines lies."""
    beside = os.path.dirname(os.path.realpath(sys.argv[0]))
    if os.path.exists(os.path.join(beside, INTERPRETER)):
        return beside
    import sysconfig  # only `python -m xce` pays for the import

    return sysconfig.get_path("scripts")
