"""Writing for people and for programs. Whatever users named stays text: no escape sequence gets through."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

_COLOURS = {
    "DONE": "32", "ok": "32", "RUN": "36", "PEND": "33", "HELD": "35", "SUSP": "35",
    "EXIT": "31", "UNKNOWN": "31", "UNAVAIL": "31", "DISCONNECTED": "31",
}  # fmt: skip
_NARROWEST = 8


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(text: str) -> None:
    print(f"xce: {printable(text)}", file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json_list(items: Iterable[object]) -> None:
    """An item on each line, written as they come."""
    opening = "[\n"
    for item in items:
        sys.stdout.write(opening + json.dumps(item))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, shrink: Sequence[str] = ()) -> None:
    """On a terminal it is made to fit: the columns in `shrink` are cut, or without any the last is wrapped."""
    from rich.cells import cell_len, set_cell_size  # commands that print no table do not pay for the import

    lines = [list(headers), *(["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    terminal = sys.stdout.isatty()
    if terminal:
        columns = os.get_terminal_size(sys.stdout.fileno()).columns or 80
        _fit(widths, [headers.index(name) for name in shrink or headers[-1:]], columns)
        if not shrink and len(widths) == len(headers):
            lines = [part for line in lines for part in _wrapped(line, widths[-1])]
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for number, line in enumerate(lines):
        cells = []
        for header, cell, width in zip(headers, line, widths, strict=False):
            text = set_cell_size(cell, width - 1) + "…" if cell_len(cell) > width else set_cell_size(cell, width)
            code = "1" if number == 0 else _COLOURS.get(cell) if header in ("STATE", "STATUS") else None
            cells.append(f"\033[{code}m{text}\033[0m" if colour and code else text)
        print("  ".join(cells).rstrip())


def _wrapped(line: list[str], width: int) -> list[list[str]]:
    from textwrap import wrap

    first, *more = wrap(line[-1], width) or [""]
    return [[*line[:-1], first], *([""] * (len(line) - 1) + [part] for part in more)]


def _fit(widths: list[int], flexible: list[int], columns: int) -> None:
    while (excess := sum(widths) + 2 * (len(widths) - 1) - columns) > 0 and len(widths) > 1:
        widest = max((i for i in flexible if i < len(widths)), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST:
            widths.pop()
        else:
            widths[widest] -= max(min(excess, widths[widest] - _NARROWEST) // 8, 1)
    widths[0] = min(widths[0], columns)
