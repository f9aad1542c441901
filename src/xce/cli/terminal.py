"""Writing for people and for programs. Whatever users named stays text: no escape sequence gets through."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

_COLOURS = {
    "DONE": "32", "ok": "32", "RUN": "36", "PEND": "33", "HELD": "35", "SUSP": "35",
    "EXIT": "31", "UNKNOWN": "31", "UNAVAIL": "31", "DISCONNECTED": "31",
}  # fmt: skip
_NARROWEST = 12


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(text: str) -> None:
    """One line, but for the two that quote an expression and mark a place in it."""
    lines = text.rsplit("\n", 2) if text.endswith(" ^") else [text]
    print("xce:", "\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
    from rich.cells import cell_len, set_cell_size  # commands that print no table do not pay for the import

    texts = (["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows)
    lines = [dict(zip(headers, cells, strict=True)) for cells in (headers, *texts)]
    widths = {header: max(cell_len(line[header]) for line in lines) for header in headers}
    terminal = sys.stdout.isatty()
    if terminal:
        columns = os.get_terminal_size(sys.stdout.fileno()).columns or 80
        _fit(widths, shrink or headers[-1:], spare, columns)
        if not shrink and headers[-1] in widths:
            lines = [part for line in lines for part in _wrapped(line, headers[-1], widths[headers[-1]])]
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for number, line in enumerate(lines):
        cells = []
        for header, width in widths.items():
            cell = line.get(header, "")
            text = set_cell_size(cell, width - 1) + "…" if cell_len(cell) > width else set_cell_size(cell, width)
            code = "1" if number == 0 else _COLOURS.get(cell) if header in ("STATE", "STATUS") else None
            cells.append(f"\033[{code}m{text}\033[0m" if colour and code else text)
        print("  ".join(cells).rstrip())


def _wrapped(line: dict[str, str], header: str, width: int) -> list[dict[str, str]]:
    from textwrap import wrap

    from rich.cells import chop_cells

    # `wrap` counts characters, and some take two cells.
    parts = [each for part in wrap(line[header], width) for each in chop_cells(part, width)] or [""]
    return [line | {header: parts[0]}, *({header: part} for part in parts[1:])]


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
