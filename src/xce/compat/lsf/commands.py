"""What bsub is to run: a script from standard input or from a file, or a line for the shell."""

import os
import re
import shlex
import sys
from typing import NamedTuple

from xce.cli.job_files import ready_to_run
from xce.cli.values import parse_text
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.values import shell_line
from xce.compat.scripts import read_script
from xce.model import limits
from xce.model.errors import BadInput

# LSF allows blanks on both sides of the #.
DIRECTIVE = r"[ \t]*#BSUB|[ \t]*#[ \t]+BSUB(?=[ \t]+-)"


class Command(NamedTuple):
    name: str  # the job's, by default. Everybody sees it, so unlike LSF's it holds no argument and no line of a script.
    argv: list[bytes]
    script: bytes | None = None  # to be copied
    header: bytes = b""  # to be searched for directives
    path: str = ""


def from_input() -> Command:
    if sys.stdin is not None and sys.stdin.isatty():
        print("bsub> Type the job's commands, and then Ctrl-D.", file=sys.stderr)
    script = ready_to_run(read_script("-"), "stdin")
    if b"\0" in script[:80]:
        raise BadInput("Standard input is not a text script. To run a program, name it after the options.")
    if not re.search(rb"(?m)^[^\S\n]*[^\s#]", script):
        raise Rejected("No command is specified.")
    return Command("stdin", [], script, script, "stdin")


def from_words(words: list[str], folder: bytes) -> Command:
    """A script is copied if it has directives or could not be run as it is. Any other keeps its own path as $0."""
    path = os.path.join(os.fsdecode(folder), words[0])
    # The first word may be a whole line for the shell, but a file's name is not one.
    line = shell_line([shlex.quote(words[0]), *words[1:]] if os.path.isfile(path) else words)
    if not line.strip():
        raise Rejected("No command is specified.")
    program = words[0] if os.path.isfile(path) else _program(line)
    command = Command(parse_text(os.path.basename(program)[:255]), [os.fsencode(shell()), b"-c", os.fsencode(line)])
    if not _is_script(path) or ("/" not in words[0] and _is_on_path(words[0], path)):
        return command
    script = ready_to_run(read_script(path), words[0])
    if not script.strip():
        raise Rejected(f"{words[0]} is empty. No command is specified.")
    with open(path, "rb") as file:
        runnable = "/" in words[0] and os.access(path, os.X_OK) and file.read() == script
    command = command._replace(header=script, path=words[0])
    needs_shell = any(re.search(r"[$`<>|&;*?]", word) and not re.search(r"\s", word) for word in words[1:])
    if runnable and (needs_shell or not _has_directives(script)):
        return command
    if needs_shell:
        raise BadInput(
            f"Its arguments need a shell, which cannot run {words[0]} as it is. "
            "Give it as a path, make it executable, and save it with Unix line ends and no byte-order mark."
        )
    return command._replace(argv=list(map(os.fsencode, words[1:])), script=script)


def shell() -> str:
    """Where /bin/sh is dash, it would drop the functions that the submitter's bash has exported."""
    return "/bin/bash" if any(name.startswith("BASH_FUNC_") for name in os.environ) else "/bin/sh"


def _has_directives(script: bytes) -> bool:
    return re.search(f"(?m)^(?:{DIRECTIVE})".encode(), script) is not None


def _is_script(path: str) -> bool:
    """One that is too large to copy is a program, unless its directives would then be lost."""
    if "\0" in path or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        start = file.read(1 << 16)
    is_text = b"\0" not in start[:80] or start.startswith(
        (b"\xff\xfe", b"\xfe\xff")
    )  # UTF-16 is refused with its cause
    return is_text and (os.path.getsize(path) <= limits.COMMAND_BYTES or _has_directives(start))


def _is_on_path(name: str, path: str) -> bool:
    """Whether the shell would find another file of that name."""
    from shutil import which  # only a bare name that is also a file here pays for the import

    return (found := which(name)) is not None and not os.path.samefile(found, path)


def _program(line: str) -> str:
    """That of a line such as `KEY=secret make` is the shell."""
    found = re.match(r"\s*([\w./~$+-]*\w)(?:[\s;&|<>]|$)", line)
    return found[1] if found else "sh"
