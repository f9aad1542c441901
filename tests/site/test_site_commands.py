"""The submit filter, prolog, epilog, job starter and host probe, in a cluster of real processes."""

import json
import os
import sys

import pytest

from tests.faults.site import Site, await_death, end, keeper_pid, note_of, outcome, seconds_of, spooled
from tests.harness import PATIENCE, alive, kill, until
from xce.controller.submit_filter import AT_ONCE_FOR_A_USER
from xce.site_command import Failed, SiteCommand
from xce.worker.probe import read_variables

FILTER = """
import json, sys
job = json.load(sys.stdin)
with open("seen", "a") as seen:
    print(json.dumps(job), file=seen)
if job["cpus"] > 2:
    sys.exit("ask for at most 2 CPUs")
if job["time_limit_seconds"] is None:
    job |= {"time_limit_seconds": 3600, "queue": "long", "memory_bytes": 1 << 30, "resources": {"licence": 2}}
    job["env"]["SITE"] = "ours"
    print("Without --time, it gets an hour.", file=sys.stderr)
job["priority"] = min(job["priority"], 10)
print(json.dumps(job))
"""


@pytest.fixture
def site(cluster):
    cluster.env["XCE_CONNECT_TIMEOUT"] = f"{PATIENCE - 10}s"
    return Site(cluster)


def script(cluster, name, text):
    """A site command that runs in the working folder."""
    path = cluster.work / name
    path.write_text(f"#!/bin/sh\ncd {cluster.work}\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_filter_edits_or_refuses_what_is_submitted_or_modified(cluster, site):
    (cluster.work / "filter.py").write_text(FILTER)
    command = script(cluster, "filter", f"exec {sys.executable} -S filter.py")
    site.configure(f"submit_filter: {command}\nqueues: {{normal: {{}}, long: {{}}}}")

    refused = cluster.xce("submit", "--cpus", 3, "--", "true", status=1)
    assert refused.stderr == "xce: The submit filter refused the job: ask for at most 2 CPUs\n"
    edited = cluster.xce("submit", "--env", b"ODD=\xff", "--pre", "true", "--", "sh", "-c", "echo $SITE $ODD > got")
    assert (edited.stdout, edited.stderr) == ("1\n", "xce: Without --time, it gets an hour.\n")
    row = cluster.job(1)
    assert (row["queue"], row["time_limit_seconds"], row["memory_bytes"]) == ("long", 3600, 1 << 30)
    assert "the submit filter changed env, memory_bytes, queue, resources, time_limit" in cluster.story(1)

    assert "refused job 1: ask for at most 2" in cluster.xce("modify", 1, "--cpus", 3, status=1).stderr
    cluster.xce("modify", 1, "--priority", 99)
    assert (cluster.job(1)["priority"], cluster.job(1)["cpus"]) == (10, 1)
    assert "priority; the submit filter changed priority" in cluster.story(1)
    _, submitted, _, modified = map(json.loads, cluster.lines("seen"))
    assert (submitted["id"], submitted["user"], submitted["command"][:2]) == (None, row["user"], ["sh", "-c"])
    assert (submitted["pre"], submitted["post"], modified["pre"]) == ("true", None, "true")
    assert (modified["id"], modified["resources"], modified["priority"]) == (1, {"licence": 2}, 99)

    cluster.start_worker()
    cluster.xce("wait", 1)
    assert (cluster.work / "got").read_bytes() == b"ours \xff\n"


def test_a_broken_filter_lets_no_job_in_and_says_what_is_wrong(cluster, site):
    site.configure(f"submit_filter: {cluster.work / 'filter'}")
    assert "exit code 127" in cluster.xce("submit", "--", "true", status=1).stderr
    for text, problem in {
        "echo no database >&2; exit 3": "the submit filter failed with exit code 3: no database",
        "echo yes": "JSON is malformed",
        """echo '{"cpus": "2"}'""": "Expected `int`, got `str` - at `$.cpus`",
        """echo '{"qeue": "long"}'""": "Did you mean 'queue'?",
        """echo '{"queue": "long"}'""": "There is no queue 'long'",
        """echo '{"user": "somebody"}'""": "'user' cannot be changed",
    }.items():
        script(cluster, "filter", text)
        assert problem in cluster.xce("submit", "--", "true", status=1).stderr
    site.configure("submit_filter: /bin/sleep 1000\nsubmit_filter_timeout: 100ms")
    assert "did not end within 100ms" in cluster.xce("submit", "--", "true", status=1).stderr
    site.configure("submit_filter: /bin/true")
    assert cluster.submit("true") == 1


def test_slow_filters_are_few_at_once_and_hold_up_nothing_else(cluster, site):
    gate = cluster.gate()
    slow = script(cluster, "filter", f"echo $$ >> filters; {gate.wait}")
    held = cluster.submit("true", "--hold")
    site.configure(f"submit_filter: {slow}\nsubmit_filter_timeout: 10m")

    def submit():
        return cluster.popen("submit", "--", "true", env={"XCE_CONNECT_TIMEOUT": "3s"})

    leaving = submit()
    (its_filter,) = cluster.await_lines("filters")
    staying = [submit() for _ in range(AT_ONCE_FOR_A_USER + 1)]
    cluster.await_lines("filters", AT_ONCE_FOR_A_USER)
    cluster.xce("wait", held, "--timeout", "4s", status=1)  # so the submissions wait for longer than their patience
    cluster.xce("cancel", held)
    assert len(cluster.lines("filters")) == AT_ONCE_FOR_A_USER

    leaving.kill()
    until(lambda: not alive(int(its_filter)), "the filter of the command that left to be killed")
    cluster.await_lines("filters", AT_ONCE_FOR_A_USER + 1)
    gate.open()
    assert len({int(command.communicate(timeout=PATIENCE)[0]) for command in staying}) == len(staying)


def test_a_command_that_prints_without_end_is_killed_with_its_children(tmp_path):
    command = SiteCommand("probe", f"/bin/sh -c 'sleep 1000 & echo $! > {tmp_path}/child; yes'", "1m")
    with pytest.raises(Failed, match="the probe printed more than 64M"):
        command.run({})
    until(lambda: not alive(int((tmp_path / "child").read_text())), "its child to die")


def test_the_epilog_follows_every_outcome_and_holds_the_slot(cluster, site):
    prolog = script(cluster, "prolog", 'echo "prolog $XCE_JOB_ID $XCE_HOST $XCE_USER $XCE_QUEUE $MINE" >> order')
    gate, latch = cluster.gate(), cluster.latch()
    epilog = script(cluster, "epilog", f'{gate.wait}; echo "epilog $XCE_JOB_ID $XCE_REASON $XCE_EXIT_CODE" >> order')
    site.configure(f"prolog: {prolog}\nepilog: {epilog}\nkill_grace: 0")
    cluster.start_worker(slots=1)
    first = cluster.submit("echo job 1 >> order; exit 7", "--env", "MINE=mine")
    cluster.submit("echo job 2 >> order")
    cluster.submit("sleep 1000", "--time", "10ms")
    cluster.xce("submit", "--", "/no/such/command")
    cancelled = cluster.submit(latch.wait)

    until(lambda: any(task.awaits_epilog for task in spooled(cluster).running.values()), "the first epilog")
    cluster.xce("cancel", first)  # too late for the job, and its epilog must not be hit
    cluster.xce("signal", "KILL", first)
    assert cluster.charged() == {"w1": 1}
    gate.open()
    cluster.await_state(cancelled, "RUN")
    cluster.xce("cancel", cancelled)
    cluster.ended(cancelled)

    row = cluster.job(first)
    assert outcome(row) == ("EXIT", "failed", 7, 1)
    assert seconds_of(row["finished_at"]) < gate.path.stat().st_mtime
    prologs = [f"prolog {job} w1 {row['user']} normal " for job in range(1, 6)]
    assert cluster.lines("order") == [
        *(prologs[0], "job 1", "epilog 1 failed 7"),
        *(prologs[1], "job 2", "epilog 2  0"),
        *(prologs[2], "epilog 3 timeout "),
        *(prologs[3], "epilog 4 launch "),
        *(prologs[4], "epilog 5 cancelled "),
    ]
    assert cluster.host("w1")["status"] == []


def test_a_failing_prolog_is_the_hosts_fault_and_a_failing_epilog_closes_the_host(cluster, site):
    prolog = script(cluster, "prolog", '[ $XCE_HOST = b ] || { echo "no scratch disk" >&2; exit 3; }')
    epilog = script(cluster, "epilog", "echo $XCE_HOST $XCE_REASON >> epilogs; [ $XCE_HOST = a ] || exit 4")
    site.configure(f"prolog: {prolog}\nepilog: {epilog}")
    cluster.start_worker("a")
    job = cluster.submit("echo ran >> runs", "--no-rerun")
    cluster.await_host("a", ["CLOSED"])
    assert "on a, the prolog failed with exit code 3: no scratch disk" in cluster.host("a")["detail"]

    cluster.start_worker("b")
    assert outcome(cluster.ended(job)) == ("DONE", None, 0, 4)
    assert cluster.lines("runs") == ["ran"]
    assert cluster.lines("epilogs") == ["a launch"] * 3 + ["b"]
    assert cluster.host("b")["detail"] == f"closed (after job {job}, the epilog failed with exit code 4)"
    assert "on b, the epilog failed with exit code 4" in cluster.story(job)
    assert not cluster.charged()


def test_a_prolog_and_an_epilog_that_hang_are_killed_at_their_timeouts(cluster, site):
    hang = script(cluster, "hang", "exec sleep 1000")
    site.configure(f"prolog: {hang}\nprolog_timeout: 100ms\nepilog: {hang}\nepilog_timeout: 200ms")
    cluster.start_worker()
    job = cluster.submit("true")
    cluster.await_host("w1", ["CLOSED"])
    assert "the epilog did not end within 200ms" in cluster.host("w1")["detail"]
    assert "the prolog did not end within 100ms" in cluster.story(job)
    assert cluster.job(job)["state"] == "PEND"


def test_a_prolog_is_no_part_of_the_run_time_and_a_cancel_cuts_it_short(cluster, site):
    gate = cluster.gate()
    prolog = script(cluster, "prolog", f"echo $$ > prolog$XCE_JOB_ID; {gate.wait}")
    epilog = script(cluster, "epilog", "echo $XCE_JOB_ID $XCE_REASON >> epilogs")
    site.configure(f"prolog: {prolog}\nepilog: {epilog}")
    cluster.start_worker()
    patient, cancelled = (cluster.submit("echo $XCE_JOB_ID >> runs") for _ in range(2))
    (its_prolog,) = cluster.await_lines(f"prolog{cancelled}")
    cluster.xce("cancel", cancelled)
    assert outcome(cluster.ended(cancelled)) == ("EXIT", "cancelled", None, 1)
    assert not alive(int(its_prolog))
    assert cluster.job(patient)["started_at"] is None

    gate.open()
    assert seconds_of(cluster.ended(patient)["started_at"]) >= gate.path.stat().st_mtime - 0.001
    assert cluster.lines("runs") == [str(patient)]
    assert cluster.lines("epilogs") == [f"{cancelled} cancelled", str(patient)]
    assert cluster.host("w1")["status"] == []


def test_a_killed_keeper_loses_neither_an_outcome_nor_an_epilog(cluster, site):
    gate, latch = cluster.gate(), cluster.latch()
    prolog = script(cluster, "prolog", "[ $XCE_JOB_ID$XCE_ATTEMPT != 31 ] || { echo $$ > prolog3; exec sleep 1000; }")
    note = "echo $XCE_JOB_ID {} $XCE_REASON >> epilog$XCE_JOB_ID"
    epilog = script(cluster, "epilog", f"{note.format('began')}; {gate.wait}; {note.format('ended')}")
    site.configure(f"prolog: {prolog}\nepilog: {epilog}")
    worker = cluster.start_worker()
    in_epilog, running = cluster.submit("exit 7"), cluster.submit(latch.wait)
    in_prolog = cluster.submit("echo ran >> runs", "--no-rerun")
    cluster.await_lines("epilog1")
    (its_prolog,) = cluster.await_lines("prolog3")
    note, keeper = note_of(cluster, running)[1], keeper_pid(cluster)
    end(worker)
    kill(keeper)
    kill(note.launcher[0])
    latch.open()
    await_death(note.main)
    until(lambda: not alive(int(its_prolog)), "the prolog to be killed")

    cluster.start_worker()
    assert cluster.await_lines("epilog2") == ["2 began lost"]
    assert cluster.await_lines("epilog3") == ["3 began launch"]
    assert cluster.charged() == {"w1": 3}
    gate.open()
    assert outcome(cluster.ended(in_epilog)) == ("EXIT", "failed", 7, 1)
    assert cluster.lines("epilog1") == ["1 began failed", "1 ended failed"] * 2  # again, but not both at once
    assert outcome(cluster.ended(running)) == ("EXIT", "lost", None, 1)
    assert outcome(cluster.ended(in_prolog)) == ("DONE", None, 0, 2)
    assert cluster.lines("runs") == ["ran"]


def test_a_queues_starter_runs_its_jobs(cluster, site):
    hangs = script(cluster, "hangs", "echo $$ > starter; exec sleep 1000")
    ready = script(cluster, "ready", 'exec "$@" 3>&-')
    site.configure(
        f"""queues:
          normal: {{}}
          boxed: {{starter: "/usr/bin/env 'BOX=a b'"}}
          ready: {{starter: {ready}, starter_timeout: 1m}}
          slow: {{starter: {hangs}, starter_timeout: 1s}}
          broken: {{starter: /no/such/starter, starter_timeout: 1m}}"""
    )
    cluster.start_worker()
    show = "--", "sh", "-c", 'echo "[$BOX] [$0]"; exit 5', "$x y"
    assert cluster.xce("run", "--queue", "boxed", *show, status=5).stdout == "[a b] [$x y]\n"
    assert cluster.xce("run", *show, status=5).stdout == "[] [$x y]\n"
    (cluster.work / "job.sh").write_text("#!/bin/sh\necho $BOX $1 > from-script\n")
    cluster.xce("wait", cluster.xce("submit", "--queue", "boxed", "job.sh", "c").stdout.strip())
    assert cluster.lines("from-script") == ["a b c"]

    cluster.await_state(cluster.submit(cluster.latch().wait, "--queue", "ready"), "RUN")
    said = cluster.xce("run", "--queue", "slow", "--", "true", status=127).stderr
    assert "on w1, its queue's starter was not ready within 1s" in said
    assert not any(alive(int(pid)) for pid in cluster.lines("starter"))
    assert "cannot run /no/such/starter" in cluster.xce("run", "--queue", "broken", "--", "true", status=127).stderr


def test_the_probe_sets_variables_and_closes_and_reopens_its_host(cluster, site):
    def probe_does(text):
        os.replace(script(cluster, "next", f"echo >> probes; {text}"), cluster.work / "probe")

    def await_detail(detail):
        until(lambda: cluster.host("w1")["detail"] == detail, f"the host to show '{detail}'")

    gate, settings = cluster.gate(), f"host_probe: {cluster.work}/probe\nhost_probe_interval: 50ms\n"
    probe_does(f"{gate.wait}; echo scratch=12; echo host=$XCE_HOST")
    site.configure(settings)
    job = cluster.submit("true")
    cluster.start_worker()
    assert cluster.host("w1")["detail"] == "closed (its probe has yet to pass)"
    gate.open()
    cluster.xce("wait", job)
    assert cluster.host("w1")["variables"] == {"host": "w1", "scratch": "12"}
    assert "host=w1 scratch=12" in cluster.xce("hosts").stdout

    probe_does("echo /data is not mounted >&2; exit 1")
    await_detail("closed (the probe failed with exit code 1: /data is not mounted)")
    job = cluster.submit("true")
    site.kill_primary()
    site.start_controller()
    cluster.await_host("w1", ["CLOSED"])
    assert cluster.job(job)["state"] == "PEND"
    probe_does("echo scratch=11")
    cluster.xce("wait", job)
    assert (cluster.host("w1")["status"], cluster.host("w1")["variables"]) == ([], {"scratch": "11"})

    probe_does("exit 1")
    cluster.await_host("w1", ["CLOSED"])
    cluster.xce("host", "close", "w1", "--reason", "bad fan")
    probe_does("echo scratch=10")
    await_detail(f"closed (by {cluster.job(job)['user']}: bad fan)")
    cluster.xce("host", "open", "w1")

    probe_does("exec sleep 1000")
    site.configure(settings + "host_probe_timeout: 100ms")
    await_detail("closed (the probe did not end within 100ms)")
    site.configure()
    assert (cluster.host("w1")["status"], cluster.host("w1")["variables"]) == ([], {})


def test_a_probes_output_is_read_as_people_write_it():
    output = '\ufeff# found\r\n os = "Debian 12" \r\n\r\nload=0.50\nflags=a=b\nempty=\nname=caf\udce9'
    variables = {"empty": "", "flags": "a=b", "load": "0.50", "name": "caf\ufffd", "os": "Debian 12"}
    assert read_variables(output.encode(errors="surrogateescape")) == variables
    for output, problem in {
        b"a=1\nall is well": "not NAME=VALUE: all is well",
        b"a=" + b"x" * 1025: "more than 1024 characters",
        b"".join(b"v%d=1\n" % number for number in range(101)): "more than 100 variables",
    }.items():
        with pytest.raises(Failed, match=problem):
            read_variables(output)
