"""`xce.Executor`. Its functions are nested, so that they travel by value."""

import concurrent.futures
import os
import signal
import sys
import threading
import time

import pytest

import xce
from tests.harness import PATIENCE, until


@pytest.fixture
def executor(idle):
    with xce.Executor() as made:
        yield made


def test_a_call_returns_its_result_and_leaves_nothing_in_the_folder(idle, client, executor):
    def greet(name, *, times):
        print("working")
        return os.environ["XCE_JOB_ID"], os.getcwd(), name * times

    job, folder, text = executor.submit(greet, "é", times=2).result(PATIENCE)
    assert (folder, text) == (str(idle.work), "éé")
    assert (client.jobs(job)[0].name, b"".join(client.logs(job))) == ("greet", b"working\n")
    assert list(idle.work.iterdir()) == []


def test_a_large_result_comes_whole_and_leaves_its_host(idle, executor):
    job, data = executor.submit(lambda: (os.environ["XCE_JOB_ID"], bytes(range(256)) * 20_000)).result(PATIENCE)
    assert data == bytes(range(256)) * 20_000
    assert [path.name for path in idle.home.glob(f"workers/*/output/{job}.*")] == [f"{job}.0.out"]


def test_map_is_one_array_and_keeps_its_order(executor):
    def add(a, b):
        return a + b, os.environ["XCE_JOB_ID"], os.environ["XCE_ARRAY_INDEX"]

    sums, jobs, indices = zip(*executor.map(add, range(5), range(10, 99), chunksize=2, timeout=PATIENCE), strict=True)
    assert (sums, len(set(jobs)), "".join(indices)) == ((10, 12, 14, 16, 18), 1, "11223")
    assert list(executor.map(add, [], [])) == []


def test_arguments_too_large_for_an_array_make_separate_jobs_up_to_a_limit(client, executor):
    assert list(executor.map(len, [bytes(200_000), b"x"], timeout=PATIENCE)) == [200_000, 1]
    with pytest.raises(xce.BadInput, match="over the limit of 4M"):
        executor.map(len, [b"x", bytes(5 << 20)])
    with pytest.raises(TypeError, match="pickle"):
        executor.submit(print, threading.Lock())
    assert client.jobs() == []


def test_an_exception_comes_back_with_its_traceback(client, executor):
    class Mine(Exception):
        pass

    def deep():
        raise Mine("no", 2)

    error = executor.submit(lambda: deep()).exception(PATIENCE)
    assert (type(error), error.args) == (Mine, ("no", 2))
    assert 'in deep\n    raise Mine("no", 2)' in str(error.__cause__)
    job = client.jobs(all=True)[-1]
    assert f"in job {job} on {job.hosts[0]}" in str(error.__cause__)
    assert (job.state, job.exit_code) == ("EXIT", 1)
    assert b"Mine: ('no', 2)" in b"".join(client.logs(job))


def test_what_cannot_travel_back_is_still_explained(executor):
    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def raising(make):
        raise make()

    futures = [
        executor.submit(raising, lambda: Awkward(1, 2)),
        executor.submit(raising, lambda: ValueError("held", threading.Lock())),
        executor.submit(lambda: threading.Lock()),
    ]
    awkward, locked, result = (future.exception(PATIENCE) for future in futures)
    assert "Awkward: 1 and 2" in str(awkward)
    assert "ValueError: ('held'" in str(locked)
    assert "in raising" in str(locked.__cause__)
    assert isinstance(result, TypeError)


def test_a_job_that_gives_no_outcome_fails_its_future(idle, executor):
    def leave(code):
        print("last words", flush=True)
        os._exit(code)

    with xce.Executor(time="300ms") as limited, xce.Executor(python="/no/python") as lost:
        futures = [
            executor.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)),
            executor.submit(leave, 0),
            executor.submit(leave, 1),
            limited.submit(time.sleep, 1000),
            lost.submit(int),
        ]
    errors = [future.exception(PATIENCE) for future in futures]
    assert {type(error) for error in errors} == {xce.JobFailed}
    killed, clean, unclean, slow, missing = errors
    assert (killed.job.signal, slow.job.reason, missing.job.exit_code) == (9, "timeout", 127)
    assert "exited without a result" in str(clean)
    assert "last words" in str(unclean)
    assert "/no/python" in str(missing)


def test_a_retry_gives_the_last_attempts_outcome(idle):
    def flaky():
        return 1 / (int(os.environ["XCE_ATTEMPT"]) - 1)

    with xce.Executor(retries=1) as executor:
        assert executor.submit(flaky).result(PATIENCE) == 1


def test_cancel_ends_the_job_wherever_it_is(client, executor):
    running = executor.submit(time.sleep, 1000)
    until(running.running, "the job to start")
    at_once = executor.submit(time.sleep, 1000)
    assert at_once.cancel()
    assert running.cancel()
    assert concurrent.futures.wait([running, at_once], PATIENCE).not_done == set()
    executor.shutdown()
    ended = client.wait(*client.jobs(all=True)[-2:], timeout=PATIENCE)
    assert [(job.name, job.reason) for job in ended] == [("sleep", "cancelled")] * 2
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


def test_a_map_that_times_out_cancels_its_array(client):
    with xce.Executor(hold=True) as executor, pytest.raises(TimeoutError):
        next(executor.map(abs, range(50), timeout=0.1))
    assert client.jobs() == []
    assert [job.reason for job in client.jobs(name="abs", all=True)] == ["cancelled"] * 50


def test_a_cancel_from_outside_and_a_refusal_reach_the_future(client):
    with xce.Executor(hold=True) as executor, xce.Executor(queue="nowhere") as refused:
        future = executor.submit(int)
        client.cancel(*until(client.jobs))
        assert future.exception(PATIENCE).job.reason == "cancelled"
        assert isinstance(refused.submit(int).exception(PATIENCE), xce.BadInput)
    with pytest.raises(TypeError, match="no option 'array'"):
        xce.Executor(array="1-3")


@pytest.mark.slow
def test_ctrl_c_cancels_the_jobs(idle, client):
    code = "import time, xce\nwith xce.Executor() as executor:\n    executor.submit(time.sleep, 1000)"
    program = idle.popen("-c", code, program=sys.executable)
    (job,) = until(lambda: client.jobs(state="RUN"), "the job")
    program.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in program.communicate(timeout=PATIENCE)[1]
    assert client.wait(job, timeout=PATIENCE)[0].reason == "cancelled"


def test_python_waits_for_its_futures_and_finds_the_callers_modules(idle):
    (idle.work / "lib").mkdir()
    (idle.work / "lib/mine.py").write_text("def answer():\n    return 42\n")
    code = "import sys, xce\nsys.path.append('lib')\nimport mine\n"
    code += "xce.Executor(cwd='/').submit(mine.answer).add_done_callback(lambda future: print(future.result()))"
    assert idle.xce("-c", code, program=sys.executable).stdout == "42\n"
