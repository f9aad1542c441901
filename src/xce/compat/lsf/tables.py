"""Columns as LSF prints them, and the formats of `-o`."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xce.compat.lsf.errors import Rejected
from xce.model.text import printable


def print_lines(lines: Iterable[str]) -> None:
    print_formatted(map(printable, lines))


def print_formatted(lines: Iterable[str]) -> None:
    """For those of a `Format`, which has made its values printable and whose delimiter may be a tab.

    All or nothing, since clients take a job that is missing for one that has ended.
    """
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def print_records(command: str, counted: str, records: Sequence[Mapping[str, str]]) -> None:
    print(json.dumps({"COMMAND": command, counted: len(records), "RECORDS": records}, indent=2, separators=(",", ":")))


def aligned(cells: Iterable[object], widths: Iterable[int]) -> str:
    """A negative width aligns to the left. Nothing is cut."""
    padded = (
        f"{cell!s:{'<' if width < 0 else '>'}{abs(width) or ''}}" for cell, width in zip(cells, widths, strict=True)
    )
    return " ".join(padded).rstrip()


class Column(NamedTuple):
    name: str
    width: int  # 0 is as wide as each value
    right: bool

    def cell(self, value: str) -> str:
        if not self.width:
            return value
        return (str.rjust if self.right else str.ljust)(value[: self.width], self.width)


class Format(NamedTuple):
    columns: list[Column]
    delimiter: str

    def header(self) -> str:
        return self.line([column.name.upper() for column in self.columns])

    def line(self, values: Sequence[str]) -> str:
        cells = (column.cell(printable(value) or "-") for column, value in zip(self.columns, values, strict=True))
        return self.delimiter.join(cells)

    def record(self, values: Sequence[str]) -> dict[str, str]:
        return {column.name.upper(): value for column, value in zip(self.columns, values, strict=True)}


def parse_format(text: str, widths: Mapping[str, int], aliases: Mapping[str, str]) -> Format:
    """`name[:[-][width]] ... [delimiter='x']`. With a colon and no width, a field has the one in `widths`."""
    delimiter, columns = " ", []
    if found := re.search(r"""(?i)(?:^|\s)delimiter\s*=\s*(?:'([^']*)'|"([^"]*)"|(\S+))""", text):
        delimiter, text = found[1] or found[2] or found[3] or " ", f"{text[: found.start()]} {text[found.end() :]}"
    for word in text.split() or [""]:
        match = re.fullmatch(r"(\w+)(:(-?)([0-9]{0,4}))?", word.lower())
        if not match or (name := aliases.get(match[1], match[1])) not in widths:
            raise Rejected(f"<{word}> in the format string is not a valid field name. There are: {' '.join(widths)}.")
        columns.append(Column(name, int(match[4] or widths[name]) if match[2] else 0, bool(match[3])))
    return Format(columns, delimiter)
