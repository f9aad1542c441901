"""Listing and controlling jobs on a real cluster."""

import getpass
import json
import re

import pytest

from tests.compat.tools import turn_on
from tests.harness import kill, until
from tests.lsf.tools import Lsf

USER = getpass.getuser()


def test_bjobs_has_lsfs_columns_and_says_what_it_cannot_find(lsf, gate):
    empty = lsf.bjobs()
    assert (empty.stdout, empty.stderr) == ("", "No unfinished job found\n")
    wide = lsf.submit("-J", "a-rather-long-name", "-n", "4", gate.wait)
    array = lsf.submit("-H", "-J", "arr[1-3:2]", "-q", "other", "true")
    lsf.await_stat(wide, "RUN")
    header, *lines = lsf.bjobs().stdout.splitlines()
    assert header == "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME"
    assert re.fullmatch(
        rf"{wide:<7} {USER[:7]:<7} RUN   normal     .{{11}} 2\*h.        \*long-name \w{{3}} .\d \d\d:\d\d", lines[0]
    )
    assert re.fullmatch(r" {45}2\*h.", lines[1])
    assert [line.split()[2:3] + line.split()[5:6] for line in lines[2:]] == [["PSUSP", "arr[1]"], ["PSUSP", "arr[3]"]]
    assert re.fullmatch(r"2\*h.:2\*h. a-rather-long-name", " ".join(lsf.bjobs("-wr", "-noheader").stdout.split()[5:7]))
    assert lsf.bjobs("-A").stdout.splitlines()[1].split() == [str(array), "arr[1-3:", USER[:8], "2", *"000000", "2"]
    assert lsf.fields("jobindex", "-J", "a*[3]", "-q", "other", "-u", "all") == ["3"]

    partly = lsf.bjobs("-o", "id:-4 stat: exit_code", f"{array}[3]", 99999, status=255)
    assert partly.stdout == f"JOBI STAT  EXIT_CODE\n{array:>4} PSUSP -\n"
    assert partly.stderr == "Job <99999> is not found\n"
    assert json.loads(lsf.bjobs("-json", "-o", "jobid Exit_Code", wide, 99999).stdout) == {
        "COMMAND": "bjobs",
        "JOBS": 2,
        "RECORDS": [{"JOBID": str(wide), "EXIT_CODE": ""}, {"JOBID": "99999", "ERROR": "Job <99999> is not found"}],
    }


def test_a_job_is_stopped_resumed_and_killed_in_either_state(lsf, gate):
    running, waiting = lsf.submit(f"echo up; {gate.wait}"), lsf.submit("-b", "2099:1:1:0:0", "true")
    until(lambda: "up" in lsf.bpeek(running, status=None).stdout)
    assert "Not yet started" in lsf.bpeek(status=255).stderr
    assert lsf.bstop(running, waiting).stdout == f"Job <{running}> is being stopped\nJob <{waiting}> is being stopped\n"
    assert lsf.fields("stat") == ["USUSP", "PSUSP"]
    lsf.bresume(0)
    assert lsf.fields("stat") == ["RUN", "PEND"]
    result = lsf.bkill(running, 99999, waiting, status=255)
    assert result.stdout == f"Job <{running}> is being terminated\nJob <{waiting}> is being terminated\n"
    assert result.stderr == "Job <99999>: No matching job found\n"
    lsf.cluster.ended(running)
    assert lsf.fields("stat exit_code exit_reason:10", running, waiting) == ["EXIT|130|TERM_OWNER", "EXIT|-|TERM_OWNER"]
    assert lsf.bkill(running, status=255).stderr == f"Job <{running}>: Job has already finished\n"


def test_a_native_job_is_seen_and_controlled_here_and_the_other_way_round(lsf, gate):
    native = lsf.cluster.submit(gate.wait, "--name", "native", "--array", "0-1", "--hold")
    ours = lsf.submit("-H", "-J", "ours", "-P", "chip", gate.wait)
    assert lsf.fields("job_name stat") == ["native[0]|PSUSP", "native[1]|PSUSP", "ours|PSUSP"]
    lsf.bkill(f"{native}[0]")
    lsf.bresume("-J", "native")
    lsf.cluster.xce("release", ours)
    lsf.cluster.await_state(ours, "RUN")
    lsf.cluster.xce("suspend", "--name", "ours")
    assert lsf.fields("stat proj_name") == ["RUN|default", "USUSP|chip"]
    assert [row["reason"] for row in lsf.cluster.json("jobs", native)] == ["cancelled", None]


@pytest.mark.slow
def test_signals_requeueing_and_ending_as_done(lsf, gate):
    job = lsf.submit(f"trap 'echo usr1 >> log' USR1; echo start >> log; {gate.wait}")
    lsf.cluster.await_lines("log", 1)
    assert lsf.bkill("-s", "USR1", job).stdout == f"Job <{job}> is being signaled\n"
    lsf.cluster.await_lines("log", 2)
    lsf.brequeue(job)
    assert lsf.cluster.await_lines("log", 3) == ["start", "usr1", "start"]
    lsf.bkill("-d", job)
    lsf.await_stat(job, "DONE")
    lsf.brequeue(job, status=255)
    lsf.brequeue("-d", job)
    lsf.cluster.await_lines("log", 4)
    lsf.bkill("-s", "9", job)
    assert lsf.cluster.ended(job)["state"] == "EXIT"


@pytest.mark.slow
def test_without_zero_a_selection_takes_only_the_newest_job(lsf):
    jobs = [lsf.submit("-H", "-q", queue, "-g", "/g", "true") for queue in ("other", "other", "other", "normal")]
    assert lsf.bkill("-q", "other").stdout == f"Job <{jobs[2]}> is being terminated\n"
    lsf.bkill("-q", "other", "-g", "/g", 0)
    assert lsf.fields("jobid") == [str(jobs[3])]
    assert "must be specified" in lsf.bkill(status=255).stderr
    assert lsf.bkill("x", status=255).stderr == "x: Illegal job ID.\n"


@pytest.mark.slow
def test_bmod_changes_only_what_it_is_given(lsf, gate):
    job = lsf.submit("-H", "-W", "5", "-c", "2", "-R", "rusage[mem=10:lic=1] select[bigmem]", "-M", "20", gate.wait)

    def changed(*options):
        assert lsf.bmod(*options, job).stdout == f"Parameters of job <{job}> are being changed\n"
        return lsf.fields("job_name nreq_slot runtimelimit memlimit effective_resreq", job)[0]

    assert changed("-J", "new", "-n", "2", "-Wn") == "new|2|-|20 M|select[bigmem] rusage[mem=10:lic=1]"
    assert changed("-M", "30") == "new|2|-|30 M|select[bigmem] rusage[mem=10:lic=1]"
    assert changed("-R", "rusage[spare=1]", "-nn") == "new|1|-|30 M|rusage[mem=30:spare=1]"
    assert changed("-Mn", "-Rn") == "new|1|-|-|-"
    assert lsf.bswitch("other", job).stdout == f"Job <{job}> is switched to queue <other>\n"
    assert lsf.bmod("-q", "nowhere", job, status=255).stderr == "nowhere: No such queue. Job not modified.\n"
    lsf.bresume(job)
    lsf.await_stat(job, "RUN")
    assert changed("-W", "1:00") == "new|1|60.0|-|-"
    assert "Job has already started" in lsf.bmod("-n", "2", job, status=255).stderr
    lsf.bmod("-J", "%2", array := lsf.submit("-H", "-J", "a[1-5]%1", "true"))
    assert lsf.bjobs("-A", "-w", "-noheader", array).stdout.split()[1] == "a[1-5]%2"


def test_bmod_says_that_nothing_was_modified_only_if_that_is_so(lsf):
    job = lsf.submit("-H", "-J", "old", "true")
    assert lsf.bmod("-J", "new", job, 99999, status=255).stderr.endswith("Job not modified.\n")
    assert lsf.fields("job_name", job) == ["old"]


@pytest.mark.slow
def test_btop_and_bbot_change_the_order_of_starts(lsf, gate):
    lsf.await_stat(lsf.submit("-n", "4", gate.wait), "RUN")
    a, _, c = jobs = [lsf.submit("-n", "4", f"echo {name} >> order") for name in "abc"]
    assert lsf.btop(c).stdout == f"Job <{c}> has been moved to position 1 from top.\n"
    lsf.bbot(a)
    gate.open()
    lsf.cluster.xce("wait", *jobs)
    assert lsf.cluster.lines("order") == ["c", "b", "a"]


@pytest.mark.slow
def test_the_long_forms_and_the_history(lsf):
    good, bad = lsf.submit("-J", "hist", "true"), lsf.submit("-J", "hist", "-P", "chip", "exit 3")
    lsf.bwait("-w", "ended(hist)")
    heading = (
        f"Job <{bad}>, Job Name <hist>, User <{USER}>, Project <chip>, Status <EXIT>, Queue <normal>, Command <exit 3>"
    )
    for command in (lsf.bjobs, lsf.bhist):
        first, second = command("-l", good, bad).stdout.split("-" * 78)
        assert re.search(r"(?m)^\w{3} \w{3} .\d [\d:]{8}: Done successfully\.", first)
        assert heading in second
        assert ": Exited with exit code 3." in second
    title, header, *lines = lsf.bhist("-a", "-J", "hist").stdout.splitlines()
    assert title == "Summary of time in seconds spent in various states:"
    assert " ".join(header.split()) == "JOBID USER JOB_NAME PEND PSUSP RUN USUSP SSUSP UNKWN TOTAL"
    assert [(line.split()[0], len(line.split())) for line in lines] == [(str(good), 10), (str(bad), 10)]
    account = lsf.bacct("-l", "-J", "hist").stdout
    assert re.findall("Completed <(.*)>", account) == ["done", "exit"]
    assert re.search(r"done jobs: +1 +Total number of exited jobs: +1", account)
    everything = " ".join(re.search("There are: (.*)\\.", lsf.bjobs("-o", "what", status=255).stderr)[1].split())
    assert (
        len(lsf.fields(everything, good, bad)) == len(lsf.bjobs("-W", "-noheader", good, bad).stdout.splitlines()) == 2
    )


@pytest.mark.slow
def test_queues_and_hosts(lsf, gate):
    def table(result):
        header, *lines = (line.split() for line in result.stdout.splitlines())
        return {cells[0]: dict(zip(header, cells, strict=True)) for cells in lines}

    lsf.await_stat(lsf.submit("-n", "2", "-m", "h1", "-R", "rusage[lic=1]", gate.wait), "RUN")
    lsf.submit("-H", "-n", "3", "true")
    normal = table(lsf.bqueues())["normal"]
    assert [normal[key] for key in ("PRIO", "STATUS", "NJOBS", "PEND", "RUN")] == ["30", "Open:Active", "5", "3", "2"]
    assert " RUNLIMIT\n 10.0 min\n" in lsf.bqueues("-l", "short").stdout
    assert [(host["STATUS"], host["RUN"]) for host in table(lsf.bhosts()).values()] == [("closed", "2"), ("ok", "0")]
    assert table(lsf.bhosts("-s", "lic"))["lic"] == {
        "RESOURCE": "lic",
        "TOTAL": "1.0",
        "RESERVED": "1.0",
        "LOCATION": "ALL",
    }
    assert [table(lsf.lshosts("-w"))["h2"][key] for key in ("ncpus", "RESOURCES")] == ["2", "(bigmem)"]
    assert table(lsf.lsload("h1"))["h1"]["status"] == "ok"
    assert json.loads(lsf.bhosts("-o", "host_name max", "-json", "h2").stdout)["RECORDS"] == [
        {"HOST_NAME": "h2", "MAX": "2"}
    ]
    assert table(lsf.lsclusters())["xce"]["HOSTS"] == "2"
    assert lsf.bparams().stdout == "Default Queues:  normal\n"
    assert lsf.bqueues("nowhere", status=255).stderr == "nowhere: No such queue\n"


@pytest.mark.slow
def test_a_job_from_sbatch_is_seen_and_controlled_here_and_the_other_way_round(lsf, gate):
    theirs = int(lsf.sbatch("--parsable", "-J", "theirs", "--wrap", f"env > theirs.env; {gate.wait}").stdout)
    ours = lsf.submit("-J", "ours", f"env > ours.env; {gate.wait}")
    for name in ("theirs", "ours"):
        lsf.cluster.await_lines(f"{name}.env")
    assert not re.search("(?m)^LSB_", lsf.read("theirs.env"))
    assert not re.search("(?m)^SLURM_", lsf.read("ours.env"))
    assert lsf.fields("job_name stat") == ["theirs|RUN", "ours|RUN"]
    assert lsf.squeue("-h", "-j", ours, "-o", "%j %T").stdout == "ours RUNNING\n"
    lsf.bkill(theirs)
    lsf.scancel(ours)
    assert [lsf.cluster.ended(job)["reason"] for job in (theirs, ours)] == ["cancelled"] * 2


@pytest.mark.slow
def test_a_job_whose_host_is_out_of_contact_stays_run_and_is_rerun_only_if_it_asked(cluster):
    cluster.start_controller(*cluster.init("heartbeat_interval: 500ms\n"))
    cluster.start("scheduler")
    worker, lsf = cluster.start_worker(), Lsf(cluster)
    turn_on(cluster)
    jobs = [lsf.submit(*options, cluster.latch().wait) for options in ((), ("-r",))]
    for job in jobs:
        cluster.await_state(job, "RUN")
    kill(worker.pid)
    cluster.await_state(jobs[0], "UNKNOWN")
    assert lsf.fields("stat") == ["RUN", "RUN"]
    assert lsf.bhosts("-noheader").stdout.split()[:2] == ["w1", "unavail"]
    cluster.xce("host", "forget", "w1")
    assert lsf.fields("stat", *jobs) == ["EXIT", "PEND"]


def test_an_empty_id_does_not_choose_some_other_job(lsf):
    job = lsf.submit("-H", "true")
    assert "Illegal job ID" in lsf.bkill("-q", "normal", "", status=255).stderr
    assert lsf.bjobs("", status=255).stdout == ""
    assert lsf.fields("stat", job) == ["PSUSP"]


def test_history_is_chosen_by_period(lsf):
    ran, killed = lsf.submit("-K", "-J", "dated", "true"), lsf.submit("-H", "-J", "dated", "true")
    lsf.bkill(killed)

    def listed(*options):
        return [int(line.split()[0]) for line in lsf.bhist("-J", "dated", *options).stdout.splitlines()[2:]]

    assert listed("-C", ".-1,") == [ran, killed]
    assert listed("-a", "-D", ".-1,") == [ran]
    assert re.search(r"done jobs: +1 .* exited jobs: +1\n", lsf.bacct("-J", "dated", "-S", "2020/1/1,").stdout)
    assert "No matching job found" in lsf.bacct("-J", "dated", "-C", ",.-1", status=255).stderr


def test_a_change_of_slots_says_what_it_does_not_keep(lsf):
    job = lsf.submit("-H", "-n", "3", "-R", "span[ptile=2]", "true")
    assert "does not keep span[ptile]" in lsf.bmod("-n", "4", job).stderr
    assert lsf.bmod("-n", "4", "-R", "span[ptile=2]", job).stderr == ""
