"""Each policy with real daemons and jobs. Every run's recording must verify."""

import getpass
import grp
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.faults.site import Site, is_stopped, seconds_of
from tests.harness import until

URGENT = "queues:\n  urgent: {priority: 90, preempts: [normal]}\n  normal: "


@pytest.fixture(autouse=True)
def verified(cluster):
    yield
    cluster.xce("sim", "replay", "--verify")


def why(cluster, job):
    return cluster.json("why", job)


def kinds(cluster, job):
    return [obstacle["kind"] for obstacle in why(cluster, job)["obstacles"]]


def test_backfill_and_fcfs_and_the_remedy_that_why_gives(personal):
    latch = personal.latch()
    first = personal.submit(latch.wait, "--cpus", 3, "--time", "1h", "--name", "first")
    assert "No host has slots=9" in personal.xce("submit", "--cpus", 9, "--", "true").stderr
    wide, long = personal.submit("true", "--cpus", 4, "--time", "1h"), personal.submit("true", "--time", "3h")
    assert personal.ended(personal.submit("true", "--time", "10m"))["state"] == "DONE"

    assert "cannot start as the cluster is now" in personal.xce("why", first + 1).stdout
    said, found = personal.xce("why", wide).stdout, why(personal, wide)
    assert (
        "needs slots=4 with 1 of 4 free" in said and f"job {first} (first) of {getpass.getuser()} holds slots=3" in said
    )
    assert (found["place"], found["remedy"]["options"]) == (2, ["--cpus", "1"])
    assert seconds_of(found["estimated_start_at"]) == pytest.approx(
        seconds_of(personal.job(first)["started_at"]) + 3600, abs=60
    )
    assert f"could delay job {wide}" in personal.xce("why", long).stdout
    personal.xce("modify", long, *why(personal, long)["remedy"]["options"])
    assert personal.ended(long)["state"] == "DONE"
    assert "is DONE" in personal.xce("why", long).stdout

    personal.configure("policy: fcfs")
    short = personal.submit("true", "--time", "10m")
    assert f"may not pass job {wide}" in personal.xce("why", short).stdout
    latch.open()
    assert personal.ended(short)["started_at"] >= personal.job(wide)["finished_at"]


def test_fair_share_counts_use_from_before_a_failover_and_knows_unix_groups(cluster):
    site = Site(cluster, controllers=2)
    cluster.start_worker(slots=1)
    mine = grp.getgrgid(os.getgid()).gr_name
    tree = "{groups: {staff: {projects: {red: {}, blue: {}}}}}"
    site.configure(f"groups: {{staff: {{unix_groups: ['{mine}']}}}}\nfair_share: {tree}")
    cluster.ended(cluster.submit("sleep 1", "--project", "red"))
    site.kill_primary()
    cluster.xce("queue", "pause", "normal")
    jobs = [cluster.submit(f"echo {name} >> order", "--project", name) for name in ("red", "blue")]
    standing = "project red has 50% of the shares, and 100% of recent use"
    until(lambda: standing in cluster.xce("why", jobs[0]).stdout, "the scheduler to be back, with the earlier use")
    cluster.xce("queue", "resume", "normal")
    cluster.xce("wait", *jobs)
    assert cluster.lines("order") == ["blue", "red"]


def test_limits_and_what_a_queue_allows(personal):
    personal.configure(
        "limits: {each: {per: [project], jobs: 2}}\nprojects: {red: {}, blue: {}, secret: {users: [somebody]}}\n"
        "queues: {normal: {defaults: {mem: 100M}, maximums: {time: 1h, cpus: 2, mem: 1G}},\n"
        "  theirs: {users: [somebody]}}"
    )
    for options, status, said in (
        (("--cpus", 3), 2, "allows at most --cpus 2"),
        (("--exclusive",), 2, "--exclusive takes all"),
        (("--time", "2h"), 2, "allows at most --time 1h"),
        (("--project", "rde"), 2, "Did you mean 'red'?"),
        (("--project", "secret"), 1, "only to somebody"),
        (("--queue", "theirs"), 1, "only to somebody"),
    ):
        assert said in personal.xce("submit", *options, "--", "true", status=status).stderr
    latch = personal.latch()
    array = personal.submit(f"echo >> runs; {latch.wait}", "--array", "1-3", "--project", "red")
    other = personal.ended(personal.submit("true", "--project", "blue"))
    assert (other["project"], other["time_limit_seconds"], other["memory_bytes"]) == ("blue", 3600, 100 << 20)
    assert "needs jobs=1 with 0 of 2 free under the limit each for project red" in personal.xce("why", array).stdout
    assert len(personal.await_lines("runs", 2)) == 2
    assert "at most --time" in personal.xce("modify", array, "--time", 0, status=2).stderr
    assert "at most --mem 1G" in personal.xce("modify", array, "--mem", 0, status=2).stderr
    latch.open()
    personal.xce("wait", array)
    misspelt = "shared_resources: {vcs: 1}\nlimits: {each: {resources: {vsc: 1}}}"
    assert "no resource 'vsc' yet" in personal.xce("config", "apply", "-", input=misspelt).stderr


def test_a_preempted_job_is_warned_and_suspended_and_resumes_first(personal):
    personal.configure(URGENT + "{preempt_signal: USR2, preempt_grace: 1h}\nshared_resources: {vcs: 1}")
    done, latch = personal.gate(), personal.latch()
    spared = personal.submit(done.wait, "--cpus", 1)
    victim = personal.submit(
        f"trap 'echo >> warned' USR2; echo $$ > pid; {done.wait}", "--cpus", 3, "--resource", "vcs=1"
    )
    (pid,) = personal.await_lines("pid")
    personal.await_state(victim, "RUN")
    personal.configure(URGENT + "{preempt_signal: USR2, preempt_grace: 300ms}\nshared_resources: {vcs: 1}")
    urgent, pending = personal.submit(latch.wait, "--queue", "urgent", "--cpus", 2), personal.submit("true")
    personal.await_state(urgent, "RUN")

    assert is_stopped(int(pid))
    assert [personal.job(job)["state"] for job in (spared, victim, pending)] == ["RUN", "SUSP", "PEND"]
    assert f"preempted for job {urgent}" in personal.xce("why", victim).stdout
    assert kinds(personal, pending) == ["suspended_job"]
    assert sorted(personal.charged().values()) == [1, 3]
    assert "resumes by itself" in personal.xce("resume", victim, status=1).stderr
    latch.open()
    personal.await_state(victim, "RUN")
    personal.await_lines("warned")
    assert personal.job(pending)["state"] == "PEND"
    done.open()
    personal.xce("wait", spared, victim, urgent, pending)
    assert personal.job(victim)["attempt"] == 1

    (personal.work / "meek.yaml").write_text("shared_resources: {vcs: 1}\nqueues: {urgent: {}, normal: {}}")
    for options, mark in ((), "\n"), (("--config", "meek.yaml"), "  [differs: recorded only]"):
        shown = personal.xce("sim", "replay", *options).stdout
        assert (shown.count("[sim] PREEMPT"), shown.count("[sim] RESUME") > 0) == (1, True)
        assert f"slots=3, shared vcs=1: suspend, for job {urgent}{mark}" in shown


def test_a_job_that_is_requeued_can_tell_that_from_a_timeout_and_uses_no_retry(personal):
    personal.configure(URGENT + "{when_preempted: requeue, preempt_grace: 1h}")
    traps = "trap 'echo preempted >> why; exit 0' USR1; trap 'echo timeout >> why; exit 0' TERM"
    victim = personal.submit(f"{traps}; echo >> runs; {personal.gate().wait}", "--cpus", 4)
    personal.await_lines("runs")
    personal.await_state(victim, "RUN")
    personal.xce("run", "--queue", "urgent", "--", "true")
    personal.await_lines("runs", 2)
    personal.xce("modify", victim, "--time", "1ms")
    row = personal.ended(victim)
    assert (row["reason"], row["attempt"], personal.lines("why")) == ("timeout", 2, ["preempted", "timeout"])


def test_a_closed_run_window_suspends_jobs_and_opens_by_the_clock(personal):
    def closed_for(seconds):
        now = datetime.now(UTC)
        return f"{{run_window: ['{now + timedelta(seconds=seconds):%T}-{now - timedelta(hours=1):%T}']}}"

    latch = personal.latch()
    running = personal.submit(latch.wait)
    personal.await_state(running, "RUN")
    personal.configure(f"hosts: {{'*': {closed_for(3600)}}}")
    personal.await_state(running, "SUSP")
    waiting = personal.submit("true")
    assert personal.json("hosts")[0]["status"] == ["LOCKEDW"]
    assert "it is LOCKEDW" in personal.xce("why", waiting).stdout
    personal.configure(f"queues: {{normal: {closed_for(3600)}}}")
    assert kinds(personal, waiting) == ["run_window"]
    assert why(personal, waiting)["estimated_start_at"]
    personal.configure(f"queues: {{normal: {closed_for(3)}}}")
    latch.open()
    personal.xce("wait", running, waiting)


def test_a_reservation_lets_only_its_users_and_jobs_that_end_in_time_through(personal):
    start = datetime.now(UTC) + timedelta(hours=1)
    reserved = (
        f"reservations: {{work: {{start: '{start:%F %T}', end: '{start + timedelta(hours=1):%F %T}', hosts: ['*']"
    )
    personal.configure(reserved + "}}")
    endless = personal.submit("true")
    assert personal.ended(personal.submit("true", "--time", "30m"))["state"] == "DONE"
    assert kinds(personal, endless) == ["reservation"]
    assert why(personal, endless)["remedy"]["options"][0] == "--time"
    full = personal.submit(personal.latch().wait, "--exclusive", "--time", "30m")
    personal.await_state(full, "RUN")
    assert kinds(personal, endless) == ["host_resources", "reservation"]
    personal.xce("cancel", full)
    personal.configure(reserved + f", users: ['{getpass.getuser()}']}}}}")
    personal.xce("wait", endless)


def test_placement_selection_exclusive_hosts_and_gpus(cluster):
    site, latch = Site(cluster), cluster.latch()
    for name, slots in (("big", 4), ("gpu", 2), ("small", 2)):
        cluster.start_worker(name, slots=slots)
    hosts = "hosts: {gpu: {gpus: {0: t4, 1: a100}}, 'b*': {type: arm, variables: {os: rhel9}}}\n"
    hosts += "host_groups: {few: [small]}\n"
    site.configure(hosts)

    def run(*options):
        script = 'echo "$XCE_HOSTS:$CUDA_VISIBLE_DEVICES"'
        return cluster.xce("run", *options, "--", "sh", "-c", script, env={"CUDA_VISIBLE_DEVICES": "7"}).stdout.strip()

    assert [run(), run("--select", "os == rhel9 && type == arm"), run("--gpus", "A100:1")] == [
        "small:",
        "big:",
        "gpu:1",
    ]
    refusal = cluster.xce("submit", "--select", "type && oss == 1", "--", "true", status=2).stderr
    assert "Did you mean 'os'?\n  type && oss == 1\n          ^\n" in refusal
    assert "Did you mean 'a100'?" in cluster.xce("submit", "--gpus", "a10:1", "--", "true", status=2).stderr
    site.configure(hosts + "placement: spread")
    assert [run(), run("--select", "group == few")] == ["big:", "small:"]

    gpus = cluster.submit(f"echo $CUDA_VISIBLE_DEVICES >> devices; {latch.wait}", "--gpus", 1, "--array", "1-3")
    cluster.await_state(cluster.submit(latch.wait, "--exclusive"), "RUN")
    assert sorted(cluster.await_lines("devices", 2)) == ["0", "1"]
    assert cluster.charged() == {"big": 4, "gpu": 2}
    assert "needs gpus=1 with 0 of 2 free" in cluster.xce("why", gpus).stdout
    assert "rule out 2 other open hosts" in cluster.xce("why", cluster.submit("true", "--select", "os")).stdout


def test_retries_by_cause(personal):
    hungry = f"{sys.executable} -c 'import time; x = b\"x\" * (100 << 20); time.sleep(60 * ($XCE_ATTEMPT == 1))'"
    hungry = hungry.replace("$XCE_ATTEMPT", "'$XCE_ATTEMPT'")
    grown = personal.submit(hungry, "--mem", "50M", "--retries", 1, "--retry-mem", 5)
    again = personal.submit("exit $((XCE_ATTEMPT < 3 ? 75 : 1))", "--requeue-on", "75,99", "--retries", 1)
    assert (personal.ended(grown)["state"], personal.ended(again)["attempt"]) == ("DONE", 4)
    assert "it now gets 250M" in personal.story(grown)
    assert "needs --mem and --retries" in personal.xce("submit", "--retry-mem", 2, "--", "true", status=2).stderr


def test_a_job_can_give_up_a_resource_that_is_gone(personal):
    personal.configure("shared_resources: {vcs: 1}")
    job = personal.submit("true", "--resource", "vcs=2")
    personal.configure("shared_resources: {}")
    personal.xce("modify", job, "--resource", "vcs=0")
    assert personal.ended(job)["state"] == "DONE"


def test_why_says_so_when_there_is_no_scheduler(cluster):
    site = Site(cluster)
    job = cluster.submit("true", "--begin", "+1h")
    until(lambda: kinds(cluster, job) == ["begin", "hosts"])
    until(lambda: cluster.xce("sim", "replay", status=None).returncode == 0, "the recording to reach the disk")
    site.scheduler.kill()
    until(lambda: "no scheduler is connected" in cluster.xce("why", job).stdout)
