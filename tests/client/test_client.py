"""`xce.Client` against a personal cluster."""

import dataclasses
import os
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import pytest

import xce
from tests.harness import PATIENCE, until
from xce.client.connection import Connection
from xce.client.jobs import progress
from xce.home import Home

EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text())


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("number", range(4))
def test_the_manuals_examples_run(idle, number):
    assert len(EXAMPLES) == 4
    (idle.work / "example.py").write_text(EXAMPLES[number])
    subprocess.run([sys.executable, "example.py"], check=True, timeout=PATIENCE)


def test_importing_the_package_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import xce; print(*set(sys.modules) - before)"
    assert python(code).stdout.split() == ["xce"]


def test_every_public_name_resolves():
    assert all(getattr(xce, name) and name in dir(xce) for name in xce.__all__)
    assert not hasattr(xce, "Pool")


@pytest.mark.slow
def test_a_type_checker_sees_the_types(tmp_path):
    (tmp_path / "use.py").write_text(
        "import xce\n"
        "xce.Client().wait(1)[0].state.upper()\n"
        "xce.Client().submit(['true'], cpus='many')\n"
        "xce.Executor().submit(len, 'abc').result().upper()\n"
    )
    report = subprocess.run([sys.executable, "-m", "mypy", "use.py"], cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"use.py:(\d+): error", report.stdout) == ["3", "4"]


def test_without_a_cluster_it_says_how_to_start_one(tmp_path):
    with pytest.raises(xce.XceError, match="xce up"):
        xce.Client(tmp_path)


def test_a_job_has_its_options_and_the_fields_of_the_command(idle, client):
    first = client.submit(["true"], hold=True)
    job = client.submit(
        ["true"],
        name="é <b>",
        queue="other",
        project="p",
        priority=3,
        labels={"run": "7"},
        pre="echo first",
        cpus=2,
        mem="64M",
        time=timedelta(minutes=2),
        resources={"vcs": 1},
        after=first,
        output=Path("o/%j"),
        begin=datetime.now(UTC) - timedelta(seconds=5),
    )
    assert client.jobs(job)[0].detail == idle.job(job)["detail"] != ""
    idle.xce("release", first)
    (ended,), row = client.wait(job), idle.job(job)
    assert (ended.state, ended.name, ended.queue, ended.project, ended.priority) == ("DONE", "é <b>", "other", "p", 3)
    assert (ended.cpus, ended.memory_bytes, ended.time_limit_seconds) == (2, 64 << 20, 120)
    assert ended.output == str(idle.work / "o" / str(job))
    assert (ended.labels, b"".join(client.logs(job)), {ended}) == ({"run": "7"}, b"first\n", set(client.jobs(job)))
    assert client.jobs(all=True, labels={"run": "?"}) == [ended]
    assert dataclasses.asdict(ended).keys() == row.keys()
    for name, value in dataclasses.asdict(ended).items():
        expected = datetime.fromisoformat(row[name]) if name.endswith("_at") else row[name]
        assert (list(value) if name == "hosts" else value) == expected


def test_a_job_gets_the_environment_folder_and_umask_of_the_call(idle, client, monkeypatch):
    futures = []
    for value in ("one", "two"):
        monkeypatch.setenv("SEEN", value)
        futures.append(client.submit_nowait(["sh", "-c", "echo $SEEN $MORE $PWD; umask"], env={"MORE": "more"}))
    mask = os.umask(0o022)
    os.umask(mask)
    outputs = [b"".join(client.logs(future.result(), follow=True)).decode() for future in futures]
    assert outputs == [f"{value} more {idle.work}\n{mask:04o}\n" for value in ("one", "two")]


@pytest.mark.parametrize(
    ("command", "options", "error", "words"),
    [
        ("echo hello", {}, xce.BadInput, "list of words"),
        ([], {}, xce.BadInput, "nothing to run"),
        (["a\0b"], {"name": "x"}, xce.BadInput, "NUL"),
        (["true"], {"cpu": 2}, TypeError, "Did you mean 'cpus'"),
        (["true"], {"cpus": 0}, xce.BadInput, "cpus: must be at least 1"),
        (["true"], {"cpus": "2"}, TypeError, "cpus: give a whole number"),
        (["true"], {"mem": 4}, xce.BadInput, "mem: '4' needs a unit"),
        (["true"], {"time": 90}, xce.BadInput, "time: '90' needs a unit"),
        (["true"], {"array": range(0)}, xce.BadInput, "array: .* is empty"),
        (["true"], {"array": range(10**9)}, xce.BadInput, "An array may have"),
        (["true"], {"items": "abc"}, TypeError, "items: give a list"),
        (["true"], {"env": {"N": 1}}, TypeError, "env: expected str"),
        (["true"], {"output": "%J.out"}, xce.BadInput, "no pattern %J"),
        (["true"], {"labels": {"a b": "c"}}, xce.BadInput, "labels: 'a b' is not a valid name"),
        (["true"], {"any_resource": {"vcs": 1}}, TypeError, "any_resource: give a list"),
        (["true"], {"requeue_on": [256]}, xce.BadInput, "requeue_on: must be at most 255"),
        (["true"], {"pre": ["true"]}, TypeError, "pre: give a line of shell"),
        (["true"], {"items": ["a"], "output": "{}.out"}, xce.BadInput, "output: .* use %a"),
        (["true"], {"queue": "norml"}, xce.BadInput, "Did you mean 'normal'"),
        (["true"], {"after": 10**6}, xce.BadInput, "There is no job"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(client, command, options, error, words):
    with pytest.raises(error, match=words):
        client.submit(command, **options)
    assert client.jobs() == []


def test_listing_waiting_and_cancelling(client):
    array = client.submit(["true"], array=range(0, 10, 2), hold=True, name="listed")
    other = client.submit(["true"], hold=True, queue="other")
    assert [str(job) for job in client.jobs(name="list*")] == [f"{array}[{index}]" for index in range(0, 10, 2)]
    assert [job.id for job in client.jobs(array, other, queue="other")] == [other]
    with pytest.raises(TimeoutError, match="5 of 5"):
        client.wait(array, timeout=0)

    assert client.cancel(f"{array}[0-4]", client.jobs(other)[0]) == 4
    assert client.cancel(other) == 0
    assert [job.index for job in client.jobs()] == [6, 8]
    assert [job.index for job in client.jobs(name="listed", state="EXIT")] == [0, 2, 4]
    assert len(client.jobs(name="listed", all=True)) == len(client.jobs(array, f"{array}_2")) == 5
    assert [job.reason for job in client.wait(f"{array}[2]", other)] == ["cancelled"] * 2
    assert client.wait() == []
    with pytest.raises(xce.BadInput, match="Name one element"):
        list(client.logs(array))


def test_logs_follow_a_running_job_and_a_reader_may_leave(idle, client):
    gate = idle.gate()
    job = client.submit(["sh", "-c", f"echo one; {gate.wait}; echo two >&2"])
    left, kept = client.logs(job, follow=True), client.logs(job, follow=True)
    assert next(left) == next(kept) == b"one\n"
    left.close()
    assert client.jobs(job)[0].state == "RUN"
    gate.open()
    assert b"".join(kept) == b"two\n"


def test_submissions_in_flight_share_commits_and_a_refusal_spoils_no_other(idle, client):
    def position():
        client.events(follow=False)  # which brings the history up to date
        with closing(sqlite3.connect(idle.home / "state/history.db")) as history:
            return history.execute("SELECT position FROM progress").fetchone()[0]

    before = position()
    futures = [
        client.submit_nowait(["true"], hold=True, name=str(n), queue="x" if n == 7 else None) for n in range(500)
    ]
    assert isinstance(futures.pop(7).exception(), xce.BadInput)
    ids = [future.result() for future in futures]
    assert [(job.id, int(job.name)) for job in client.jobs()] == list(
        zip(ids, [*range(7), *range(8, 500)], strict=True)
    )
    assert position() - before < 499


def test_what_is_in_flight_is_sent_before_python_exits(client):
    python("import xce\nclient = xce.Client()\nfor _ in range(300): client.submit_nowait(['true'], hold=True)")
    assert len(client.jobs()) == 300


def test_threads_share_a_client(client):
    def submit_and_list(name):
        return client.jobs(client.submit(["true"], hold=True, name=name))[0].name

    names = [f"thread-{number}" for number in range(40)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(submit_and_list, names)) == names


def test_events_are_the_stories_and_resume_anywhere(idle, client):
    from_now = client.events()
    array, plain = client.submit(["true"], array="1-3"), client.submit(["false"])
    events = list(client.events(array, plain))
    for job in (array, plain):
        story = [(line["index"], line["event"], line["detail"]) for line in idle.json("story", job)]
        assert [(event.index, event.event, event.detail) for event in events if event.id == job] == story
    assert list(islice(from_now, len(events))) == events
    for number, event in enumerate(events):
        assert list(client.events(after=event.cursor, follow=False)) == events[number + 1 :]


@pytest.mark.slow
def test_events_come_in_pages_without_a_gap(client):
    ids = [future.result() for future in [client.submit_nowait(["true"], hold=True) for _ in range(1100)]]
    client.cancel(*ids)
    events = [event for event in client.events(after="", follow=False) if event.id >= ids[0]]
    assert [(event.id, event.event) for event in events] == [(n, kind) for kind in ("submitted", "ended") for n in ids]


@pytest.mark.parametrize(("cursor", "words"), [("x", "not the cursor"), ("1-999999999", "past"), ("7-1", "restored")])
def test_a_foreign_cursor_is_refused(client, cursor, words):
    with pytest.raises(xce.BadInput, match=words):
        client.events(after=cursor)


def test_a_warning_goes_to_the_log(client, caplog):
    client.submit(["true"], cpus=1000)
    until(lambda: [record for record in caplog.records if record.name == "xce"], "the warning")


def test_a_wait_longer_than_one_request_may_take_is_not_refused(idle, client):
    """As that of `srun` for the end of its job is, under a generous XCE_CONNECT_TIMEOUT."""
    job = client.submit(["sh", "-c", (gate := idle.gate()).wait])
    with closing(Connection(Home.find())) as connection:
        counts = progress(connection, [(job, None)], timeout=None, every=3600)
        assert "DONE" not in next(counts)
        gate.open()
        assert list(counts) == [{"DONE": 1}]


def test_a_child_forked_amid_a_submission_can_submit(idle):
    code = """
import os, queue, threading, xce

def hold_the_submitting_thread(_):
    callers.put(caller := threading.current_thread())
    if caller is not threading.main_thread():
        forked.wait()

callers, forked, client = queue.Queue(), threading.Event(), xce.Client()
while True:  # a future that is done already calls back in this thread
    client.submit_nowait(["true"]).add_done_callback(hold_the_submitting_thread)
    if callers.get() is not threading.main_thread():
        break
if (child := os.fork()) == 0:
    try:
        print(client.submit_nowait(["true"], name="child").result(60), flush=True)
    finally:
        os._exit(0)
forked.set()
os.waitpid(child, 0)
"""
    job = int(python(code).stdout)
    assert [row["name"] for row in idle.json("jobs", "--all", job)] == ["child"]
