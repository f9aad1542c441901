import getpass

import pytest

from tests.harness import kill
from tests.slurm.conftest import Slurm
from xce.compat.slurm import accounting, info, queue

HEADER = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)"


def test_squeue_shows_every_job_however_it_was_submitted(slurm):
    array = slurm.submit("true", "-H", "-a", "1-3,7%2", "-J", "a long name")
    native = slurm.cluster.submit("true", "--begin", "+1h", "--queue", "short")
    user = f"{getpass.getuser():>8.8}"
    assert slurm.squeue().stdout.splitlines() == [
        HEADER,
        f"{f'{array}_[1-3,7%2]':>18}    normal a long n {user} PD       0:00      1 (JobHeldUser)",
        f"{native:>18}     short       sh {user} PD       0:00      1 (BeginTime)",
    ]
    slurm.scancel(f"{array}_[2-3]")
    assert slurm.queue("%i", "-r", "--me", "-n", "a long name") == [f"{array}_1", f"{array}_7"]
    slurm.scancel("--partition=short", "--state=PENDING")
    assert slurm.cluster.job(native)["reason"] == "cancelled"
    assert slurm.queue("%i", "-j", native) == []
    assert slurm.squeue("-j", 999999, status=1).stderr == "slurm_load_jobs error: Invalid job id specified\n"


def test_scancel_never_takes_a_blank_for_everything(slurm):
    job = slurm.submit("true", "-H", "-J", "a")
    for words in (["--me", ""], ["--me", "--name="], ["--me", "-t", "all"]):
        slurm.scancel(*words, status=1)
    slurm.scancel("--name=a,b")
    assert slurm.queue("%i") == [str(job)]


def test_a_list_of_no_hosts_does_not_stand_for_all(slurm):
    job = slurm.submit("true", "-H")
    (slurm.work / "bad").write_text("# none today\n")
    for command, *words in (
        ("scancel", "--me", "-w", "./bad"),
        ("squeue", "-w", "./bad"),
        ("sacct", "-N", "./bad"),
        ("sinfo", "-n", "./bad"),
        ("scontrol", "update", "NodeName=./bad", "State=DRAIN"),
        ("scontrol", "update", "NodeName=", "State=DRAIN"),
    ):
        assert "names no host" in getattr(slurm, command)(*words, status=1).stderr
    assert slurm.queue("%i") == [str(job)]


@pytest.mark.slow
def test_every_field_has_a_value_for_every_kind_of_job(slurm):
    held = slurm.submit("true", "-H", "-a", "1-3", "-n5", "--mem-per-cpu=1", "--deadline=now+1day", "-L", "vcs")
    others = [
        slurm.submit("true", "-d", f"aftercorr:{held},singleton", "-a", "1-3", "--nice", "-p", "short,normal"),
        slurm.submit("true", "-b", "tomorrow", "-t", "5", "--gpus=a100:1", "--mem=0"),
        running := slurm.submit("sleep 1000", "-t", "50", "-N2", "-n3", "--exclusive"),
    ]
    slurm.cluster.await_state(running, "RUN")
    slurm.scancel(f"{held}_1")
    slurm.scontrol("hold", held)
    slurm.scontrol("top", others[1])
    slurm.scontrol("update", f"job={others[0]}", "Dependency=", "StartTime=noon", "ArrayTaskThrottle=1", "Nice=7")
    jobs = ",".join(map(str, [held, *others]))
    names = [name for name in queue.FIELDS if len(name) > 1]
    lines = slurm.squeue("-t", "all", "-j", jobs, "-O", ",".join(f"{name}:|" for name in names)).stdout.splitlines()
    rows = [dict(zip(names, line.split("|")[:-1], strict=True)) for line in lines[1:]]
    assert sorted((row["JobArrayID"], row["Reason"], row["NumCPUs"], row["Nice"]) for row in rows) == sorted(
        [
            (f"{held}_1", "None", "5", "0"),
            (f"{held}_[2-3]", "JobHeldUser", "5", "0"),
            (f"{others[0]}_[1-3%1]", "BeginTime", "1", "7"),
            (str(others[1]), "BeginTime", "1", "0"),
            (str(running), "None", "8", "0"),
        ]
    )
    assert [line.count("|") for line in slurm.account(jobs, "ALL")] == [len(accounting.fields()) - 1] * 6
    assert slurm.scontrol("-o", "show", "job", jobs).stdout.count("\n") == 5
    assert slurm.sinfo("-h", "-O", ",".join(name for name in info.FIELDS if len(name) > 1)).stdout.count("\n") == 3


def test_each_end_has_its_state_and_reason(slurm):
    ends = {
        slurm.submit("true"): ("CD None", "COMPLETED|0:0", "COMPLETED|0:0"),
        slurm.submit("exit 3"): ("F NonZeroExitCode", "FAILED|3:0", "FAILED|3:0"),
        slurm.submit("kill -9 $$"): ("F NonZeroExitCode", "FAILED|0:9", "CANCELLED|0:9"),
        slurm.submit("true", "-D", "/no/such"): ("F JobLaunchFailure", "FAILED|1:0", "FAILED|1:0"),
        slurm.submit("sleep 1000", "-t", "0:1"): ("TO TimeLimit", "TIMEOUT|0:0", "CANCELLED|0:15"),
    }
    slurm.cluster.xce("wait", *ends, status=1)
    jobs = ",".join(map(str, ends))
    assert slurm.queue("%t %r", "-t", "all", "-S", "i", "-j", jobs) == [end[0] for end in ends.values()]
    assert slurm.account(jobs, "state,exitcode") == [line for end in ends.values() for line in end[1:]]
    assert slurm.account(jobs, "JobID", "-X", "-s", "TO,CD", "-S", "now-1hour") == [str(min(ends)), str(max(ends))]
    assert slurm.account(jobs, "JobID", "-E", "now-1hour") == []


@pytest.mark.slow
def test_scancel_signals_the_tasks_the_script_or_both(slurm):
    loop = "while :; do sleep 1000 >/dev/null 2>&1 & wait; done"
    traps = "trap 'echo {0} 1 >> got' USR1; trap 'echo {0} 2 >> got' USR2; echo {0} ready >> got"
    job = slurm.submit(f'{traps.format("script")}; srun sh -c "{traps.format("task")}; {loop}" & {loop}')
    slurm.cluster.await_lines("got", 2)
    slurm.scancel(job, "--signal", "USR1")
    assert slurm.cluster.await_lines("got", 3)[2:] == ["task 1"]
    slurm.scancel("-b", "-s", "SIGUSR2", job)
    assert slurm.cluster.await_lines("got", 4)[3:] == ["script 2"]
    slurm.scancel("-f", "-s10", job)
    assert sorted(slurm.cluster.await_lines("got", 6)[4:]) == ["script 1", "task 1"]
    slurm.scancel("-s", "KILL", job)
    slurm.await_state(job, "CANCELLED")
    assert slurm.scancel(job, 999999).stderr == ""
    assert f"Kill job error on job id {job}" in slurm.scancel("-s", "USR1", job, status=1).stderr


@pytest.mark.slow
def test_a_job_requeues_itself(slurm):
    command = 'echo "$SLURM_JOB_ID ${SLURM_RESTART_COUNT-first}"; [ "$SLURM_RESTART_COUNT" ] && exit'
    said = slurm.output_of(f"{command}; trap : TERM; scontrol requeue $SLURM_JOB_ID; echo $?; exit 1", "-a", "5")
    number = said[0].split()[0]
    assert said == [f"{number} first", "0", f"{number} 1"]


@pytest.mark.slow
def test_scontrol_changes_and_shows_a_job(slurm):
    job = slurm.submit("sleep 1000", "-H", "-t", "10")
    slurm.scontrol("update", f"jobid={job}", "TimeLimit+=5", "Comment=two words", "JobName=new", "Features=fast")
    slurm.scontrol("release", "Name=new")
    slurm.cluster.await_state(job, "RUN")
    slurm.scontrol("suspend", job)
    shown = slurm.scontrol("show", f"job={job}").stdout
    assert shown.startswith(f"JobId={job} JobName=new\n   UserId=")
    for part in ("JobState=SUSPENDED", "TimeLimit=00:15:00", " NodeList=n2\n", "Comment=two words\n"):
        assert part in shown
    refused = slurm.scontrol("update", "job", job, "Partition=short", status=1)
    assert refused.stderr == f"Job is no longer pending execution for job {job}\n"
    unknown = slurm.scontrol("update", f"job={job}", "Colour=red", status=1)
    assert unknown.stderr.endswith("\nUpdate of this parameter is not supported: Colour=red\nRequest aborted\n")


def test_sinfo_and_the_records_of_nodes_and_partitions(slurm):
    slurm.scontrol("update", "NodeName=n1", "State=DRAIN", "Reason=new fan")
    try:
        assert slurm.sinfo().stdout.splitlines() == [
            "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
            "normal*      up   infinite      1  drain n1",
            "normal*      up   infinite      1   idle n2",
            "short        up    1:00:00      1   idle n2",
        ]
        assert slurm.sinfo("-h", "-o", "%N %C %G").stdout == "n[1-2] 0/4/4/8 gpu:a100:2\n"
        assert slurm.sinfo("-hR", "-o", "%N %f %E").stdout == f"n1 amd closed (by {getpass.getuser()}: new fan)\n"
        assert "State=IDLE+DRAIN" in slurm.scontrol("show", "node", "n1").stdout
    finally:
        slurm.scontrol("update", "NodeName=n1", "State=RESUME")
    assert "MaxTime=01:00:00 Nodes=n2 " in slurm.scontrol("-o", "show", "part", "short").stdout


@pytest.mark.slow
def test_accounts_are_the_projects_that_a_user_may_name(personal):
    slurm, me = Slurm(personal), getpass.getuser()
    assert slurm.sshare("-U", "--noheader").stdout == ""
    personal.configure(f"projects: {{open: {{}}, mine: {{users: [{me}]}}, theirs: {{users: [other]}}}}")
    assert slurm.sacctmgr("-n", "-s", "list", "user", me, "format=account%256").stdout.split() in (
        ["open", "mine"],
        ["mine", "open"],
    )
    assert sorted(slurm.sshare("-u", "other", "-nP").stdout.split()) == ["open|other", "theirs|other"]
    assert "Invalid account" in slurm.sbatch("-A", "nope", "--wrap=true", status=1).stderr
    assert "xce config apply" in slurm.sacctmgr("add", "account", "new", status=1).stderr


@pytest.mark.slow
def test_a_job_whose_host_is_unreachable_is_still_running(cluster):
    (address,) = cluster.init("heartbeat_interval: 200ms\n")
    cluster.start_controller(address)
    cluster.start("scheduler")
    worker, slurm = cluster.start_worker(), Slurm(cluster)
    job = slurm.submit("sleep 1000")
    cluster.await_state(job, "RUN")
    kill(worker.pid)
    cluster.await_state(job, "UNKNOWN")
    assert slurm.queue("%T") == slurm.account(job, "State", "-X") == ["RUNNING"]
    assert slurm.sinfo("-h", "-o", "%t %E").stdout == "down* Not responding\n"


@pytest.mark.parametrize("words", [("hold", ""), ("requeue", "JobId="), ("update", "JobId=", "TimeLimit=1")])
def test_an_empty_job_id_is_not_a_success(slurm, words):
    assert slurm.scontrol(*words, status=1).stderr.endswith("Invalid job id specified\n")
