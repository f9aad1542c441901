import os
import signal

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.faults.site", "tests.faults.keeper_cases")

from tests.harness import watched_cluster  # noqa: E402

# With this set, each of the thousands of processes that the tests start would compile XCE afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Under nohup or in the background these are ignored. Our children would inherit that, but they inherit no handler.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def cluster(tmp_path):
    """An empty XCE_HOME. Afterwards every process is gone, and no daemon may have logged a traceback."""
    with watched_cluster(tmp_path) as made:
        yield made


@pytest.fixture
def personal(cluster):
    """A running personal cluster with four slots."""
    cluster.xce("up", "--slots", 4)
    return cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("XCE_TESTS_MUST_RUN"):
        report.outcome = "failed"
    return report
