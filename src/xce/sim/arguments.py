"""The arguments of the debugger's commands."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from datetime import time as time_of_day

from xce.model.errors import BadInput
from xce.model.indices import IndexSet
from xce.model.ranges import parse_job


def parse_rounds(argument: str, command: str) -> int:
    if not re.fullmatch("(?:[1-9][0-9]{0,17})?", argument):
        raise BadInput(f"'{argument}' is not a number of rounds: write it like `{command}` or `{command} 10`.")
    return int(argument or 1)


def parse_elements(argument: str, usage: str) -> tuple[str, tuple[int, IndexSet | None]]:
    text = argument.removeprefix("job").strip()
    if not text:
        raise BadInput(f"Name a job: write it like `{usage} 12`.")
    number, spans = parse_job(text)
    chosen = None if spans is None else IndexSet.of_spans(spans)
    return (str(number) if chosen is None else f"{number}[{chosen}]"), (number, chosen)


def parse_moment(text: str, span: Callable[[], tuple[int, int]]) -> int:
    """`span` gives the first and the last time of the recording, which only a time of day needs."""
    try:
        if not re.match("[0-9]{1,2}:", text):
            return round(datetime.fromisoformat(text).timestamp() * 1000)
        wanted = time_of_day.fromisoformat(text if text[2:3] == ":" else f"0{text}")
    except (ValueError, OverflowError):
        problem = f"'{text}' is neither a round nor a time" if text else "Say where to go"
        raise BadInput(f"{problem}: write it like `goto 120`, `goto 02:10` or `goto 2030-01-31T02:10`.") from None
    first, last = span()
    end = datetime.fromtimestamp(last / 1000, wanted.tzinfo)
    days = (datetime.combine(end.date() + timedelta(days=offset), wanted) for offset in (-1, 0, 1))
    moments = [round(day.timestamp() * 1000) for day in days]
    # The last that lies within the recording, or else the nearest to it.
    return min(moments, key=lambda moment: (max(first - moment, moment - last, 0), -moment))
