"""What a job is given and what it leaves, through every way in."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.faults.site import Site
from tests.field.doors import DOORS, doors_of, run
from tests.harness import watched_cluster

pytestmark = pytest.mark.slow

AWKWARD = ["new\nline", "a,b=c", "'one'", '"two"', "back\\slash\\", 'it\'s "all", \\n\n', "", "é", "\udcff\udcfe"]
FUNCTION = {"BASH_FUNC_greet%%": '() {  echo "hello, $1"\n}'}  # as `export -f` writes it
VARIABLES = {f"ODD{number}": value for number, value in enumerate(AWKWARD)}
WITNESS = """
import os, sys
sys.stdout.buffer.write(b"\\0".join(map(os.fsencode, sys.argv[1:])) + b"\\0END\\0")
sys.stdout.buffer.write(open("/proc/self/environ", "rb").read())
sys.stdout.flush()
os.execvp("bash", ["bash", "-c", "greet you"])
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("field")) as made:
        made.site = Site(made, controllers=2)
        made.start_worker()
        with doors_of(made) as made.doors:
            yield made


@pytest.fixture
def cluster(shared, tmp_path):
    shared.work = tmp_path
    return shared


@pytest.fixture(params=DOORS)
def door(request, cluster):
    return cluster.doors[request.param]


def witness(cluster):
    (cluster.work / "witness.py").write_text(WITNESS)
    return [sys.executable, "-S", "witness.py", *AWKWARD]


def assert_identical(output):
    arguments, _, rest = output.partition(b"\0END\0")
    *variables, greeting = rest.split(b"\0")
    assert arguments.split(b"\0") == list(map(os.fsencode, AWKWARD))
    assert {os.fsencode(f"{name}={value}") for name, value in VARIABLES.items()} <= set(variables)
    assert greeting == b"hello, you\n"


def test_25_awkward_values_arrive_byte_for_byte_also_after_a_failover(cluster):
    command = witness(cluster)  # once, or a job might read the file while it is written again

    def submit(**options):
        return [(door, door.submit(command, VARIABLES | FUNCTION, **options)) for door in cluster.doors.values()]

    def check(jobs):
        for door, job in jobs:
            door.await_end(job)
            assert_identical(door.logs(job))

    check(submit())
    held = submit(hold=True)
    cluster.site.start_controller(cluster.site.kill_primary())
    cluster.xce("release", *(job for _, job in held))
    check(held)


@pytest.mark.parametrize("locale", [{}, {"LC_ALL": "C"}], ids=["as it is", "C"])
@pytest.mark.parametrize(
    "command", ["xce run --", "xce run --pre true --", "xce run -- xce launch", "bsub -I", "bsub -I blaunch", "srun"]
)
def test_25_they_also_reach_a_job_that_is_watched(cluster, command, locale):
    result = run(cluster, *command.split(), *witness(cluster), env=VARIABLES | FUNCTION | locale, text=False)
    assert_identical(result.stdout.partition(b"\n")[2] if "bsub" in command else result.stdout)


@pytest.mark.parametrize("locale", [{"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0"}], ids=["C", "ASCII"])
def test_25_one_odd_job_breaks_no_listing(cluster, locale):
    odd = "é 日本\n\"',\\ \udcff"
    (cluster.work / odd).mkdir()
    jobs = [
        cluster.doors[name].submit(["echo", *AWKWARD], VARIABLES, name=odd, cwd=odd, hold=True)
        for name in ("xce", "lsf", "slurm")
    ]
    jobs.append(cluster.doors["xce"].submit(["true"], hold=True))
    listed = ",".join(map(str, jobs))

    def ids(text):
        return [int(line.split()[0].split("|")[0]) for line in text.splitlines()]

    def says(*words):
        return run(cluster, *words, env=locale, errors="surrogateescape").stdout

    for ended in (False, True):
        if ended:
            cluster.xce("release", *jobs)
            cluster.xce("wait", *jobs)
        assert ids(says("xce", "jobs", *jobs).partition("\n")[2]) == jobs
        assert [row["id"] for row in json.loads(says("xce", "jobs", "--json", *jobs))] == jobs
        assert ids(says("bjobs", "-noheader", "-w", *jobs)) == jobs
        assert ids(says("bjobs", "-noheader", "-o", "jobid job_name command exec_cwd output_file", *jobs)) == jobs
        assert len(json.loads(says("bjobs", "-json", "-o", "job_name command", *jobs))["RECORDS"]) == len(jobs)
        assert says("bjobs", "-l", *jobs).count("\nJob <") == says("bhist", "-l", *jobs).count("\nJob <") == len(jobs)
        assert sorted(ids(says("squeue", "-h", "-t", "all", "-j", listed, "-o", "%i %j %Z %o"))) == jobs
        assert ids(says("sacct", "-nPX", "-j", listed, "-o", "JobID,JobName,WorkDir,StdOut")) == jobs
        assert says("scontrol", "-o", "show", "job", jobs[0]).count("\n") == 1
        assert f"{jobs[0]}" in says("xce", "why", jobs[0])
        assert "submitted" in says("xce", "story", jobs[0])
        assert [row["id"] for row in cluster.doors["http"].api.get("/jobs", limit=4)["items"]] == jobs[::-1]
        assert [job.id for job in cluster.doors["python"].client.jobs(*jobs)] == jobs


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.name != "job.sh"}


def test_26_no_shell_reads_an_odd_path_and_the_output_is_where_the_job_says(cluster, door):
    folder, file = "-a b 100% $HOME `touch x`", "-c d/50% $(touch y); $USER "
    (cluster.work / folder).mkdir()
    job = door.submit(["pwd"], cwd=folder, output=door.literal(file) + door.id_pattern)
    door.await_end(job)
    expected = cluster.work / folder / f"{file}{job}"
    assert files_in(cluster.work) == {expected}
    assert door.output_path(job) == str(expected)
    assert door.logs(job) == expected.read_bytes() == b"%s\n" % bytes(cluster.work / folder)


@pytest.mark.parametrize("name", ["a/b %j $x", "{work}/c"])
@pytest.mark.parametrize("way", [name for name, kind in DOORS.items() if kind.name_pattern])
def test_26_a_slash_in_a_name_leads_to_a_folder_below_the_jobs_own(cluster, way, name):
    door, name = cluster.doors[way], name.format(work=cluster.work)
    job = door.submit(["echo", "here"], name=name, output=f"{door.name_pattern}.out")
    door.await_end(job)
    assert files_in(cluster.work) == {Path(door.output_path(job))} == {Path(f"{cluster.work}/{name}.out")}
    assert door.logs(job) == b"here\n"


def test_26_a_steps_output_follows_the_same_rules(cluster):
    run(cluster, "srun", "-J", "a/b $x", "-o", "-%x %t%%", "echo", "here")
    assert (cluster.work / "-a/b $x 0%").read_text() == "here\n"


def trace(cluster):
    """A command that shows that it ran, wherever that was."""
    return ["touch", str(cluster.work / "ran")]


def test_27_a_job_whose_folder_has_gone_fails_with_the_cause_and_runs_nowhere_else(cluster, door):
    (folder := cluster.work / "gone").mkdir()
    job = door.submit(trace(cluster), cwd="gone", hold=True)
    folder.rmdir()
    cluster.xce("release", job)
    door.await_end(job)
    assert f"on w1, cannot enter the folder {folder}: No such file or directory" in door.failure(job)
    assert not files_in(cluster.work) and not folder.exists()


def test_27_a_job_whose_output_folder_cannot_be_made_fails_with_the_cause(cluster, door):
    (plain := cluster.work / "plain").touch()
    job = door.submit(trace(cluster), output="plain/logs/out")
    door.await_end(job)
    assert f"on w1, cannot write {plain}/logs/out: Not a directory" in door.failure(job)
    assert files_in(cluster.work) == {plain}


@pytest.mark.parametrize("command", ["xce run --cwd gone --", "bsub -K -cwd gone", "bsub -I -cwd gone", "srun -D gone"])
def test_27_one_who_waits_for_such_a_job_is_told(cluster, command):
    result = run(cluster, *command.split(), *trace(cluster), status=None)
    assert result.returncode
    assert "w1" in result.stderr and f"{cluster.work}/gone: No such file or directory" in result.stderr
    assert not files_in(cluster.work)


@pytest.mark.parametrize("launcher", ["srun -D gone", "xce launch --cwd gone"])
def test_27_nor_does_a_task_start_in_another_folder(cluster, launcher):
    line = f"{launcher} {shlex.join(trace(cluster))}"
    run(cluster, "sbatch", "--wait", "-o", "out", "--wrap", line, status=126)
    assert f"On w1, cannot enter {cluster.work}/gone: No such file or directory" in cluster.lines("out")[0]
    assert files_in(cluster.work) == {cluster.work / "out"}


def test_28_every_attempts_output_is_kept(cluster, door):
    job = door.submit(["sh", "-c", "echo error $XCE_ATTEMPT >&2; exit 1"], output="out")
    door.await_end(job)
    door.requeue(job)
    door.await_end(job)
    assert door.logs(job) == b"error 1\nerror 2\n"


COUNTER = """
import itertools, os, signal, time
stopping = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: stopping.append(True))
for count in itertools.count(1):
    os.write(1, b"%d\\n" % count)
    if stopping:
        break
    time.sleep(0.001)
time.sleep(0.3)
os.write(1, b"stopped after %d\\n" % count)
"""


def assert_counted(output):
    *counted, last = output.decode().splitlines()
    assert last == f"stopped after {len(counted)}"
    assert counted == [str(number + 1) for number in range(len(counted))]


@pytest.mark.parametrize(("way", "through"), [*((way, []) for way in DOORS), ("slurm", ["srun"])])
def test_28_a_job_that_is_cancelled_as_it_prints_loses_nothing(cluster, way, through):
    door = cluster.doors[way]
    (cluster.work / "count.py").write_text(COUNTER)
    job = door.submit([*through, sys.executable, "-S", "count.py"], output="out")
    cluster.await_lines("out", 20)
    door.cancel(job)
    door.await_end(job)
    assert_counted((cluster.work / "out").read_bytes())
    assert_counted(door.logs(job))


def test_28_the_end_is_told_only_once_the_output_is_whole(cluster, door):
    """The last line comes from a child, well after the script has exited."""
    child = "trap 'sleep 0.3; echo last; exit' TERM; touch ready; sleep 1000 & wait"
    script = f"sh -c {shlex.quote(child)} & seq 200000; {cluster.gate('ready').wait}"
    job = door.submit(["sh", "-c", script], output="out")
    door.await_end(job)
    whole = b"".join(b"%d\n" % number for number in range(1, 200_001)) + b"last\n"
    assert (cluster.work / "out").read_bytes() == whole
    assert door.logs(job) == whole
