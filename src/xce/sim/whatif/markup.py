"""Text within HTML."""

import html

from xce.model.text import printable


def escape(text: str) -> str:
    """A mark of direction is spelt out too, or it would turn the figures beside a name around."""
    return html.escape(printable(text))
