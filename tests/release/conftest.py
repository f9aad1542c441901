from types import SimpleNamespace

import pytest

from tests.release import fixtures


@pytest.fixture(params=fixtures.releases())
def release(request, tmp_path):
    """Each release's fixture in turn, unpacked where `cluster` has its home."""
    return SimpleNamespace(name=request.param, folder=tmp_path, seen=fixtures.unpack(request.param, tmp_path))
