"""Reading the values of options, and the files that those name. It needs no argparse, as the dialects use none."""

import re

from xce.model import limits
from xce.model.errors import BadInput
from xce.model.units import format_size


def parse_whole(text: str, least: int, most: int = limits.AMOUNT) -> int:
    if not re.fullmatch("[-+]?[0-9]{1,30}", text.strip()):
        raise BadInput(f"'{text}' is not a whole number.")
    if not least <= (number := int(text.strip())) <= most:
        raise BadInput(f"must be at least {least}." if number < least else f"must be at most {most:,}.")
    return number


def parse_text(text: str) -> str:
    """Bytes that are not UTF-8 are spelt out, so that a name can always be shown."""
    if len(shown := text.encode(errors="surrogateescape").decode(errors="backslashreplace")) > limits.NAME_LENGTH:
        raise BadInput(f"is longer than the limit of {limits.NAME_LENGTH} characters.")
    return shown


def parse_nonempty(text: str) -> str:
    """An empty one is most likely a shell variable that was not set."""
    if not text:
        raise BadInput("must not be empty.")
    return parse_text(text)


def parse_name(text: str) -> str:
    if not re.fullmatch(limits.IDENTIFIER, text):
        raise BadInput(f"'{text}' is not a valid name: {limits.IDENTIFIER_RULE}.")
    return text


def parse_resource(text: str) -> tuple[str, int]:
    name, equals, amount = text.partition("=")
    if not equals:
        raise BadInput(f"'{text}' needs an amount: write it like {name or 'vcs'}=1.")
    if (name := name.strip()) in ("slots", "mem"):
        raise BadInput(f"'{name}' has an option of its own; see --help.")
    return parse_name(name), parse_whole(amount, 0)


def parse_named(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"'{text}' is not NAME=VALUE.")
    return parse_name(name.strip()), parse_text(value)


def read_file(path: str, limit: int) -> bytes:
    """`-` is standard input."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {format_size(limit)}.")
    return data
