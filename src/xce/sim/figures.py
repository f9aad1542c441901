"""Figures as people read them."""


def duration(seconds: float | None) -> str:
    """To two units at most."""
    if seconds is None:
        return "-"
    if seconds < 59.95:
        return f"{round(seconds, 2 if seconds < 1 else 1):g}s"
    if seconds < 3599.5:
        return _two_units(round(seconds), 60, "m", "s")
    if seconds < 86_370:
        return _two_units(round(seconds / 60), 60, "h", "m")
    return _two_units(round(seconds / 3600), 24, "d", "h")


def _two_units(count: int, size: int, large: str, small: str) -> str:
    whole, rest = divmod(count, size)
    return f"{whole}{large}" + f"{rest}{small}" * bool(rest)


def signed_duration(seconds: float) -> str:
    size = duration(abs(seconds))
    return "0s" if size == "0s" else f"{'+' if seconds > 0 else '-'}{size}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def relative(a: float | None, b: float | None) -> str:
    if not a or b is None:
        return ""
    return "0%" if a == b else f"{b / a - 1:+,.{int(abs(b / a - 1) < 0.1)}%}"


def points(a: float, b: float) -> str:
    """Between two percentages."""
    return f"{(b - a) * 100:+z.1f} points"
