"""What a keeper must do both with cgroups and without. A subclass supplies the `host` fixture."""

import os
import shlex
import sys
import time

import pytest

from tests.faults.site import (
    await_death,
    freeze,
    is_stopped,
    keeper_pid,
    note_of,
    outcome,
    seconds_of,
    spooled,
    thaw,
)
from tests.harness import kill, until
from xce.model.limits import MIB
from xce.worker.keeper import procs
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.notes import Stage
from xce.worker.keeper.strays import Strays

# A child that holds stdout, a daemon that forked twice into a session of its own, and a child deaf to SIGTERM.
LEAVE_DESCENDANTS = """
sh -c 'echo $$ >> pids; exec sleep 1000' &
(setsid sh -c 'echo $$ >> pids; exec sleep 1000' > /dev/null 2>&1 &)
sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 1000' &
"""

# Thirty scripts, each waiting for the next. None may get to its last line because the one below it was signalled first.
NESTED = """#!/bin/bash
set $2
echo $$ >> pids
if [ $1 -gt 1 ]; then ./nested $(($1 - 1)) $2 "$3"; else eval "$3"; fi
echo $? >> went_on
"""


def submit_nested(cluster, shell_option, innermost):
    (cluster.work / "nested").write_text(NESTED)
    (cluster.work / "nested").chmod(0o755)
    job = int(cluster.xce("submit", "--", "./nested", 30, shell_option, innermost).stdout)
    shells = list(map(int, cluster.await_lines("pids", 30)))
    until(lambda: cluster.job(job)["peak_memory_bytes"], "the keeper to have looked at the job")
    return job, shells


def python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def descendants(cluster):
    return [procs.look_up(int(pid)).identity for pid in cluster.await_lines("pids", 3)]


class KeeperCases:
    def test_run_and_memory_limits_end_only_the_jobs_that_reach_them(self, cluster, site, host):
        site.configure("kill_grace: 200ms\n")
        hog = python("import signal; ballast = b'x' * (200 << 20); signal.pause()")
        slow = cluster.submit("trap '' TERM; sleep 1000", "--time", "500ms")
        greedy = cluster.submit(f"{hog} & sleep 1000", "--mem", "50M")
        modest = cluster.submit(python("ballast = b'x' * (20 << 20)"), "--mem", "200M", "--time", "1h")

        row = cluster.ended(slow)
        assert outcome(row) == ("EXIT", "timeout", None, 1)
        assert seconds_of(row["finished_at"]) - seconds_of(row["started_at"]) >= 0.499
        assert outcome(cluster.ended(greedy)) == ("EXIT", "memory", None, 1)
        assert outcome(cluster.ended(modest)) == ("DONE", None, 0, 1)

    def test_a_suspended_job_stops_whole_and_its_run_limit_waits(self, cluster, site, host):
        site.configure("kill_grace: 200ms\n")
        job = cluster.submit(LEAVE_DESCENDANTS + cluster.latch().wait, "--time", "1h")
        family = [pid for pid, _ in (*descendants(cluster), note_of(cluster, job)[1].main)]
        cluster.xce("suspend", job)
        until(lambda: all(map(is_stopped, family)), "every process to stop")

        (task,) = spooled(cluster).running.values()
        limit = f"{round((task.suspended_since - task.began) * 1000) + 300}ms"
        cluster.xce("modify", job, "--time", limit)
        # Started later with the same limit, so the first job's limit has long passed by the wall clock.
        assert cluster.ended(cluster.submit("sleep 1000", "--time", limit))["reason"] == "timeout"
        assert cluster.job(job)["state"] == "SUSP"
        assert all(map(is_stopped, family))

        resumed = time.time()
        cluster.xce("resume", job)
        row = cluster.ended(job)
        assert row["reason"] == "timeout"
        assert seconds_of(row["finished_at"]) >= resumed + 0.29

    @pytest.mark.parametrize("command", [["cancel"], ["signal", "-s", "INT"], ["signal", "-s", "KILL"]])
    def test_no_script_of_a_killed_job_goes_on_to_its_next_line(self, cluster, host, command):
        job, _ = submit_nested(cluster, "+m", cluster.latch().wait)
        cluster.xce(*command, job)
        assert cluster.ended(job)["state"] == "EXIT"
        assert cluster.lines("went_on") == []

    def test_a_shell_with_job_control_never_finds_its_command_suspended(self, cluster, host):
        latch = cluster.latch()
        job, shells = submit_nested(cluster, "-m", latch.wait)
        cluster.xce("suspend", job)
        until(lambda: all(map(is_stopped, shells)), "every shell to stop")
        cluster.xce("resume", job)
        until(lambda: not any(map(is_stopped, shells)), "every shell to continue")
        latch.open()
        assert cluster.ended(job)["state"] == "DONE"
        assert cluster.lines("went_on") == ["0"] * 30

    def test_usage_reaches_listings_while_the_job_runs_and_after(self, cluster, host):
        latch = cluster.latch()
        burn = "import os, time\nballast = b'x' * (80 << 20)\nwhile time.process_time() < 0.3: pass\n"
        job = cluster.submit(python(f"{burn}os.system({latch.wait!r})") + "; true")

        def is_measured():
            row = cluster.job(job)
            return (row["cpu_seconds"] or 0) >= 0.25 and (row["peak_memory_bytes"] or 0) >= 80 * MIB

        until(is_measured, "the usage to be listed")
        latch.open()
        row = cluster.ended(job)
        assert row["state"] == "DONE"
        assert row["cpu_seconds"] >= 0.25
        assert 80 * MIB <= row["peak_memory_bytes"] < 160 * MIB

    def test_a_job_that_hangs_opening_its_output_blocks_nobody_and_can_be_cancelled(self, cluster, site, host):
        site.configure("kill_grace: 200ms\n")
        os.mkfifo(cluster.work / "nobody-reads")
        hung = cluster.submit("echo ran >> runs", "--output", "nobody-reads")
        note_of(cluster, hung, Stage.ASSIGNED)
        assert cluster.xce("run", "--", "echo", "past").stdout == "past\n"
        cluster.xce("cancel", hung)
        assert outcome(cluster.ended(hung)) == ("EXIT", "cancelled", None, 1)
        assert cluster.xce("run", "--", "echo", "again").stdout == "again\n"
        assert cluster.lines("runs") == []
        assert not cluster.charged()

    @pytest.mark.parametrize("victims", ["keeper", "launchers", "keeper and launchers"])
    def test_jobs_outlive_those_that_watch_them(self, cluster, site, host, victims):
        site.configure("kill_grace: 200ms\n")
        first, second = cluster.latch(), cluster.latch()
        waits = (f"{first.wait}; exit 7", f"{second.wait}; exit 8", LEAVE_DESCENDANTS + cluster.latch().wait)
        ending, going_on, cancelled = jobs = [cluster.submit(f"echo $XCE_JOB_ID >> runs; {wait}") for wait in waits]
        notes, left = [note_of(cluster, job)[1] for job in jobs], descendants(cluster)
        strays = Strays(Folder(str(cluster.home / "workers" / "w1")))
        until(lambda: strays.read().get(notes[2].attempt, set()) & set(left), "the keeper to have seen the daemon")
        keeper = keeper_pid(cluster)

        freeze(host.pid)  # or it would start another keeper at once
        if "keeper" in victims:
            kill(keeper)
        if "launchers" in victims:
            for note in notes:
                kill(note.launcher[0])
        first.open()
        await_death(notes[0].main)
        cluster.xce("cancel", cancelled)
        thaw(host.pid)

        def expected(code):
            return ("EXIT", "lost", None, 1) if victims == "keeper and launchers" else ("EXIT", "failed", code, 1)

        assert outcome(cluster.ended(ending)) == expected(7)
        assert outcome(cluster.ended(cancelled)) == ("EXIT", "cancelled", None, 1)
        assert not any(map(procs.is_alive, [notes[2].main, *left]))
        cluster.await_state(going_on, "RUN")
        assert procs.is_alive(notes[1].main)
        second.open()
        assert outcome(cluster.ended(going_on)) == expected(8)
        assert sorted(map(int, cluster.lines("runs"))) == jobs
        assert not cluster.charged()
