"""Tables of options, and the parser over them. A table also gives a command's help and its part of the manual."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from xce.model.errors import BadInput

T = TypeVar("T")
Warn = Callable[[str], None]
Support = Literal["works", "ignored", "refused"]


class BadUsage(BadInput):
    """The words do not fit the table. The message is worded as getopt's is."""


class Option(NamedTuple):
    names: tuple[str, ...]  # the last is its key
    value: str  # its name in the manual: empty for a flag, and in brackets if it may be left out
    support: Support
    text: str  # a phrase: what it does, why it changes nothing, or what to do instead


def _maker(support: Support) -> Callable[[str, str, str], Option]:
    return lambda names, value, text: Option(tuple(names.split()), value, support, text)


works, ignored, refused = _maker("works"), _maker("ignored"), _maker("refused")


class Use(NamedTuple):
    """One appearance of an option."""

    key: str
    value: str
    place: str  # such as "job.sh:3: ", or empty on the command line

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except BadInput as error:
            if type(error) is not BadInput:  # it has the dialect's own wording
                raise
            raise BadInput(f"{self.place}{self.key}: {error}") from None


class Given:
    """The options that work, in the order given, and the words that are not options."""

    def __init__(self, uses: list[Use], operands: list[str], warn: Warn) -> None:
        self.uses, self.operands, self.warn = uses, operands, warn

    def __contains__(self, key: str) -> bool:
        return self.last(key) is not None

    def last(self, *keys: str) -> Use | None:
        return next((use for use in reversed(self.uses) if use.key in keys), None)

    def text(self, key: str, default: str = "") -> str:
        return use.value if (use := self.last(key)) else default

    def get(self, key: str, parse: Callable[[str], T]) -> T | None:
        return use.read(parse) if (use := self.last(key)) else None

    def every(self, key: str, parse: Callable[[str], T]) -> list[T]:
        return [use.read(parse) for use in self.uses if use.key == key]

    def over(self, below: "Given") -> "Given":
        """Both together. Where only the last use of an option counts, these win."""
        return Given(below.uses + self.uses, self.operands, self.warn)


class Table:
    """With `leading`, options end at the first other word, as they must where that is a command to run."""

    def __init__(self, usage: str, summary: str, *options: Option, leading: bool = False) -> None:
        self.usage, self.summary, self.options, self._leading = usage, summary, options, leading
        self.named = {name: option for option in options for name in option.names}

    def parse(self, words: Sequence[str], warn: Warn, place: str = "") -> Given:
        """Warns of each option that is ignored, and raises for one that is refused."""
        given, rest = Given([], [], warn), iter(words)
        for word in rest:
            if word == "--":
                given.operands += rest
            elif word == "-" or not word.startswith("-"):
                given.operands += [word, *rest] if self._leading else [word]
            else:
                for name, value in (self._long if word.startswith("--") else self._short)(word, rest, place):
                    option = self.named[name]
                    if option.support == "refused":
                        raise BadInput(f"{place}{name} is not supported: {option.text}.")
                    if option.support == "ignored":
                        warn(f"{place}{name} is ignored: {option.text}.")
                    else:
                        given.uses.append(Use(option.names[-1], value, place))
        return given

    def _long(self, word: str, rest: Iterator[str], place: str) -> Iterator[tuple[str, str]]:
        """`--name=value` or `--name value`. A prefix will do if it fits one option."""
        typed, equals, value = word.partition("=")
        names = [typed] if typed in self.named else [name for name in self.named if name.startswith(typed)]
        if not names:
            raise BadUsage(f"{place}unrecognized option '{word}'")
        if len({self.named[name] for name in names}) > 1:
            raise BadUsage(f"{place}option '{typed}' is ambiguous; possibilities: {' '.join(map(repr, names))}")
        name, takes = names[0], self.named[names[0]].value
        if equals and not takes:
            raise BadUsage(f"{place}option '{name}' doesn't allow an argument")
        if not equals and is_required(takes):
            value = _next(rest, f"{place}option '{name}' requires an argument")
        yield name, value

    def _short(self, word: str, rest: Iterator[str], place: str) -> Iterator[tuple[str, str]]:
        """`-n 4`, `-n4`, `-aJ name`. LSF's names may have several letters, so the longest that fits is taken."""
        while word != "-":
            name = max((name for name in self.named if word.startswith(name)), key=len, default="")
            if not name:
                raise BadUsage(f"{place}invalid option -- '{word[1]}'")
            takes, tail = self.named[name].value, word[len(name) :]
            if takes:
                if not tail and is_required(takes):
                    yield name, _next(rest, f"{place}option requires an argument -- '{name[1:]}'")
                else:
                    yield name, tail.lstrip()
                return
            yield name, ""
            if tail.startswith("-"):
                raise BadUsage(f"{place}invalid option -- '-'")
            word = "-" + tail


def is_required(value: str) -> bool:
    """`[H:]M` is required; `[USER]` is not."""
    return bool(value) and not (value.startswith("[") and value.find("]") == len(value) - 1)


def _next(words: Iterator[str], problem: str) -> str:
    if (word := next(words, None)) is None:
        raise BadUsage(problem)
    return word
