"""Each kind of file that users write gives the same result however it was saved."""

import io
import os
from pathlib import Path

import pytest

from tests.fuzz.written import SWF, ignore
from xce.cli import config, job_files, store_options, submit
from xce.cli.parsing import Parser
from xce.compat.lsf import launch, settings
from xce.compat.lsf import submit as bsub
from xce.compat.slurm import shape
from xce.compat.slurm import submit as sbatch
from xce.model.errors import BadInput
from xce.model.windows import parse_date
from xce.sim.whatif import swf
from xce.site_command import Failed
from xce.worker.probe import read_variables

FILE = "./lsf.conf"  # only that kind's name matters


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "LSF_UNIT"))]:
        monkeypatch.delenv(name)


def configuration():
    found = config.load(FILE)
    return found.lost_after, found.queues["a"].description, found.queues["a"].priority


def job(request):
    commands = [line for line in request["script"].split(b"\n") if line.strip() and not line.startswith(b"# ")]
    return request["options"]["name"], request["options"]["time_limit"], commands[0], commands[-1]


def xce_script():
    return job(submit._read_request(Parser("xce submit"), [FILE], scripts=True)[0])


def bsub_script():
    return job(bsub._request(*bsub._with_directives(bsub.BSUB.parse([FILE], ignore)), lambda name: False))


def sbatch_script():
    path, script = sbatch._read(given := sbatch.SBATCH.parse([FILE], ignore))
    return job(sbatch._request(sbatch._with_directives(given, script, path), path) | {"script": script})


def workload():
    read = swf.read(io.BufferedReader(io.BytesIO(Path(FILE).read_bytes())), "log", None, None, None, ignore)
    return read.origin, len(read.tasks)


def node_file(option="-F"):
    return shape.read_hosts(sbatch.SBATCH.parse([option, FILE], ignore))[0]


def each_line():
    return job_files.read_items(FILE)


def blaunch_hosts():
    return launch.read_hosts(FILE)


def probe():
    return read_variables(Path(FILE).read_bytes())


def password():
    return store_options._read_password(FILE)


JOB = ("café run", 5_400_000, b"#!/bin/sh", b"echo done")
KINDS = {
    configuration: ("lost_after: 1m\nqueues:\n  a:\n    description: café\n    priority: 2\n", ("1m", "café", 2)),
    xce_script: ("#!/bin/sh\n#XCE --name 'café run'\n#XCE --time 90m\necho done\n", JOB),
    bsub_script: ("#!/bin/sh\n#BSUB -J 'café run'\n#BSUB -W 90\necho done\n", JOB),
    sbatch_script: ("#!/bin/sh\n#SBATCH -J 'café run'\n#SBATCH -t 90\necho done\n", JOB),
    each_line: ("a b\ncafé\nc\n", [b"a b", "café".encode(), b"c"]),
    workload: (SWF.decode(), (1_900_000_000_000, 2)),
    node_file: ("n1\nn[3-4]\nn7\n", ["n1", "n3", "n4", "n7"]),
    blaunch_hosts: ("a\nb\nb\n", ["a", "b", "b"]),
    settings.memory_unit: ("LSF_UNIT_FOR_LIMITS=GB\n", "GB"),
    probe: ("os='a b'\nname=café\nload=1\n", {"os": "a b", "name": "café", "load": "1"}),
    password: ("#sé same\n", "#sé same"),
}
SAVED = {
    "plain": lambda text: text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "comments": lambda text: text.replace("\n", "\n# a note\n"),
    "no final newline": lambda text: text.removesuffix("\n"),
    "notepad": lambda text: "\ufeff" + text.removesuffix("\n").replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize(
    ("read", "saved"),
    # A password may start with #, so its file has no comments.
    [(read, saved) for read in KINDS for saved in SAVED if (read, saved) != (password, "comments")],
)
def test_the_result_is_the_same(read, saved):
    text, result = KINDS[read]
    Path(FILE).write_bytes(SAVED[saved](text).encode())
    assert read() == result


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (configuration, "queues:\n  a:\n    priority: 1\n    priority: 2\n", ':4: found duplicate key "priority"'),
        (configuration, "queues:\n  7: {}\n  '7': {}\n", ':3: found duplicate key "7"'),
        (configuration, '{"lost_after": "1m", "lost_after": "2m"}', ':1: found duplicate key "lost_after"'),
        (
            configuration,
            "queues:\n  a: &a {}\n  b:\n    <<: *a\n    priority: 1\n    priority: 2\n",
            ':6: found duplicate key "priority"',
        ),
        (configuration, "queues:\n  a:\n    priorty: 1\n", ":3: queues.a.priorty: unknown key. Did you mean"),
        (xce_script, "#!/bin/sh\n#XCE --nmae a\ntrue\n", ":2: .*--nmae"),
        (bsub_script, "#!/bin/sh\n#BSUB --queue a\ntrue\n", ":2: .*queue"),
        (sbatch_script, "#!/bin/sh\n#SBATCH --tmie 5\ntrue\n", ":2: .*--tmie"),
        (workload, SWF.decode() + "; UnixStartTime: 5\n", "line 5: UnixStartTime is 5 here, but 1900000000 further"),
        (probe, "a=1\nb=1\nb=1\na=2\n", "gave a twice"),
        (node_file, "# none is free\n", "names no host"),
        (lambda: node_file("-w"), "\n", "names no host"),
    ],
)
@pytest.mark.parametrize("saved", ["plain", "windows", "byte-order mark"])
def test_what_is_repeated_misspelt_or_missing_is_named(read, text, message, saved):
    Path(FILE).write_bytes(SAVED[saved](text).encode())
    with pytest.raises((BadInput, Failed), match=message):
        read()


def test_an_lsf_conf_is_not_taken_for_empty_because_of_how_it_was_written():
    Path(FILE).write_text("export LSF_UNIT_FOR_LIMITS=GB\n")
    assert settings.memory_unit() == "GB"
    Path(FILE).write_text("LSF_UNIT_FOR_LIMITS=GB\n", "utf-16")
    with pytest.raises(BadInput, match="saved as UTF-16"):
        settings.memory_unit()


def test_a_comment_may_follow_a_workloads_setting_with_no_blank():
    Path(FILE).write_bytes(SWF.replace(b"MaxProcs: 4", b"MaxProcs: 4; was 2"))
    assert workload() == KINDS[workload][1]


def test_blanks_around_a_password_are_kept_and_pointed_out(capsys):
    Path(FILE).write_text("sesame \n")
    assert password() == "sesame "
    said = capsys.readouterr().err
    assert "blanks at an end" in said
    assert "sesame" not in said


def test_a_configuration_may_have_a_date_with_slashes_and_blanks_around_a_keyword():
    Path(FILE).write_text("policy: ' fcfs '\nreservations: {r: {start: 2030/01/31 22:00, end: 2030/02/01, hosts: [a]}}")
    found = config.load(FILE)
    assert (found.policy, parse_date(found.reservations["r"].start, "UTC")) == ("fcfs", 1_896_127_200_000)
    with pytest.raises(BadInput, match="is not a date"):
        parse_date("01/02/2030", "UTC")
