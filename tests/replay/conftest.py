import time

import pytest

from tests.replay.rig import Live
from xce.scheduler import picker


@pytest.fixture
def live(tmp_path):
    """Starts a scheduler that records in its own folder."""
    started = []

    def start(hosts=None, **settings):
        started.append(Live(tmp_path / f"recording{len(started) or ''}", hosts, **settings))
        return started[-1]

    yield start
    for each in started:
        each.archive.release()


@pytest.fixture
def reverse_picker(monkeypatch):
    """From the call on, the youngest job goes first, as it might in another version."""
    return lambda: monkeypatch.setattr(picker, "place_of", lambda demand: (-demand.spec.priority, -demand.job, 0))


@pytest.fixture(autouse=True)
def utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()
