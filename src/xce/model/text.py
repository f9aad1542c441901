"""Users' text, as it is read and as it is shown."""

import re


def printable(text: str) -> str:
    """One line, in which whatever could steer a terminal or start another line is spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def printable_message(message: object) -> str:
    """One line, but for the two indented ones that quote an expression and mark a place in it."""
    text = str(message)
    lines = text.rsplit("\n", 2) if re.search(r"\n  .*\n +\^\Z", text) else [text]
    return "\n".join(map(printable, lines))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unix_line_ends(script: bytes) -> bytes:
    if b"\0" in script:  # a script may carry an archive, which must stay as it is
        return script
    return script.replace(b"\r\n", b"\n") if b"\n" in script else script.replace(b"\r", b"\n")


def from_interpreter_line(script: bytes) -> bytes:
    """A #! line counts even after blank lines, which a here-document often has."""
    return script.lstrip() if script.lstrip().startswith(b"#!") else script


def entire(pattern: str) -> str:
    """For msgspec, which searches. In Python `$` alone allows a final newline, and JSON Schema has no \\Z."""
    return rf"^(?:{pattern})$(?!\n)"
