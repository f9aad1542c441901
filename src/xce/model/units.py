"""Durations, sizes and times as people write them. Inside XCE they are milliseconds and bytes."""

import re
import time
from functools import lru_cache

from xce.model import limits
from xce.model.errors import BadInput
from xce.model.text import entire

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_WEEK = 7 * _MILLISECONDS["d"]  # it is read, but never printed
_SPELLINGS = (
    *("w|wks?|weeks?", "d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?"),
    "ms|msecs?|milliseconds?",
)
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_WITH_UNITS = "".join(rf"(?:({_NUMBER}) ?(?:{spelling}) ?)?" for spelling in _SPELLINGS)
_CLOCK = r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])"
DURATION_PATTERN = entire(f"0|{_CLOCK}|(?=.){_WITH_UNITS}")
SIZE_PATTERN = entire(f"0|{_NUMBER} ?(?:[KMGTPkmgtp][Ii]?[Bb]?|[Bb])")
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY = f"({'|'.join(_DAYS_AHEAD)})|([0-9]{{4}})[-/]([0-9]{{1,2}})[-/]([0-9]{{1,2}})"
_TIME_OF_DAY = "([0-9]{1,2})(?=:| ?[ap]m)(?::([0-9]{2})(?::([0-9]{2}))?)?(?: ?([ap]m))?"


def _single_spaced(text: str) -> str:
    """Text that was pasted may have any kind of blank."""
    return " ".join(text.split())


@lru_cache(maxsize=64)
def parse_duration(text: str) -> int:
    word = _single_spaced(text).lower()
    if word == "0":
        return 0
    if match := word and (re.fullmatch(_CLOCK, word) or re.fullmatch(_WITH_UNITS, word)):
        units = _MILLISECONDS.values() if ":" in word else (_WEEK, *_MILLISECONDS.values())
        total = sum(float(part or 0) * unit for part, unit in zip(match.groups(), units, strict=False))
        if total > limits.DURATION_MS:
            raise BadInput(f"'{text}' is longer than the limit of {format_duration(limits.DURATION_MS)}.")
        return max(round(total), int(total > 0))  # 0 can mean no limit
    # LSF and Slurm read these two forms differently, so neither reading is safe.
    if re.fullmatch(_NUMBER, word):
        raise BadInput(f"'{text}' needs a unit: write {word}s, {word}m or {word}h.")
    if match := re.fullmatch("([0-9]+):([0-9]+)", word):
        raise BadInput(f"'{text}' is ambiguous: write {match[1]}h{match[2]}m or {match[1]}m{match[2]}s.")
    raise BadInput(f"'{text}' is not a duration: write it like 300ms, 90s, 1h30m or 1:30:00.")


@lru_cache(maxsize=64)
def seconds(duration: str) -> float:
    return parse_duration(duration) / 1000


def format_duration(milliseconds: int) -> str:
    parts = []
    for unit, size in _MILLISECONDS.items():
        count, milliseconds = divmod(milliseconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def parse_size(text: str) -> int:
    """Units are powers of 1024, however they are spelt, as in LSF and Slurm."""
    word = _single_spaced(text).upper()
    if word == "0":
        return 0
    if match := re.fullmatch(rf"({_NUMBER}) ?(?:([KMGTP])(?:I?B?)|B|BYTES?)", word):
        size = round(float(match[1]) * (1 << 10 * "BKMGTP".index(match[2] or "B")))
        if size > limits.AMOUNT:
            raise BadInput(f"'{text}' is larger than the limit of {format_size(limits.AMOUNT)}.")
        return size
    if re.fullmatch(_NUMBER, word):
        raise BadInput(f"'{text}' needs a unit: write {word}M or {word}G.")
    raise BadInput(f"'{text}' is not a size: write it like 512M, 4G or 1.5T.")


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / (1 << 10 * power):.1f}".removesuffix(".0") + "BKMGTP"[power]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_time(text: str, now: int) -> int:
    """A delay (`+10m`), the next such time of day (`22:30`), or a date, local unless it says otherwise."""
    word = _single_spaced(text).lower()
    if match := re.fullmatch(r"(?:now)? ?\+(.+)|([0-9.]+ ?[wdhms][0-9a-z. ]*)", word):
        return now + parse_duration(match[1] or match[2])
    if (moment := _moment(word, now, past=False)) is None:
        raise BadInput(f"'{text}' is not a time: write it like +10m, 22:30 or 2030-01-31T22:30.")
    return moment


def parse_past(text: str, now: int) -> int:
    """So long ago, the last such time of day, or a date, which is local unless it says otherwise."""
    word = _single_spaced(text).lower().removesuffix("ago").strip()
    if re.fullmatch("[0-9.]+ ?[b-oq-su-z][0-9a-z. ]*|[0-9]{1,7}", word):
        return max(now - parse_duration(word), 0)
    if match := re.fullmatch(r"(?:now)? ?([-+])(.+)", word):
        return max(now + parse_duration(match[2]) * (-1 if match[1] == "-" else 1), 0)
    if (moment := _moment(word, now, past=True)) is None:
        raise BadInput(f"'{text}' is not a time: write it like 7d, 22:30, 2030-01-31 or 2030-01-31T22:30.")
    return moment


def _moment(word: str, now: int, *, past: bool) -> int | None:
    """A time of day alone is the next one, or with `past` the last."""
    from datetime import UTC, datetime, timedelta  # few commands pay for the import

    if word == "now":
        return now
    if re.fullmatch("[0-9]{9,}", word):  # ISO 8601 would make a date of some Unix times
        return None
    try:
        if match := re.fullmatch(f"(?=.)(?:{_DAY})?(?:(?:^|[t ]){_TIME_OF_DAY})?", word):
            named, year, month, day, hour, minute, second, half = match.groups("")
            if half and not 1 <= int(hour) <= 12:
                return None
            hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
            present = datetime.fromtimestamp(now // 1000)
            moment = present.replace(hour=hours, minute=int(minute or 0), second=int(second or 0))
            if year:
                moment = moment.replace(int(year), int(month), int(day))
            else:
                moment += timedelta(_DAYS_AHEAD.get(named, -(moment > present) if past else moment < present))
        else:
            moment = datetime.fromisoformat(re.sub(" ?(utc|z)$", "Z", word.upper(), flags=re.IGNORECASE))
        return max(round(moment.astimezone(UTC).timestamp() * 1000), 0)  # in UTC too, the year must be below 10,000
    except (ValueError, OverflowError):
        return None


def format_time(milliseconds: int) -> str:
    """RFC 3339, in UTC."""
    whole, fraction = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(whole))}.{fraction:03}Z"
