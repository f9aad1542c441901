"""What all commands share in reading their arguments."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from xce.cli.values import parse_whole
from xce.model import limits
from xce.model.errors import BadInput, suggest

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


def whole(least: int, most: int = limits.AMOUNT) -> Callable[[str], int]:
    return checked(lambda text: parse_whole(text, least, most))
