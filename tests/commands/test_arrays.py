"""Arrays, --each-line and dependencies."""

from tests.commands.tools import fields, states
from tests.harness import until


def outputs(cluster, job):
    return {int(path.stem.partition("_")[2]): path.read_bytes() for path in cluster.work.glob(f"xce-{job}_*.out")}


def test_ranges_lists_and_steps_run_each_element_once(idle):
    job = idle.submit("echo $XCE_ARRAY_INDEX", "--array", "0,3-9:3,6,20-21")
    idle.xce("wait", job)
    assert outputs(idle, job) == {index: b"%d\n" % index for index in (0, 3, 6, 9, 20, 21)}


def test_a_cap_holds_and_can_be_raised(idle, gate):
    job = idle.submit(gate.wait, "--array", "1-5%2")
    idle.await_state(f"{job}[1-2]", "RUN")
    idle.xce("run", "true")  # a later job has had a slot, so the scheduler has passed the others over
    assert states(idle, job) == ["RUN"] * 2 + ["PEND"] * 3
    idle.xce("modify", job, "--array", "%3")
    until(lambda: states(idle, job) == ["RUN"] * 3 + ["PEND"] * 2)
    gate.open()
    idle.xce("wait", job)


def test_each_line_reaches_the_command_with_no_shell_between(idle):
    items = [b"a b", b"$(false); 'x", b"\xff {}", b"-n "]
    (idle.work / "list").write_bytes(b"\xef\xbb\xbf# names\r\n" + b"\r\n\r\n".join(items))
    command = "sh", "-c", 'printf "%s|%s" "$XCE_ITEM" "$0"', "<{}>"
    result = idle.xce("submit", "--each-line", "list", "--", *command)
    assert "Left out 1 line of list starting with #" in result.stderr
    assert "list has 1 line with blanks at an end" in result.stderr
    idle.xce("wait", job := int(result.stdout))
    assert outputs(idle, job) == {n: b"%s|<%s>" % (item, item) for n, item in enumerate(items, 1)}


def test_with_no_command_each_line_is_a_shell_command_and_array_chooses_among_them(idle):
    lines = "echo skipped\necho $((6 * 7)) | cat\nexit 4\n"
    job = int(idle.xce("submit", "--each-line", "-", "--array", "2-3", input=lines).stdout)
    idle.xce("wait", job, status=1)
    assert outputs(idle, job) == {2: b"42\n", 3: b""}
    assert [row["exit_code"] for row in idle.json("jobs", job)] == [0, 4]


def test_listings_and_wait_name_an_elements_line(idle):
    lines = f"# tests\ntrue\n\nexit 4 # alu\n: {'x' * 2000}\nnever\n"
    job = int(idle.xce("submit", "--each-line", "-", "--hold", input=lines).stdout)
    assert "ITEM" not in idle.xce("jobs", job).stdout
    idle.xce("release", ran := f"{job}[1-3]")
    assert f"Job {job}[2] (exit 4 # alu) ended as failed" in idle.xce("wait", ran, status=1).stderr
    assert [row["item"] for row in idle.json("jobs", job)] == ["true", "exit 4 # alu", ": " + "x" * 1022, None]
    header, failed = idle.xce("jobs", job, "--state", "EXIT").stdout.splitlines()
    assert failed[header.index("ITEM") :].startswith("exit 4 # alu")


def test_max_failures_stops_an_array_and_requeue_failed_finishes_it(idle):
    job = idle.submit("test $XCE_ARRAY_INDEX = 1 -o -e fixed", "--array", "1-6%1", "--max-failures", 2)
    assert "stopped at its limit of 2 failed" in idle.xce("wait", job, status=1).stderr
    assert [row["reason"] for row in idle.json("jobs", job)] == [None, *["failed"] * 2, *["cancelled"] * 3]
    (idle.work / "fixed").touch()
    assert idle.xce("requeue", job, "--failed").stdout == f"Requeued what failed in job {job} (5 elements).\n"
    idle.xce("wait", job)
    assert [row["attempt"] for row in idle.json("jobs", job)] == [1, 2, 2, 1, 1, 1]
    assert "has nothing that failed" in idle.xce("requeue", job, "--failed", status=1).stderr


def test_why_gives_the_next_step_for_elements_that_do_not_move_by_themselves(idle, gate):
    job = idle.submit(f"test $XCE_ARRAY_INDEX = 3 || exit 1; {gate.wait}", "--array", "1-5", "--hold")
    idle.xce("release", f"{job}[1-3]")
    idle.xce("wait", f"{job}[1-2]", status=1)
    idle.await_state(f"{job}_3", "RUN")
    idle.xce("suspend", job)
    idle.await_state(f"{job}_3", "SUSP")
    said = idle.xce("why", job).stdout
    for step in f"`xce release {job}`", f"`xce resume {job}`", f"`xce jobs {job} --state EXIT`":
        assert step in said


def test_the_largest_array_is_listed_and_controlled_as_ranges(idle):
    job = idle.submit("true", "--array", "1-10000000", "--hold")
    idle.xce("cancel", f"{job}[2-9999999]")
    lines = [line.split()[:2] for line in idle.xce("jobs", job).stdout.splitlines()[1:]]
    assert lines == [[f"{job}[1,10000000]", "HELD"], [f"{job}[2-9999999]", "EXIT"]]
    idle.xce("release", job)
    idle.xce("wait", f"{job}[1]", f"{job}_10000000")


def test_dependencies_give_one_verdict_whether_submitted_before_or_after_the_end(idle):
    good, bad = idle.submit("true", "--hold"), idle.submit("false", "--hold")
    cases = {
        ("--after", good): None,
        ("--after", bad): "dependency",
        ("--after-fail", good): "dependency",
        ("--after-fail", bad): None,
        ("--after-any", f"{good},{bad}"): None,
        ("--after", good, "--after", bad): "dependency",
    }
    early = [idle.submit("true", *options) for options in cases]
    assert fields(idle.job(early[0]), "state detail") == ("PEND", f"waits for job {good} to succeed")
    grandchild = idle.submit("true", "--after", early[1])
    idle.xce("release", good, bad)
    idle.xce("wait", good, bad, status=1)
    late = [idle.submit("true", *options) for options in cases]
    idle.xce("wait", *early, grandchild, *late, status=1)
    reasons = [row["reason"] for row in idle.json("jobs", *early, grandchild, *late)]
    assert reasons == [*cases.values(), "dependency", *cases.values()]
    assert f"job {bad} ended EXIT" in idle.story(early[1])


def test_a_dependency_may_name_elements_or_a_whole_array(idle):
    array = idle.submit("true", "--array", "1-4", "--hold")
    on_some, on_all = idle.submit("true", "--after", f"{array}[1,2],{array}_3"), idle.submit("true", "--after", array)
    idle.xce("release", f"{array}[1-3]")
    idle.xce("wait", on_some)
    assert states(idle, on_all) == ["PEND"]
    assert "would then wait for itself" in idle.xce("modify", array, "--after", on_all, status=1).stderr
    idle.xce("cancel", f"{array}[4]")
    assert idle.ended(on_all)["reason"] == "dependency"
