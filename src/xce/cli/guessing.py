"""Guessing which command or option was meant. No guess is better than `restore` for `retry`."""

from collections.abc import Iterable
from difflib import SequenceMatcher

_ALIKE = 0.75
_SHORTEST_STEM = 3


def guess(word: str, known: Iterable[str]) -> str:
    """A question, or nothing unless the word is one of `known` mistyped, cut short or spelt out."""
    typed = word[:100].lstrip("-").lower()

    def likeness(name: str) -> float:
        name = name.lstrip("-")
        short, long = sorted((typed, name), key=len)
        is_akin = sorted(typed) == sorted(name) or (len(short) >= _SHORTEST_STEM and long.startswith(short))
        return SequenceMatcher(None, typed, name).ratio() + _ALIKE * is_akin

    nearest = max(known, key=likeness, default="")
    return f"Did you mean '{nearest}'?" if nearest and likeness(nearest) >= _ALIKE else ""
