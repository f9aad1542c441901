"""At each limit a job is taken, and past it the refusal names the limit, by every way in."""

import gzip
import select
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.compat.tools import path_of
from tests.harness import PATIENCE
from tests.limits.caps import capped
from xce.api import limits as http
from xce.client import tokens
from xce.client.connection import Connection
from xce.compat.lsf import logic
from xce.home import Home, short_path
from xce.model import limits, selection
from xce.model.limits import MIB

pytestmark = pytest.mark.slow

HELD = {"xce": ("submit", "--hold"), "bsub": ("-H",), "sbatch": ("-H",)}
TRUE = {"xce": ("--", "true"), "bsub": ("true",), "sbatch": ("--wrap", "true")}


def run(site, program, *words, **settings):
    """The status, and all that it said."""
    path = path_of(program) if program in ("bsub", "sbatch") else program
    result = site.xce(*words, program=path, status=None, **{"preexec_fn": capped()} | settings)
    return result.returncode, result.stdout + result.stderr


def refusal(site, *words, **settings):
    status, said = run(site, *words, **settings)
    assert status > 0, said[:500]
    return said


def nested(depth, leaf):
    return "(" * depth + leaf + ")" * depth


# The options for a size, the largest that is taken, and the words of the refusal. Job 1 is an array of 20,000.
OPTIONS = [
    ("xce", lambda n: ("--array", f"1-{n}"), limits.ARRAY_ELEMENTS, "10,000,000"),
    ("bsub", lambda n: ("-J", f"a[1-{n}]"), limits.ARRAY_ELEMENTS, "10,000,000"),
    ("sbatch", lambda n: ("-a", f"1-{n}"), limits.ARRAY_ELEMENTS, "10,000,000"),
    ("xce", lambda n: ("--array", f"2-{2 * n}:2"), limits.ARRAY_RANGES, "1,000,000"),
    ("xce", lambda n: ("--array", n), limits.ARRAY_INDEX, "2147483647"),
    ("xce", lambda n: ("--after", f"1[1-{n}]"), limits.DEPENDENCIES, "10,000"),
    ("bsub", lambda n: ("-w", f"done(1[1-{n}])"), limits.DEPENDENCIES, "10,000"),
    ("sbatch", lambda n: ("-d", "afterok" + ":1" * n), limits.DEPENDENCIES, "10,000"),
    ("bsub", lambda n: ("-w", nested(n, "done(1)")), logic.DEPTH, "12 deep"),
    ("bsub", lambda n: ("-R", f"select[{nested(n, 'mem>1')}]"), logic.DEPTH, "12 deep"),
    ("bsub", lambda n: ("-R", "select[mem>1" + " " * (n - 13) + "]"), 4096, "4,096"),
    ("xce", lambda n: ("--select", nested(n, "slots>0")), selection.DEPTH, "32 deep"),
    ("xce", lambda n: ("--name", "x" * n), limits.NAME_LENGTH, "1024"),
    ("sbatch", lambda n: ("-J", "x" * n), limits.NAME_LENGTH, "1024"),
    ("xce", lambda n: [f"--label=k{key}=v" for key in range(n)], limits.LABELS, "32"),
    ("xce", lambda n: ("--output", "/" + "x" * (n - 1)), limits.PATH_BYTES, "4095"),
    ("xce", lambda n: ("--hosts", n), limits.HOSTS_PER_JOB, "10,000"),
    ("xce", lambda n: ("--total-cpus", n), limits.TASKS, "1,048,576"),
    ("xce", lambda n: ("--priority", n), limits.PRIORITY, "1,000,000"),
    ("xce", lambda n: ("--time", f"{n}d"), 3650, "3650d"),
]


@pytest.mark.parametrize(("program", "options", "most", "named"), OPTIONS, ids=lambda value: str(value)[:9])
def test_an_option_is_taken_up_to_its_limit(site, program, options, most, named):
    status, said = run(site, program, *HELD[program], *options(most), *TRUE[program])
    assert status == 0, said[:500]
    assert named in refusal(site, program, *HELD[program], *options(most + 1), *TRUE[program])


@pytest.mark.parametrize(
    ("program", "words", "named"),
    [
        ("xce", ("--array", f"1-{2**31 - 1}:2"), "10,000,000"),
        ("bsub", ("-w", nested(50_000, "1")), "12 deep"),
        ("bsub", ("-w", "!" * 100_000 + "1"), "12 deep"),
        ("xce", ("--select", nested(500, "slots>0")), "32 deep"),
        ("sbatch", ("-w", "n[1-99999][1-99999]"), "100,000"),
        ("sbatch", ("-w", f"n[{','.join(['1-99999'] * 10_000)}]"), "100,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_option_far_past_its_limit_is_not_expanded(site, program, words, named):
    assert named in refusal(site, program, *HELD[program], *words, *TRUE[program])


def test_a_task_may_ask_for_terabytes_but_not_for_more_than_can_be_counted(site):
    def words(memory):
        return "sbatch", *HELD["sbatch"], "-n4", f"--mem-per-cpu={memory}", *TRUE["sbatch"]

    status, said = run(site, *words("2T"))
    assert status == 0, said
    assert "more mem than can be counted" in refusal(site, *words("500000T"))


@pytest.mark.parametrize(
    "words",
    [("xce", "--deadline", "1960-01-01"), ("bsub", "-t", "1960:1:1:0:0"), ("sbatch", "--deadline", "1960-01-01")],
    ids=" ".join,
)
def test_a_deadline_before_1970_is_past_like_any_other(site, words):
    program, *option = words
    assert "deadline must lie ahead" in refusal(site, program, *HELD[program], *option, *TRUE[program])


@pytest.mark.parametrize("program", HELD)
def test_a_script_is_taken_up_to_its_limit(site, program):
    def script(size):
        return {"input": "#!/bin/sh\n" + "true # of 20 bytes.\n" * (size // 20)}

    words = program, *HELD[program], *["-"] * (program == "xce")
    assert run(site, *words, **script(limits.COMMAND_BYTES - 16 * 1024))[0] == 0  # a dialect adds its variables
    assert "limit of 4M" in refusal(site, *words, **script(limits.COMMAND_BYTES + 20))


def test_a_directive_is_taken_up_to_its_limit(site):
    def script(words):
        return {"input": "#XCE" + " --hold" * words + "\ntrue\n"}

    assert run(site, "xce", "submit", "-", **script(limits.DIRECTIVE_WORDS))[0] == 0
    assert "limit of 2,000 words" in refusal(site, "xce", "submit", "-", **script(500_000))


def test_a_job_with_the_largest_script_and_string_runs(site):
    value = "x" * (limits.STRING_BYTES - 2)
    (site.work / "big.sh").write_text("# filler\n" * (limits.COMMAND_BYTES // 9 - 200) + "echo ${#V} > size\n")
    assert site.ended(int(site.xce("submit", "big.sh", env={"V": value}).stdout))["state"] == "DONE"
    assert site.lines("size") == [str(len(value))]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (("xce", "submit", "-"), "limit of 4M"),
        (("xce", "submit", "--each-line", "-", "--", "true"), "limit of 64M"),
        (("xce", "config", "check", "-"), "limit of 1M"),
        (("bsub",), "limit of 4M"),
        (("sbatch",), "limit of 4M"),
        (("sbatch", "-w", "/dev/stdin", "--wrap", "true"), "limit of 4M"),
        (("sbatch", "--export-file", "0", "--wrap", "true"), "limit of 2M"),
    ],
    ids=str,
)
@pytest.mark.parametrize("source", [("yes",), ("cat", "/dev/zero")], ids=" ".join)
def test_input_that_never_ends_is_refused(site, words, named, source):
    with subprocess.Popen(source, stdout=subprocess.PIPE) as endless:
        assert named in refusal(site, *words, stdin=endless.stdout)


def test_a_list_of_too_many_short_lines_is_refused_unsplit(site):
    (site.work / "list").write_bytes(b"ab\n" * (limits.ITEM_LIST_BYTES // 3))
    assert "10,000,000" in refusal(site, "xce", "submit", "--each-line", "list", "--", "true")


@pytest.mark.parametrize(
    ("filler", "named"), [(b"x", "65,535 characters"), (b"; " + b"remark " * 10 + b"\n", "16M of comments")]
)
def test_a_workload_that_expands_hugely_is_refused(site, filler, named):
    member = gzip.compress(filler * (16 * MIB // len(filler)), 6)
    (site.work / "log.swf.gz").write_bytes(member * 256)  # 4 GiB
    assert named in refusal(site, "xce", "sim", "run", "log.swf.gz")


def test_a_configuration_whose_aliases_expand_hugely_is_refused(site):
    levels = [f"    u{n}: &u{n} {{users: {{a: *u{n - 1}, b: *u{n - 1}, c: *u{n - 1}}}}}\n" for n in range(1, 28)]
    (site.work / "c.yaml").write_text("fair_share:\n  users:\n    u0: &u0 {shares: 1}\n" + "".join(levels))
    assert "limit of 500,000 values" in refusal(site, "xce", "config", "check", "c.yaml", preexec_fn=capped(20))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("submit(['true'], items=repeat('x' * 1000))", "limit of 64M"),
        ("submit(['true'], items=repeat(b''))", "10,000,000"),
        ("submit(['true'], after=count(1))", "10,000"),
        ("submit(['true'], after_each=count(1))", "10,000"),
        ("submit(['true'], any_resource=repeat({'vcs': 1}))", "at most 8"),
        ("submit(['true'], array=range(2**31))", "10,000,000"),
        ("submit(['true', 'x' * 2**17])", "128K"),
        ("submit(['true'] + ['x' * 100_000] * 42)", "limit of 4M"),
        ("submit(['true'], env={f'V{n}': 'x' * 100_000 for n in range(21)})", "limit of 2M"),
        ("submit(['x' * 100_000] * 1020)", "limit of 128M"),
        ("events(*range(1, 1002))", "up to 1,000"),
    ],
)
def test_the_python_client_refuses(site, call, named):
    program = f"from itertools import *\nimport xce\ntry: xce.Client().{call}\nexcept xce.BadInput as e: exit(str(e))"
    assert named in refusal(site, "python", "-c", program, preexec_fn=capped(20, 700 * MIB))


@pytest.mark.parametrize(
    ("body", "most", "named"),
    [
        (lambda n: {"array": f"1-{n}"}, limits.ARRAY_ELEMENTS, "10,000,000"),
        (lambda n: {"after": [1] * n}, limits.DEPENDENCIES, "10000"),
        (lambda n: {"name": "x" * n}, limits.NAME_LENGTH, "1024"),
        (lambda n: {"command": ["true", "x" * n]}, limits.STRING_BYTES, "131,071"),
        (lambda n: {"command": ["true", *["x" * 100_000] * n]}, 41, "limit of 4M"),
        (lambda n: {"env": {f"V{key}": "x" * 100_000 for key in range(n)}}, 20, "limit of 2M"),
    ],
)
def test_http_takes_a_job_up_to_its_limit(site, body, most, named):
    held = {"command": ["true"], "hold": True}
    site.api.post("/jobs", 201, json=held | body(most))
    assert named in site.api.post("/jobs", 400, json=held | body(most + 1))["error"]


@pytest.mark.parametrize(
    ("path", "name", "most", "unit"),
    [("/jobs", "limit", http.LARGEST_PAGE, ""), ("/jobs/ENDED/wait", "timeout", http.LONGEST_WAIT, "s")],
)
def test_http_takes_a_parameter_up_to_its_limit(site, path, name, most, unit):
    path = path.replace("ENDED", str(site.api.submit()))
    site.api.get(path, **{name: f"{most}{unit}"})
    assert str(most) in site.api.get(path, 400, **{name: f"{most + 1}{unit}"})["error"]


def test_a_user_at_the_limit_of_tokens_is_refused_until_one_is_revoked(site):
    with closing(Connection(Home(str(site.home)))) as connection:
        room = limits.TOKENS_PER_USER - len(site.json("token", "list"))
        made = [tokens.create(connection, "", 600_000) for _ in range(room)]
    assert "1,000 tokens" in refusal(site, "xce", "token", "create")
    site.xce("token", "revoke", made.pop())
    site.xce("token", "revoke", *made, site.xce("token", "create").stdout.strip())


def reply_to_endless(site, start, more):
    """Sends until the server has something to say."""
    with socket.create_connection(("127.0.0.1", urlsplit(site.api.url).port), PATIENCE) as connection:
        connection.sendall(start.encode())
        while not select.select([connection], [connection], [], PATIENCE)[0]:
            with suppress(ConnectionError):
                connection.sendall(more)
        reply = b""
        with suppress(ConnectionResetError):
            while b"limit" not in reply and (data := connection.recv(4096)):
                reply += data
        return reply.decode()


def test_an_http_request_that_never_ends_is_refused(site):
    head = f"POST /api/v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {site.api.token}\r\n"
    chunk = b"1000\r\n" + b" " * 0x1000 + b"\r\n"
    assert "limit of 16M" in reply_to_endless(site, head + "Transfer-Encoding: chunked\r\n\r\n", chunk)
    assert "limit of 64K" in reply_to_endless(site, head, b"X-More: " + b"x" * 1000 + b"\r\n")
    site.api.get("/jobs", limit=1, headers={"X-More": "x" * (http.HEAD_BYTES - 1024)})


def test_a_frame_is_refused_by_its_length_alone(site):
    (path,) = Path(Home(str(site.home)).run).glob("*.sock")
    with socket.socket(socket.AF_UNIX) as connection, short_path(str(path)) as address:
        connection.settimeout(PATIENCE)
        connection.connect(address)
        connection.sendall((limits.FRAME_BYTES + 1).to_bytes(4, "big"))
        assert f"over the limit of {limits.FRAME_BYTES}".encode() in connection.recv(4096)
