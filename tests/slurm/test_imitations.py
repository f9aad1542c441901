"""The calls of clients that are not installed, as their source makes them, and what each then reads."""

import getpass
import re

import pytest

from tests.harness import until

pytestmark = pytest.mark.slow
ME = getpass.getuser()
FOREVER = "exec sleep 1000"


def script(slurm, *lines):
    (slurm.work / "job.sh").write_text("\n".join(lines) + "\n")
    return "job.sh"


def test_toil(slurm):
    partitions = [line.split(" ") for line in slurm.sinfo("-a", "-o", "%P %G %l %p %c %m").stdout.splitlines()[1:]]
    assert [fields[:5] for fields in partitions] == [
        ["normal*", "gpu:a100:2", "infinite", "30", "4"],
        ["short", "gpu:a100:2", "1:00:00", "10", "4"],
    ]
    options = [
        "--gres=gpu:1",
        "-J",
        "toil_job_1_x",
        "--signal=B:INT@30",
        "--export=ALL,OMP_NUM_THREADS=1",
        "--mem=2048",
    ]
    options += ["--cpus-per-task=1", "--time=0:3600", "--partition=short", "-o", "%j.out", "-e", "%j.err"]
    commands = "exec true", "exec sh -c 'exit 3'", FOREVER
    good, bad, long = (int(slurm.sbatch(*options, f"--wrap={each}").stdout.split()[-1]) for each in commands)
    until(lambda: re.fullmatch(rf"{long} R \d+:\d\d\n", slurm.squeue("-h", "--format", "%i %t %M").stdout))
    slurm.cluster.await_state(long, "RUN")
    slurm.scancel(long)
    slurm.cluster.ended(long)
    ask = "-n", "-j", f"{good},{bad},{long}", "--format", "JobIDRaw,State,ExitCode", "-P", "-S", "1970-01-01"
    assert [line for line in slurm.sacct(*ask).stdout.splitlines() if "." not in line] == [
        *(f"{good}|COMPLETED|0:0", f"{bad}|FAILED|3:0", f"{long}|CANCELLED|0:0")
    ]
    shown = slurm.scontrol("show", "job").stdout.strip().split("\n\n")
    records = [dict(word.split("=", 1) for word in record.split() if "=" in word) for record in shown]
    assert [(it["JobState"], it["ExitCode"]) for it in records if int(it["JobId"]) == bad] == [("FAILED", "3:0")]


def test_ert(slurm):
    gate = slurm.cluster.gate()
    options = [
        "--job-name=real0",
        f"--chdir={slurm.work}",
        "--parsable",
        "--output=real0.stdout",
        "--error=real0.stderr",
    ]
    options += ["--ntasks=2", "--mem=100M", "--nodelist=n2", "--exclude=n1", "--time=0:10:00", "--account=field"]
    job = slurm.sbatch(
        *options, script(slurm, "#!/usr/bin/env bash", gate.wait, "echo oops >&2; exit 3")
    ).stdout.strip()
    until(lambda: slurm.squeue("-h", "--format=%i %T", f"--user={ME}").stdout == f"{job} RUNNING\n")
    gate.open()
    until(lambda: not slurm.squeue("-h", "--format=%i %T").stdout)
    shown = dict(word.split("=", 1) for word in slurm.scontrol("show", "job", job).stdout.split() if "=" in word)
    assert (shown["JobState"], shown["ExitCode"]) == ("FAILED", "3:0")
    assert slurm.sacct("-X", "-n", "-o", "State,ExitCode", "-P", "-j", job).stdout == "FAILED|3:0\n"
    assert slurm.cluster.lines("real0.stderr") == ["oops"]


def test_cromwell(slurm):
    options = "-J", "cromwell_1_task", "-D", slurm.work, "-o", "stdout", "-e", "stderr", "-t", 600, "-p", "normal"
    command = f"/usr/bin/env bash {script(slurm, 'echo hello', FOREVER)}"
    said = slurm.sbatch(*options, "-n", 2, "--mem-per-cpu=100", "--wrap", command).stdout
    job = re.match(r"Submitted batch job (\d+).*", said)[1]
    assert slurm.cluster.await_lines("stdout") == ["hello"]
    assert job in slurm.squeue("-j", job).stdout
    slurm.scancel(job)
    slurm.await_state(job, "CANCELLED")


def test_nextflow(slurm):
    header = [
        "#!/bin/bash",
        "#SBATCH -J nf-step_(1)",
        f'#SBATCH -o "{slurm.work}/.command.log"',
        "#SBATCH --no-requeue",
    ]
    header += ["#SBATCH --signal B:USR2@30", "#SBATCH -c 2", "#SBATCH -t 01:00:00", "#SBATCH --mem 100M"]
    said = [slurm.sbatch(script(slurm, *header, command)) for command in ("true", "exit 3", FOREVER)]
    assert [each.stderr for each in said] == [""] * 3
    jobs = [re.search(r"Submitted batch job (\d+)", each.stdout)[1] for each in said]

    def states():
        listed = slurm.squeue("--noheader", "-o", "%i %t", "-t", "all", "-p", "normal", "-u", ME).stdout
        return [dict(map(str.split, listed.splitlines()))[job] for job in jobs]

    until(lambda: states() == ["CD", "F", "R"])
    slurm.scancel(*jobs)
    until(lambda: states() == ["CD", "F", "CA"])


def test_clustermq(slurm):
    lines = ["#!/bin/sh", "#SBATCH --job-name=cmq7", "#SBATCH --output=/dev/null", "#SBATCH --error=/dev/null"]
    lines += ["#SBATCH --mem-per-cpu=100", "#SBATCH --array=1-2", "#SBATCH --cpus-per-task=1", "echo >> up", FOREVER]
    job = slurm.sbatch(input="\n".join(lines)).stdout.split()[-1]
    slurm.cluster.await_lines("up", 2)
    slurm.scancel("--name", "cmq7")
    slurm.await_state(job, "CANCELLED")


def test_batchtools(slurm):
    header = ["#!/bin/bash", "#SBATCH --job-name=job1", "#SBATCH --output=log_%a", "#SBATCH --error=log_%a"]
    header += ["#SBATCH --time=10", "#SBATCH --ntasks=1", "#SBATCH --cpus-per-task=4", "#SBATCH --mem-per-cpu=10"]
    said = slurm.sbatch(script(slurm, *header, "#SBATCH --array=1-4", "echo $SLURM_ARRAY_TASK_ID", FOREVER))
    job = (said.stderr + said.stdout).strip().split(" ")[3]

    def listed(states):
        return slurm.squeue(f"--user={ME}", f"--states={states}", "--noheader", "--format=%i", "-r").stdout.split()

    assert [slurm.cluster.await_lines(f"log_{index}") for index in (1, 2)] == [["1"], ["2"]]
    assert (listed("R,S,CG"), listed("PD")) == ([f"{job}_1", f"{job}_2"], [f"{job}_3", f"{job}_4"])
    slurm.scancel(f"{job}_3")
    assert listed("PD") == [f"{job}_4"]


def test_dvsim(slurm):
    options = "-p", "normal", "--mem=100M", "--mincpus=4", "--time=240", "--cpus-per-task=2", "--job-name=a.b"
    said = slurm.srun(*options, "--input=none", "bash", "-c", "cat; echo $XCE_CPUS; exit 3", status=3)
    assert said.stdout == "4\n"
