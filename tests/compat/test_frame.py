"""The option parser, directives, and the agreement of tables, files and manual."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xce.compat.dialect import INTERPRETER, NAMES, commands_folder, dialect
from xce.compat.manual import help_text, page_with_tables
from xce.compat.options import Table, ignored, refused, works
from xce.compat.scripts import read_directives, read_script
from xce.model.errors import BadInput

DOCS = Path(__file__).parents[2] / "docs"
OPTIONS = (
    works("-a", "", ""),
    works("-J --job-name", "NAME", ""),
    works("-n", "N", ""),
    works("-noheader", "", ""),
    works("--jobid", "ID", ""),
    works("--exclusive", "[WHO]", ""),
    works("-W", "[H:]M", ""),
    ignored("-u", "USER", "no mail is sent"),
    refused("-k", "FOLDER", "there are no checkpoints"),
)
TABLE = Table("", "", *OPTIONS)
seeded = settings(derandomize=True, database=None, deadline=None)


def pairs(parsed):
    return [(use.key, use.value) for use in parsed.uses]


@pytest.mark.parametrize(
    ("line", "uses", "operands"),
    [
        ("-aJ x 1", [("-a", ""), ("--job-name", "x")], ["1"]),
        ("1 -n4 '-J x y' -noheader", [("-n", "4"), ("--job-name", "x y"), ("-noheader", "")], ["1"]),
        ("--job-n=a=b --jobid 3 -W 5", [("--job-name", "a=b"), ("--jobid", "3"), ("-W", "5")], []),
        ("--exclusive x --exclusive=user", [("--exclusive", ""), ("--exclusive", "user")], ["x"]),
        ("-J -a - -- -n", [("--job-name", "-a")], ["-", "-n"]),
    ],
)
def test_both_styles_of_option_are_read(line, uses, operands):
    parsed = TABLE.parse(shlex.split(line), pytest.fail)
    assert (pairs(parsed), parsed.operands) == (uses, operands)


def test_options_end_at_a_command():
    assert Table("", "", *OPTIONS, leading=True).parse(["-a", "ls", "-a"], pytest.fail).operands == ["ls", "-a"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-z", "invalid option -- 'z'"),
        ("-a-", "invalid option -- '-'"),
        ("--job=1", "ambiguous"),
        ("--what", "unrecognized option '--what'"),
        ("-n", "requires an argument"),
        ("-k here", "-k is not supported: there are no checkpoints"),
    ],
)
def test_a_wrong_option_is_named(line, cause):
    with pytest.raises(BadInput, match=cause):
        TABLE.parse(line.split(), pytest.fail)


@pytest.mark.parametrize(("start", "end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n"), (b"", b"\r")])
def test_directives_count_up_to_the_first_command_however_the_file_was_saved(tmp_path, start, end):
    lines = [b"#!/bin/sh", b"#X-J 'a b' # why", b"  #X -n 9", b"#X -u me -n 2", b"#XY -k x", b"true", b"#X -n 3", b""]
    (tmp_path / "job").write_bytes(start + end.join(lines))
    script, warnings = read_script(str(tmp_path / "job")), []
    assert script == b"\n".join(lines)
    assert pairs(read_directives(script, "job", "#X", TABLE, warnings.append)) == [("--job-name", "a b"), ("-n", "2")]
    assert warnings == [
        "job:3: this #X line is indented, so it has no effect.",
        "job:4: -u is ignored: no mail is sent.",
        "job:7: this #X line comes after the first command, so it has no effect.",
    ]


@seeded
@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=12), max_size=4))
def test_any_quoted_value_comes_out_of_a_directive_as_it_went_in(names):
    script = "".join(f"#X -J {shlex.quote(name)}  # note\n" for name in names).encode()
    assert read_directives(script, "job", "#X", TABLE, pytest.fail).every("--job-name", str) == names


@seeded
@given(st.lists(st.sampled_from([*TABLE.named, "#X", "\n#X ", *"\n '\"\\#=-$\0\xa0"]) | st.text(max_size=3)))
def test_no_directive_gives_a_traceback(parts):
    with suppress(BadInput):
        parsed = read_directives(("#X " + "".join(parts)).encode(), "job", "#X", TABLE, lambda _: None)
        assert all(TABLE.named[use.key].support == "works" for use in parsed.uses)


@pytest.mark.parametrize("name", NAMES)
def test_each_command_has_a_file_and_a_table_that_the_manual_agrees_with(name):
    spoken, files = dialect(name), list(Path(commands_folder(name)).glob("*"))
    assert {file.name for file in files} == set(spoken.commands)
    for file in files:
        assert file.read_text() == f"#!/usr/bin/env {INTERPRETER}\n"
        assert os.access(file, os.X_OK)
        table = spoken.load(file.name)[0]
        assert len(table.named) == sum(len(option.names) for option in table.options), "a name is used twice"
        assert help_text(file.name, table).startswith(f"usage: {file.name}")
    page = (DOCS / f"{name}.md").read_text()
    assert page == page_with_tables(page, spoken), f"run `python -m xce.compat.manual docs/{name}.md`"
