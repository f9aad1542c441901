"""`xce sim run` and `xce sim compare` on SWF files that are small enough to work out by hand."""

import gzip
from html.parser import HTMLParser

import pytest


def row(job, submit, run, size, estimate=-1, user=1, queue=-1):
    return f"{job} {submit} -1 {run} {size} -1 -1 -1 {estimate} -1 1 {user} -1 -1 {queue} -1 -1 -1\n"


# Job 2 needs the whole machine. Job 3 can pass it without delaying it, and job 4 cannot.
LOG = "; MaxProcs: 4\n" + row(1, 0, 100, 2) + row(2, 1, 50, 4, user=2) + row(3, 2, 90, 1, 20) + row(4, 3, 200, 1)
EASY = ["1,0,0,100,2", "2,1,100,150,4", "3,2,2,22,1", "4,3,150,350,1"]


def starts(cluster, log, *options):
    (cluster.work / "log").write_bytes(log.encode() if isinstance(log, str) else log)
    summary = cluster.json("sim", "run", "log", "--starts", "starts.csv", *options)
    header, *rows = cluster.lines("starts.csv")
    assert header == "job_id,submit,start,end,procs"
    return rows, summary


def under(cluster, log, yaml):
    (cluster.work / "b.yaml").write_text(yaml)
    return starts(cluster, log, "--config", "b.yaml")


def test_backfill_and_its_figures(cluster):
    skipped = row(5, 4, 0, 1) + row(6, 4, -1, 1) + row(7, 4, 5, -1) + row(8, 4, 5, 5) + row(9, -1, 5, 1)
    rows, summary = starts(cluster, LOG + skipped)
    assert rows == EASY
    assert summary["skipped"] == {"no run time": 2, "no size": 1, "no submit time": 1, "larger than the machine": 1}
    assert (summary["mean_wait_seconds"], summary["max_wait_seconds"]) == ((99 + 147) / 4, 147)
    assert summary["mean_slowdown"] == round((1 + 149 / 50 + 1 + 347 / 200) / 4, 3)
    assert summary["utilisation"] == {"slots": round(620 / (4 * 350), 4)}
    assert starts(cluster, LOG, "--policy", "fcfs")[0][2] == "3,2,150,170,1"
    assert starts(cluster, LOG, "--slots", 8)[1]["max_wait_seconds"] == 0


def test_a_file_as_people_save_it(cluster):
    header, *rows = LOG.splitlines()
    saved = "\r\n\r\n".join([header, "; Café", *(each.replace(" ", ".0\t") + " ; seen" for each in rows[::-1])])
    assert starts(cluster, gzip.compress(saved.encode("utf-8-sig")))[0] == EASY
    assert cluster.json("sim", "run", "-", input=LOG)["jobs"] == 4


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ((LOG + "5 4 -1 10 1\n").encode(), "log, line 6: a row of an SWF file is 18 numbers"),
        ((LOG + row(5, 4, "nan", 1)).encode(), "log, line 6: field 4 is 'nan'"),
        ((LOG + row(5, "1e30", 1, 1)).encode(), "log, line 6: field 2 is 1e30, over the limit"),
        (LOG.encode("utf-16"), "log, line 1: this is not the text of an SWF file"),
        (gzip.compress(LOG.encode())[:-12], "log is a damaged gzip file"),
        (row(1, 0, 1, 1).encode(), "Give --slots"),
        (("; MaxProcs: 1\n" + row(1, 0, 1, 2)).encode(), "no job to simulate in log. Skipped 1 (larger than"),
    ],
    ids=["short", "nan", "huge", "utf-16", "cut", "no size", "all skipped"],
)
def test_a_bad_file_is_refused_with_its_cause(cluster, log, message):
    (cluster.work / "log").write_bytes(log)
    assert message in cluster.xce("sim", "run", "log", status=2).stderr


def test_a_period_needs_a_log_that_is_on_the_calendar(cluster):
    assert starts(cluster, "; UnixStartTime: 86400\n" + LOG, "--since", "1970-01-02T00:00:03Z")[0] == ["4,3,3,203,1"]
    for option in ("--since", "--until"):
        assert "UnixStartTime" in cluster.xce("sim", "run", "-", option, "2d", input=LOG, status=2).stderr


def test_no_output_replaces_an_input(cluster):
    (cluster.work / "log").write_text(LOG)
    assert "write over" in cluster.xce("sim", "run", "log", "--starts", "./log", status=2).stderr
    assert (cluster.work / "log").read_text() == LOG


def test_a_dash_is_not_taken_for_the_name_of_an_output(cluster):
    assert "name of a file" in cluster.xce("sim", "run", "-", "--starts", "-", input=LOG, status=2).stderr
    assert not (cluster.work / "-").exists()


def test_a_queue_of_the_settings_preempts(cluster):
    log = "; MaxProcs: 1\n" + row(1, 0, 100, 1) + row(2, 30, 10, 1, queue=7)
    queues = "queues:\n  queue7: {priority: 90, preempts: [low]}\n  low: {default: true, %s}"
    rows, summary = under(cluster, log, queues % "when_preempted: suspend")
    assert (rows, summary["preemptions"]) == (["1,0,0,110,1", "2,30,30,40,1"], 1)
    assert (summary["mean_wait_seconds"], summary["utilisation"]) == (10 / 2, {"slots": 1})
    rows, summary = under(cluster, log, queues % "when_preempted: requeue, preempt_grace: 5s")
    assert (rows, summary["mean_wait_seconds"]) == (["1,0,0,145,1", "2,30,35,45,1"], (10 + 5) / 2)


def test_it_follows_a_run_window_and_ends_though_a_job_never_could(cluster):
    log = "; MaxProcs: 4\n" + row(1, 0, 60, 1) + row(2, 0, 7200, 1) + row(3, 0, 60, 3) + row(4, 0, 60, 4)
    yaml = """
        limits: {small: {slots: 2}}
        queues: {normal: {run_window: [Mon 01:00-02:00], maximums: {cpus: 3}}}
    """
    rows, summary = under(cluster, log, yaml)
    monday = 4 * 86_400 + 3600  # 1970 began on a Thursday
    assert rows == [f"1,0,{monday},{monday + 60},1", f"2,0,{monday},{monday + 7 * 86_400 + 3600},1"]
    assert (summary["stuck"], summary["refused"]) == (1, 1)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_a_comparison_of_different_jobs_says_so(cluster):
    (cluster.work / "b.yaml").write_text("queues: {normal: {maximums: {cpus: 3}}}")
    (cluster.work / "c.yaml").write_text("policy: fcfs")
    for config, warned in (("b.yaml", True), ("c.yaml", False)):
        shown = cluster.xce("sim", "compare", "-", "--config", config, input=LOG).stdout
        assert ("do not run the same jobs" in shown) == warned


def test_who_gains_and_who_loses(cluster):
    name = "<script>&.yaml"
    (cluster.work / "log").write_text(LOG)
    (cluster.work / name).write_text("limits: {one: {users: [user1], jobs: 1}}")
    comparison = cluster.json("sim", "compare", "log", "--config", name, "--report", "report.html")
    assert (comparison["jobs_waiting_less"], comparison["jobs_waiting_longer"]) == (0, 2)
    waits = [
        (each["name"], each["a_mean_wait_seconds"], each["b_mean_wait_seconds"]) for each in comparison["by"]["user"]
    ]
    assert waits == [("user2", 99, 99), ("user1", 49, (148 + 167) / 3)]
    assert "+56s" in cluster.xce("sim", "compare", "log", "--config", name).stdout

    page = Page(cluster.work / "report.html")
    assert name in page.text and "+56s" in page.text
    assert page.tags.count("svg") == 4
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
