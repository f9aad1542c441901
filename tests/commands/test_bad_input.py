"""What is wrong is refused before anything is queued, with the cause."""

import os
import shlex

import pytest

from xce.model import limits

FILES = {
    "empty": b"\n# nothing\n",
    "three": b"a\nb\nc\n",
    "binary": b"\x7fELF\0\0",
    "utf16": "a\n".encode("utf-16"),
    "typo.sh": b"#!/bin/sh\n#XCE --cpu 2\ntrue\n",
    "quote.sh": b"#XCE --name 'a\ntrue\n",
    "dash.sh": "#XCE \N{EN DASH}cpus 2\ntrue\n".encode(),
    "curly.sh": "#XCE --name=\N{LEFT DOUBLE QUOTATION MARK}a\N{RIGHT DOUBLE QUOTATION MARK}\ntrue\n".encode(),
    "continued.sh": b"#XCE --cpus 2 \\\n#  --mem 1G\ntrue\n",
    "bare.py": b"import os\n",
    "long-line": b"x" * limits.STRING_BYTES,
}
OPTIONS = {
    "--cpu 2": "There is no option --cpu. Did you mean '--cpus'?",
    "-n 2": "There is no option -n. See `xce submit --help`.",
    "--memory 1G": "Did you mean '--mem'?",
    "--partition other": "Did you mean '--queue'?",
    "--cpus 0": "--cpus: must be at least 1",
    "--cpus two": "'two' is not a whole number",
    "--cpus": "--cpus: expected one argument",
    "--mem 4": "'4' needs a unit",
    "--mem 4X": "'4X' is not a size",
    "--mem 9999P": "larger than the limit",
    "--time 90": "'90' needs a unit",
    "--time 1:30": "'1:30' is ambiguous",
    "--time 3651d": "longer than the limit of 3650d",
    "--begin 25:00": "'25:00' is not a time",
    f"--priority {limits.PRIORITY + 1}": "must be at most 1,000,000",
    "--array 5-1": "runs backwards",
    "--array 1-9:0": "must be at least 1",
    "--array 1-9%0": "The cap after",
    "--array 1..9": "'1..9' is not a range",
    f"--array 0-{limits.ARRAY_ELEMENTS}": "may have 10,000,000 elements",
    f"--array 0-{2 * limits.ARRAY_RANGES}:2": "1,000,000 elements that are not neighbours",
    f"--array {limits.ARRAY_INDEX + 1}": "above the limit",
    "--queue norml": "There is no queue 'norml'. Did you mean 'normal'?",
    "--queue ''": "--queue: must not be empty",
    "--resource vcs": "needs an amount",
    "--resource vsc=1": "'vsc' is neither a shared resource nor one of any host",
    "--after 999": "There is no job 999",
    "--after first": "'first' is not a job",
    "--after 1_1": "Job 1 is not an array",
    "--after 2_0": "There is no element 2[0]",
    f"--after 2[1-{limits.DEPENDENCIES + 1}]": "may depend on 10,000 others",
    "--retries 1 --no-rerun": "contradict",
    "--max-failures 1": "need an array",
    "--env NAME": "is not NAME=VALUE",
    "--output ''": "a path must have from 1 to 4095 bytes",
    f"--cwd {'x' * (limits.PATH_BYTES - 1)}": "a path must have from 1 to 4095 bytes",
    f"--name {'x' * (limits.NAME_LENGTH + 1)}": "longer than the limit of 1024 characters",
    "--output logs/": "'logs/' is a folder. Name a file in it, such as logs/xce-%j.out",
    "--error /dev/stdout": "'/dev/stdout' is a stream of this command",
    "--output out.%J": "there is no pattern %J",
    "--output %%_%A_%a": "there is no pattern %A",
    "--each-line missing": "Cannot read missing: No such file",
    "--each-line empty": "empty has no items",
    "--each-line binary": "binary:1: there is a NUL byte",
    "--each-line utf16": "saved as UTF-16",
    "--each-line long-line": "A line of the list is longer than",
    "--each-line empty three": "'three' stands before --",
    "--after 1 2": "'2' stands before --",
    "--each-line three --output {}.log": "--output: {} stands for the line only in the command",
    "--each-line three --array 2-4": "the list's 3 items",
}
COMMANDS = {
    **{f"submit {options} -- true": cause for options, cause in OPTIONS.items()},
    "sumbit": "Did you mean 'submit'?",
    "rnu": "Did you mean 'run'?",
    "retry 1": "There is no command 'retry'. `xce requeue` runs jobs again.",
    "stop": "`xce cancel` ends jobs, and `xce down` stops the cluster.",
    "reset": "There is no command 'reset'. `xce --help` lists them.",
    "status 1": "for a job, use `xce jobs JOB`",
    "logs": "`xce logs` needs JOB. See `xce logs --help`.",
    "logs 1 2": "'2' is more than `xce logs` takes. See `xce logs --help`.",
    "token": "`xce token` needs one of: create, list, revoke.",
    "completion": "`xce completion` needs one of: bash, zsh.",
    "config aply x": "There is no action 'aply'. Did you mean 'apply'?",
    "token create --expire 1d": "There is no option --expire. Did you mean '--expires'?",
    "config show x": "'x' is more than `xce config show` takes.",
    "host list": "`xce hosts` lists them.",
    "signal --to some USR1 1": "--to: there is no choice 'some'. Choose from: all, command, tasks.",
    "cancel --all": 'To select all your jobs, write --user "$USER".',
    "jobs --host a": "There is no option --host. See `xce jobs --help`.",
    "jobs --state failed": "A job that did not succeed is EXIT.",
    "submit": "Give a command after --, or a script",
    "submit sleep 1": "There is no script sleep. To run a command, put -- before it",
    "submit binary": "not a text script",
    "submit typo.sh": "typo.sh:2: There is no option --cpu",
    "submit quote.sh": "quote.sh:1: no closing quotation",
    "submit dash.sh": "dash.sh:1: \N{EN DASH} is a word processor's",
    "submit curly.sh": "curly.sh:1: \N{LEFT DOUBLE QUOTATION MARK} is a word processor's",
    "submit continued.sh": "continued.sh:1: a line cannot be continued",
    "submit bare.py": "bare.py has no #! line",
    "submit --each-line - -": "the script or the list, but not both",
    "submit -- ''": "The command is empty",
    "run --array 1-2 -- true": "runs one job",
    **{f"{command} 999": "There is no job 999" for command in ("jobs", "wait", "logs", "story", "requeue")},
    "jobs --state BUSY": "'BUSY' is not a state",
    "jobs --queue nope": "There is no queue 'nope'",
    "wait 1 --timeout soon": "'soon' is not a duration",
    "story 2[1-2]": "Name one element",
    "cancel": "Name a job, or select some",
    "cancel --nme sim": "There is no option --nme. Did you mean '--name'?",
    "cancel 2_1 2_0": "There is no element 2[0]",
    "cancel 1,999": "There is no job 999",
    "signal USR3 1": "There is no signal 'USR3'",
    "modify 1": "Give an option to change",
    "modify 2_1 --time 1h": "modify the whole of job 2",
    "host close nope": "There is no host 'nope'",
    "queue pause nope": "There is no queue 'nope'",
    "queue stop normal": "There is no action 'stop'. Choose from: close, open, pause, resume.",
    "up --slots -1": "must be at least 0",
    "worker --name a/b": "not a valid name",
    "controller --listen 7411": "not an address",
}


@pytest.fixture(scope="module")
def two_jobs(shared_cluster):
    shared_cluster.submit("true", "--hold")
    shared_cluster.submit("true", "--hold", "--array", "1-20000")
    for name, data in FILES.items():
        (shared_cluster.work / name).write_bytes(data)
    yield shared_cluster
    assert shared_cluster.submit("true") == 3, "something was queued"


def refusal(cluster, *arguments, status=2, **settings):
    result = cluster.xce(*arguments, status=status, **settings)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[:50])
def test_refused(two_jobs, command):
    assert COMMANDS[command] in refusal(two_jobs, *shlex.split(command))


def test_what_is_too_large_is_refused(two_jobs):
    with (two_jobs.work / "huge").open("wb") as file:
        file.truncate(limits.ITEM_LIST_BYTES + 1)
    assert "limit of 64M" in refusal(two_jobs, "submit", "--each-line", "huge")
    assert "limit of 4M" in refusal(two_jobs, "submit", "huge")
    assert "limit of 1M" in refusal(two_jobs, "config", "check", "huge")
    # From a script, because Linux would not pass this much to the command.
    (two_jobs.work / "wide.sh").write_text("".join(f"#XCE --env V{n}={'x' * 20_000}\n" for n in range(110)) + "true")
    assert "The environment takes 2.1M, over the limit of 2M" in refusal(two_jobs, "submit", "wide.sh")


def test_a_folder_that_is_gone_is_refused(two_jobs):
    (gone := two_jobs.work / "gone").mkdir()
    assert "no longer exists" in refusal(two_jobs, "submit", "--", "true", cwd=gone, preexec_fn=gone.rmdir)


def test_a_closed_standard_input_is_refused(two_jobs):
    assert "Cannot read -" in refusal(two_jobs, "submit", "-", preexec_fn=lambda: os.close(0))


def test_bad_input_starts_no_cluster_and_nor_does_a_question(cluster):
    refusal(cluster, "submit", "--mem", 4, "--", "true")
    assert "xce up" in refusal(cluster, "jobs", status=1)
    assert not cluster.processes()


def test_with_no_controller_a_command_says_what_it_tried(cluster):
    cluster.init()
    for command in ("submit", "--", "true"), ("jobs",), ("status",):
        said = refusal(cluster, *command, status=1, env={"XCE_CONNECT_TIMEOUT": "100ms"})
        assert "No primary controller answered within 100ms" in said
        assert str(cluster.home) in said and "xce controller" in said
    assert "XCE_CONNECT_TIMEOUT: '5' needs a unit" in refusal(cluster, "jobs", env={"XCE_CONNECT_TIMEOUT": "5"})
