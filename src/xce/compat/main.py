"""`xce-compat`, the interpreter of the files in each dialect's bin folder. A file's name is the command to run."""

import os
import sys

from xce.cli.main import exit_with
from xce.compat.dialect import INTERPRETER, NAMES, Dialect, dialect
from xce.model.errors import BadInput, XceError
from xce.model.text import printable_message


def main() -> None:
    folder, command = os.path.split(sys.argv[1] if sys.argv[1:] else "")
    names = sorted(NAMES, key=lambda name: not folder.endswith(f"{name}/bin"))  # so that only its own is imported
    spoken = next((each for each in map(dialect, names) if command in each.commands), None)
    if spoken is None:
        print(f"{INTERPRETER} runs the commands of LSF and Slurm. See `xce compat --help`.", file=sys.stderr)
        sys.exit(BadInput.exit_status)

    def report(error: XceError) -> int:
        text, status = spoken.failure(command, error)
        print(text, file=sys.stderr, flush=True)
        return status

    exit_with(lambda: _run(spoken, command, sys.argv[2:]), report)


def complain(text: str) -> None:
    """Writes a line to stderr, with no prefix."""
    print(printable_message(text), file=sys.stderr, flush=True)


def _run(spoken: Dialect, command: str, argv: list[str]) -> int:
    table, function = spoken.load(command)
    first = argv[0] if argv and argv[0] not in table.named else None
    if first in spoken.help_options:
        from xce.compat.manual import help_text  # only help pays for the import

        print(help_text(command, table))
        return 0
    if first in spoken.version_options:
        print(spoken.version)
        return 0
    return function(table.parse(argv, lambda text: complain(spoken.warning(command, text)))) or 0
