"""The periods of `bhist` and `bacct`."""

import re
from calendar import monthrange
from datetime import datetime, timedelta

from xce.model.errors import BadInput

Period = tuple[datetime, datetime]  # in local time; the end is not part of it

_DATE_AND_TIME = r"(?:(?:([0-9]{4})/)?([0-9]{1,2})/)?([0-9]{1,2})?(?:/([0-9]{1,2}):([0-9]{1,2})?)?"


def parse_period(text: str, now: datetime) -> Period:
    """`FROM,TO`, of which either may be left out, or one month, day, hour or minute."""
    first, comma, last = map(str.strip, text.partition(","))
    try:
        start = _stretch(first, now)[0] if first or not comma else datetime.min
        end = _stretch(last if comma else first, now)[1] if last or not comma else datetime.max
    except (ValueError, OverflowError):
        raise BadInput(
            f"'{text}' is not a period: write it like 2030/1/31,2030/2/7/18:30, or .-7, for the last 7 days."
        ) from None
    if end <= start:
        raise BadInput(f"'{text}' does not end after it starts.")
    return start, end


def _stretch(text: str, now: datetime) -> Period:
    """`[[YEAR/]MONTH/][DAY][/HOUR:[MINUTE]]` lasts as long as its last part. `.` is now, and `.-2` two days ago."""
    if relative := re.fullmatch(r"\.(?:-([0-9]{1,5}))?", text):
        return (moment := now - timedelta(int(relative[1] or 0))), moment
    match = re.fullmatch(_DATE_AND_TIME, text if ":" in text else text.removeprefix("/"))
    if not match or not match[0]:
        raise ValueError(text)
    year, month, day, hour, minute = match.groups()
    start = datetime(int(year or now.year), int(month or now.month), int(day or (1 if month else now.day)))
    if hour:
        start = start.replace(hour=int(hour), minute=int(minute or 0))
        return start, start + timedelta(minutes=1 if minute else 60)
    return start, start + timedelta(1 if day else monthrange(start.year, start.month)[1])
