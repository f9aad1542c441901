"""`run`, `logs` and `wait`: the commands that stay with a job."""

import signal

import pytest

from tests.commands.tools import COLOUR, FOREVER, Terminal, await_text, fields
from tests.harness import until


def attached(cluster, name):
    return until(lambda: cluster.json("jobs", "--all", "--name", name), f"job {name}")[0]["id"]


def test_run_streams_each_stream_while_the_job_runs(idle, gate):
    command = idle.popen("run", "--", "sh", "-c", f"echo first; echo trouble >&2; {gate.wait}; echo last; exit 42")
    assert (command.stdout.readline(), command.stderr.readline()) == ("first\n", "trouble\n")
    gate.open()
    assert (*command.communicate(), command.returncode) == ("last\n", "", 42)


def test_run_passes_much_binary_output_unchanged_and_can_keep_it_too(idle):
    (idle.work / "data").write_bytes(data := bytes(range(256)) * 10_000)
    assert idle.xce("run", "cat", "data", text=False).stdout == data
    assert idle.xce("run", "--output", "kept", "--", "cat", "data", text=False).stdout == data
    assert (idle.work / "kept").read_bytes() == data


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--", "sh", "-c", "kill -KILL $$"], 137, "signal 9"),
        (["--", "no-such-command"], 127, "cannot run no-such-command"),
        (["--time", "100ms", "--", "sleep", 600], 143, "ended as timeout"),
    ],
)
def test_run_says_why_a_job_gave_no_exit_code(idle, arguments, status, said):
    assert said in idle.xce("run", *arguments, status=status).stderr


def test_run_shows_every_attempt_once(idle):
    assert idle.xce("run", "--retries", 2, "--", "sh", "-c", "echo $XCE_ATTEMPT; false", status=1).stdout == "1\n2\n3\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupting_run_cancels_its_job(idle, number):
    command = idle.popen("run", "--", "sh", "-c", f"echo $XCE_JOB_ID; {FOREVER}")
    job = int(command.stdout.readline())
    command.send_signal(number)
    assert f"Cancelled job {job}" in command.communicate()[1]
    assert command.returncode == 128 + number
    assert fields(idle.job(job), "state reason") == ("EXIT", "cancelled")


def test_a_burst_of_signals_does_not_keep_run_from_cancelling(idle):
    command = idle.popen("run", "--", "sh", "-c", f"echo $XCE_JOB_ID; {FOREVER}")
    job = int(command.stdout.readline())
    while command.poll() is None:
        command.terminate()
    assert idle.ended(job)["reason"] == "cancelled"


def test_run_names_its_job_when_it_cannot_write_the_output(idle):
    with open("/dev/full", "w") as full:
        said = idle.xce("run", "--", "sh", "-c", f"echo up; {FOREVER}", stdout=full, status=1).stderr
    assert f"No space left on device. Job {idle.json('jobs')[0]['id']} goes on" in said


def test_run_says_on_a_terminal_that_its_job_waits_and_the_job_stays_single(idle):
    terminal = Terminal(idle, "run", "--hold", "--name", "late", "--", "echo", "at last")
    terminal.expect(f"Job {(job := attached(idle, 'late'))} is queued and has not started yet: `xce release {job}`")
    assert "cannot become an array" in idle.xce("modify", job, "--array", "1-3", status=1).stderr
    idle.xce("release", job)
    assert terminal.finish().endswith("at last\n")


def test_run_ends_when_someone_else_cancels_its_pending_job(idle):
    command = idle.popen("run", "--hold", "--name", "doomed", "--", "true")
    idle.xce("cancel", attached(idle, "doomed"))
    assert "ended as cancelled" in command.communicate()[1]
    assert command.returncode == 1


def test_run_into_head_cancels_its_job_quietly(idle):
    command = idle.popen("run", "--", "sh", "-c", "while echo $XCE_JOB_ID; do sleep 0.02; done")
    job = int(command.stdout.readline())
    command.stdout.close()
    assert (command.stderr.read(), command.wait()) == ("", 128 + signal.SIGPIPE)
    assert idle.ended(job)["reason"] == "cancelled"


def test_logs_shows_what_there_is_and_follows_from_before_the_start_to_the_end(idle, gate):
    job = idle.submit(f"echo early; {gate.wait}; echo late; echo bad >&2; false", "--hold", "--error", "err")
    assert "has not run" in idle.xce("logs", job).stderr
    follower = idle.popen("logs", "-f", job)
    idle.xce("release", job)
    assert follower.stdout.readline() == "early\n"
    assert idle.xce("logs", job).stdout == "early\n"
    gate.open()
    assert (*follower.communicate(), follower.returncode) == ("late\n", "bad\n", 0)
    (idle.work / f"xce-{job}.out").unlink()
    assert f"Cannot read {idle.work}/xce-{job}.out" in idle.xce("logs", job, status=1).stderr


def test_logs_of_an_array_shows_each_element_in_turn(idle):
    job = idle.submit("echo element $XCE_ARRAY_INDEX", "--array", "1-3")
    assert idle.xce("logs", "-f", job).stdout == "element 1\nelement 2\nelement 3\n"
    assert idle.xce("logs", f"{job}[2-3]").stderr == f"==> {job}[2] <==\n==> {job}[3] <==\n"
    assert idle.xce("logs", f"{job}_2").stdout == "element 2\n"


def test_logs_of_an_array_goes_on_past_a_missing_file_and_then_fails(idle):
    idle.xce("wait", job := idle.submit("echo here", "--array", "1-2"))
    for index, left in (1, "here\n"), (2, ""):
        (idle.work / f"xce-{job}_{index}.out").unlink()
        result = idle.xce("logs", job, status=1)
        assert (result.stdout, result.stderr.count("Cannot read")) == (left, index)
        assert "has not run" not in result.stderr


def test_following_a_huge_array_ends_when_it_is_cancelled(idle):
    job = idle.submit("echo ran", "--array", "1-10000000", "--hold")
    follower = idle.popen("logs", "-f", job)
    assert follower.stderr.readline() == f"==> {job}[1] <==\n"
    idle.xce("release", last := f"{job}[10000000]")
    idle.xce("wait", last)
    idle.xce("cancel", job)
    assert follower.stderr.readline() == f"==> {last} <==\n"
    assert follower.communicate() == ("ran\n", "")


def test_logs_shows_a_file_that_elements_share_once(idle):
    command = "echo $XCE_ARRAY_INDEX; echo own $XCE_ARRAY_INDEX >&2"
    job = idle.submit(command, "--array", "1-3%1", "--output", "all", "--error", "e%a", "--hold")
    follower = idle.popen("logs", "-f", job)
    assert follower.stderr.readline() == f"==> {job}[1] <==\n"
    idle.xce("release", job)
    assert follower.communicate()[0] == "1\n2\n3\n"
    result = idle.xce("logs", job)
    assert result.stdout == "1\n2\n3\n"
    assert result.stderr.splitlines()[1::2] == ["own 1", "own 2", "own 3"]


def test_wait_is_silent_on_success_and_names_what_failed(idle):
    good, bad = idle.submit("true"), idle.submit("exit 3", "--name", "unlucky")
    result = idle.xce("wait", good)
    assert (result.stdout, result.stderr) == ("", "")
    said = idle.xce("wait", good, bad, status=1).stderr
    assert said == f"xce: Job {bad} ended as failed: exit code 3.\nxce: Ended with 1 DONE, 1 EXIT.\n"
    assert f"Job {bad}" in idle.xce("wait", "--name", "unl*", status=1).stderr
    said = idle.xce("wait", idle.submit("false", "--array", "1-6"), status=1).stderr
    assert said.count("ended as failed") == 5 and "--state EXIT lists them all" in said


def test_wait_gives_up_at_its_timeout_and_leaves_the_job_alone(idle):
    job = idle.submit(f"echo up; {FOREVER}", "--output", "out")
    await_text(idle.work / "out", "up")
    assert idle.xce("wait", job, "--timeout", "100ms", status=1).stderr == "xce: Timed out with 1 RUN.\n"
    assert idle.job(job)["state"] == "RUN"


def test_wait_shows_progress_on_a_terminal(idle, gate):
    job = idle.submit(f"test $XCE_ARRAY_INDEX -le 3 || {gate.wait}", "--array", "1-5")
    terminal = Terminal(idle, "wait", job)
    terminal.expect("3/5")
    terminal.expect("3 DONE, 2 RUN")
    gate.open()
    assert "5/5" in COLOUR.sub("", terminal.finish())
