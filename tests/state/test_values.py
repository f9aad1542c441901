"""Index sets, units, ranges and frames."""

from datetime import datetime
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xce.model import limits
from xce.model.errors import BadInput
from xce.model.indices import IndexSet
from xce.model.ranges import format_bounds, parse_array, parse_job, parse_spans
from xce.model.units import format_duration, format_size, format_time, parse_duration, parse_size, parse_time
from xce.protocol.framing import FrameDecoder, ProtocolError, frame

repeatable = settings(derandomize=True, deadline=None, database=None)
INDEX = st.integers(0, 24)
NOON = round(datetime(2030, 1, 15, 12).timestamp() * 1000)
HOUR = 3_600_000


def assert_holds(indices, expected):
    assert (list(indices), len(indices)) == (sorted(expected), len(expected))
    assert {index for index in range(-1, 60) if index in indices} == expected
    assert all(a < b for a, b in pairwise(indices.bounds))


@repeatable
@given(st.sets(INDEX), st.sets(INDEX))
def test_index_sets_combine_as_sets_do(a, b):
    left, right = IndexSet.of(a), IndexSet.of(b)
    for found, expected in (left & right, a & b), (left | right, a | b), (left - right, a - b), (left, a), (right, b):
        assert_holds(found, expected)


@repeatable
@given(INDEX, INDEX)
def test_one_range_is_looked_up_among_many(start, stop):
    few, many = set(range(start, stop)), set(range(0, 50, 3)) | set(range(1, 20, 3))
    assert_holds(IndexSet.of(few) & IndexSet.of(many), few & many)


@repeatable
@given(st.sets(INDEX), st.lists(st.tuples(st.sampled_from(["add", "discard"]), INDEX)))
def test_index_sets_change_as_sets_do(expected, changes):
    indices = IndexSet.of(expected)
    for method, index in changes:
        getattr(indices, method)(index)
        getattr(expected, method)(index)
        assert_holds(indices, expected)


@repeatable
@given(st.lists(st.tuples(INDEX, INDEX, st.integers(1, 5)), min_size=1))
def test_ranges_name_what_python_ranges_do_and_print_as_they_parse(parts):
    indices = IndexSet.of_spans(parse_spans(",".join(f"{first}-{first + n}:{step}" for first, n, step in parts)))
    assert_holds(indices, {index for first, n, step in parts for index in range(first, first + n + 1, step)})
    assert IndexSet.of_spans(parse_spans(format_bounds(indices.bounds, most=100))) == indices


@repeatable
@given(st.integers(0, limits.DURATION_MS), st.integers(0, 1023), st.integers(0, 5))
def test_durations_and_round_sizes_parse_as_they_print(milliseconds, count, power):
    assert parse_duration(format_duration(milliseconds)) == milliseconds
    assert parse_size(format_size(count * 1024**power)) == count * 1024**power


@settings(repeatable, max_examples=400)
@given(st.text("0123456789-:,.%[]_+ dhmsGT٣\n", max_size=12))
def test_a_parser_either_accepts_or_says_why_not(text):
    for parse in parse_duration, parse_size, parse_array, parse_job, lambda text: parse_time(text, NOON):
        try:
            value = parse(text)
        except BadInput as error:
            assert str(error).endswith(".")
        else:
            assert "-" not in str(value)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration, "300ms", 300),
        *((parse_duration, text, 5_400_000) for text in ("1h30m", "1:30:00", "1.5h", "90 min", "5400s", "1H 30M")),
        (parse_duration, "2-01:00:00", 49 * HOUR),
        *((parse_duration, text, 336 * HOUR) for text in ("2w", "2 weeks", "1w  7d", "14\N{NO-BREAK SPACE}days")),
        *((parse_size, text, 3 << 29) for text in ("1.5G", "1536M", "1.5 GiB", "1.5gb", "1.5\N{THIN SPACE}GB")),
        (parse_size, "512 bytes", 512),
        (parse_array, "1-1000:2%50", ([(1, 1000, 2)], 50)),
        (parse_array, "0, 5-6", ([(0, 0, 1), (5, 6, 1)], None)),
        (parse_array, "%3", (None, 3)),
        (parse_job, "12", (12, None)),
        *((parse_job, text, (12, [(3, 3, 1)])) for text in ("12[3]", "12_3", "12_[3]")),
    ],
)
def test_spellings(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *(("now", 0), ("+2h", 2), ("now+1h", 1), ("1w", 168), ("13:00", 1), ("11:00", 23), ("10pm", 10)),
        *(("12:00 AM", 12), ("12pm", 0), ("Tomorrow", 12), ("tomorrow 8am", 20), ("today 13:00", 1)),
        *(("2030-01-16", 12), ("20300116", 12), ("2030/1/16 1:00", 13), ("2030-01-16T01:00:00", 13)),
    ],
)
def test_times(text, hours):
    assert parse_time(text, NOON) == NOON + hours * HOUR


@pytest.mark.parametrize("text", ["01/02/2030", "13pm", "10", "today 10", "1801011012345", "2030-02-30", ""])
def test_a_time_that_could_mean_two_things_or_none_is_refused(text):
    with pytest.raises(BadInput, match="is not a time: write it like"):
        parse_time(text, NOON)


def test_a_time_with_a_zone_prints_in_utc():
    assert format_time(parse_time("2030-01-31 22:30 UTC", NOON)) == "2030-01-31T22:30:00.000Z"
    assert format_time(parse_time("2030-01-31T22:30:00.25+02:00", NOON)) == "2030-01-31T20:30:00.250Z"


def test_frames_survive_every_split():
    bodies = [b"", b"a", bytes(range(40)), b"\0\0\0\1"]
    data = b"".join(map(frame, bodies))
    for first in range(len(data) + 1):
        for second in range(first, len(data) + 1):
            decoder, parts = FrameDecoder(), (data[:first], data[first:second], data[second:])
            assert [body for part in parts for body in decoder.feed(part)] == bodies


def test_an_oversized_frame_is_refused_by_its_length_alone():
    assert FrameDecoder().feed(limits.FRAME_BYTES.to_bytes(4, "big")) == []
    with pytest.raises(ProtocolError):
        FrameDecoder().feed((limits.FRAME_BYTES + 1).to_bytes(4, "big"))
