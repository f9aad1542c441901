"""What all commands share in reading their arguments and the files that those name."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.units import format_size

T = TypeVar("T")

# `Parser.error` reads argparse's English, and the search for a translation would cost every command milliseconds.
argparse._ = str  # type: ignore[attr-defined]


class HelpShown(SystemExit):
    """It carries the parser, so that completion can learn a command's options by asking it for help."""

    def __init__(self, parser: "Parser") -> None:
        super().__init__(0)
        self.parser = parser


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """argparse makes one to check each option. For the terminal's width its own imports shutil, and with that bz2."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=78)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str = "", example: str = "", **settings: Any) -> None:
        super().__init__(
            prog,
            description=description,
            epilog="example:\n  " + example.replace("\n", "\n  "),
            formatter_class=_Formatter,
            allow_abbrev=False,  # an abbreviation would break when a later release adds an option
            **settings,
        )

    def format_help(self) -> str:
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            way_out = suggest(unknown[1], self.long_options(), otherwise=f"See `{self.prog} --help`.")
            raise BadInput(f"There is no option {unknown[1]}. {way_out}")
        message = message.removeprefix("argument ")
        raise BadInput(message if message.endswith((".", "?")) else f"{message}. See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Only --help comes here, since `error` raises."""
        raise HelpShown(self)

    def long_options(self) -> list[str]:
        return [name for name in self._option_string_actions if name.startswith("--")]

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON")


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Lets argparse put the option's name before our message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except BadInput as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def parse_whole(text: str, least: int, most: int = limits.AMOUNT) -> int:
    if not re.fullmatch("[-+]?[0-9]{1,30}", text.strip()):
        raise BadInput(f"'{text}' is not a whole number.")
    if not least <= int(text) <= most:
        raise BadInput(f"must be at least {least}." if int(text) < least else f"must be at most {most:,}.")
    return int(text)


def whole(least: int, most: int = limits.AMOUNT) -> Callable[[str], int]:
    return checked(lambda text: parse_whole(text, least, most))


def parse_text(text: str) -> str:
    """Bytes that are not UTF-8 are spelt out, so that a name can always be shown."""
    if len(shown := text.encode(errors="surrogateescape").decode(errors="backslashreplace")) > limits.NAME_LENGTH:
        raise BadInput(f"is longer than the limit of {limits.NAME_LENGTH} characters.")
    return shown


def parse_label(text: str) -> str:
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
