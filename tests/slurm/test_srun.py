import signal

import pytest

from tests.commands.tools import Keyboard
from tests.compat.tools import path_of
from tests.harness import until

WHERE = "echo $SLURM_STEP_ID $SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID.$SLURM_LOCALID"


def test_a_step_follows_its_job(slurm):
    command = f"srun sh -c '{WHERE}' | sort; srun -m cyclic -l sh -c '{WHERE}' | sort; srun -n1 -w n2 printenv XCE_HOST"
    assert slurm.output_of(command, "-N2", "--ntasks-per-node=2") == [
        *("0 0/4 0.0", "0 1/4 0.1", "0 2/4 1.0", "0 3/4 1.1"),
        *("0: 1 0/4 0.0", "1: 1 1/4 1.0", "2: 1 2/4 0.1", "3: 1 3/4 1.1"),
        "n2",
    ]


@pytest.mark.slow
def test_it_needs_only_the_jobs_id(slurm):
    strip = "for name in $(env | grep ^SLURM_ | grep -v ^SLURM_JOB_ID= | cut -d= -f1); do unset $name; done"
    command = f"{strip}; echo in | srun -n1 --cpu-bind=q -c2 --nodes=1 sh -c 'cat; exit 3'"
    assert slurm.output_of(command, "-c2", "-w", "n1", status=3) == [
        "in",
        "srun: error: n1: task 0: Exited with exit code 3",
    ]


@pytest.mark.slow
def test_steps_share_out_the_jobs_cpus_and_gpus_and_wait_their_turn(slurm):
    gate = slurm.cluster.gate()
    work = f"echo $XCE_HOST $CUDA_VISIBLE_DEVICES >> started; {gate.wait}"
    command = f"for i in 1 2 3 4 5; do srun -n1 --gres=gpu:1 sh -c '{work}' & done; wait"
    job = slurm.submit(command, "-N2", "-n4", "--gpus-per-task=1", "-o", "out")
    assert "step creation temporarily disabled" in slurm.cluster.await_lines("out")[0]
    assert sorted(slurm.cluster.await_lines("started", 4)) == ["n1 0", "n1 1", "n2 0", "n2 1"]
    gate.open()
    assert slurm.cluster.ended(job)["state"] == "DONE"
    assert len(slurm.cluster.lines("started")) == 5
    assert not list(slurm.cluster.home.glob("workers/*/scripts/*.scratch"))


@pytest.mark.slow
def test_a_step_that_the_job_cannot_hold_is_refused(slurm):
    said = slurm.output_of("srun -n3 true; srun -N2 true; srun -G1 true; srun -O -n3 echo x", "-n2", "-N1")
    assert [line.rpartition(": ")[2] for line in said] == [
        "More processors requested than permitted",
        "Only allocated 1 nodes asked for 2",
        "The job does not have that many GPUs.",
        "Invalid generic resource (gres) specification",
        *"xxx",
    ]


def test_outside_a_job_it_gets_one(slurm):
    command = 'read word; echo "$word $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES"; echo oops >&2; exit $SLURM_PROCID'
    options = "-N2", "-n3", "--gpus-per-task=1", "-e", "%t.err"
    said = slurm.srun(*options, "sh", "-c", command, input="hello\n", status=2)
    words, (job,), gpus = map(set, zip(*map(str.split, said.stdout.splitlines()), strict=True))
    assert (words, gpus) == ({"hello"}, {"0", "1"})
    assert [slurm.cluster.lines(f"{rank}.err") for rank in range(3)] == [["oops"]] * 3
    assert slurm.account(job, "JobName,State,ExitCode,NCPUS", "-X") == ["sh|FAILED|2:0|3"]


@pytest.mark.slow
def test_one_that_gives_up_or_is_stopped_leaves_no_job(slurm):
    said = slurm.srun("--immediate=1", "--hold", "true", status=1)
    assert said.stderr.endswith("srun: error: Unable to allocate resources: Requested nodes are busy\n")
    waiting = slurm.cluster.popen("--hold", "true", program=path_of("srun"))
    assert "queued and waiting for resources" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGTERM)
    assert waiting.wait()
    assert slurm.queue("%i") == []


@pytest.mark.slow
def test_a_terminal_in_a_new_job_and_in_a_running_one(slurm):
    job = slurm.submit("sleep 1000", "-w", "n2")
    slurm.await_state(job, "RUNNING")
    for options in (["-w", "n1"], ["--jobid", job, "--overlap"]):
        keyboard = Keyboard(slurm.cluster, *options, "--pty", "sh", program=path_of("srun"))
        until(lambda keyboard=keyboard: keyboard.is_raw, "the terminal")
        keyboard.type("echo $(stty size) $SLURMD_NODENAME $SLURM_JOB_ID >> seen; exit 5\n")
        assert keyboard.process.wait() == 5
    assert slurm.cluster.lines("seen") == [f"30 100 n1 {job + 1}", f"30 100 n2 {job}"]


def test_salloc_runs_its_command_here_and_its_steps_there(slurm):
    command = (
        "echo ${XCE_HOST-here} $SLURM_NNODES; srun printenv XCE_HOST | sort; srun -n1 printenv SLURM_STEP_ID; exit 4"
    )
    said = slurm.salloc("-N2", "sh", "-c", command, status=4)
    assert said.stdout.splitlines() == ["here 2", "n1", "n2", "1"]
    job = said.stderr.split()[-1]
    assert said.stderr.endswith(f"salloc: Granted job allocation {job}\nsalloc: Relinquishing job allocation {job}\n")
    assert not slurm.cluster.charged()


@pytest.mark.slow
def test_salloc_inside_a_job_leaves_that_job_behind(slurm):
    assert slurm.output_of("salloc -Q -w n2 srun printenv XCE_HOST SLURM_NTASKS", "-w", "n1", "-n2") == ["n2", "1"]


@pytest.mark.slow
def test_an_allocation_without_a_shell_lasts_until_it_is_cancelled(slurm):
    job = slurm.salloc("--no-shell", "-w", "n2").stderr.split()[-1]
    assert slurm.srun("--jobid", job, "printenv", "XCE_HOST").stdout == "n2\n"
    slurm.scancel(job)
    slurm.await_state(job, "CANCELLED")
    assert "Expired or invalid job" in slurm.srun("--jobid", job, "true", status=1).stderr


@pytest.mark.slow
def test_a_step_is_ended_by_its_own_limit_or_by_a_bad_exit(slurm):
    command = "srun -t 0:1 sleep 1000; echo $?; srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1000'; echo $?"
    said = slurm.output_of(command, "-n2")
    assert [line for line in said if line.isdecimal()] == ["143", "137"]
    assert "DUE TO TIME LIMIT" in said[0]


def test_a_step_says_that_it_gets_no_resource_of_its_own(slurm):
    assert "--gres is ignored" in slurm.salloc("srun", "--gres=scratch:1", "true").stderr
