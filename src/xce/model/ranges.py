"""Array ranges and job references as text."""

import re
from collections.abc import Sequence

from xce.model import limits
from xce.model.errors import BadInput

Span = tuple[int, int, int]  # first, last, step
Ref = tuple[int, list[Span] | None]  # a job, and which of its elements


def parse_spans(text: str) -> list[Span]:
    spans = []
    for part in text.split(","):
        match = re.fullmatch("([0-9]{1,20})(?:-([0-9]{1,20})(?::([0-9]{1,9}))?)?", part.strip())
        if not match:
            raise BadInput(f"'{part}' is not a range: write it like 7, 1-100 or 1-100:2, with commas between several.")
        spans.append((int(match[1]), int(match[2] or match[1]), int(match[3] or 1)))
    check_spans(spans)
    return spans


def check_spans(spans: Sequence[Span]) -> None:
    """Refuses what is wrong or too large, without expanding it."""
    elements = ranges = 0
    for first, last, step in spans:
        if not 0 <= first <= last:
            raise BadInput(f"The range {first}-{last} runs backwards.")
        if step < 1:
            raise BadInput(f"The step of the range {first}-{last} must be at least 1.")
        if last > limits.ARRAY_INDEX:
            raise BadInput(f"The index {last} is above the limit of {limits.ARRAY_INDEX}.")
        count = (last - first) // step + 1
        elements += count
        ranges += 1 if step == 1 else count
    if elements > limits.ARRAY_ELEMENTS:
        raise BadInput(f"An array may have {limits.ARRAY_ELEMENTS:,} elements; this one has {elements:,}.")
    if ranges > limits.ARRAY_RANGES:
        raise BadInput(
            f"An array may have {limits.ARRAY_RANGES:,} elements that are not neighbours; this one has {ranges:,}."
        )


def parse_array(text: str) -> tuple[list[Span] | None, int | None]:
    """`1-1000:2%50` gives the spans and the cap on running elements. Either may be left out."""
    ranges, percent, cap = text.strip().partition("%")
    if percent and not re.fullmatch("[1-9][0-9]{0,8}", cap):
        raise BadInput(f"The cap after '%' in '{text}' must be a whole number, at least 1.")
    return (None if percent and not ranges else parse_spans(ranges)), (int(cap) if percent else None)


def parse_job(text: str) -> Ref:
    """`12`, `12[3]`, `12_3` or `12[1-5,9]` gives the id and the elements that are named, if any."""
    match = re.fullmatch(r"([0-9]{1,18})(?:_?\[(.+)\]|_([0-9]+))?", text.strip())
    if not match:
        raise BadInput(f"'{text}' is not a job: write it like 12, or 12[3] for an array element.")
    elements = match[2] or match[3]
    return int(match[1]), parse_spans(elements) if elements else None


def parse_jobs(text: str) -> list[Ref]:
    """`12,13[1,3]`: one or more jobs, with commas between them."""
    return [parse_job(part) for part in re.findall(r",((?:\[[^\[\]]*\]|[^,])*)", f",{text}")]


def format_bounds(bounds: Sequence[int], most: int = 6) -> str:
    """Half-open bounds as `1-5,9`, cut short after `most` ranges."""
    pairs = zip(bounds[: 2 * most : 2], bounds[1 : 2 * most : 2], strict=True)
    text = ",".join(str(start) if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in pairs)
    return text + (",..." if len(bounds) > 2 * most else "")


def format_job(job: int, index: int | str | None) -> str:
    return str(job) if index is None else f"{job}[{index}]"


def format_ref(ref: Ref) -> str:
    """The inverse of `parse_job`."""
    job, spans = ref
    words = [
        str(first) if first == last else f"{first}-{last}" + f":{step}" * (step > 1)
        for first, last, step in spans or ()
    ]
    return format_job(job, ",".join(words) or None)
