"""The files that users write for jobs: scripts with #XCE lines, and lists for --each-line."""

import codecs
import os
import re
from collections.abc import Callable, Iterator

from xce.cli.terminal import say
from xce.cli.values import read_file
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.text import count, from_interpreter_line, unix_line_ends

# A long dash that starts a word, or a curly quote that starts a word or a value.
_TYPOGRAPHIC = r"([\u2010-\u2015\u2212])[-a-z]|(?:[\w=-]*=)?([\u2018-\u201f])"
_INSTEAD = {
    "#XCE": "`xce submit` reads them.",
    "#BSUB": "`bsub` reads them; see `xce compat --help`.",
    "#SBATCH": "`sbatch` reads them; see `xce compat --help`.",
}


def read_text(path: str, limit: int) -> bytes:
    data = read_file(path, limit)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadInput(f"{path} is saved as UTF-16. Save it as UTF-8.")
    return data.removeprefix(codecs.BOM_UTF8)


def read_items(path: str) -> list[bytes]:
    data = read_text(path, limits.ITEM_LIST_BYTES)
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise BadInput(f"{path}:{line}: there is a NUL byte, so this is not a list of lines in UTF-8.")
    if max(data.count(b"\n", 0, -1), data.count(b"\r", 0, -2)) >= limits.ARRAY_ELEMENTS:  # split, it takes gigabytes
        raise BadInput(f"{path} has more lines than the limit of {limits.ARRAY_ELEMENTS:,}.")
    lines = [line for line in data.splitlines() if line.strip()]
    items = [line for line in lines if not line.lstrip().startswith(b"#")]
    if not items:
        raise BadInput(f"{path} has no items: every line is blank or starts with #.")
    if len(items) < len(lines):
        say(f"Left out {count(len(lines) - len(items), 'line')} of {path} starting with #.")
    if padded := sum(item != item.strip() for item in items):
        say(f"{path} has {count(padded, 'line')} with blanks at an end. They are kept, as part of the item.")
    return items


def read_script(path: str, *, before_divider: bool) -> bytes:
    """With a `--` further on, the word may be a stray one, as in `--each-line *.txt -- gzip {}`."""
    stray = (
        f"'{path}' stands before --, but it is neither an option's value nor a script with #!. "
        "An option takes one value."
    )
    if path != "-" and not os.path.exists(path):
        raise BadInput(stray if before_divider else f"There is no script {path}. To run a command, put -- before it.")
    script = read_text(path, limits.COMMAND_BYTES)
    if before_divider and not script.lstrip().startswith(b"#!"):
        raise BadInput(stray)
    if b"\0" in script[:80]:
        raise BadInput(f"{path} is not a text script. To run a program, put -- before it.")
    if not script.strip():
        raise BadInput(f"{path} is empty.")
    return ready_to_run(unix_line_ends(script), path)


def ready_to_run(script: bytes, path: str) -> bytes:
    script = from_interpreter_line(script)
    if not script.startswith(b"#!") and path.lower().endswith((".py", ".r", ".pl", ".rb", ".jl", ".js", ".tcl")):
        raise BadInput(f"{path} has no #! line, so it would run under /bin/sh. Add one that names its interpreter.")
    return script


def directives(script: bytes, path: str) -> Iterator[tuple[str, list[str]]]:
    """The place and the words of each #XCE line before the first command."""
    in_header = True
    for number, raw in enumerate(script.split(b"\n"), 1):
        line, place = os.fsdecode(raw).strip(), f"{path}:{number}"
        in_header = in_header and (not line or line.startswith("#"))
        if found := re.match(r"#XCE(?=[\s-]|$)(.*)", line):
            if not in_header:
                say(f"{place}: this #XCE line comes after the first command, so it has no effect.")
                break
            yield place, directive_words(found[1], place, "#XCE", say)
        elif not in_header:
            continue
        elif re.match(r"(?i)#\s*XCE:?\s*--", line):
            say(f"{place}: this is only a comment; a directive starts with exactly #XCE.")
        elif re.match(r"#! ?/", line) and not script.startswith(b"#!"):
            say(f"{place}: #! counts only on the first line, so this script runs under /bin/sh.")
    warn_of_other_directives(script, path, "#XCE", say)


def warn_of_other_directives(script: bytes, path: str, own: str, warn: Callable[[str], None]) -> None:
    """Once for each kind that is not `own`, and stands before the first command."""
    seen = {own}
    for number, line in enumerate(map(bytes.strip, script.split(b"\n")), 1):
        if line and not line.startswith(b"#"):
            return
        if (found := re.match(rb"#(XCE|BSUB|SBATCH|PBS)\b", line)) and (marker := found[0].decode()) not in seen:
            seen.add(marker)
            warn(f"{path}:{number}: {marker} lines have no effect here. {_INSTEAD.get(marker, f'Use {own} lines.')}")


def directive_words(text: str, place: str, marker: str, warn: Callable[[str], None]) -> list[str]:
    import shlex  # only a script with directives pays for the import

    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # as in a line that was copied from a web page
    words = []
    # As in a shell, # starts a comment only at the start of a word.
    while not re.compile(r"\s*#").match(text, start := lexer.instream.tell()):  # type: ignore[attr-defined]
        try:
            word = lexer.get_token()
        except ValueError as error:
            continued = "escaped" in str(error)
            problem = f"a line cannot be continued; start the next with {marker}" if continued else str(error).lower()
            raise BadInput(f"{place}: {problem}.") from None
        if word is None:
            break
        typed = text[start : lexer.instream.tell()].strip()  # type: ignore[attr-defined]
        if not typed.isascii() and (found := re.match(_TYPOGRAPHIC, typed)):
            raise BadInput(f"{place}: {found[1] or found[2]} is a word processor's. Type a plain quote or -- instead.")
        if "'" not in typed and (found := re.search(r"(?<!\\)\$(\w+|\{.*?\}|\(.*?\))", typed)):
            warn(f"{place}: {found[0]} is taken as it stands, because nothing in a {marker} line is expanded.")
        words.append(word)
        if len(words) > limits.DIRECTIVE_WORDS:
            raise BadInput(f"{place}: this is past the limit of {limits.DIRECTIVE_WORDS:,} words. Use several lines.")
    return words
