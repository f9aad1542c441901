"""`xce compat env`."""

import os
import shlex
import sys

from xce.cli.parsing import Parser
from xce.compat.dialect import NAMES, commands_folder, dialect, interpreter_folder


def compat(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Print the shell commands that put LSF's and Slurm's commands on PATH, and set what their clients look for.",
        'eval "$(xce compat env)"\neval "$(xce compat env lsf)"',
    )
    parser.add_argument("action", choices=["env"])
    parser.add_argument("dialect", nargs="?", choices=NAMES, help="only this one")
    names = [only] if (only := parser.parse_args(argv).dialect) else NAMES
    ours = [commands_folder(name) for name in names]
    path = ours + [folder for folder in os.get_exec_path() if folder not in ours]
    if interpreter_folder() not in path:
        path.append(interpreter_folder())  # last, so that the Python there hides no other
    exports = {"PATH": os.pathsep.join(path)}
    for name in names:
        exports |= dialect(name).exports
    for variable, value in exports.items():
        # As bytes, since a folder's name must reach the shell as it is, whatever its encoding.
        sys.stdout.buffer.write(os.fsencode(f"export {variable}={shlex.quote(value)};\n"))
