"""`jobs` and `story`, for programs and for people."""

import os
import pwd
import re
import sys

import pytest
from rich.cells import cell_len

from tests.commands.tools import COLOUR, Terminal, fields
from xce.controller.listing import ROWS_PER_PAGE
from xce.store.history import STORY_PAGE

HOSTILE = "\033]0;title\007\033[2J\r\n\x9b31m\u202e漢字" + "x" * 60


def test_the_json_fields_of_a_waiting_and_of_an_ended_job(idle):
    job = idle.submit(f"exec {sys.executable} -c 'b\"x\" * 10**8; exit(5)'", "--hold")
    unset = "index reason exit_code signal started_at finished_at cpu_seconds peak_memory_bytes"
    row = idle.job(job)
    assert set(fields(row, unset)) == {None}
    user = pwd.getpwuid(os.geteuid()).pw_name
    assert fields(row, "id state name user queue hosts attempt") == (job, "HELD", "sh", user, "normal", [], 0)

    idle.xce("release", job)
    row = idle.ended(job)
    assert fields(row, "state reason exit_code signal attempt") == ("EXIT", "failed", 5, None, 1)
    assert row["hosts"] == [host["name"] for host in idle.json("hosts")]
    times = fields(row, "submitted_at started_at finished_at")
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time) for time in times)
    assert list(times) == sorted(times)
    assert row["cpu_seconds"] > 0 and row["peak_memory_bytes"] > 10**8


def test_ended_jobs_show_only_when_asked_for(idle):
    idle.ended(job := idle.submit("true"))
    assert idle.json("jobs") == []
    assert "--all includes ended ones" in idle.xce("jobs").stderr
    assert idle.xce("jobs", "--all").stdout.splitlines()[-1].split()[:3] == [str(job), "DONE", "sh"]


def test_a_story_has_every_event_in_order_and_an_elements_has_only_its_own(idle):
    job = idle.submit("test $XCE_ATTEMPT = 2", "--hold", "--retries", 1, "--array", "1-2")
    idle.xce("release", job)
    idle.xce("wait", job)
    events = idle.json("story", f"{job}_2")
    life = "submitted released dispatched started requeued dispatched started ended"
    assert [event["event"] for event in events] == life.split()
    assert {event["index"] for event in events} == {None, 2}
    assert len(idle.story(job).splitlines()) == 1 + 2 + 2 * 6


def test_listings_cross_pages_and_survive_head(idle):
    size = ROWS_PER_PAGE + 20
    before = idle.submit("true", "--hold")
    job = int(idle.xce("submit", "--array", f"1-{size}", "--hold", "--output", "/dev/null", "--", "true").stdout)
    after = idle.submit("true", "--hold")
    held = 5, ROWS_PER_PAGE + 1, ROWS_PER_PAGE + 2, size
    idle.xce("release", ran := f"{job}[1-4,6-{ROWS_PER_PAGE},{ROWS_PER_PAGE + 3}-{size - 1}]")
    idle.xce("wait", ran)

    elements = [(job, index, "HELD" if index in held else "DONE") for index in range(1, size + 1)]
    listed = [fields(row, "id index state") for row in idle.json("jobs", before, job, after)]
    assert listed == [(before, None, "HELD"), *elements, (after, None, "HELD")]
    events = idle.json("story", job)
    assert len(events) == 2 + 3 * (size - len(held)) > STORY_PAGE

    for arguments in ("jobs", job, "--json"), ("story", job):
        command = idle.popen(*arguments)
        command.stdout.readline()
        command.stdout.close()
        assert (command.stderr.read(), command.wait()) == ("", 0)


@pytest.mark.parametrize("columns", [20, 40, 80])
def test_tables_fit_the_terminal_and_let_no_escape_sequence_through(idle, columns):
    job = int(idle.xce("submit", "--name", HOSTILE, "--", HOSTILE).stdout)
    assert idle.ended(job)["name"] == HOSTILE
    for arguments in ("jobs", job), ("story", job), ("hosts",), ("queues",):
        text = Terminal(idle, *arguments, columns=columns).finish()
        lines = COLOUR.sub("", text).split("\n")
        assert COLOUR.search(text)
        assert all(line.isprintable() and cell_len(line) <= columns for line in lines), lines
        assert len(lines) > 2


def test_a_narrow_terminal_still_shows_why_a_job_failed(idle):
    idle.ended(job := idle.submit("exit 3", "--cwd", "漢字" * 9))
    assert "launch: on" in Terminal(idle, "jobs", job, columns=40).finish()
    story = "".join(Terminal(idle, "story", job, columns=40).finish().split())
    assert "漢字" * 9 + ":Nosuchfile" in story


def test_there_is_no_colour_in_a_pipe_or_when_it_is_declined_and_any_locale_will_do(idle):
    job = int(idle.xce("submit", "--name", os.fsencode(HOSTILE) + b"\xff", "--", HOSTILE).stdout)
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    texts = [
        idle.xce("wait", job, status=1, env=plain).stderr,
        idle.xce("jobs", job, env=plain).stdout,
        Terminal(idle, "jobs", job, columns=200, NO_COLOR="1").finish(),
    ]
    assert all(r"\x1b]0;title" in text and "\033" not in text for text in texts)
