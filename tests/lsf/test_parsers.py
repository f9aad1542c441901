"""LSF's little languages: what generated inputs mean, and that no input gives a traceback."""

import subprocess
from contextlib import suppress
from datetime import datetime
from functools import partial

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xce.compat.lsf import fields, job_options, values
from xce.compat.lsf.commands import DIRECTIVE
from xce.compat.lsf.dependencies import parse_dependency
from xce.compat.lsf.periods import parse_period
from xce.compat.lsf.requirements import Requirement
from xce.compat.lsf.submit import BSUB
from xce.compat.lsf.tables import parse_format
from xce.compat.scripts import read_directives
from xce.model.errors import BadInput
from xce.model.selection import compile_selection
from xce.protocol.requests import Expression, Options

MB = 1 << 20
NOW = round(datetime(2030, 3, 10, 12, 0, 30).timestamp() * 1000)
seeded = settings(derandomize=True, database=None, deadline=None)


def requirement(*texts, unit="MB", warn=pytest.fail, known=()):
    return Requirement(texts, unit, known.__contains__, warn)


def amounts(line):
    return job_options.amount_options(BSUB.parse(line.split(), pytest.fail), lambda _: False)


def trees(leaves):
    """Each is its text, and whether it holds, given the truth of its leaves."""

    def combined(parts):
        joined = st.tuples(st.sampled_from([(" && ", all), ("||", any)]), st.lists(parts, min_size=2, max_size=3))
        return parts.map(lambda part: (f"!{part[0]}", not part[1])) | joined.map(
            lambda each: (f"({each[0][0].join(text for text, _ in each[1])})", each[0][1](held for _, held in each[1]))
        )

    return st.recursive(leaves, combined, max_leaves=6)


@seeded
@given(st.integers(0, 9999), st.integers(0, 9999))
def test_a_limit_is_hours_and_minutes(hours, minutes):
    assert values.parse_minutes(f"{hours}:{minutes:02}") == values.parse_minutes(str(hours * 60 + minutes))
    assert values.parse_minutes(f"{minutes}.5") == minutes * 60_000 + 30_000


@seeded
@given(st.datetimes(datetime(2030, 3, 10, 12), datetime(2031, 3, 9)), st.integers(2, 5))
def test_a_time_is_the_next_one_that_fits_its_fields(moment, count):
    spelt = moment.strftime("%Y:%m:%d:%H:%M").split(":")[-count:]
    found = datetime.fromtimestamp(values.parse_moment(":".join(spelt), NOW) / 1000)
    assert datetime(2030, 3, 10, 12) <= found <= max(moment, moment.replace(hour=23))  # an hour that summer time skips
    assert found.strftime("%Y:%m:%d:%H:%M").split(":")[-count:-2] == spelt[:-2]
    assert found.minute == moment.minute


@seeded
@given(
    st.text("ab():,= _.", max_size=8).map(str.strip),
    st.lists(st.tuples(st.integers(1, 999), st.integers(0, 999), st.integers(1, 9)), min_size=1, max_size=4),
    st.none() | st.integers(1, 99),
)
def test_an_arrays_name_gives_its_ranges_and_cap(name, ranges, cap):
    spans = [(first, first + length, step) for first, length, step in ranges]
    text = f"{name}[{','.join('{}-{}:{}'.format(*span) for span in spans)}]" + (f"%{cap}" if cap else "")
    assert values.parse_job_name(text) == (name, spans, cap)


@seeded
@given(trees(st.sampled_from([("done(1)", True), ("exit( 'a b' , >2)", False), ("2", False), ("numrun(1,*)", True)])))
def test_a_dependency_keeps_its_logic(tree):
    def holds(part):
        if part["is"] in ("all", "any"):
            return (all if part["is"] == "all" else any)(map(holds, part["of"]))
        return not holds(part["of"]) if part["is"] == "not" else part.get("id") == 1

    text, truth = tree
    assert holds(parse_dependency(text)) == truth
    assert holds(parse_dependency(f"1 || {text} && 2")), "&& binds more tightly"
    msgspec.convert(parse_dependency(text), Expression)


@pytest.mark.parametrize(
    ("text", "leaf"),
    [
        ("ended(12[3])", {"is": "job", "want": "any", "id": 12, "spans": [(3, 3, 1)]}),
        ('started("12")', {"is": "job", "want": "started", "name": "12"}),
        ("build*", {"is": "job", "want": "done", "name": "build", "prefix": True}),
        ("done(a[*])", {"is": "job", "want": "done", "name": "a", "each": "position"}),
        ("exit(a,3)", {"is": "job", "want": "exit", "name": "a", "code": ["==", 3]}),
        ("numexit(7, >= 2)", {"is": "count", "of": "exit", "id": 7, "op": ">=", "number": 2}),
    ],
)
def test_each_kind_of_condition(text, leaf):
    assert parse_dependency(text) == leaf


HOST = {"name": ("h1",), "mem": (str(8192 * MB),), "slots": ("4",), "type": ("x86_64",), "fast": ("yes",)}
CONDITIONS = [
    *((text, True) for text in ("mem>=4GB", "maxmem > 8000.5", "hname!='h2'", "type==X86_64", "linux", "fast")),
    *((text, False) for text in ("mem>9000", 'hname=="h2"', "ncpus<4", "defined(slow)")),
]


@seeded
@given(trees(st.sampled_from(CONDITIONS)), st.booleans())
def test_a_selection_chooses_the_hosts_that_lsf_would(tree, wrapped):
    text, truth = tree
    asked = requirement(f"select[{text}]" if wrapped else f"{text} span[hosts=1]", "select[type==any]")
    assert compile_selection(asked.select)(HOST) == truth


@seeded
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.integers(0, 99), min_size=1), min_size=1), st.data())
def test_of_several_strings_the_last_amount_counts(usages, data):
    separator = data.draw(st.sampled_from([":", ",", " , "]))
    texts = [f"rusage[{separator.join(f'{name}={amount}' for name, amount in each.items())}]" for each in usages]
    assert requirement(*texts).amounts == {name: amount for each in usages for name, amount in each.items()}


def test_durations_alternatives_and_units():
    asked = requirement(
        "'rusage[mem=50.0:tmp=2GB, lic=1:duration=2:decay=1]'", "rusage[a=1||b=2:duration=90s]", known={"tmp"}
    )
    assert asked.amounts == {"mem": 50 * MB, "tmp": 2048, "lic": 1}
    assert asked.alternatives == [{"a": 1}, {"b": 2}]
    assert asked.durations == {"lic": (120_000, True), "b": (90_000, False)}
    assert requirement("rusage[mem=2]", unit="GB").amounts == {"mem": 2048 * MB}


def test_what_no_host_reports_is_left_out_with_a_warning_even_when_negated():
    warnings = []
    asked = requirement("select[!(ut>0.5) && lic>0 && fast] rusage[swp=5:lic=1] order[r15s]", warn=warnings.append)
    assert (asked.select, asked.amounts) == ("fast", {"lic": 1})
    assert [word for word in ("swp", "order", "ut") if any(f" {word}" in warning for warning in warnings)] == [
        "swp",
        "order",
        "ut",
    ]


@pytest.mark.parametrize(
    ("line", "layout", "limit"),
    [
        ("-M 10", {"hosts": 1, "resources": {"slots": 1, "mem": 10 * MB}}, None),
        ("-R rusage[mem=5]", {"resources": {"slots": 1, "mem": 5 * MB}}, 0),
        ("-n 4 -R span[hosts=1] -R rusage[mem=5/task] -M 1GB", {"resources": {"slots": 4, "mem": 20 * MB}}, 1024 * MB),
        ("-n 6 -R span[ptile=2] -gpu num=1/task", {"hosts": 3, "resources": {"slots": 2, "gpus": 2}}, None),
        ("-nnodes 2", {"hosts": 2, "resources": {"slots": 1}}, None),
        ("-n 2,8", {"tasks": {"count": 2, "most": 8, "each": {"slots": 1}}}, None),
        ("-n 6 -R span[ptile=4]", {"tasks": {"count": 6, "most": 6, "each": {"slots": 1}, "per_host": 4}}, None),
        ("-n 5 -nnodes 2", {"hosts": 2, "tasks": {"count": 5, "most": 5, "each": {"slots": 1}}}, None),
    ],
)
def test_slots_and_memory(line, layout, limit):
    options, found = amounts(line)
    assert ({key: options[key] for key in layout}, found) == (layout, limit)


def test_lists_of_exit_codes_and_of_variables():
    assert values.parse_exit_codes("all ~1 ~3") == [2, *range(4, 256)]
    own = [b"A=1", b"B=2", b"C=3"]
    assert values.parse_environment(["all, ~A", "D='x,y',B=5"], own) == [b"B=5", b"C=3", b"D=x,y"]
    assert values.parse_environment(["none", "C,E"], own) == [b"C=3"]


@settings(seeded, max_examples=30)
@given(st.lists(st.text("ab'\"\\() =\n", max_size=6), min_size=1, max_size=4))
def test_arguments_with_blanks_or_quotes_reach_the_command_whole(words):
    printed = subprocess.run(
        ["sh", "-c", values.shell_line([r"printf '%s\0'", *words])], capture_output=True, text=True
    )
    assert printed.stdout.split("\0")[:-1] == words


PIECES = [
    *"[](){}:,=!&|<>*%~/ .-+'\"\\\n\0\u0663",
    *("&&", "||", "0", "1", "60", "9" * 25, "1e9", "GB", "mem", "tmp", "lic", "all", "num=", "/task", "delimiter="),
    *(
        "select[",
        "rusage[",
        "span[",
        "ptile=",
        "hosts=",
        "duration=",
        "decay=",
        "defined(",
        "done(",
        "exit(",
        "numdone(",
    ),
]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)


@pytest.mark.parametrize(
    "parse",
    [
        values.parse_minutes,
        partial(values.parse_moment, now=NOW),
        partial(parse_period, now=datetime(2030, 3, 10)),
        values.parse_job_name,
        parse_dependency,
        lambda text: requirement(text, warn=len),
        lambda text: requirement(f"select[{text}]", warn=len),
        lambda text: requirement(f"rusage[{text}]", warn=len),
        lambda text: values.parse_environment([text], []),
        lambda text: parse_format(text, dict.fromkeys(["mem", "tmp"], 5), fields.ALIASES),
    ],
)
@seeded
@given(noise)
def test_no_input_gives_a_traceback(parse, text):
    with suppress(BadInput):
        parse(text)


@settings(seeded, max_examples=300)
@given(st.lists(st.tuples(st.sampled_from([each.names[-1] for each in job_options.SHARED]), noise), max_size=3))
def test_whatever_directives_are_accepted_make_a_valid_request(uses):
    script = "".join(f"#BSUB {name} '{value}'\n" for name, value in uses).encode()
    with suppress(BadInput):
        parsed = read_directives(script, "job", DIRECTIVE, BSUB, len)
        options = job_options.amount_options(parsed, lambda _: False)[0] | job_options.plain_options(parsed)
        options["handling"] = job_options.handling_options(parsed)
        msgspec.convert(options, Options)


@pytest.mark.parametrize("deep", ["(" * 2000 + "1" + ")" * 2000, "!" * 4000 + "1"])
def test_deep_nesting_is_refused(deep):
    for parse in (parse_dependency, requirement):
        with pytest.raises(BadInput, match="nested"):
            parse(deep)


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("1,8", "2030-05-01", "2030-05-09"),
        ("/6", "2030-05-06", "2030-05-07"),
        ("2/", "2030-02-01", "2030-03-01"),
        ("/12:", "2030-05-09 12:00", "2030-05-09 13:00"),
        ("2/1,", "2030-02-01", None),
        (",2/10:", None, "2030-05-02 11:00"),
        ("2029/12/31,2030/5/1/18:30", "2029-12-31", "2030-05-01 18:31"),
        (".-9,.", "2030-04-30 17:06", "2030-05-09 17:06"),
    ],
)
def test_a_period_includes_the_whole_of_its_last_part(text, start, end):
    assert parse_period(text, datetime(2030, 5, 9, 17, 6)) == (
        datetime.fromisoformat(start) if start else datetime.min,
        datetime.fromisoformat(end) if end else datetime.max,
    )


@pytest.mark.parametrize("text", ["", "8,1", "2/30", "/25:", "1,2,3", "2030-05-01", "9999/12/31"])
def test_what_is_not_a_period_is_refused(text):
    with pytest.raises(BadInput, match=f"'{text}'"):
        parse_period(text, datetime(2030, 5, 9))


@pytest.mark.parametrize(("text", "word"), [("1 || (2 && !exit(3))", "verdict"), ("exit(1, != 2)", None)])
def test_a_dependency_that_differs_from_lsfs_gets_a_warning(text, word):
    warnings = []
    job_options.parse_depends(text, warnings.append)
    assert [word in warning for warning in warnings] == [True] * bool(word)
