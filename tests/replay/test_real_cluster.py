"""Recordings that real daemons wrote."""

import json
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness import kill, until
from tests.replay.rig import Prompt, mismatches, output, replayed_totals, shown

ROOT = Path(__file__).parents[2]


def start_site(cluster, yaml="", slots=4):
    (address,) = cluster.init(yaml)
    cluster.start_controller(address)
    cluster.start_worker(slots=slots)


def start_witness(cluster, mode):
    return cluster.start("-m", "tests.replay.witness", mode, program="python", env={"PYTHONPATH": str(ROOT)})


def stop(process):
    process.terminate()
    assert process.wait() == 0


def run_job(cluster):
    job = cluster.submit("true")
    assert cluster.ended(job)["state"] == "DONE"
    return job


def dispatched(text):
    return re.findall(r"^\[sim\] DISPATCH .* job (\S+) attempt", text, re.MULTILINE)


def await_fault(cluster, words):
    until(lambda: any(words in fault for fault in cluster.json("status")["faults"]), f"a fault with '{words}'")


def await_no_fault(cluster):
    until(lambda: not cluster.json("status")["faults"], "the fault to clear")


def test_44_licensed_jobs_on_22_slots_replay_with_the_live_totals(cluster, reverse_picker):
    start_site(cluster, "shared_resources: {vcs: 30}", slots=22)
    scheduler, gate = start_witness(cluster, "totals"), cluster.gate()
    jobs = [cluster.submit(gate.wait, "--resource", "vcs=1") for _ in range(44)]
    cluster.await_state(jobs[21], "RUN")
    gate.open()
    cluster.xce("wait", *jobs)
    witnessed = cluster.work / "totals.jsonl"
    until(lambda: witnessed.read_text().endswith("{}, {}]\n"), "the scheduler to see the last job end")
    stop(scheduler)
    folder = cluster.home / "recording"
    live = {number: (hosts, shared) for number, hosts, shared in map(json.loads, witnessed.read_text().splitlines())}

    in_batch = cluster.xce("sim", "replay").stdout
    assert dispatched(in_batch) == [str(job) for job in jobs]
    assert replayed_totals(folder) == live

    commands = "step\ninfo jobs\ninfo worker\ninfo resources\n" * len(live)
    stepped = cluster.xce("-s", folder, "-i", program="xce_scheduler", input=commands).stdout
    assert shown(stepped.splitlines(), "DISPATCH") == shown(in_batch.splitlines(), "DISPATCH")
    rounds = stepped.split(") step\n")[1:]
    running = [len(re.findall(r"^[0-9]+ +RUN ", each, re.MULTILINE)) for each in rounds]
    slots = [int(re.search(r"slots=([0-9]+)/22", each)[1]) for each in rounds]
    licences = [int(re.search(r"^vcs +30 +([0-9]+)", each, re.MULTILINE)[1]) for each in rounds]
    assert running == slots == [hosts.get("w1", {}).get("slots", 0) for hosts, _ in live.values()]
    assert licences == [shared.get("vcs", 0) for _, shared in live.values()]
    assert max(running) == 22

    reverse_picker()
    assert mismatches(folder)
    prompt, running = Prompt(folder), []
    while "ends here" not in prompt("step"):
        running.append(len(prompt.running()))
    assert max(running) == 22


def test_a_failover_and_a_scheduler_restart_verify_under_another_hash_seed_and_so_does_the_export(cluster):
    addresses = cluster.init("shared_resources: {vcs: 2, dc: 1}\nqueues: {a: {default: true}, b: {}}", controllers=2)
    for address in addresses:
        cluster.start_controller(address)
    for name in ("w1", "w2"):
        cluster.start_worker(name, slots=2)
    scheduler, gate = cluster.start("scheduler", env={"PYTHONHASHSEED": "1"}), cluster.gate()
    first = cluster.submit(gate.wait, "--resource", "dc=1")
    jobs = [first, cluster.submit("true", "--array", "1-20", "--resource", "dc=1", "--queue", "b")]
    jobs.append(cluster.submit("true", "--array", "1-20%3", "--after", first, "--resource", "vcs=1", "--mem", "50M"))
    cluster.await_state(first, "RUN")
    kill(cluster.daemon("controller")["pid"])
    jobs.append(run_job(cluster))
    kill(scheduler.pid)
    scheduler = cluster.start("scheduler", env={"PYTHONHASHSEED": "2"})
    gate.open()
    cluster.xce("wait", *jobs)
    stop(scheduler)

    other = {"env": {"PYTHONHASHSEED": "3"}}
    replayed = cluster.xce("sim", "replay", **other).stdout
    assert replayed.count("the scheduler started") == 2 and len(set(dispatched(replayed))) == 42
    verdict = cluster.xce("sim", "replay", "--verify", **other).stdout
    assert "none differs from the recording" in verdict and "not in the recording" not in verdict
    exported = cluster.xce("sim", "export").stdout
    assert exported.count('"Elected"') >= 1
    (cluster.work / "export.jsonl").write_text(exported)
    assert cluster.xce("-s", "export.jsonl", "--sim-verify", program="xce_scheduler", **other).stdout == verdict
    assert cluster.xce("-s", "export.jsonl", "--sim", program="xce_scheduler", **other).stdout == replayed

    lines = [json.loads(line) for line in exported.splitlines()]
    line, decision = [(line, each) for line in lines for each in line.get("decisions", []) if "allocation" in each][-5]
    share, attempt = decision["allocation"]["shares"][0], decision["attempt"]
    share["host"] = "w1" if share["host"] == "w2" else "w2"
    (cluster.work / "export.jsonl").write_text("\n".join(map(json.dumps, lines)))
    verdict = cluster.xce("sim", "replay", "export.jsonl", "--verify", status=1).stdout
    named = re.findall(r"MISMATCH round (\S+) \S+ job (\S+)", verdict)
    assert named == [(str(line["round"]), f"{attempt['job']}[{attempt['index']}]")]


def test_a_round_is_in_the_file_before_its_decisions_are_sent(cluster):
    start_site(cluster)
    scheduler = start_witness(cluster, "die")
    job = cluster.submit("true")
    assert scheduler.wait() == -signal.SIGKILL
    assert cluster.job(job)["state"] == "PEND"
    assert dispatched(cluster.xce("sim", "replay").stdout) == [str(job)]


def test_a_recording_holds_no_command_script_environment_or_item(cluster):
    start_site(cluster)

    def submit_all(secret):
        (cluster.work / "job.sh").write_text(f"#!/bin/sh\necho {secret}\n")
        (cluster.work / "items").write_text(f"echo {secret}\n")
        for options in (("--", "echo", secret), ("job.sh",), ("--each-line", "items")):
            yield cluster.xce("submit", "--env", f"KEY={secret}", *options, env={"TOKEN": secret}).stdout

    jobs = list(submit_all("hush-in-the-snapshot"))
    scheduler = cluster.start("scheduler")
    until(lambda: cluster.daemon("scheduler"))
    cluster.xce("wait", *map(int, [*jobs, *submit_all("hush-in-an-event")]))
    stop(scheduler)
    (segment,) = (cluster.home / "recording").iterdir()
    assert b"job.sh" in segment.read_bytes() and b"hush" not in segment.read_bytes()
    assert segment.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("at_first", [True, False])
def test_scheduling_goes_on_when_the_folder_cannot_be_written_and_status_says_so(cluster, at_first):
    start_site(cluster)
    folder = cluster.home / "recording"
    if at_first:
        folder.touch()
    scheduler = cluster.start("scheduler")
    if not at_first:
        run_job(cluster)
        shutil.rmtree(folder.rename(cluster.home / "old"))
        folder.touch()
    run_job(cluster)
    await_fault(cluster, f"not being recorded in {folder}: File exists")
    assert "Fault: Scheduling goes on, but is not being recorded" in cluster.xce("status").stdout
    folder.unlink()
    await_no_fault(cluster)
    job = run_job(cluster)
    stop(scheduler)
    assert dispatched(cluster.xce("sim", "replay").stdout) == [str(job)]
    cluster.xce("sim", "replay", "--verify")


def test_a_full_disk_leaves_a_gap_and_nothing_torn(cluster):
    start_site(cluster)
    scheduler, folder = cluster.popen("scheduler"), cluster.home / "recording"  # its log is a pipe, which never fills
    before = run_job(cluster)
    limits = resource.prlimit(scheduler.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(scheduler.pid, resource.RLIMIT_FSIZE, (100, limits[1]))
    run_job(cluster)
    await_fault(cluster, "File too large")
    resource.prlimit(scheduler.pid, resource.RLIMIT_FSIZE, limits)
    await_no_fault(cluster)
    after = run_job(cluster)
    stop(scheduler)
    replayed = "\n".join(output(folder))
    assert dispatched(replayed) == [str(before), str(after)]
    assert "are not in the recording" in replayed and "torn" not in replayed
    assert mismatches(folder) == []


def test_a_second_scheduler_records_only_once_the_first_has_gone(cluster):
    start_site(cluster)
    first = cluster.start("scheduler")
    jobs = [run_job(cluster)]
    second = cluster.start("scheduler")
    until(lambda: "waits behind the active one" in cluster.logs(), "the second scheduler to connect")
    jobs.append(run_job(cluster))
    assert cluster.json("status")["faults"] == []
    assert len(list((cluster.home / "recording").iterdir())) == 1
    first.terminate()
    jobs.append(run_job(cluster))
    stop(second)
    assert len(list((cluster.home / "recording").iterdir())) == 2
    assert dispatched(cluster.xce("sim", "replay").stdout) == [str(job) for job in jobs]
    cluster.xce("sim", "replay", "--verify")


def test_a_scheduler_that_loses_its_turn_in_a_failover_leaves_the_recording_to_the_active_one(cluster):
    (address,) = cluster.init()
    controller = cluster.start_controller(address)
    cluster.start_worker()
    first = cluster.start("scheduler")
    jobs = [run_job(cluster)]
    second = cluster.start("scheduler")
    until(lambda: "waits behind the active one" in cluster.logs(), "the second scheduler to connect")
    first.send_signal(signal.SIGSTOP)  # so that the second reaches the next controller before it
    kill(controller.pid)
    cluster.start_controller(address)
    await_fault(cluster, "another scheduler is recording there")
    first.send_signal(signal.SIGCONT)
    await_no_fault(cluster)
    jobs.append(run_job(cluster))
    assert cluster.daemon("scheduler")["pid"] == second.pid
    kill(second.pid)
    jobs.append(run_job(cluster))
    stop(first)
    assert dispatched(cluster.xce("sim", "replay").stdout) == [str(job) for job in jobs]
    cluster.xce("sim", "replay", "--verify")


def test_a_live_scheduler_loads_no_replay_code(cluster):
    start_site(cluster)
    scheduler = cluster.start("scheduler", env={"PYTHONVERBOSE": "1"})
    run_job(cluster)
    stop(scheduler)
    imported = re.findall(r"^import '(xce\S*)'", scheduler.log.read_text(), re.MULTILINE)
    assert "xce.scheduler.core" in imported
    assert [name for name in imported if name.startswith("xce.sim")] == []


def test_a_personal_cluster_records_by_default_and_is_read_while_it_runs_and_after(personal):
    job = run_job(personal)
    assert dispatched(personal.xce("sim", "replay").stdout) == [str(job)]
    personal.xce("down")
    assert dispatched(personal.xce("sim", "replay").stdout) == [str(job)]
