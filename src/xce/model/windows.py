"""Weekly run windows and dates, on the clock of the cluster's time zone."""

import re
from bisect import bisect_right
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from xce.model.errors import BadInput

_DAY = 86_400
_WEEK = 7 * _DAY
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = "([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?"
_WINDOW = re.compile(rf"(?:([a-z]{{3,}})(?: ?- ?([a-z]{{3,}}))?)? ?(?:{_CLOCK} ?- ?{_CLOCK})?")

Window = tuple[str, ...]


def status(window: Window, zone: str, now: int) -> tuple[bool, int | None]:
    """Whether it is open, and when that next changes. An empty window is always open."""
    if not window or (edges := edges_of(window)) == (0, _WEEK):
        return True, None
    moment = datetime.fromtimestamp(now // 1000, ZoneInfo(zone))
    second = moment.weekday() * _DAY + moment.hour * 3600 + moment.minute * 60 + moment.second
    passed = bisect_right(edges, second)
    following = [*edges[passed:], *(edge + _WEEK for edge in edges)]
    change = next(
        edge for edge in following if following.count(edge) == 1
    )  # one that spans Sunday midnight has no edge
    at = (moment + timedelta(seconds=change - second)).replace(fold=moment.fold)
    return passed % 2 == 1, max(int(at.timestamp()), now // 1000 + 1) * 1000


@lru_cache(maxsize=1024)
def edges_of(window: Window) -> tuple[int, ...]:
    """The seconds from Monday midnight at which it opens and closes by turns."""
    spans = []
    for opens, closes in (span for text in window for span in _spans(text)):
        spans += [(opens, min(closes, _WEEK)), *[(0, closes - _WEEK)] * (closes > _WEEK)]
    edges: list[int] = []
    for opens, closes in sorted(spans):
        if edges and opens <= edges[-1]:
            edges[-1] = max(edges[-1], closes)
        else:
            edges += opens, closes
    return tuple(edges)


def _spans(text: str) -> list[tuple[int, int]]:
    match = _WINDOW.fullmatch(" ".join(text.lower().replace("\N{EN DASH}", "-").split()))
    if not match or not match[0]:
        raise BadInput(f"'{text}' is not a window: write it like Sat-Sun, 19:00-07:00 or Mon-Fri 19:00-07:00.")
    first = _day(match[1] or "mon")
    days = (_day(match[2] or match[1] or "sun") - first) % 7 + 1
    opens, closes = (_seconds(*match.group(n, n + 1, n + 2)) for n in (3, 6))
    length = (closes - opens) % _DAY or _DAY
    starts = ((first + day) % 7 * _DAY + opens % _DAY for day in range(days))
    return [(start, start + length) for start in starts]


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if name.startswith(word):
            return number
    raise BadInput(f"'{word}' is not a day: write Mon, Tue, Wed, Thu, Fri, Sat or Sun.")


def _seconds(hours: str | None, minutes: str | None, seconds: str | None) -> int:
    total = int(hours or 0) * 3600 + int(minutes or 0) * 60 + int(seconds or 0)
    if total > _DAY:
        raise BadInput(f"{hours}:{minutes} is not a time of day.")
    return total


def parse_date(text: str, zone: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().replace("/", "-"))
        return round(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise BadInput(f"'{text}' is not a date: write it like 2030-01-31 22:00.") from None
