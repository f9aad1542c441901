"""The kinds of value that a configuration holds."""

from typing import Annotated

from msgspec import Meta

from xce.model import limits
from xce.model.units import DURATION_PATTERN, SIZE_PATTERN

Duration = Annotated[str, Meta(pattern=DURATION_PATTERN)]
Size = Annotated[str, Meta(pattern=SIZE_PATTERN)]
Name = Annotated[str, Meta(pattern=limits.IDENTIFIER)]
Word = Annotated[str, Meta(max_length=256)]
Count = Annotated[int, Meta(ge=0, le=limits.AMOUNT)]
LoadAverage = Annotated[float, Meta(ge=0, le=1_000_000)]
CommandLine = Annotated[str, Meta(max_length=limits.PATH_BYTES)]  # empty for none
Names = tuple[Name, ...]
Words = tuple[Word, ...]
