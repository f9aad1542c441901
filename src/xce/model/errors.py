"""Errors that are meant for a user's eyes."""

from collections.abc import Iterable


class XceError(Exception):
    """An operation failed. The message names the cause and, where there is one, the way out."""

    exit_status = 1

    def __init__(self, message: str = "", cause: str | None = None, subject: object = "") -> None:
        """`cause` is a word for programs, such as no_such_queue, and `subject` is what it is about."""
        super().__init__(message)
        self.cause, self.subject = cause, str(subject)


class BadInput(XceError):
    """The user asked for something that cannot be right."""

    exit_status = 2


class Damaged(XceError):
    """Stored data is not what was written, or is in a format that this version cannot read."""


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    from difflib import get_close_matches  # only errors pay for the import

    names = sorted(known)
    spellings = {name.lower(): name for name in names}
    if nearest := get_close_matches(word[:100].lower(), spellings, n=1):
        return f"Did you mean '{spellings[nearest[0]]}'?"
    if otherwise or not names:
        return otherwise or "There are none."
    return f"Choose from: {', '.join(names[:20])}{f' and {len(names) - 20:,} more' * (len(names) > 20)}."
