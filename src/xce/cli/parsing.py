"""What all commands share in reading their arguments."""

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from xce.cli.values import parse_whole
from xce.model import limits
from xce.model.errors import BadInput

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
        self.hints: dict[str, str] = {}  # the way out for a word that it does not take, but that people try
        self.no_operand = ""  # the way out for an operand too many
        self._choice: argparse._SubParsersAction[_ActionParser] | None = None

    def add_action(self, name: str, summary: str, example: str, description: str = "") -> "Parser":
        """The parser of a second word, such as `apply` after `xce config`. The word becomes `action`."""
        if self._choice is None:
            self._choice = self.add_subparsers(
                dest="action", required=True, metavar="ACTION", parser_class=_ActionParser
            )
        description = description or f"{summary[0].upper()}{summary[1:]}."
        return self._choice.add_parser(name, help=summary, description=description, example=example)

    def format_help(self) -> str:
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        message, see_help = message.removeprefix("argument "), f"See `{self.prog} --help`."
        if found := re.match(r"unrecognized arguments: (-[^\s=]+)", message):
            message = f"There is no option {found[1]}. {self._way_out(found[1], self.long_options()) or see_help}"
        elif found := re.match(r"unrecognized arguments: (.*)", message):
            message = f"'{found[1]}' is more than `{self.prog}` takes. {self.no_operand or see_help}"
        elif found := re.match(r"(\S+): invalid choice: '(.*)' \(choose from (.+)\)", message):
            choices = found[3].replace("'", "").split(", ")
            what = f"{found[1]}: there is no choice" if found[1][0] == "-" else f"There is no {found[1].lower()}"
            way_out = self._way_out(found[2], choices) or f"Choose from: {', '.join(choices)}."
            message = f"{what} '{found[2]}'. {way_out}"
        elif found := re.match(r"the following arguments are required: (.+)", message):
            missing = found[1].split(", ")
            first = next((each for each in self._actions if (each.metavar or each.dest) == missing[0]), None)
            needs = f"one of: {', '.join(first.choices)}" if first and first.choices else " and ".join(missing)
            message = f"`{self.prog}` needs {needs}"
        raise BadInput(message if message.endswith((".", "?")) else f"{message}. {see_help}")

    def _way_out(self, word: str, known: Iterable[str]) -> str:
        from xce.cli.guessing import guess  # only errors pay for the import

        return self.hints.get(word) or guess(word, known)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Only --help comes here, since `error` raises."""
        raise HelpShown(self)

    def long_options(self) -> list[str]:
        shown = (name for name, action in self._option_string_actions.items() if action.help != argparse.SUPPRESS)
        return [name for name in shown if name.startswith("--")]

    def hide(self, *options: str) -> None:
        """From help and completion. They are still read, so that the command can say why it refuses them."""
        for option in options:
            self._option_string_actions[option].help = argparse.SUPPRESS

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON")


class _ActionParser(Parser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """argparse would leave a misspelt option to the first word's parser, which cannot know what was meant."""
        found, rest = super().parse_known_args(args, namespace)
        if rest:
            self.error(f"unrecognized arguments: {' '.join(rest)}")
        return found, rest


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
