import threading

import pytest

from tests.harness import until
from xce.api import shapes


def test_a_job_runs_in_the_home_folder_with_a_plain_environment(shared, api):
    job = api.submit("pwd; umask; env; echo oops >&2; exit 3", env={"GREETING": "grüezi"}, mem="64M", time="90s")
    assert api.wait(job) == {"EXIT": 1}
    folder, umask, *lines = api.get(f"/jobs/{job}/logs").splitlines()
    variables = dict(line.split("=", 1) for line in lines[:-1])
    assert (folder, umask, lines[-1]) == (str(shared.work), "0022", "oops")
    assert (variables["HOME"], variables["GREETING"]) == (str(shared.work), "grüezi")
    assert "XCE_TEST_CLUSTER" not in variables  # the server's own environment stays its own
    row = api.get(f"/jobs/{job}")
    assert (row["exit_code"], row["memory_bytes"], row["time_limit_seconds"]) == (3, 64 << 20, 90)
    assert row | {"item": None} == shared.job(job) | {"array": None, "counts": {"EXIT": 1}}
    assert row.keys() == shapes.Job.__annotations__.keys()
    assert api.get(f"/jobs/{job}/logs", tail=5) == "oops\n"
    assert api.all(f"/jobs/{job}/story", limit=2) == shared.json("story", job)


def test_a_script_from_windows_runs_with_its_arguments_items_and_dependency(api):
    first = api.submit(hold=True)
    body = {"script": '\ufeff#!/bin/sh\r\necho "$1 $XCE_ITEM"\r\n', "command": ["got"], "items": ["a b", "c"]}
    job = api.post("/jobs", 201, json=body | {"after": [first], "output": "~/out/%j.%a"})["id"]
    assert api.get(f"/jobs/{job}/why")["obstacles"][0]["kind"] == "dependency"
    assert api.get(f"/jobs/{job}/wait", timeout="0") == {"id": job, "ended": False, "counts": {"PEND": 2}}
    api.post(f"/jobs/{first}/release")
    assert api.wait(job) == {"DONE": 2}
    assert [api.get(f"/jobs/{name}/logs") for name in (f"{job}_1", f"{job}[2]")] == ["got a b\n", "got c\n"]
    assert "Name one element" in api.get(f"/jobs/{job}/logs", 400)["error"]


def test_the_rarer_options_take_effect(shared, api):
    (shared.work / "in").write_text("input\n")
    first = api.submit("exit $((XCE_ARRAY_INDEX - 1))", array="1-2", labels={"group": "a"})
    how = {"input": "in", "pre": "echo pre", "post": "echo post", "append": True, "warn": "USR1@1m", "cpu_time": "1h"}
    what = {
        "total_cpus": 2,
        "any_resource": [{"vcs": 1}],
        "resource_for": {"vcs": "1m"},
        "time": "1h",
        "deadline": "+1h",
    }
    job = api.submit("cat; umask; echo $XCE_CPUS", array="1-2", after_each=[first], umask="027", **how, **what)
    assert api.wait(job) == {"DONE": 1, "EXIT": 1}
    assert api.get(f"/jobs/{job}_1/logs").split() == ["pre", "input", "0027", "2", "post"]
    assert (api.get(f"/jobs/{job}_2")["reason"], api.get(f"/jobs/{first}")["labels"]) == ("dependency", {"group": "a"})


def test_labels_select_live_and_ended_jobs(api):
    ended, live = (api.submit(labels={"run": "é[1]", "kind": kind}, hold=kind == "held") for kind in ("quick", "held"))
    api.wait(ended)
    for labels, wanted in (["run=é[?]"], [live, ended]), (["run=é*", "kind=quick"], [ended]), (["run=é1"], []):
        assert [row["id"] for row in api.all(label=labels, limit=1)] == wanted
    api.post(f"/jobs/{live}/cancel")


def test_a_control_that_would_not_do_what_it_says_is_refused(api):
    job = api.submit(hold=True)
    assert api.call("PATCH", f"/jobs/{job}", 400, json={"hold": False})["field"] == "hold"
    api.call("PATCH", f"/jobs/{job}", 400, json={})
    api.call("PATCH", f"/jobs/{job}", 400, json={"name": ""})
    assert "takes no body" in api.post(f"/jobs/{job}/cancel", 400, json={"force": True})["error"]
    assert api.post(f"/jobs/{job}/cancel", json={})["changed"] == 1


def test_a_change_gets_404_for_its_own_job_and_400_for_one_that_it_would_wait_for(api):
    job, array = api.submit(hold=True), api.submit(hold=True, array="1-2")
    for body in ({"after": [array], "after_any": [999_999]}, {"after_any": [f"{array}_3"]}):
        assert api.call("PATCH", f"/jobs/{job}", 400, json=body)["field"] == "after_any"
    api.call("PATCH", "/jobs/999999", 404, json={"after_any": [job]})
    api.post(f"/jobs/{job}/cancel"), api.post(f"/jobs/{array}/cancel")


def test_a_key_submits_once_even_when_its_requests_race(api):
    body, key, answers = {"command": ["true"], "name": "keyed", "hold": True}, {"Idempotency-Key": "k1"}, []
    threads = [
        threading.Thread(target=lambda: answers.append(api.post("/jobs", 201, json=body, headers=key)["id"]))
        for _ in range(5)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert api.post("/jobs", 409, json=body | {"cpus": 2}, headers=key)["field"] == "Idempotency-Key"
    assert answers == [row["id"] for row in api.all(name="keyed")] * 5


def test_pages_and_filters_give_the_rows_of_the_command(shared, api):
    latch = shared.latch()
    ended = api.submit("exit $((XCE_ARRAY_INDEX % 2))", array="1-7", name="paged[1]", queue="other")
    plain = api.submit(name="paged-plain")
    api.wait(ended), api.wait(plain)
    live = api.submit(latch.wait, array="1-20:2%1", name="paged-live")
    api.await_start(f"{live}_1")
    api.post(f"/jobs/{live}[5-9]/hold"), api.post(f"/jobs/{live}_13/cancel")

    def facts(rows):
        return [(row["id"], row["index"], row["state"], row["reason"], row["finished_at"]) for row in rows]

    expected = shared.json("jobs", "--all", "--name", "paged*")
    for filters in ({}, {"state": "EXIT"}, {"state": "DONE,HELD"}, {"queue": "other"}, {"user": expected[0]["user"]}):
        wanted = [row for row in expected if all(row[name] in value.split(",") for name, value in filters.items())]
        assert facts(api.all(name="paged*", order="oldest", limit=3, **filters)) == facts(wanted)
        assert facts(api.all(name="paged*", limit=4, **filters)) == facts(sorted(wanted, key=lambda row: -row["id"]))
    assert [
        (row["id"], row["state"], row["array"], row["counts"]) for row in api.all(name="paged*", collapse=True, limit=1)
    ] == [
        (live, "RUN", "1-20:2", {"RUN": 1, "PEND": 5, "HELD": 3, "EXIT": 1}),
        (plain, "DONE", None, {"DONE": 1}),
        (ended, "EXIT", "1-7", {"DONE": 3, "EXIT": 4}),
    ]
    assert [row["index"] for row in api.all(id=ended, state="DONE")] == [2, 4, 6]
    assert len(api.all(name="paged[1]")) == 7
    (host,) = api.all("/hosts")
    assert [(row["id"], row["index"]) for row in api.all(host=host["name"])] == [(live, 1)]
    assert api.all(user="nobody") == []

    # A job that is requeued is in the history and live at once.
    api.post("/queues/other/pause", 204)
    assert api.post(f"/jobs/{ended}/requeue", failed=True)["changed"] == 4
    assert [row["state"] for row in api.all(queue="other", name="paged*")] == ["PEND", "DONE"] * 3 + ["PEND"]
    assert api.all(name="paged[1]", state="EXIT") == []
    api.post(f"/jobs/{ended}/cancel"), api.post(f"/jobs/{live}/cancel"), api.post("/queues/other/resume", 204)
    api.wait(live)


def test_output_is_followed_while_the_job_is_controlled(shared, api):
    latch = shared.latch()
    job = api.submit(f"trap 'echo signalled' USR1; echo started; {latch.wait}; {latch.wait}; echo bye", hold=True)
    assert api.call("PATCH", f"/jobs/{job}", json={"name": "renamed", "resources": {"vcs": 2}})["changed"] == 1
    api.post(f"/jobs/{job}/release")
    with api.http.stream("GET", f"/jobs/{job}/logs", params={"follow": True}) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "started"
        (vcs,) = api.get("/resources")["items"]
        assert (vcs["used"], [(each["id"], each["amount"]) for each in vcs["holders"]]) == (2, [(job, 2)])
        api.post(f"/jobs/{job}/suspend")
        assert [row["name"] for row in api.all(state="SUSP")] == ["renamed"]
        assert api.get("/status")["jobs"]["SUSP"] == 1
        api.post(f"/jobs/{job}/resume"), api.post(f"/jobs/{job}/signal", signal="USR1")
        assert next(lines) == "signalled"
        until(lambda: api.get(f"/jobs/{job}")["peak_memory_bytes"], "its usage to show")
        latch.open()
        assert list(lines) == ["bye"]
    assert api.post(f"/jobs/{job}/cancel", 409)["error"] == f"Job {job} has already ended."


def test_hosts_queues_usage_shares_and_the_timeline(shared, api):
    before = sum(point["done"] for point in api.get("/timeline", window="10m")["items"])
    api.wait(api.submit("sleep 0.3", project="p", cpus=3))
    (host,) = api.all("/hosts")
    api.post(f"/hosts/{host['name']}/close", 204, reason="a <b>bad</b> fan")
    job = api.submit(array="1-3", queue="small")
    assert api.all("/hosts") == shared.json("hosts")
    assert host.keys() == shapes.Host.__annotations__.keys()
    assert api.all("/hosts")[0]["status"] == ["CLOSED"]
    queues = api.get("/queues")["items"]
    assert queues == shared.json("queues")
    assert [queue["pending"] for queue in queues if queue["name"] == "small"] == [3]
    assert "CLOSED" in " ".join(api.get(f"/jobs/{job}/why")["lines"])
    until(lambda: api.get("/timeline", window="10m")["items"][-1]["waiting"] == 3, "the timeline to show them waiting")
    api.post(f"/jobs/{job}/cancel"), api.post(f"/hosts/{host['name']}/open", 204)

    (use,) = api.get("/usage", by="project", project="p")["items"]
    assert [use] == shared.json("usage", "--by", "project", "--project", "p")
    for window in ("10m", "1h"):  # one has followed the job, and the other finds it in the history
        timeline = api.get("/timeline", window=window)
        assert (len(timeline["items"]), sum(point["done"] for point in timeline["items"])) == (120, before + 1)
        assert sum(point["slots_used"] for point in timeline["items"]) * timeline["step_seconds"] >= 0.85
    shares = {share["name"]: (share["entitled"], share["used"]) for share in api.get("/shares")["items"]}
    assert shares == {"ada": (0.75, 0), api.get("/session")["user"]: (0.25, 1)}


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"mem": "4"}, "mem", "needs a unit"),
        ({"mem": 4}, "mem", "Expected `str`"),
        ({"mem": "2G", "queue": "small"}, "mem", "1G"),
        ({"time": "1:30"}, "time", "ambiguous"),
        ({"cpus": 0}, "cpus", ">= 1"),
        ({"array": "1-99999999999"}, "array", "limit"),
        ({"queue": "nomal"}, "queue", "Did you mean 'normal'"),
        ({"resources": {"vsc": 1}}, "resources", "'vsc'"),
        ({"after": [999_999]}, "after", "no job 999999"),
        ({"after_fail": ["999998,999999"]}, "after_fail", "no job 99999"),
        ({"after_each": [999_999], "array": "1-2"}, "after_each", "no job 999999"),
        ({"any_resource": [{"vcs": 1}, {"vsc": 1}]}, "any_resource", "'vsc'"),
        ({"gpus": "a100:1"}, "gpus", "'a100'"),
        ({"env": {"A=B": "c"}}, "env", "name of a variable"),
        ({"command": ["a\0b"]}, "command", "NUL"),
        ({"command": []}, "command", "give a program"),
        ({"output": "%J.out"}, "output", "no pattern %J"),
        ({"items": ["a"], "output": "{}.out"}, "output", "use %a"),
        ({"labels": {"a\n": "b"}}, "labels", "[A-Za-z0-9_]"),
        ({"script": "\ufeff\r\n"}, "script", "empty"),
        ({"retries": 1, "rerun": False}, "retries", "contradict"),
        ({"name": "n" * 2000}, "name", "1024"),
        ({"name": ""}, "name", "not be empty"),
        ({"queue": ""}, "queue", "not be empty"),
        ({"project": ""}, "project", "not be empty"),
        ({"input": "-"}, "input", "Name a file"),
        ({"resources": {"vcs": "one"}}, "resources", "Expected `int`"),
        ({"command": ["echo", 1]}, "command", "command[1]: Expected `str"),
        ({"command": [{"base": "AA=="}]}, "command", "command[0].base: there is no such field"),
        ({"user": "ada"}, "user", "no such field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_submission_names_its_field_and_cause(api, fields, field, cause):
    answer = api.post("/jobs", 400, json={"command": ["true"]} | fields)
    assert answer["field"] == field
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("path", "status", "field"),
    [
        ("/jobs?stat=RUN", 400, "stat"),
        ("/jobs?id=1&id=2", 400, "id"),
        ("/usage?by=user&by=day&user=ada&user=bob", 400, "user"),
        ("/jobs?state=RUN&state=PEND&label=a=1&label=b=2&order=oldest&order=newest", 400, "order"),
        ("/jobs?state=RUNNING", 400, "state"),
        ("/jobs?limit=1001", 400, "limit"),
        ("/jobs?label=run", 400, "label"),
        ("/jobs?cursor=x", 400, "cursor"),
        ("/jobs/twelve", 400, "job"),
        ("/jobs/999999", 404, "job"),
        ("/jobs/1/wait?timeout=1h", 400, "timeout"),
        ("/usage?since=soon", 400, "since"),
        ("/events?after=7-1", 410, "after"),
        ("/nothing", 404, None),
    ],
)
def test_a_bad_question_names_its_field(api, path, status, field):
    reply = api.http.get(path)
    assert (reply.status_code, reply.json()["field"]) == (status, field)


def test_a_wrong_word_method_or_header_is_told_what_would_do(api):
    assert api.get("/timeline", 400, window="2h")["error"].endswith("Choose from: 10m, 1h, 1d, 7d.")
    assert "Choose from: user, project, queue, hour" in api.get("/usage", 400, by="host")["error"]
    assert api.post("/queues/other/stop", 400)["error"].endswith("Choose from: close, open, pause, resume.")
    assert api.get("/jobs/1/cancel", 405)["error"] == "This route takes POST, and not GET."
    refusal = api.post("/jobs", 400, json={"command": ["true"]}, headers={"Idempotency-Key": "k" * 256})
    assert refusal["field"] == "Idempotency-Key"


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b'{"command": ["\xff"]}', b'{"command": ["\\ud800"]}', b'{"env":' + b"[" * 100_000],
    ids=["empty", "cut", "list", "latin-1", "surrogate", "deep"],
)
def test_a_body_that_is_no_submission_is_refused(api, body):
    reply = api.http.post("/jobs", content=body)
    assert reply.status_code == 400
    assert reply.json()["error"].startswith("The body")


def test_a_body_may_have_a_byte_order_mark_and_a_missing_one_is_named(api):
    reply = api.http.post("/jobs", content='{"command": ["true"],\r\n"name": "café"}\r\n'.encode("utf-8-sig"))
    api.wait(job := reply.json()["id"])  # or its events might fall among those of a later test
    assert api.get(f"/jobs/{job}")["name"] == "café"
    assert api.post("/jobs", 400)["error"] == "The body is empty, but must be a JSON object."


def test_a_body_past_the_limit_is_refused(api):
    reply = api.http.post("/jobs", content=b" " * ((16 << 20) + 1))
    assert (reply.status_code, reply.json()["error"]) == (413, "The body is larger than the limit of 16M.")


def test_a_resumed_stream_goes_on_exactly_and_names_stay_text(shared, api):
    start, name = api.get("/jobs", limit=1)["last_event"], 'a"\n\nevent: job\ndata: <script>'
    with api.events(after=start) as events:
        job = api.submit(array="1-5", name=name)
        seen = [next(event for event in events if event[1] == "job") for _ in range(4)]
    api.wait(job)
    with api.events({"Last-Event-ID": seen[-1][0]}, after=start, follow=False) as events:
        *rest, (last, kind, status) = events
    assert [data for _, _, data in seen + rest] == shared.json("story", job)
    assert (last, kind, status["current"]) == (rest[-1][0], "status", True)
    assert api.get(f"/jobs/{job}")["name"] == name


def test_an_option_of_a_suggested_command_is_not_taken_for_the_field(api):
    refusal = api.post("/jobs/999999/cancel", 404)
    assert ("`xce jobs --all`" in refusal["error"], refusal["field"]) == (True, None)
