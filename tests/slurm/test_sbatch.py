import os

import pytest

from tests.compat.tools import path_of, turn_on
from tests.harness import kill
from tests.slurm.conftest import Slurm

SCRIPT = """#!/bin/sh
#SBATCH --job-name="night run" -t 1:30   # ninety seconds
#SBATCH -p short
#SBATCH --mem-per-cpu 100 -c2 --comment=script
echo "$SLURM_JOB_NAME|$SLURM_JOB_PARTITION|$SLURM_CPUS_PER_TASK|${SLURM_NTASKS-unset}|$SLURM_MEM_PER_NODE|$*"
"""


def test_the_command_line_beats_variables_which_beat_directives(slurm):
    (slurm.work / "job.sh").write_bytes(b"\xef\xbb\xbf" + SCRIPT.replace("\n", "\r\n").encode())
    variables = {"SBATCH_PARTITION": "normal", "SBATCH_MEM_PER_NODE": "1G"}
    said = slurm.sbatch("-W", "--mem=300M", "job.sh", "-p", "x", env=variables)
    job = int(said.stdout.removeprefix("Submitted batch job "))
    assert said.stderr == ""
    assert slurm.cluster.lines(f"slurm-{job}.out") == ["night run|normal|2|unset|300|-p x"]
    row = slurm.cluster.job(job)
    assert (row["time_limit_seconds"], row["memory_bytes"], row["cpus"]) == (90, 300 << 20, 2)


def test_an_array_has_slurms_file_names_and_an_id_for_each_element(slurm):
    command = "echo $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_COUNT; exit $SLURM_ARRAY_TASK_ID"
    said = slurm.sbatch("--parsable", "-W", "-a", "0-4:4%1", "-e", "%x_%3a_%j_%e.err", "--wrap", command, status=4)
    job = int(said.stdout)
    numbers = dict(line.split("|") for line in slurm.account(job, "JobID,JobIDRaw", "-X"))
    assert len(set(numbers.values())) == 2
    for index in (0, 4):
        number = numbers[f"{job}_{index}"]
        assert slurm.cluster.lines(f"slurm-{job}_{index}.out") == [f"{number} {job} 2"]
        assert (slurm.work / f"wrap_{index:03}_{number}_%e.err").exists()
    assert slurm.account(numbers[f"{job}_4"], "JobID,State,ExitCode", "-X") == [f"{job}_4|FAILED|4:0"]


def test_a_job_with_no_environment_still_finds_the_commands(slurm):
    command = "echo ${KEPT-} ${LOST-lost} $SET; squeue -h -j $SLURM_JOB_ID -o %T; srun printenv SET"
    said = slurm.output_of(command, "--export=KEPT,SET=a b", env={"KEPT": "kept", "LOST": "here"})
    assert said == ["kept lost a b", "RUNNING", "a b"]


def test_dependencies(slurm):
    first = slurm.submit("exit 1", "-H")
    waits = slurm.submit("true", "-d", f"afterok:{first}")
    dropped = slurm.submit("true", "-d", f"afterok:{first}", "--kill-on-invalid-dep=yes")
    either = slurm.submit("true", "-d", f"afterok:{waits}?afternotok:{first}")
    assert slurm.queue("%r %E", "-j", waits) == [f"Dependency afterok:{first}(unfulfilled)"]
    slurm.scontrol("release", first)
    slurm.await_state(either, "COMPLETED")
    assert slurm.queue("%i %t %r", "-t", "all", "-S", "i", "-j", f"{first},{waits},{dropped}") == [
        f"{first} F NonZeroExitCode",
        f"{waits} PD DependencyNeverSatisfied",
        f"{dropped} CA DependencyNeverSatisfied",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-C fast", "n2 1 1"),
        ("-C amd|(fast&amd) -n2 -c2", "n1 4 2"),
        ("-x n1 --gres=gpu:a100:2 --cpus-per-gpu=2", "n2 4 4"),
        ("--reservation=course --mincpus=3", "n2 3 3"),
        ("-w n[1-2] -G4 --ntasks-per-gpu=2", "n1,n2 4(x2) 4(x2)"),
        ("-n3 --ntasks-per-node=2", "n1,n2 2,1 2,1"),
        ("-n6", None),
        ("-N2 --ntasks-per-node=2 --exclusive", "n1,n2 4(x2) 2(x2)"),
    ],
)
def test_where_a_job_goes(slurm, options, expected):
    command = "echo $SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE"
    (line,) = slurm.output_of(command, *options.split())
    hosts, cpus, tasks = line.split()
    if expected is None:
        assert cpus == tasks in ("4,2", "2,4", "3(x2)")
    else:
        assert f"{','.join(sorted(hosts.split(',')))} {cpus} {tasks}" == expected


@pytest.mark.parametrize(
    ("options", "status", "last_line", "cause"),
    [
        ("-p nope", 1, "Batch job submission failed: Invalid partition name specified", "nope"),
        ("-p short -t 61", 1, "Requested time limit is invalid (missing or exceeds some limit)", "1h"),
        ("-d afterok:999999", 1, "Batch job submission failed: Job dependency problem", "999999"),
        ("-L vsc", 1, "Batch job submission failed: Invalid license specification", "vsc"),
        ("-C fats", 1, "Batch job submission failed: Invalid feature specification", "Did you mean 'fast'"),
        ("-t 1h", 255, "Invalid --time specification", "'1h' is not a time limit"),
        ("--container=x", 1, "--container is not supported: start the container in the job's command.", ""),
    ],
)
def test_a_rejection_ends_with_slurms_words(slurm, options, status, last_line, cause):
    said = slurm.sbatch(*options.split(), "--wrap=true", status=status)
    assert said.stdout == ""
    assert said.stderr.startswith("sbatch: error: ")
    assert said.stderr.endswith(f"{last_line}\n")
    assert cause in said.stderr


def test_python_without_its_first_line_is_not_given_to_the_shell(slurm):
    (slurm.work / "train.py").write_text("#SBATCH -t 5\nimport os\n")
    assert "train.py has no #! line" in slurm.sbatch("train.py", status=1).stderr


def test_a_folder_and_a_value_that_are_not_utf8_reach_the_job_and_its_tasks(slurm):
    slurm.cluster.work = slurm.work / os.fsdecode(b"caf\xe9")
    slurm.cluster.work.mkdir()
    check = 'test "$SLURM_SUBMIT_DIR" = "$(pwd)"'
    slurm.sbatch("--wait", b"--export=ALL,ODD=\xff", "--wrap", f"{check} && srun sh -c '{check}'")
    slurm.srun("sh", "-c", check)


def test_what_changes_nothing_gets_a_warning(slurm):
    said = slurm.sbatch("--parsable", "-H", input="#!/bin/sh\n#SBATCH --mail-type=END --qos=high\n#PBS -q x\ntrue\n")
    assert said.stdout.strip().isdecimal()
    warnings = said.stderr.splitlines()
    assert all(line.startswith("sbatch: warning: ") for line in warnings)
    assert [any(word in line for line in warnings) for word in ("--mail-type", "--qos", "#PBS")] == [True] * 3


@pytest.mark.slow
def test_the_warning_before_the_limit_goes_to_the_script_or_to_the_tasks(slurm):
    task = "trap 'echo task; exit' USR1; sleep 100 >/dev/null 2>&1 & wait"
    command = f'trap "echo script; exit" USR1; srun sh -c "{task}" & wait'
    to_tasks = slurm.submit(command, "-t10", "--signal=USR1@595")
    to_script = slurm.submit(command, "-t10", "--signal=B:USR1@595")
    for job, word in ((to_tasks, "task"), (to_script, "script")):
        slurm.cluster.ended(job)
        assert {"task", "script"} & set(slurm.cluster.lines(f"slurm-{job}.out")) == {word}


def test_sbatch_imports_little(slurm):
    said = slurm.sbatch("-H", "--wrap=true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in said.stderr.splitlines()}
    assert "xce.compat.slurm.request" in imported
    assert not imported & {"asyncio", "msgspec", "rich", "datetime", "subprocess", "dataclasses", "logging"}


@pytest.mark.slow
def test_commands_wait_through_a_failover(cluster):
    (address,) = cluster.init()
    controller, slurm = cluster.start_controller(address), Slurm(cluster)
    turn_on(cluster, "slurm")
    job = slurm.submit("true", "-H")
    kill(controller.pid)
    calls = {
        ("squeue", "-h", "-o%i", "-j", job): f"{job}\n",
        ("sacct", "-nP", "-oState", "-j", job): "PENDING\n",
        ("sbatch", "--wrap=true"): f"Submitted batch job {job + 1}\n",
    }
    waiting = [cluster.popen(*words, program=path_of(command)) for command, *words in calls]
    cluster.start_controller(address)
    assert [process.communicate()[0] for process in waiting] == list(calls.values())
