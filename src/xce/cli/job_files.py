"""The files that users write for jobs: scripts with #XCE lines, and lists for --each-line."""

import codecs
import os
import re
import shlex
from collections.abc import Iterator

from xce.cli.parsing import read_file
from xce.cli.terminal import count, say
from xce.model import limits
from xce.model.errors import BadInput


def _read_text(path: str, limit: int) -> bytes:
    data = read_file(path, limit)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput(f"{path} is saved as UTF-16. Save it as UTF-8.")
    return data.removeprefix(codecs.BOM_UTF8)


def read_items(path: str) -> list[bytes]:
    data = _read_text(path, limits.ITEM_LIST_BYTES)
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise BadInput(f"{path}:{line}: there is a NUL byte, so this is not a list of lines in UTF-8.")
    lines = [line for line in data.splitlines() if line.strip()]
    items = [line for line in lines if not line.lstrip().startswith(b"#")]
    if not items:
        raise BadInput(f"{path} has no items: every line is blank or starts with #.")
    if len(items) < len(lines):
        say(f"Left out {count(len(lines) - len(items), 'line')} of {path} starting with #.")
    if padded := sum(item != item.strip() for item in items):
        say(f"{path} has {count(padded, 'line')} with blanks at an end. They are kept, as part of the item.")
    return items


def read_script(path: str) -> bytes:
    if path != "-" and not os.path.exists(path):
        raise BadInput(f"There is no script {path}. To run a command, put -- before it.")
    script = _read_text(path, limits.COMMAND_BYTES)
    if b"\0" in script[:80]:
        raise BadInput(f"{path} is not a text script. To run a program, put -- before it.")
    if not script.strip():
        raise BadInput(f"{path} is empty.")
    if b"\0" not in script:  # a script may carry an archive, which must stay as it is
        script = script.replace(b"\r\n", b"\n") if b"\n" in script else script.replace(b"\r", b"\n")
    return script.lstrip() if script.lstrip().startswith(b"#!") else script


def directives(script: bytes, path: str) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each #XCE line before the first command."""
    in_header = True
    for number, raw in enumerate(script.split(b"\n"), 1):
        line, place = os.fsdecode(raw).strip(), f"{path}:{number}"
        in_header = in_header and (not line or line.startswith("#"))
        if not (found := re.match(r"#XCE(?=[\s-]|$)(.*)", line)):
            if in_header and re.match(r"(?i)#\s*XCE\s+--", line):
                say(f"{place}: this is only a comment; a directive starts with exactly #XCE.")
            continue
        if not in_header:
            say(f"{place}: this #XCE line comes after the first command, so it has no effect.")
            return
        lexer = shlex.shlex(found[1], posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        words = []
        try:
            # As in a shell, # starts a comment only at the start of a word.
            while not found[1][lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
                if (word := lexer.get_token()) is None:
                    break
                words.append(word)
        except ValueError as error:
            raise BadInput(f"{place}: {str(error).lower()}.") from None
        yield place, words
