"""The commands that control jobs, and how they choose them."""

import os
import pwd
import signal

from tests.commands.tools import FOREVER, await_text, fields, states, text_of
from tests.harness import alive, until


def test_cancel_ends_a_pending_job_at_once_and_for_good(idle):
    job = idle.submit("true", "--hold")
    assert idle.xce("cancel", job).stdout == f"Cancelled job {job}.\n"
    assert fields(idle.job(job), "state reason started_at") == ("EXIT", "cancelled", None)
    assert "has already ended" in idle.xce("cancel", job, status=1).stderr
    assert "a cancelled job never runs again" in idle.xce("requeue", job, status=1).stderr


def test_cancel_kills_what_ignores_sigterm_and_is_not_retried(idle):
    job = idle.submit("trap '' TERM; sleep 600 & echo $!; wait", "--output", "out", "--retries", 3)
    child = int(until(lambda: text_of(idle.work / "out")))
    assert "has yet to act" in idle.xce("cancel", job).stdout
    assert fields(idle.ended(job), "reason signal attempt") == ("cancelled", signal.SIGKILL, 1)
    assert not alive(child)


def test_hold_and_release_act_on_the_pending_elements(idle):
    job = idle.submit(FOREVER, "--array", "1-3", "--cpus", 4)
    idle.await_state(f"{job}[1]", "RUN")
    assert idle.xce("hold", job).stdout == f"Held job {job} (2 elements).\n"
    assert "xce suspend" in idle.xce("hold", f"{job}[1]", status=1).stderr
    idle.xce("cancel", f"{job}[1]")
    idle.xce("release", f"{job}[3]")
    until(lambda: states(idle, job) == ["EXIT", "HELD", "RUN"])
    assert "is not held" in idle.xce("release", f"{job}[3]", status=1).stderr


def test_a_suspended_job_does_nothing_keeps_its_slot_and_goes_on_when_resumed(idle, gate):
    job = idle.submit(f"echo up; {gate.wait}", "--output", "out")
    await_text(idle.work / "out", "up")
    assert "is not suspended" in idle.xce("resume", job, status=1).stderr
    idle.xce("suspend", job)
    idle.xce("run", "true")  # orders reach a host in turn, so it has acted on the suspension
    gate.open()
    assert "1 SUSP" in idle.xce("wait", job, "--timeout", "300ms", status=1).stderr
    assert idle.json("hosts")[0]["slots_used"] == 1
    idle.xce("resume", job)
    idle.xce("wait", job)


def test_a_suspended_job_can_be_cancelled(idle):
    idle.await_state(job := idle.submit(FOREVER), "RUN")
    idle.xce("suspend", job)
    idle.xce("cancel", job)
    assert idle.ended(job)["reason"] == "cancelled"


def test_requeue_stops_a_running_job_and_starts_it_again(idle):
    job = idle.submit(f"echo $XCE_ATTEMPT; test $XCE_ATTEMPT = 2 || {FOREVER}", "--output", "out")
    await_text(idle.work / "out", "1")
    idle.xce("requeue", job)
    assert fields(idle.ended(job), "state attempt") == ("DONE", 2)
    assert (idle.work / "out").read_text() == "1\n2\n"


def test_a_no_rerun_job_cannot_be_requeued(idle):
    idle.ended(job := idle.submit("false", "--no-rerun"))
    assert "it has --no-rerun" in idle.xce("requeue", job, status=1).stderr
    assert fields(idle.job(job), "state attempt") == ("EXIT", 1)


def test_signal_takes_a_name_or_a_number(idle):
    job = idle.submit(
        "trap 'echo one' USR1; trap 'exit 9' USR2; echo up; while :; do sleep 0.05; done", "--output", "o"
    )
    await_text(idle.work / "o", "up")
    idle.xce("signal", "SIGUSR1", job)
    await_text(idle.work / "o", "one")
    idle.xce("signal", "-USR1", job)
    until(lambda: text_of(idle.work / "o").count("one") == 2)
    idle.xce("signal", job, "-s", int(signal.SIGUSR2))
    assert idle.ended(job)["exit_code"] == 9
    assert "is not running" in idle.xce("signal", "USR1", idle.submit("true", "--hold"), status=1).stderr


def test_modify_changes_any_option_of_a_pending_job(idle):
    (idle.work / "sub").mkdir()
    job = idle.submit("echo $A $B $XCE_CPUS $XCE_ARRAY_INDEX", "--cpus", 99, "--env", "A=kept")
    assert "No host has slots=98" in idle.xce("modify", job, "--cpus", 98).stderr
    changes = "--cpus 2 --mem 1G --time 1h --name new --queue other --priority -3 --env B=added --cwd sub --output o%a"
    idle.xce("modify", job, *changes.split(), "--array", 7, "--hold")
    changed = fields(idle.job(job), "state name queue priority memory_bytes time_limit_seconds")
    assert changed == ("HELD", "new", "other", -3, 1 << 30, 3600)
    idle.xce("release", job)
    idle.xce("wait", job)
    assert (idle.work / "sub/o7").read_text() == "kept added 2 7\n"
    assert "has already ended" in idle.xce("modify", job, "--time", "1m", status=1).stderr


def test_of_a_running_job_only_the_time_can_change(idle):
    idle.await_state(job := idle.submit(FOREVER, "--time", "1h"), "RUN")
    assert "only its --time and its labels can change" in idle.xce("modify", job, "--cpus", 2, status=1).stderr
    idle.xce("modify", job, "--time", "10ms")
    assert idle.ended(job)["reason"] == "timeout"


def test_selection_by_name_queue_state_and_user(idle):
    def listed(*options):
        return [row["id"] for row in idle.json("jobs", *options)]

    a = idle.submit("true", "--hold", "--name", "sim[1]")
    b = idle.submit("true", "--hold", "--name", "sim2", "--queue", "other")
    c = idle.submit("true", "--begin", "+1d", "--name", "Sim3")
    assert listed("--name", "sim*") == listed("--state", "held") == [a, b]
    assert listed("--name", "sim[1]") == listed(a, b, "--queue", "normal") == [a]
    assert listed("--user", pwd.getpwuid(os.geteuid()).pw_name, "--state", "PEND,HELD") == [a, b, c]
    assert listed("--user", "someone else") == []

    assert idle.xce("modify", "--name", "?im?", "--priority", 4).stdout == "Modified 2 jobs.\n"
    idle.xce("cancel", "--name", "sim*", "--queue", "other")
    assert [fields(row, "state priority") for row in idle.json("jobs", a, b, c)] == [
        ("HELD", 0),
        ("EXIT", 4),
        ("PEND", 4),
    ]
    assert listed("--name", "sim*") == [a]
    assert listed("--name", "sim*", "--state", "EXIT") == [b]
    assert "No active job matches" in idle.xce("cancel", "--name", "sim2", status=1).stderr


def test_a_state_narrows_the_jobs_and_elements_that_are_named(idle):
    job, other = idle.submit("true", "--array", "1-3", "--begin", "+1d"), idle.submit("true", "--begin", "+1d")
    idle.xce("hold", f"{job}_2")
    idle.xce("modify", job, other, "--state", "HELD", "--priority", 9)
    assert [row["priority"] for row in idle.json("jobs", f"{job}_2", other)] == [9, 0]
    idle.xce("cancel", job, "--state", "PEND")
    assert states(idle, job) == ["EXIT", "HELD", "EXIT"]


def test_a_wrong_id_or_an_empty_name_stops_the_whole_command(idle):
    job = idle.submit("true", "--hold")
    idle.xce("cancel", job, 999_999, status=2)
    idle.xce("cancel", "--name", "", status=2)
    assert states(idle, job) == ["HELD"]


def test_jobs_may_be_named_with_commas_between_and_more_than_once(idle):
    job, array = idle.submit("true", "--hold"), idle.submit("true", "--hold", "--array", "1-4")
    assert idle.xce("cancel", f"{array}_3,{array}_1", f"{array}_3").stdout.startswith(f"Cancelled job {array}[1,3] ")
    assert states(idle, f"{array}[2,3],{job}") == ["HELD", "HELD", "EXIT"]
