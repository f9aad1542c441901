"""Job scripts, and the options in their directives."""

import os
import re

from xce.cli.job_files import directive_words, read_text
from xce.compat.options import BadUsage, Given, Table, Warn
from xce.model import limits
from xce.model.text import unix_line_ends


def read_script(path: str) -> bytes:
    """Without a byte-order mark or Windows line ends. `-` is standard input."""
    return unix_line_ends(read_text(path, limits.COMMAND_BYTES))


def read_directives(script: bytes, path: str, marker: str, table: Table, warn: Warn) -> Given:
    """The options in the lines that start with `marker`, a regular expression, up to the first command."""
    given, in_header, directive = Given([], [], warn), True, re.compile(rf"({marker})(?=[\s-]|$)(.*)")
    for number, raw in enumerate(script.split(b"\n"), 1):
        line, place = os.fsdecode(raw), f"{path}:{number}"
        if found := directive.match(line):
            if not in_header:
                warn(f"{place}: this {found[1].strip()} line comes after the first command, so it has no effect.")
                break
            more = table.parse(directive_words(found[2], place, found[1].strip(), warn), warn, f"{place}: ")
            if more.operands:
                raise BadUsage(f"{place}: '{more.operands[0]}' is neither an option nor an option's value")
            given.uses += more.uses
        elif in_header and (found := directive.match(line.lstrip())):
            warn(f"{place}: this {found[1]} line is indented, so it has no effect.")
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    return given
