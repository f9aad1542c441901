"""The command, the HTTP API and the Python client take the same options, and mean the same by them."""

import json
import os
from base64 import b64encode
from types import SimpleNamespace
from typing import get_args

import msgspec
import pytest

import xce
from xce.api.submission import Submission, to_submit
from xce.cli import submit
from xce.cli.parsing import Parser
from xce.client import records, submission
from xce.model.attempt import Reason
from xce.model.job import JobState
from xce.protocol.requests import Submit

# Each as a value, and on the command line.
OPTIONS = {
    "name": ("n", "--name n"),
    "queue": ("q", "--queue q"),
    "project": ("p", "--project p"),
    "priority": (3, "--priority 3"),
    "hold": (True, "--hold"),
    "begin": ("2090-01-31T22:30Z", "--begin 2090-01-31T22:30Z"),
    "deadline": ("2091-01-31T22:30Z", "--deadline 2091-01-31T22:30Z"),
    "labels": ({"a": "b", "c": ""}, "--label a=b --label c="),
    "total_cpus": (8, "--total-cpus 8"),
    "cpus": (2, "--cpus 2"),
    "mem": ("4G", "--mem 4G"),
    "gpus": ("a100:2", "--gpus a100:2"),
    "hosts": (2, "--hosts 2"),
    "select": ("mem>1G", "--select mem>1G"),
    "exclusive": (True, "--exclusive"),
    "resources": ({"vcs": 1}, "--resource vcs=1"),
    "any_resource": ([{"a": 1}, {"b": 2}], "--any-resource a=1,b=2"),
    "resource_for": ({"vcs": "1m"}, "--resource-for vcs=1m"),
    "time": ("1h", "--time 1h"),
    "array": ("1-9:2%3", "--array 1-9:2%3"),
    "items": (["a", "b"], "--each-line lines"),
    "after": ([1, "2[3]"], "--after 1 --after 2[3]"),
    "after_any": ([3], "--after-any 3"),
    "after_fail": ([4], "--after-fail 4"),
    "after_start": ([5], "--after-start 5"),
    "after_each": ([6, 7], "--after-each 6 --after-each 7"),
    "max_failures": (2, "--max-failures 2"),
    "retries": (1, "--retries 1"),
    "retry_mem": (1.5, "--retry-mem 1.5"),
    "requeue_on": ([75, 99], "--requeue-on 75,99"),
    "rerun": (False, "--no-rerun"),
    "cwd": ("/usr", "--cwd /usr"),
    "env": ({"GIVEN": "b"}, "--env GIVEN=b"),
    "output": ("o.%j", "--output o.%j"),
    "error": ("e.%j", "--error e.%j"),
    "input": ("in", "--input in"),
    "append": (True, "--append"),
    "pre": ("date", "--pre date"),
    "post": ("sync", "--post sync"),
    "warn": ("USR1@5m", "--warn USR1@5m"),
    "cpu_time": ("2h", "--cpu-time 2h"),
}


def test_all_three_have_the_same_options():
    submit._add_options(parser := Parser("xce submit", add_help=False))
    flags = {word for _, line in OPTIONS.values() for word in line.split() if word.startswith("--")}
    assert set(parser.long_options()) - {"--no-exclusive"} == flags
    assert set(Submission.__struct_fields__) - {"command", "script", "umask"} == OPTIONS.keys()
    assert xce.Options.__optional_keys__ == submission._READERS.keys() == OPTIONS.keys()


def meaning(request):
    """Less what a job takes from its submitter."""
    if isinstance(request, dict):
        text = json.dumps(request | {"op": "Submit", "key": "k"}, default=lambda data: b64encode(data).decode())
        request = msgspec.json.decode(text, type=Submit)
    given = [variable for variable in request.options.environment if variable.startswith(b"GIVEN=")]
    return msgspec.structs.asdict(request.options) | {"environment": given, "execution": request.execution}


@pytest.mark.parametrize("names", [*OPTIONS, " ".join(OPTIONS)], ids=[*OPTIONS, "all"])
def test_all_three_make_the_same_request(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines").write_text("a\nb\n")
    values = {name: OPTIONS[name][0] for name in names.split()}
    words = [word for name in values for word in OPTIONS[name][1].split()]
    command, _ = submit._read_request(Parser("xce submit"), [*words, "--", "true"], scripts=True)
    body, token = {"command": ["true"], **values}, SimpleNamespace(user="ada", home=os.fsencode(tmp_path))
    assert meaning(submission.prepare(["true"], values).request) == meaning(command)
    assert meaning(to_submit(msgspec.convert(body, Submission), token, "k")) == meaning(command)


def test_the_clients_types_name_every_state_and_reason():
    assert (set(get_args(records.State)), set(get_args(records.Reason))) == (set(JobState), set(Reason))
