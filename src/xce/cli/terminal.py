"""Writing for people and for programs. Whatever users named stays text: no escape sequence gets through."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence

from xce.model.text import printable, printable_message

_COLOURS = {
    "DONE": "32", "ok": "32", "RUN": "36", "PEND": "33", "HELD": "35", "SUSP": "35",
    "EXIT": "31", "UNKNOWN": "31", "UNAVAIL": "31", "DISCONNECTED": "31",
}  # fmt: skip
_NARROWEST = 12


def print_line(text: str) -> None:
    """For any line that holds a name or a path."""
    sys.stdout.write(printable(text) + "\n")


def say(text: str) -> None:
    print("xce:", printable_message(text), file=sys.stderr, flush=True)


def print_json_list(items: Iterable[object]) -> None:
    """An item on each line, written as they come."""
    opening = "[\n"
    for item in items:
        sys.stdout.write(opening + json.dumps(item))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, shrink: Sequence[str] = (), spare: Sequence[str] = ()
) -> None:
    """On a terminal it is made to fit: the columns in `shrink` are cut, or without any the last is wrapped.

    If that is not enough, columns are left out: those in `spare` in turn, and then from the right.
    """
    # By columns, since a long one mostly holds a few texts over and over.
    columns = {
        header: [header, *_each(printable, ["-" if cell in (None, "") else str(cell) for cell in cells])]
        for header, *cells in zip(headers, *rows, strict=True)
    }
    widths = {header: max(map(_width, set(cells))) for header, cells in columns.items()}
    terminal = sys.stdout.isatty()
    if terminal:
        _fit(widths, shrink or headers[-1:], spare, os.get_terminal_size(sys.stdout.fileno()).columns or 80)
        if not shrink and headers[-1] in widths:
            columns = _wrapped(columns, headers[-1], widths[headers[-1]])
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def drawn(header: str, width: int) -> list[str]:
        def draw(cell: str, code: str | None = None) -> str:
            gap = width - _width(cell)
            text = _cut(cell, width) if gap < 0 else cell + " " * gap
            code = code or (_COLOURS.get(cell) if header in ("STATE", "STATUS") else None)
            return f"\033[{code}m{text}\033[0m" if colour and code else text

        return [draw(columns[header][0], "1"), *_each(draw, columns[header][1:])]

    lines = zip(*map(drawn, widths, widths.values()), strict=True)
    sys.stdout.writelines("  ".join(cells).rstrip() + "\n" for cells in lines)


def _width(text: str) -> int:
    """The cells that a printable text takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # most tables do not pay for the import

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _each(change: Callable[[str], str], cells: list[str]) -> Iterable[str]:
    return map({cell: change(cell) for cell in set(cells)}.__getitem__, cells)


def _wrapped(columns: dict[str, list[str]], header: str, width: int) -> dict[str, list[str]]:
    from textwrap import wrap

    from rich.cells import chop_cells

    # `wrap` counts characters, and some take two cells.
    parts = [
        [each for part in wrap(cell, width) for each in chop_cells(part, width)] or [""] for cell in columns[header]
    ]
    spaced = {
        name: [each for cell, own in zip(cells, parts, strict=True) for each in (cell, *[""] * (len(own) - 1))]
        for name, cells in columns.items()
    }
    return spaced | {header: [each for own in parts for each in own]}


def _fit(widths: dict[str, int], flexible: Sequence[str], spare: Sequence[str], columns: int) -> None:
    def excess(sizes: Iterable[int]) -> int:
        return sum(size + 2 for size in sizes) - 2 - columns

    least = {name: min(width, _NARROWEST) if name in flexible else width for name, width in widths.items()}
    for name in dict.fromkeys([*spare, *reversed(widths)]):
        if len(widths) > 1 and excess(least.values()) > 0:
            del widths[name], least[name]
    while (over := excess(widths.values())) > 0:
        name = max(widths, key=lambda name: widths[name] - least[name])
        widths[name] -= max(min(over, widths[name] - least[name]) // 8, 1)
