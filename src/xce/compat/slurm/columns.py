"""The formats of listings: `%.8j` and `Name:.8` for squeue and sinfo, and `JobName%8` for sacct and its like."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Generic, NamedTuple, TypeVar

from xce.compat.options import Given, works
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.hostlists import natural
from xce.compat.slurm.values import abbreviated, words
from xce.model.errors import suggest
from xce.model.text import printable

T = TypeVar("T")

PARSABLE = (
    works("-n --noheader", "", "no header"),
    works("-p --parsable", "", "a bar after each field"),
    works("-P --parsable2", "", "a bar between fields"),
)
NULL = "(null)"
_USUAL_WIDTH = 20


class Field(NamedTuple, Generic[T]):
    header: str
    text: Callable[[T], object]
    width: int = 0  # in a report, where a negative one is aligned to the left


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int = 0  # 0 takes what it needs
    right: bool = False
    suffix: str = ""

    def fit(self, text: str) -> str:
        text = printable(text)[: self.width or None]
        return (text.rjust(self.width) if self.right else text.ljust(self.width)) + self.suffix


def by_spelling(*entries: tuple[str, str, Callable[[T], object]]) -> dict[str, Field[T]]:
    """Each entry has its spellings, its header and its text. One that is a single character is for `%`."""
    return {spelling: Field(header, text) for spellings, header, text in entries for spelling in spellings.split()}


def parse_percent_format(text: str, fields: Mapping[str, Field[T]], what: str) -> list[Column[T]]:
    if text == "%all":
        return [Column(field, suffix="|") for letter, field in fields.items() if len(letter) == 1]
    opening = text.partition("%")[0]
    columns: list[Column[T]] = [Column(Field("", lambda _: ""), suffix=opening)] if opening else []
    for dot, width, letter, suffix in re.findall(r"%-?(\.?)([0-9]{0,4})(.?)([^%]*)", text, re.DOTALL):
        if letter != "%" and letter not in fields:
            known = " ".join(sorted(each for each in fields if len(each) == 1))
            raise Rejected(f"Invalid {what} format specification: {letter}", f"The letters are {known}.")
        columns.append(Column(fields.get(letter, Field("%", lambda _: "%")), int(width or 0), bool(dot), suffix))
    return columns


def parse_named_format(text: str, fields: Mapping[str, Field[T]], what: str) -> list[Column[T]]:
    names = {name.lower(): name for name in fields if len(name) > 1}
    columns: list[Column[T]] = []
    for word in filter(None, text.split(",")):
        name, dot, width, suffix = re.findall(r"\A([^:]*):?(\.?)([0-9]{0,4})(.*)", word, re.DOTALL)[0]
        if name.strip().lower() not in names:
            raise Rejected(f"Invalid {what} format specification: {name}", suggest(name, names.values()))
        field = fields[names[name.strip().lower()]]
        if ":" in word:
            columns.append(Column(field, int(width or 0), bool(dot), suffix))
        else:  # the last place stays blank, because PSI/J splits the line into words
            columns.append(Column(field, _USUAL_WIDTH - 1, suffix=" "))
    return columns


def print_columns(columns: Sequence[Column[T]], items: Iterable[T], *, header: bool) -> None:
    if header:
        print("".join(column.fit(column.field.header) for column in columns))
    # Most columns hold a few texts over and over.
    cells = [(column.field.text, lru_cache(column.fit)) for column in columns]
    for item in items:
        print("".join([fit(str(text(item))) for text, fit in cells]))


def sort_by(items: list[T], order: str, fields: Mapping[str, Field[T]], keys: Mapping[str, Callable[[T], int]]) -> None:
    """`order` is such as `P,-p`. A letter that is not in `keys` sorts by its text."""
    key_of = cache(natural)  # most columns hold a few texts over and over
    for sign, letter in reversed(re.findall("([-+]?)([^-+,#])", order)):
        if letter not in fields:
            raise Rejected(f"Invalid sort specification: {letter}")
        if letter in keys:
            items.sort(key=keys[letter], reverse=sign == "-")
        else:
            items.sort(key=lambda item: key_of(str(fields[letter].text(item))), reverse=sign == "-")


def report_fields(*fields: Field[T]) -> dict[str, Field[T]]:
    return {field.header: field for field in fields}


def parse_report_format(text: str, fields: Mapping[str, Field[T]]) -> list[Field[T]]:
    chosen: list[Field[T]] = []
    for word in words(text):
        name, percent, width = word.partition("%")
        if name.upper() == "ALL":
            chosen += dict.fromkeys(fields.values())
            continue
        fitting = abbreviated(name, fields) or next((it for it in fields if name and abbreviated(name, [it])), None)
        if fitting is None or (percent and not re.fullmatch("-?[0-9]{1,4}", width)):
            raise Rejected(f'Invalid field requested: "{word}"', "" if fitting else suggest(name, fields))
        chosen.append(fields[fitting]._replace(width=int(width or 0) or fields[fitting].width))
    return chosen


def print_report(given: Given, fields: Sequence[Field[T]], items: Iterable[T]) -> None:
    parsable, bar = given.last("--parsable", "--parsable2"), given.text("--delimiter", "|")

    def line(cells: Iterable[str], *, mark: str = "") -> str:
        if parsable:
            return bar.join(cells) + bar * (parsable.key == "--parsable")
        return "".join(_fit(cell, field.width, mark) + " " for cell, field in zip(cells, fields, strict=True))

    if "--noheader" not in given:
        print(line(field.header for field in fields))
        if not parsable:
            print(line("-" * abs(field.width) for field in fields))
    for item in items:
        print(line((printable(str(field.text(item))) for field in fields), mark="+"))


def _fit(text: str, width: int, mark: str) -> str:
    if len(text) > abs(width):
        return text[: abs(width) - len(mark)] + mark
    return text.rjust(width) if width > 0 else text.ljust(-width)
