"""Tables of options as text. `python -m xce.compat.manual docs/lsf.md` rewrites the tables at the end of a page."""

import sys
import textwrap
from pathlib import Path

from xce.compat.dialect import Dialect, dialect
from xce.compat.options import Option, Table

MARK = "<!-- What follows is made from the option tables by `python -m xce.compat.manual`. -->\n"
_ORDER = ("works", "ignored", "refused")


def _spelling(option: Option) -> str:
    return f"{', '.join(option.names)} {option.value}".strip()


def help_text(command: str, table: Table) -> str:
    lines = [f"usage: {command} {table.usage}".strip(), "", table.summary]
    for support, title in zip(_ORDER, ("options", "ignored, with a warning", "refused"), strict=True):
        if options := [option for option in table.options if option.support == support]:
            lines += ["", f"{title}:"]
            for option in options:
                lines += textwrap.wrap(f"  {_spelling(option):<24}  {option.text}", 100, subsequent_indent=" " * 28)
    return "\n".join(lines)


def _section(command: str, table: Table, earlier: dict[str, Table]) -> list[str]:
    lines = ["", f"### {command}", "", f"`{f'{command} {table.usage}'.strip()}`: {table.summary}"]
    own = list(table.options)
    # What a command shares with one above it, such as bmod with bsub, is not listed twice.
    like = max(earlier, key=lambda name: len(set(own) & set(earlier[name].options)), default=None)
    if like and len(shared := set(own) & set(earlier[like].options)) > 12:
        own = [option for option in own if option not in shared]
        lacks = [f"`{each.names[-1]}`" for each in earlier[like].options if each.names[-1] not in table.named]
        lines += ["", f"Its other options are those of `{like}`{', without ' * bool(lacks)}{', '.join(lacks)}."]
    rows: dict[tuple[str, str], list[str]] = {}
    for option in sorted(own, key=lambda option: _ORDER.index(option.support)):
        rows.setdefault((option.support, option.text), []).append(f"`{_spelling(option)}`")
    if rows:
        lines += ["", "| option | support | note |", "|---|---|---|"]
    for (support, text), spellings in rows.items():
        cells = (cell.replace("|", r"\|") for cell in (", ".join(spellings), support, text))
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def page_with_tables(page: str, spoken: Dialect) -> str:
    lines: list[str] = []
    tables: dict[str, Table] = {}
    for command in spoken.commands:
        table = spoken.load(command)[0]
        lines += _section(command, table, tables)
        tables[command] = table
    return page.partition(MARK)[0] + MARK + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(page_with_tables(path.read_text(), dialect(path.stem)))
