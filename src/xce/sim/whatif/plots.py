"""Plots as inline SVG, which the report's style sheet colours. A series is known by its number."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, takewhile

from xce.sim.figures import duration
from xce.sim.whatif.markup import escape

WIDTH, HEIGHT = 520, 240
LEFT, RIGHT, TOP, BOTTOM = 58, 22, 12, 30

Ticks = list[tuple[float, str]]
Points = Sequence[tuple[float, float]]

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_TIME_STEPS = [
    *(0.1, 0.2, 0.5),
    *(unit * each for unit in (1, _MINUTE) for each in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * each for each in (1, 2, 3, 6, 12)),
    *(_DAY * each for each in (1, 2, 5, 10, 20)),
]


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    ticks: Ticks

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * each for each in (1, 2, 5, 10) if power * each >= least)


def _time_step(least: float) -> float:
    return next((step for step in _TIME_STEPS if step >= least), None) or _round_step(least / _DAY) * _DAY


def _from_zero(most: float, step: float, label: Callable[[float], str]) -> Axis:
    steps = max(math.ceil(most / step), 1)
    return Axis(0, steps * step, [(number * step, label(number * step)) for number in range(steps + 1)])


def count_axis(most: float) -> Axis:
    return _from_zero(most, _round_step(max(most / 5, 1)), "{:,.0f}".format)


def duration_axis(most: float) -> Axis:
    return _from_zero(most, _time_step(most / 5), duration)


def percent_axis() -> Axis:
    return _from_zero(1, 0.25, "{:.0%}".format)


def log_duration_axis(most: float) -> Axis:
    """Its values are logarithms of seconds. It takes in `most`, and six marks at most."""
    marks = [0.01, 0.1, 1, 10, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, *(_DAY * 10**power for power in range(9))]
    last = next((place for place, mark in enumerate(marks) if mark >= max(most, 1)), len(marks) - 1)
    ticks = [(math.log10(mark), duration(mark)) for mark in marks[max(last - 6, 0) : last + 1]]
    return Axis(ticks[0][0], ticks[-1][0], ticks)


def time_axis(began: float, ended: float, *, dated: bool) -> Axis:
    """In seconds. Dates are on this machine's clock."""
    step = _time_step((ended - began) / 6)
    if not dated or not _MINUTE <= step <= 3650 * _DAY:
        marks = takewhile(lambda at: at <= ended - began, (number * step for number in count()))
        return Axis(began, ended, [(began + at, duration(at)) for at in marks])
    day = datetime.fromtimestamp(began).replace(hour=0, minute=0, second=0, microsecond=0)
    if step > 20 * _DAY:
        months = range(0, int((ended - began) / _DAY / 28) + 2, math.ceil((ended - began) / 6 / 30 / _DAY))
        firsts = (divmod(day.year * 12 + day.month + month, 12) for month in months)
        moments = [datetime(year, month + 1, 1) for year, month in firsts]
        form = "%b %Y"
    else:
        moments = [day + timedelta(seconds=step * each) for each in range(int((ended - day.timestamp()) / step) + 1)]
        form = "%b %-d" if step >= _DAY else "%a %H:%M" if ended - began > _DAY else "%H:%M"
    ticks = [(moment.timestamp(), f"{moment:{form}}") for moment in moments]
    return Axis(began, ended, [tick for tick in ticks if began <= tick[0] <= ended])


def _x(axis: Axis, value: float) -> float:
    return round(LEFT + axis.share(value) * (WIDTH - LEFT - RIGHT), 1)


def _y(axis: Axis, value: float) -> float:
    return round(HEIGHT - BOTTOM - axis.share(value) * (HEIGHT - TOP - BOTTOM), 1)


def _framed(title: str, x: Axis, y: Axis, marks: str) -> str:
    parts = [f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">']
    for value, label in y.ticks:
        parts.append(f'<path class="grid" d="M{LEFT} {_y(y, value)}H{WIDTH - RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{_y(y, value) + 4}" text-anchor="end">{escape(label)}</text>')
    for value, label in x.ticks:
        parts.append(f'<path class="grid" d="M{_x(x, value)} {HEIGHT - BOTTOM}v5"/>')
        parts.append(f'<text x="{_x(x, value)}" y="{HEIGHT - 10}" text-anchor="middle">{escape(label)}</text>')
    return "".join([*parts, marks, "</svg>"])


def lines(title: str, x: Axis, y: Axis, series: Sequence[Points]) -> str:
    marks = []
    for number, points in enumerate(series):
        if path := " ".join(f"{_x(x, across)},{_y(y, up)}" for across, up in points):
            if len(series) == 1:
                base = f"{_x(x, points[-1][0])},{_y(y, y.low)} {_x(x, points[0][0])},{_y(y, y.low)}"
                marks.append(f'<polygon class="area s0" points="{path} {base}"/>')
            marks.append(f'<polyline class="line s{number}" points="{path}"/>')
    return _framed(title, x, y, "".join(marks))


def columns(title: str, labels: Sequence[str], series: Sequence[Sequence[float]]) -> str:
    """Of durations."""
    x = Axis(0, len(labels), [(place + 0.5, label) for place, label in enumerate(labels)])
    y = duration_axis(max(max(values) for values in series))
    width, marks = min(0.7 / len(series), len(labels) / 10), []
    for number, values in enumerate(series):
        for place, value in enumerate(values):
            left = place + 0.5 + (number - len(series) / 2) * width
            outline = f"M{_x(x, left)} {_y(y, 0)}V{_y(y, value)}H{_x(x, left + width)}V{_y(y, 0)}"
            marks.append(f'<path class="column s{number}" d="{outline}"><title>{duration(value)}</title></path>')
    return _framed(title, x, y, "".join(marks))
