"""Whatever a user names, in each place where it is shown."""

import os
import re
import subprocess
import sys

import pytest
from msgspec import inspect

from tests.compat.tools import run
from tests.harness import BIN
from xce.api.submission import Submission
from xce.compat.dialect import NAMES, dialect
from xce.compat.lsf import commands
from xce.compat.lsf.values import parse_job_name
from xce.compat.options import BadUsage
from xce.model.errors import BadInput, XceError
from xce.model.selection import check_selection
from xce.protocol import requests
from xce.sim.whatif.markup import escape

HOSTILE = "a\033]0;x\007\r\nFORGED\x9b2J\u202e\u2028[bold]"
SPELT = r"a\x1b]0;x\x07\r\nFORGED\x9b2J\u202e\u2028[bold]"
UNBRACKETED = re.sub(r"[][]", "", HOSTILE)  # LSF's names have brackets only for arrays


def assert_inert(text):
    lines = text.split("\n")
    assert all(line.isprintable() and not line.startswith("FORGED") for line in lines), text


@pytest.mark.slow
def test_every_listing_of_every_dialect_spells_it_out(personal):
    (folder := personal.work / HOSTILE).mkdir()
    options = "-J", UNBRACKETED, "-Jd", HOSTILE, "-P", HOSTILE, "-o", "out"
    run(personal, "bsub", *options, "true", HOSTILE, cwd=folder)
    run(personal, "sbatch", "-J", HOSTILE, "--comment", HOSTILE, "-H", "--wrap", HOSTILE, cwd=folder)
    personal.xce("submit", "--name", HOSTILE, "--", HOSTILE)
    personal.xce("wait", 1, 3, status=1)
    personal.xce("host", "close", personal.json("hosts")[0]["name"], "--reason", HOSTILE)
    personal.xce("token", "create", "--name", HOSTILE)
    for command, *arguments in [
        *(("xce", *each.split()) for each in ("jobs -a", "why 2", "why 3", "story 3", "hosts", "token list", "wait 3")),
        *(("xce", "usage", "--by", "project", *form) for form in ([], ["--csv"])),
        *(("bjobs", *each) for each in (["-aw"], ["-al"], ["-aW"], ["-a", "-o", "job_name proj_name command"])),
        ("bhist", "-l", "1"),
        ("bacct", "-l"),
        ("squeue", "-o", "%all"),
        ("sacct", "-P", "-o", "ALL"),
        ("scontrol", "show", "job", "2"),
        ("scontrol", "show", "node"),
        ("sinfo", "-o", "%E"),
    ]:
        settings = {"status": None, "text": False}  # as text, a carriage return would be read as a line's end
        done = (
            personal.xce(*arguments, **settings) if command == "xce" else run(personal, command, *arguments, **settings)
        )
        text = (done.stdout + done.stderr).decode()
        assert_inert(text.replace("\r\n", "\n") if "--csv" in arguments else text)
        assert r"\x07\r\nFORGED" in text, (command, arguments)
    assert_inert(report := (folder / "out").read_bytes().decode())
    assert f"{SPELT}> was used as the working directory" in report

    assert run(personal, "bjobs", "-noheader", "-o", "jobid stat delimiter='\t'", 1).stdout == "1\tDONE\n"
    assert run(personal, "squeue", "-h", "-o", "\t%i\t%t").stdout == "\t2\tPD\n"
    for command, option in ("squeue", "-j"), ("squeue", "-u"), ("sacct", "-j"), ("sacct", "--name"):
        done = run(personal, command, "--noheader", option, "")
        assert not done.stdout and "is empty, so no job matches" in done.stderr


def test_a_path_is_spelt_out(cluster):
    (cluster.work / HOSTILE).write_text("{}")
    assert cluster.xce("config", "check", HOSTILE).stdout == f"{SPELT} is valid.\n"


@pytest.mark.parametrize("name", NAMES)
def test_a_dialects_errors_have_only_their_own_lines(name):
    errors = [BadInput(HOSTILE), BadUsage(HOSTILE), XceError(HOSTILE, "no_such_queue", HOSTILE)]
    with pytest.raises(BadInput) as rejected:
        parse_job_name(f"x[{UNBRACKETED}]")
    for error in [*errors, rejected.value]:
        assert_inert(text := dialect(name).failure("command", error)[0])
        assert r"\r\nFORGED" in text
    with pytest.raises(BadInput) as marked:
        check_selection("a b")
    assert "\n  a b\n    ^" in dialect(name).failure("command", marked.value)[0]


def test_html_has_neither_markup_nor_marks_of_direction():
    assert escape('"<b>\u202e&') == r"&quot;&lt;b&gt;\u202e&amp;"


def test_only_a_record_starts_at_the_margin_of_a_log():
    program = """
import logging, sys
from xce.net import logs
logs.configure("worker")
logging.warning("cannot open %s", sys.argv[1])
try:
    raise ValueError(sys.argv[1])
except ValueError:
    logging.exception("it failed")
"""
    log = subprocess.run([sys.executable, "-c", program, HOSTILE], capture_output=True, check=True).stderr.decode()
    assert_inert(log)
    first, second = (line for line in log.splitlines() if not line.startswith("  "))
    assert first.endswith(f"WARNING cannot open {SPELT}") and second.endswith("ERROR it failed")
    assert "\n  Traceback" in log


def test_the_shell_gets_each_folder_of_path_back_as_it_was(tmp_path):
    folder = b"/a b/$(touch ran)`touch ran`';\"\n\\\xff"
    script = f'eval "$({BIN}/xce compat env)" && printf %s "$PATH"'
    path = subprocess.check_output(["/bin/sh", "-c", script], env={b"PATH": folder + b":/bin"}, cwd=tmp_path)
    assert folder in path.split(b":") and not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["/usr/bin/curl", "-u", "me:secret"], "curl"),
        (["./run.sh --token=secret > out"], "run.sh"),
        (["TOKEN=secret", "make"], "sh"),
        (["TOKEN='a secret' make"], "sh"),
        (["(cd secret; make)"], "sh"),
    ],
)
def test_bsub_puts_no_argument_in_the_name_that_everybody_sees(words, name, tmp_path):
    assert commands.from_words(words, bytes(tmp_path)).name == name


def test_bsub_puts_no_line_of_a_script_in_that_name(monkeypatch):
    monkeypatch.setattr(commands, "read_script", lambda _: b"#BSUB -n 1\nexport TOKEN=secret\nmake\n")
    assert commands.from_input().name == "stdin"


def patterns(kind, seen):
    if id(kind) not in seen:
        seen[id(kind)] = kind
        if isinstance(kind, inspect.StrType) and kind.pattern:
            yield kind.pattern
        fields = [getattr(kind, name) for name in getattr(kind, "__struct_fields__", ())]
        for part in kind if isinstance(kind, tuple) else fields:
            yield from patterns(part, seen)


def test_no_pattern_of_a_request_lets_a_final_newline_through():
    structs = [
        each
        for each in vars(requests).values()
        if hasattr(each, "__struct_fields__") and each.__module__ == requests.__name__
    ]
    found = set(patterns(inspect.multi_type_info([*structs, Submission]), {}))
    assert len(found) >= 5
    for pattern in found:
        valid = next(text for text in ("0", "022", "0" * 64) if re.search(pattern, text))
        assert not re.search(pattern, valid + "\n"), pattern
