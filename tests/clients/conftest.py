import os
from pathlib import Path

import pytest

from tests.compat.tools import turn_on

CLIENTS = Path(os.environ.get("XCE_TEST_CLIENTS") or Path(__file__).parents[2] / ".venv/clients")


@pytest.fixture
def clients(cluster, tmp_path):
    """A home with no cluster yet, whose commands find the clients and have both dialects turned on.

    `clients.xce("flow.py", program=clients.python)` runs a script. It must give its client the address 127.0.0.1,
    and leave Parsl's usage tracking off.
    """
    if not (CLIENTS / "stamp").exists():
        pytest.skip("the clients are not installed; scripts/get-clients does that")
    (tmp_path / "user").mkdir()
    cluster.python, cluster.snakemake = CLIENTS / "bin/python", CLIENTS / "bin/snakemake"
    cluster.env = {name: value for name, value in cluster.env.items() if not name.startswith("XDG_")} | {
        "PATH": f"{CLIENTS / 'bin'}:{cluster.env['PATH']}",
        "HOME": str(tmp_path / "user"),  # they keep caches and settings there
        "PYTHONPATH": str(Path(__file__).with_name("loopback")),
    }
    turn_on(cluster)
    return cluster
