"""Time limits and moments as Slurm reads and prints them. Both are in seconds."""

import os
import re
import time

from xce.model import limits
from xce.model.errors import BadInput

_NUMBER = "([0-9]{1,12})"
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_DATE = (
    r"(?P<word>today|tomorrow)|(?P<iso>[0-9]{4}-[0-9]{1,2}-[0-9]{1,2})"
    r"|(?P<american>[0-9]{1,2}[/.][0-9]{1,2}(?:[/.][0-9]{2})?|[0-9]{4}(?:[0-9]{2})?)"
)
_CLOCK = rf"(?P<named>{'|'.join(_NAMED_HOURS)})|(?P<clock>[0-9]{{1,2}}(?::[0-9]{{2}}){{0,2}}) ?(?P<half>am|pm)?"


def parse_limit(text: str) -> int | None:
    """`m`, `m:s`, `h:m:s` or `d-h[:m[:s]]`. None is no limit."""
    if text.strip().lower() in ("-1", "infinite", "unlimited"):
        return None
    match = re.fullmatch(f"(?:{_NUMBER}-)?{_NUMBER}(?::{_NUMBER})?(?::{_NUMBER})?", text.strip())
    if not match:
        raise BadInput(f"'{text}' is not a time limit: write minutes, M:S, H:M:S or D-H[:M[:S]].")
    days, *fields = match.groups()
    units = (3600, 60, 1) if days or fields[2] else (60, 1, 0)
    total = int(days or 0) * 86400 + sum(int(field or 0) * unit for field, unit in zip(fields, units, strict=True))
    if total * 1000 > limits.DURATION_MS:
        raise BadInput(f"'{text}' is longer than the limit of {limits.DURATION_MS // 86_400_000:,} days.")
    return total or None


def parse_moment(text: str, now: float, *, past: bool = False) -> int:
    """A time of day alone is the next one, or with `past` today's; likewise a date without its year."""
    word = text.strip().lower()
    if match := re.fullmatch(r"now(?:([-+][0-9]{1,9}) ?([a-z]*))?", word):
        sizes = [size for unit, size in _UNITS.items() if (match[2] or "seconds") in (unit, unit[:-1])]
        if sizes and abs(shift := int(match[1] or 0) * sizes[0]) * 1000 <= limits.DURATION_MS:
            return max(int(now) + shift, 0)
    elif match := re.fullmatch(f"(?=.)(?:{_DATE})?(?:(?:^|[-t ])(?:{_CLOCK}))?", word):
        try:
            return max(_on_the_calendar(match.groupdict(""), now, past), 0)
        except (ValueError, OverflowError) as error:
            raise BadInput(f"'{text}' is not a time: {error}.") from None
    raise BadInput(f"'{text}' is not a time: write it like 16:00, now+1hour or 2030-01-31T22:30.")


def _on_the_calendar(parts: dict[str, str], now: float, past: bool) -> int:
    from datetime import UTC, datetime, timedelta  # few commands pay for the import

    if parts["clock"] and not (":" in parts["clock"] or parts["half"]):
        raise ValueError("an hour needs its minutes")
    hour, minute, second, *_ = *map(int, (parts["clock"] or str(_NAMED_HOURS.get(parts["named"], 0))).split(":")), 0, 0
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    present = datetime.fromtimestamp(int(now))
    moment = present.replace(hour=hour, minute=minute, second=second)
    if parts["iso"]:
        year, month, day = map(int, parts["iso"].split("-"))
        moment = moment.replace(year, month, day)
    elif parts["american"]:
        month, day, *years = map(int, re.findall("[0-9]{1,2}", parts["american"]))
        moment = moment.replace(2000 + years[0] if years else present.year, month, day)
        if moment < present and not years and not past:
            moment = moment.replace(year=present.year + 1)
    elif parts["word"] == "tomorrow" or (moment < present and not parts["word"] and not past):
        moment += timedelta(days=1)
    return int(moment.astimezone(UTC).timestamp())  # in UTC too, the year must be below 10,000


def format_span(seconds: float, *, padded: bool = False) -> str:
    """`5:03` as in squeue, or padded to `00:05:03` as in sacct."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days or padded:
        return f"{f'{days}-' * bool(days)}{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_limit(seconds: float | None, *, padded: bool = False, none: str = "UNLIMITED") -> str:
    return none if seconds is None else format_span(seconds, padded=padded)


def format_cpu_time(seconds: float) -> str:
    if not 0 < seconds < 3600:
        return format_span(seconds, padded=True)
    minutes, milliseconds = divmod(int(seconds * 1000), 60_000)
    return f"{minutes:02}:{milliseconds / 1000:06.3f}"


def format_moment(moment: float | None, none: str = "Unknown") -> str:
    if moment is None:
        return none
    layout = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(layout if "%" in layout else "%Y-%m-%dT%H:%M:%S", time.localtime(moment))
