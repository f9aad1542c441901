"""Seeded properties of the parsers and formats, in process."""

import os
import re
import shlex
from contextlib import suppress
from datetime import datetime
from itertools import product

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from xce.compat.scripts import read_directives
from xce.compat.slurm import accounting, columns, hostlists, info, queue, steps, submit, times, values
from xce.compat.slurm.dialect import DIALECT
from xce.compat.slurm.run import SRUN
from xce.compat.slurm.shape import read_shape
from xce.compat.slurm.step_launch import StepOptions
from xce.compat.slurm.submit import SBATCH
from xce.model.element_ids import element_id
from xce.model.errors import BadInput
from xce.model.selection import compile_selection
from xce.protocol.requests import Submit

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)
NOW = datetime(2030, 6, 15, 12, 30).timestamp()

PIECES = [
    *"0123456789:-,%[]_+?&|()*@=./\\ '\"#\n\té²",
    *("\udcff", "99999999999999999999", "afterok", "singleton", "now", "hour", "gpu", "pm", "T", "G", "B:", "USR1"),
    *("ALL", "n1", "jobid", "%j", "2030-02-30", "yes"),
]
junk = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
PARSERS = [
    times.parse_limit,
    lambda text: times.parse_moment(text, NOW),
    hostlists.expand,
    lambda text: hostlists.compress(text.split(",")),
    values.parse_memory,
    values.parse_node_count,
    values.parse_gpus,
    values.parse_gres,
    values.parse_warning,
    values.parse_indices,
    values.parse_job_id,
    values.parse_dependency,
    values.parse_export,
    lambda text: values.parse_constraint(text, str),
    lambda text: values.fill_pattern(text, {"j": 1}, {"a": "a"}),
    lambda text: columns.parse_percent_format(text, queue.FIELDS, "job"),
    lambda text: columns.parse_named_format(text, info.FIELDS, "node"),
    lambda text: columns.parse_report_format(text, REPORT),
    lambda text: columns.sort_by([], text, queue.FIELDS, {}),
    lambda text: read_directives(os.fsencode(f"#SBATCH {text}"), "job.sh", "#SBATCH", SBATCH, list),
]
REPORT = accounting.fields()


@settings(seeded, max_examples=150)
@given(junk | st.text(st.characters(exclude_categories=["Cs"]), max_size=12))
def test_no_value_gives_a_traceback(text):
    for parse in PARSERS:
        with suppress(BadInput):
            parse(text)


def command_lines(table):
    """Options that work, some with values that they take."""
    keys = [
        option.names[-1] for option in table.options if option.support == "works" and "file" not in option.names[-1]
    ]
    texts = st.sampled_from(["1", "2", "3", "gpu:2", "1-3", "n1"]) | junk.filter(lambda text: "/" not in text)
    pairs = st.lists(st.tuples(st.sampled_from(keys), texts), max_size=4)
    return pairs.map(lambda chosen: [f"{key}={text}" if table.named[key].value else key for key, text in chosen])


@settings(seeded, max_examples=100)
@given(command_lines(SBATCH))
def test_sbatch_rejects_its_options_or_makes_a_request_that_the_controller_can_read(words):
    try:
        request = submit._request(SBATCH.parse(words, list), "job.sh")
    except BadInput as error:
        assert DIALECT.failure("sbatch", error)[0].startswith("sbatch: ")
    else:
        encoded = msgspec.json.encode(request | {"key": "k"})
        assert msgspec.json.decode(encoded, type=Submit).options.name


@seeded
@given(command_lines(SRUN))
def test_no_option_of_a_step_gives_a_traceback(words):
    with suppress(BadInput):
        StepOptions.read(SRUN.parse(words, list))


@seeded
@given(st.lists(st.tuples(st.sampled_from(["--comment", "--job-name", "--wckey"]), junk, st.booleans()), max_size=4))
def test_directives_give_what_the_command_line_does(uses):
    assume(not any("\n" in text for _, text, _ in uses))
    words = [[f"{key}={text}"] if joined else [key, text] for key, text, joined in uses]
    lines = ["#!/bin/sh", *(f"#SBATCH {shlex.join(each)}  # why" for each in words), "true", "#SBATCH --hold"]
    read = read_directives(os.fsencode("\n".join(lines)), "job.sh", "#SBATCH", SBATCH, list)
    assert [(use.key, use.value) for use in read.uses] == [(key, text) for key, text, _ in uses]


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 5400,
        "1:30": 90,
        "0:3600": 3600,
        "1:00:01": 3601,
        "1-2": 93600,
        "1-0:5": 86700,
        "0": None,
        "-1": None,
    }.items(),
)
def test_time_limits(text, seconds):
    assert times.parse_limit(text) == seconds


@seeded
@given(st.integers(1, 3650 * 86400), st.booleans())
def test_a_printed_limit_reads_back(seconds, padded):
    assert times.parse_limit(times.format_limit(seconds, padded=padded)) == seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "now+1hour": "2030-06-15T13:30:00",
        "now+60": "2030-06-15T12:31:00",
        "now-2days": "2030-06-13T12:30:00",
        "16:00": "2030-06-15T16:00:00",
        "noon": "2030-06-16T12:00:00",
        "4:15 PM": "2030-06-15T16:15:00",
        "tomorrow": "2030-06-16T00:00:00",
        "01/31": "2031-01-31T00:00:00",
        "070431": "2031-07-04T00:00:00",
        "07/04/30-08:00": "2030-07-04T08:00:00",
        "2030-01-20T12:34": "2030-01-20T12:34:00",
    }.items(),
)
def test_moments(text, expected):
    assert times.format_moment(times.parse_moment(text, NOW)) == expected


@seeded
@given(st.integers(0, 2**32))
def test_a_printed_moment_reads_back(moment):
    assert times.format_moment(times.parse_moment(times.format_moment(moment), NOW)) == times.format_moment(moment)


@seeded
@given(st.integers(1, 1 << 30))
def test_printed_memory_reads_back(megabytes):
    assert values.parse_memory(values.format_memory(megabytes << 20)) == megabytes << 20
    assert values.parse_memory(f"{megabytes * 1024 - 1}kb") == values.parse_memory(str(megabytes)) == megabytes << 20


@settings(seeded, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["n", "r1n", "a.b", ""]), st.integers(0, 12), st.integers(0, 3))))
def test_a_compressed_list_of_hosts_expands_to_the_same_hosts_in_order(parts):
    names = [f"{stem}{number:0{width}}" if width else f"{stem}x" for stem, number, width in parts]
    assert hostlists.expand(hostlists.compress(names)) == names


@seeded
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9), st.integers(1, 3)), min_size=1), st.integers(0, 9))
def test_ranges(parts, cap):
    text = ",".join(f"{first}-{first + more}:{step}" for first, more, step in parts)
    spans = [(first, first + more, step) for first, more, step in parts]
    assert values.parse_indices(f"{text}%{cap}") == values.parse_indices(f"[{text}]%{cap}") == (spans, cap or None)
    assert values.parse_job_id(f"12_[{text}%{cap}].batch") == ((12, spans), "batch")


@seeded
@given(st.integers(1, 10**9), st.integers(0, 2**31 - 1))
def test_an_elements_own_number_names_it(job, index):
    assert values.parse_job_id(str(element_id(job, index))) == values.parse_job_id(f"{job}_{index}")


KINDS = {"after": "started", "afterany": "any", "afterok": "done", "afternotok": "exit"}


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(list(KINDS)), st.lists(st.integers(1, 99), min_size=1)), min_size=2),
    st.sampled_from([(",", "all"), ("?", "any")]),
)
def test_dependencies(parts, joint):
    read = values.parse_dependency(joint[0].join(":".join([kind, *map(str, jobs)]) for kind, jobs in parts))
    assert read["is"] == joint[1]
    assert [(leaf["want"], leaf["id"]) for leaf in read["of"]] == [(KINDS[k], job) for k, jobs in parts for job in jobs]


@seeded
@given(st.sampled_from("abc"), st.lists(st.tuples(st.sampled_from("&|"), st.sampled_from(["a", "b", "c", "(a|c)"]))))
def test_a_constraint_is_read_from_left_to_right(first, rest):
    holds = compile_selection(values.parse_constraint(first + "".join(map("".join, rest[:8])), str))
    for truths in product((False, True), repeat=3):
        host = dict(zip("abc", truths, strict=True))
        expected = host[first]
        for sign, term in rest[:8]:
            has = any(host[name] for name in re.findall("[abc]", term))
            expected = expected and has if sign == "&" else expected or has
        assert holds({name: (str(truth),) for name, truth in host.items()}) == expected


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 30), st.sampled_from(["", " ", "|"])), min_size=1), junk)
def test_columns_have_their_widths(layout, text):
    fields = columns.by_spelling(("j Name", "NAME", str))
    by_letter = "".join(f"%{'.' * right}{width}j{suffix}" for right, width, suffix in layout)
    by_name = ",".join(f"name:{'.' * right}{width}{suffix}" for right, width, suffix in layout)
    chosen = columns.parse_percent_format(by_letter, fields, "job")
    assert chosen == columns.parse_named_format(by_name, fields, "job")
    assert [len(column.fit(text)) for column in chosen] == [width + len(suffix) for _, width, suffix in layout]


maybe = st.none() | st.integers(1, 6)


@settings(seeded, max_examples=80)
@given(maybe, maybe, maybe, maybe)
def test_a_job_gets_the_cpus_and_memory_of_its_tasks(nodes, tasks, per_node, cpus):
    counts = {"-N": nodes, "-n": tasks, "--ntasks-per-node=": per_node, "-c": cpus, "--mem-per-cpu=": 1}
    try:
        asked = read_shape(SBATCH.parse([f"{key}{n}" for key, n in counts.items() if n], list)).options
    except BadInput:
        assert tasks > nodes * per_node
        return
    count, each = (
        (spread["count"], spread["each"]) if (spread := asked.get("tasks")) else (asked["hosts"], asked["resources"])
    )
    assert count * each["slots"] == (tasks or (nodes or 1) * (per_node or 1)) * (cpus or 1)
    assert each["mem"] == each["slots"] << 20
    assert asked.get("hosts", nodes) in (nodes, tasks) or not nodes


@settings(seeded, max_examples=80)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=4), st.integers(1, 12), st.integers(1, 4), st.integers(1, 2))
def test_a_step_is_placed_whenever_it_fits(cpus, tasks, nodes, width):
    assume(nodes <= tasks)
    rooms = {f"n{place}": steps.Room(count, []) for place, count in enumerate(cpus)}
    counts = steps.Step(tasks, nodes, list(rooms), [], width).spread(rooms)
    best = sorted((count // width for count in cpus if count >= width), reverse=True)[:nodes]
    assert (counts is not None) == (len(best) == nodes and sum(best) >= tasks)
    if counts:
        assert (len(counts), sum(counts.values())) == (nodes, tasks)
        assert all(0 < count * width <= rooms[host].cpus for host, count in counts.items())
        assert sorted(steps.ranked(counts, cyclic=True)) == steps.ranked(counts, cyclic=False)
