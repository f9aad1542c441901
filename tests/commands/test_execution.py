"""How a job is run and stopped: its input and output, pre and post commands, signals, variables and report."""

import getpass
import signal

import pytest

from tests.commands.tools import FOREVER, LISTENER, await_text, fields, submit_request
from xce.model.element_ids import element_id, split_element_id
from xce.model.errors import BadInput
from xce.model.templates import fill, literal, spread_tasks


def test_input_patterns_and_appending(idle):
    for index in (1, 2):
        (idle.work / f"in{index}").write_text(f"line {index}\n")
    (idle.work / "log").write_text("old\n")
    array = idle.submit("cat", "--array", "1-3", "--input", "in%a", "--name", "n", "--output", "%x-%u-%N-%3a")
    appended = idle.submit("echo new", "--append", "--output", "log")
    idle.xce("wait", array, appended, status=1)
    first, second, third = idle.json("jobs", array)
    name = f"n-{getpass.getuser()}-{second['hosts'][0]}-002"
    assert (first["state"], second["output"], idle.lines(name)) == ("DONE", str(idle.work / name), ["line 2"])
    assert third["reason"] == "launch"
    assert f"cannot read {idle.work}/in3" in third["detail"]
    assert idle.lines("log") == ["old", "new"]


def test_pre_and_post_commands(idle):
    post = "--post", "echo post $XCE_EXIT_STATUS; exit 9"
    plain = idle.submit("echo main; exit 3", "--pre", "echo pre $XCE_JOB_ID", *post, "--output", "plain")
    barred = idle.submit("echo main", "--pre", "exit 4", *post, "--output", "barred")
    stubborn = idle.submit(f"trap '' TERM; echo main; {FOREVER}", *post, "--output", "stubborn")
    idle.await_lines("stubborn")
    idle.xce("cancel", stubborn)
    assert [idle.ended(job)["exit_code"] for job in (plain, barred, stubborn)] == [3, 4, None]
    assert idle.lines("plain") == [f"pre {plain}", "main", "post 3"]
    assert idle.lines("barred") == ["xce: The pre command failed with 4.", "post 4"]
    assert idle.lines("stubborn") == ["main", "post 137"]


def test_a_signal_or_a_warning_reaches_only_whom_it_is_for(idle):
    (idle.work / "listen").write_text(LISTENER)
    script = "xce launch sh listen task & sh listen helper & exec sh listen command"
    job = idle.submit(script, "--time", "2h", "--warn", "USR2@1h,tasks")
    idle.await_lines("ready", 3)
    idle.xce("signal", "USR1", "--to", "command", job)
    idle.await_lines("heard")
    idle.xce("modify", job, "--time", "1h")
    idle.await_lines("heard", 2)
    idle.xce("signal", "USR1", job)
    heard = idle.await_lines("heard", 5)
    assert heard[:2] == ["command USR1", "task USR2"]
    assert sorted(heard[2:]) == ["command USR1", "helper USR1", "task USR1"]


def test_a_job_is_stopped_by_its_own_signals(idle):
    (idle.work / "listen").write_text(LISTENER)
    handling = {"on_cancel": [(signal.SIGINT, 700), (signal.SIGTERM, 700)], "on_limit": [(signal.SIGUSR2, 700)]}
    jobs = [submit_request(idle, f"exec sh listen {name}", {"handling": handling}) for name in ("cancelled", "late")]
    idle.await_lines("ready", 2)
    idle.xce("cancel", jobs[0])
    idle.xce("modify", jobs[1], "--time", "1ms")
    assert [fields(idle.ended(job), "reason signal") for job in jobs] == [("cancelled", 9), ("timeout", 9)]
    heard = sorted(idle.lines("heard"), key=lambda line: line.split()[0])
    assert heard == ["cancelled INT", "cancelled TERM", "late USR2"]


def test_the_report_is_written_before_the_end_is_known(idle):
    def submit(name, script, **handling):
        return submit_request(idle, script, {"output": name.encode(), "handling": {"report": "login1", **handling}})

    jobs = {
        "good": submit("good", "printf fine"),
        "bad": submit("bad", "exit 3"),
        "busy": submit("busy", "ulimit -c 0; while :; do :; done", cpu_limit=100),
    }
    rows = {name: idle.ended(job) for name, job in jobs.items()}
    good, bad, busy = map(idle.lines, jobs)
    assert good[:2] == ["fine", "-" * 60]
    assert good[2].startswith("Sender: LSF System")
    assert {"Successfully completed.", "Resource usage summary:"} <= set(good)
    assert "Exited with exit code 3." in bad
    assert fields(rows["busy"], "reason signal") == ("timeout", signal.SIGXCPU)
    assert any(line.startswith("TERM_CPULIMIT:") for line in busy)


def test_variables_are_filled_in_on_the_host_and_not_passed_to_another_job(idle):
    variables = {
        "ID": "{element_id}",
        "ARRAY": "{array_min} {array_max} {array_step} {array_count} {array_index}",
        "SLOTS": "{slot_hosts}/{hosts_and_slots}/{task_counts:1:0}",
        "FILE": "{slot_file}",
        "TEXT": literal("{job} é"),
        "PATH2": "{restarts}",
    }
    script = """
        echo "$ID|$ARRAY|$SLOTS|$TEXT|${PATH2-unset}|$(wc -l < $FILE)"
        [ $XCE_ARRAY_INDEX = 0 ] || xce submit --output inner -- sh -c 'echo "[$ID$TEXT$XCE_INTERNAL_VARIABLES]"'
    """
    options = {"array": [(0, 5, 4)], "resources": {"slots": 2}, "output": b"out-%e"}
    job = submit_request(idle, script, options, variables=variables)
    host, number = idle.ended(f"{job}[4]")["hosts"][0], element_id(job, 4)
    assert idle.lines(f"out-{number}")[0] == f"{number}|0 4 4 2 4|{host} {host}/{host} 2/2|{{job}} é|unset|2"
    await_text(idle.work / "inner", "[]\n")
    with pytest.raises(BadInput, match=r"asks for \{nothing\}"):
        submit_request(idle, "true", variables={"A": "{nothing}"})


def test_element_ids_and_templates():
    pairs = [(job, index) for job in (1, 12, 10**12 - 1) for index in (None, 0, 1, 2**31 - 1)]
    assert [split_element_id(element_id(*pair)) for pair in pairs] == pairs
    assert all(fill(literal(text), str) == text for text in ("{", "{{", "{job}", "}{}{{x}}"))
    assert [spread_tasks([4, 4, 2], 2, tasks) for tasks in (0, 2, 4, 9)] == [[2, 2, 1], [1, 1, 0], [2, 1, 1], [4, 3, 2]]
