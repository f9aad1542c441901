"""The calls of clients that cannot be installed from the package index, and what each reads from the answers."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import until

pytestmark = pytest.mark.slow


def settings_in(text):
    pairs = (line.split("=") for line in text.splitlines() if not line.startswith("#"))
    return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}


def job_in(text):
    return re.search(r"Job <(\d+)> is submitted to .*queue", text)[1]


def test_toil(lsf, gate):
    assert settings_in(lsf.bparams("-a").stdout)["RESOURCE_RESERVE_PER_TASK"] == "N"
    assert settings_in(lsf.lsadmin("showconf", "lim").stdout)["LSF_UNIT_FOR_LIMITS"] == "MB"
    options = "-cwd", ".", "-J", "toil_job_1", "-R", "select[mem>100] rusage[mem=100]", "-M", "100", "-n", "1"
    job = lsf.submit(*options, "-o", "toil.%J.out", "-e", "toil.%J.err", f"{gate.wait}; exit 3")
    lsf.cluster.await_state(job, "RUN")
    (record,) = json.loads(lsf.bjobs("-json", "-o", "jobid stat start_time").stdout)["RECORDS"]
    assert re.fullmatch(rf"{job} RUN \w{{3}} .\d \d\d:\d\d", " ".join(record.values()))
    gate.open()
    lsf.cluster.ended(job)
    (record,) = json.loads(lsf.bjobs("-json", "-o", "user exit_code stat exit_reason pend_reason", job).stdout)[
        "RECORDS"
    ]
    assert (record["STAT"], record["EXIT_CODE"], record["EXIT_REASON"]) == ("EXIT", "3", "")
    assert re.search(r"Command ?<(.*?)>", lsf.bjobs("-l", job).stdout)[1].endswith("exit 3")
    assert "Completed <exit>" in lsf.bacct("-l", job).stdout


def test_ert(lsf, gate):
    script = lsf.write(".lsf_submit_x.sh", '#!/usr/bin/env bash\n[ "$(dirname "$0")" = "$1" ] && exit 3\n', 0o700)
    options = (
        "-o",
        "r.LSF-stdout",
        "-e",
        "r.LSF-stderr",
        "-n",
        "1",
        "-R",
        "rusage[mem=50] select[hname!='h1']",
        "-J",
        "r",
    )
    failing = lsf.submit(*options, script, lsf.cluster.work)
    waiting = lsf.submit("-b", "2099:1:1:0:0", "true")
    lsf.cluster.ended(failing)
    listed = lsf.bjobs("-noheader", "-o", "jobid stat exec_host delimiter='^'", failing, waiting).stdout
    assert listed == f"{failing}^EXIT^h2\n{waiting}^PEND^-\n"
    assert int(lsf.bjobs("-o exit_code", "-noheader", failing).stdout) == 3
    assert re.search(r"Exited with exit code ([0-9]+)", lsf.bhist("-l", "-n2", failing).stdout)[1] == "3"
    assert int(lsf.bhist(waiting).stdout.splitlines()[2].split()[5]) == 0
    killed = lsf.bkill("-s", "SIGTERM", waiting, failing, status=255)
    assert "is being signaled" in killed.stdout
    assert "Job has already finished" in killed.stderr
    assert lsf.fields("stat", waiting) == ["EXIT"]


def test_cromwell(lsf):
    work, script = lsf.cluster.work, lsf.write("script", "echo result; pwd >&2\n")
    (work / "call").mkdir()
    files = "-cwd", work / "call", "-o", work / "stdout", "-e", work / "stderr"
    printed = lsf.bsub(
        "-J", "cromwell_1a2b_hi", *files, "/usr/bin/env", "bash", script, env={"LSB_JOB_REPORT_MAIL": "N"}
    )
    lsf.cluster.ended(job := job_in(printed.stdout))
    lsf.bjobs(job)
    assert (lsf.read("stdout"), lsf.read("stderr")) == ("result\n", f"{work / 'call'}\n")


def test_clustermq(lsf, gate):
    header = "#BSUB-J cmq7000[1-6]\n#BSUB-n 1\n#BSUB-o /dev/null\n#BSUB-M 64\n#BSUB-R rusage[mem=64]\n\n"
    job = lsf.submit(input=f"{header}echo $LSB_JOBINDEX >> started\n{gate.wait}\n")
    lsf.cluster.await_lines("started", 4)
    lsf.bkill("-J", "cmq7000")
    lsf.await_stat(job, *["EXIT"] * 6)


def test_batchtools(lsf, gate):
    def listed(flag):
        words = {"env": {"LSB_BJOBS_CONSISTENT_EXIT_CODE": "Y"}, "stderr": subprocess.STDOUT, "status": None}
        result = lsf.bjobs("-u", lsf.cluster.json("jobs", "--all")[0]["user"], "-w", flag, **words)
        numbers = [found[0] for line in result.stdout.splitlines()[1:] if (found := re.search(r"\d+", line))]
        return numbers if result.returncode == 0 else (result.returncode, result.stdout)

    header = "## a note\n\n#BSUB -J job1a   # Name\n#BSUB -o job.log # Output\n#BSUB -W 1.7 # minutes\n#BSUB -M 500MB\n"
    running = re.search(r"\d+", lsf.bsub(input=header + gate.wait, stderr=subprocess.STDOUT).stdout)[0]
    lsf.await_stat(running, "RUN")
    assert listed("-p") == (255, "No pending job found\n")
    waiting = str(lsf.submit("-w", running, "true"))
    assert (listed("-p"), listed("-r")) == ([waiting], [running])


def test_dvsim(lsf, gate):
    def outcome(index):
        before, _, report = lsf.read(f"run.{index}.out").partition("Sender")
        code = re.search(r"(?m)^Exited with exit code (\d+)\.$|^Successfully completed\.$", report)
        return code and ("\n".join(map(str.strip, before.splitlines()[:-1])), code[1])

    lsf.write("run", f"case $1 in 1) true;; 2) exit 4;; 3) touch up; {gate.wait};; esac\n")
    files, rusage = ("-oo", "run.%I.out", "-eo", "run.%I.out"), "'rusage[vcssim=1,vcssim_dynamic=1:duration=1]'"
    job = lsf.submit(
        "-P", "chip", "-J", "run[1-3]%100", *files, "-c", "60", "-R", rusage, "/bin/bash run $LSB_JOBINDEX"
    )
    until((lsf.cluster.work / "up").exists)
    lsf.bkill("-s", "SIGTERM", f"{job}[3]")
    lsf.cluster.xce("wait", job, status=1)
    assert [outcome(1), outcome(2), outcome(3)[1]] == [("", None), ("", "4"), "143"]


def test_nextflow(lsf, gate):
    conf = settings_in(Path(lsf.cluster.env["LSF_ENVDIR"], "lsf.conf").read_text())
    assert conf == {"LSF_UNIT_FOR_LIMITS": "MB", "LSB_JOB_MEMLIMIT": "Y"}
    lines = (
        "-o .command.log",
        "-n 2",
        '-R "span[hosts=1]"',
        "-W 01:30",
        "-M 200",
        '-R "select[mem>=200] rusage[mem=200]"',
        '-R "select[tmp>=1024] rusage[tmp=1024]"',
        "-J nf-align_(1)",
    )
    result = lsf.bsub(input="#!/bin/bash\n" + "".join(f"#BSUB {line}\n" for line in lines) + gate.wait)
    assert "tmp is ignored" in result.stderr
    lsf.cluster.await_state(job := job_in(result.stdout), "RUN")
    header, line = (line.split() for line in lsf.bjobs("-w", "-q", "normal").stdout.splitlines())
    assert (line[header.index("JOBID")], line[header.index("STAT")]) == (job, "RUN")
    lsf.bkill("-d", job)
    row = lsf.cluster.ended(job)
    assert (row["state"], row["cpus"], row["memory_bytes"], row["time_limit_seconds"]) == ("DONE", 2, 200 << 20, 5400)
