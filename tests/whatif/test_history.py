"""What a real cluster's history and recording give to `xce usage` and to what-ifs."""

import csv
import io
from datetime import datetime

import pytest

from tests.harness import until
from tests.whatif.test_swf import Page

PROJECT = "=1+<script>"


def simulated(cluster, *arguments):
    summary = cluster.json("sim", "run", *arguments, "--starts", "starts.csv")
    rows = csv.DictReader(cluster.lines("starts.csv"))
    return summary, {row["job_id"]: (float(row["start"]), float(row["end"])) for row in rows}


def most_at_once(times, job):
    spans = [span for name, span in times.items() if name.startswith(f"{job}[")]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def test_a_what_if_keeps_the_shape_of_the_work(personal):
    personal.configure("shared_resources: {vcs: 1}")
    licensed = personal.submit("sleep 0.2", "--array", "1-4", "--resource", "vcs=1", "--project", PROJECT, "--hold")
    capped = personal.submit("sleep 0.1", "--array", "1-4%2", "--after", licensed)
    retried = personal.submit("sleep 0.2; test $XCE_ATTEMPT = 2", "--retries", 1)
    personal.xce("cancel", personal.submit("true", "--hold"))
    personal.xce("release", licensed)
    personal.xce("wait", licensed, capped, retried)
    (personal.work / "more.yaml").write_text("shared_resources: {vcs: 4}")

    summary, times = simulated(personal)
    assert (summary["jobs"], summary["skipped"]) == (9, {"never ran": 1})
    assert (most_at_once(times, licensed), most_at_once(times, capped)) == (1, 2)
    assert times[str(retried)][1] - times[str(retried)][0] >= 0.4
    released = next(event for event in personal.json("story", licensed) if event["event"] == "released")
    assert times[f"{licensed}[1]"][0] == datetime.fromisoformat(released["time"]).timestamp()

    _, sooner = simulated(personal, "--config", "more.yaml", "--slots", 8)
    assert (most_at_once(sooner, licensed), most_at_once(sooner, capped)) == (4, 2)
    parents_end = max(end for name, (_, end) in sooner.items() if name.startswith(f"{licensed}["))
    assert sooner[f"{capped}[1]"][0] == parents_end < times[f"{capped}[1]"][0]

    changes = personal.json("sim", "compare", "--config", "more.yaml", "--slots", 8, "--report", "r.html")["by"]
    assert (changes["project"][0]["name"], changes["project"][0]["b_mean_wait_seconds"]) == (PROJECT, 0)
    page = Page(personal.work / "r.html")
    assert PROJECT in page.text and "script" not in page.tags
    assert "No job" in personal.xce("sim", "run", "--until", "1h", status=1).stderr

    recording = next(personal.home.rglob("*.rec")).parent
    until(lambda: simulated(personal, recording)[1] == times, "the recording to give the history's starts")


def test_each_element_waits_for_the_simulated_end_of_its_partner(personal):
    personal.configure("shared_resources: {vcs: 1}")
    gate = personal.gate()
    parent = personal.submit("sleep 0.1", "--array", "1-2", "--resource", "vcs=1", "--hold")
    child = personal.submit(gate.wait, "--array", "1-3", "--after-each", parent)
    personal.xce("release", parent)
    personal.xce("wait", parent)
    gate.open()
    personal.xce("wait", child)
    (personal.work / "more.yaml").write_text("shared_resources: {vcs: 2}")

    for options in ((), ("--config", "more.yaml")):
        _, times = simulated(personal, "--slots", 8, *options)
        ends = [times[f"{parent}[{index}]"][1] for index in (1, 2)]
        assert [times[f"{child}[{index}]"][0] for index in (1, 2, 3)] == [*ends, max(ends)]


def test_usage_counts_every_attempt(cluster):
    cluster.xce("up", "--slots", 1)
    cluster.configure("""
        shared_resources: {vcs: 2}
        queues:
          normal: {default: true, when_preempted: requeue, preempt_grace: 0s}
          urgent: {priority: 90, preempts: [normal]}
    """)
    gate = cluster.gate()
    victim = cluster.submit(f"echo >> began; {gate.wait}", "--project", PROJECT, "--resource", "vcs=2")
    cluster.await_lines("began")
    cluster.xce("wait", cluster.submit("sleep 0.1; exit 1", "--queue", "urgent", "--retries", 2), status=1)
    cluster.await_state(victim, "RUN")

    normal, urgent = cluster.json("usage", "--by", "queue")
    assert (urgent["jobs"], urgent["attempts"], urgent["failed"], urgent["preempted"]) == (1, 3, 3, 0)
    assert urgent["slot_seconds"] >= 0.3 and urgent["cpu_efficiency"] is not None
    assert (normal["jobs"], normal["failed"]) == (1, 0)
    assert normal["attempts"] == normal["preempted"] + 1 == cluster.job(victim)["attempt"] > 1
    assert normal["max_wait_seconds"] >= 0.1
    assert normal["resource_seconds"]["vcs"] == pytest.approx(2 * normal["slot_seconds"], abs=0.002)

    (row,) = csv.DictReader(io.StringIO(cluster.xce("usage", "--by", "project", "--queue", "normal", "--csv").stdout))
    assert row["project"] == f"'{PROJECT}" and float(row["resource_seconds.vcs"]) > 0
    assert "vcs hours" in cluster.xce("usage", "--by", "user,day").stdout
    assert cluster.json("usage", "--until", "1h") == []
    assert "Did you mean 'project'" in cluster.xce("usage", "--by", "projects", status=2).stderr
