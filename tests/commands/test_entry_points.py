"""The four programs, their help, and a personal cluster's commands."""

import re
import shlex

import pytest

from tests.harness import alive, until
from xce import __version__
from xce.cli import main

COMMANDS = [
    *(f"xce {name}" for name in main.JOBS | main.CLUSTER | main.DAEMONS),
    *(f"xceadmin config {action}" for action in ("check", "build", "apply", "show", "schema")),
    "xceadmin",
    "xcecd",
    "xce_scheduler",
]
ALIASES = {"xcecd": "xce worker", "xce_scheduler": "xce scheduler"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example_of_itself(cluster, command):
    program, *words = command.split()
    usage, _, example = cluster.xce(*words, "--help", program=program).stdout.partition("\nexample:\n")
    assert usage.startswith("usage: ")
    assert command in example or ALIASES[command] in example
    own = [line for line in example.splitlines() if line.strip().startswith(ALIASES.get(command, command))]
    options = {word for line in own for word in shlex.split(line.partition(" -- ")[0]) if word.startswith("--")}
    assert options <= set(re.findall("--[a-z-]+", usage))


def test_help_offers_no_option_that_is_always_refused(cluster):
    assert "--array" in cluster.xce("submit", "--help").stdout
    assert not re.search("--array|--each-line|--max-failures", cluster.xce("run", "--help").stdout)


def test_the_overview_lists_every_command(cluster):
    overview = cluster.xce("--help").stdout
    assert set(re.findall(r"(?m)^  (\w+) ", overview)) >= {*main.JOBS, *main.CLUSTER, *main.DAEMONS}
    assert cluster.xce(status=2).stderr == overview
    assert cluster.xce("help", "wait").stdout.startswith("usage: xce wait")


@pytest.mark.parametrize("program", ["xce", "xceadmin", "xcecd", "xce_scheduler"])
def test_every_program_tells_its_version(cluster, program):
    assert cluster.xce("--version", program=program).stdout == f"xce {__version__}\n"


def test_a_site_runs_on_the_other_three_programs(cluster):
    cluster.start_controller(*cluster.init())
    assert "No scheduler is connected" in cluster.xce("status", program="xceadmin").stdout
    worker = cluster.start("--name", "w", "--slots", 1, program="xcecd")
    scheduler = cluster.start("--controller", cluster.json("status")["primary"], program="xce_scheduler")
    assert cluster.xce("run", "printenv", "XCE_HOSTS").stdout == "w\n"
    assert (cluster.daemon("worker")["pid"], cluster.daemon("scheduler")["pid"]) == (worker.pid, scheduler.pid)
    assert "no command 'submit'. Use `xce submit`" in cluster.xce("submit", program="xceadmin", status=2).stderr
    assert "already" in cluster.xce("init", status=1).stderr
    assert "is a site's" in cluster.xce("down", status=1).stderr


def test_down_names_what_goes_on_and_up_finds_everything_again(cluster):
    gate = cluster.gate()
    assert "with 1 slot." in cluster.xce("up", "--slots", 1).stdout
    cluster.xce("run", "true")
    cluster.await_state(running := cluster.submit(f"{gate.wait}; exit 6", "--name", "survivor"), "RUN")
    queued = cluster.submit("true")
    status = cluster.json("status")
    assert re.fullmatch(r"127\.0\.0\.1:\d+", status["primary"])

    assert "survivor" in cluster.xce("down").stdout
    assert not [daemon for daemon in status["daemons"] if alive(daemon["pid"])]
    assert "is stopped. Start it with `xce up`" in cluster.xce("status", status=1).stderr
    gate.open()
    assert "with 2 slots." in cluster.xce("up", "--slots", 2).stdout
    cluster.xce("wait", running, queued, status=1)
    assert [row["exit_code"] for row in cluster.json("jobs", "--all")] == [0, 6, 0]
    cluster.xce("down")
    until(lambda: not cluster.processes(), "every process to go")


def test_a_submission_imports_no_costly_module_that_it_has_no_use_for(cluster):
    cluster.xce("up")
    said = cluster.xce("submit", "--hold", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = set(re.findall(r"(?m)\| +(\S+)$", said.partition("| site\n")[2]))
    assert "xce.client.connection" in imported
    assert not imported & {"dataclasses", "datetime", "locale", "logging", "pathlib", "shutil", "socket", "threading"}
