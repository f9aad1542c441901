"""Durations, sizes and times as people write them. Inside XCE they are milliseconds and bytes."""

import re
import time
from functools import lru_cache

from xce.model import limits
from xce.model.errors import BadInput

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS = {"d": "d|days?", "h": "h|hrs?|hours?", "m": "m|mins?|minutes?", "s": "s|secs?|seconds?", "ms": "ms"}
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_WITH_UNITS = "".join(rf"(?:({_NUMBER}) ?(?:{spelling}) ?)?" for spelling in _SPELLINGS.values())
_CLOCK = r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])"
DURATION_PATTERN = rf"^(?:0|{_CLOCK}|(?=.){_WITH_UNITS})$"
SIZE_PATTERN = rf"^(?:0|{_NUMBER} ?(?:[KMGTPkmgtp][Ii]?[Bb]?|[Bb]))$"


@lru_cache(maxsize=64)
def parse_duration(text: str) -> int:
    word = text.strip().lower()
    if word == "0":
        return 0
    match = word and (re.fullmatch(_CLOCK, word) or re.fullmatch(_WITH_UNITS, word))
    if match:
        total = sum(float(part or 0) * unit for part, unit in zip(match.groups(), _MILLISECONDS.values(), strict=False))
        if total > limits.DURATION_MS:
            raise BadInput(f"'{text}' is longer than the limit of {format_duration(limits.DURATION_MS)}.")
        return max(round(total), int(total > 0))  # 0 can mean no limit
    # LSF and Slurm read these two forms differently, so neither reading is safe.
    if re.fullmatch(_NUMBER, word):
        raise BadInput(f"'{text}' needs a unit: write {word}s, {word}m or {word}h.")
    if match := re.fullmatch("([0-9]+):([0-9]+)", word):
        raise BadInput(f"'{text}' is ambiguous: write {match[1]}h{match[2]}m or {match[1]}m{match[2]}s.")
    raise BadInput(f"'{text}' is not a duration: write it like 300ms, 90s, 1h30m or 1:30:00.")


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
    word = text.strip().upper()
    if word == "0":
        return 0
    if match := re.fullmatch(rf"({_NUMBER}) ?(?:([KMGTP])(?:I?B?)|B)", word):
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
    """A delay (`+10m`), the next such time of day (`22:30`), or an ISO date, local unless it says otherwise."""
    from datetime import datetime, timedelta  # few commands pay for the import

    word = text.strip()
    if word.lower() == "now":
        return now
    if match := re.fullmatch(r"(?i)(?:now)? ?\+(.+)|([0-9.]+ ?[dhms][0-9a-z. ]*)", word):
        return now + parse_duration(match[1] or match[2])
    try:
        if match := re.fullmatch("([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", word):
            today = datetime.fromtimestamp(now // 1000)
            moment = today.replace(hour=int(match[1]), minute=int(match[2]), second=int(match[3] or 0))
            moment += timedelta(days=moment < today)
        else:
            moment = datetime.fromisoformat(word)
        return max(round(moment.timestamp() * 1000), 0)
    except (ValueError, OverflowError):
        raise BadInput(f"'{text}' is not a time: write it like +10m, 22:30 or 2030-01-31T22:30.") from None


def parse_past(text: str, now: int) -> int:
    """So long ago, the last such time of day, or an ISO date, which is local unless it says otherwise."""
    from datetime import datetime, timedelta

    word = text.strip().removesuffix("ago").strip()
    if re.fullmatch("[0-9.]+ ?[a-su-z][0-9a-z. ]*|[0-9]{1,7}", word, re.IGNORECASE):
        return max(now - parse_duration(word), 0)
    try:
        at = parse_time(word, now)
    except BadInput:
        raise BadInput(f"'{text}' is not a time: write it like 7d, 22:30, 2030-01-31 or 2030-01-31T22:30.") from None
    if at > now and re.fullmatch("[0-9:]+:[0-9]+", word):
        return round((datetime.fromtimestamp(at // 1000) - timedelta(days=1)).timestamp() * 1000)
    return at


def format_time(milliseconds: int) -> str:
    """RFC 3339, in UTC."""
    whole, fraction = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(whole))}.{fraction:03}Z"
