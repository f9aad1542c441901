"""The ways in which people get XCE. These fetch packages, and they test the last commit, not the working tree."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import Cluster

CHECKOUT = Path(__file__).parents[2]
ORDINARY_USER = 61_234  # no account is made for it

pytestmark = pytest.mark.timeout(600)


def run(*command, **settings):
    result = subprocess.run(command, capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_the_readmes_first_command_runs_a_job_for_an_ordinary_user_in_a_clean_clone():
    command = next(line for line in (CHECKOUT / "README.md").read_text().splitlines() if line.startswith("./xce "))
    with tempfile.TemporaryDirectory() as scratch:
        cluster, home = Cluster(Path(scratch)), Path(scratch, "work")
        run("git", "clone", CHECKOUT, home / "xce")
        run("chown", "-R", f"{ORDINARY_USER}:{ORDINARY_USER}", scratch)
        passed_on = ("PIP_", "SSL_", "XCE_TEST_", "HTTP", "http")
        env = {name: value for name, value in cluster.env.items() if name.startswith(passed_on)}
        env |= {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        as_user = {"user": ORDINARY_USER, "group": ORDINARY_USER, "extra_groups": [], "env": env, "cwd": home / "xce"}
        try:
            assert run("sh", "-c", command, **as_user) == "hello\n"
            assert (home / ".local/state/xce/cluster.json").exists()
            assert "has stopped" in run("./xce", "down", **as_user)
            assert run("git", "status", "--porcelain", **as_user) == ""
        finally:
            cluster.close()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_xce_runs_a_job_outside_the_checkout(cluster, tmp_path, source):
    clone, venv = tmp_path / "clone", tmp_path / "venv"
    run("git", "clone", CHECKOUT, clone)
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=clone)
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{clone.as_uri()}")
    run("rm", "-r", clone)

    assert cluster.xce("run", "--", "echo", "hello", program=venv / "bin/xce").stdout == "hello\n"
    assert Path(f"/proc/{cluster.daemon('worker')['pid']}/cmdline").read_text().startswith(str(venv))
    for file in (CHECKOUT / "src/xce/api/dashboard").rglob("*.*"):
        path = file.relative_to(CHECKOUT / "src")
        assert [found.read_bytes() for found in venv.glob(f"lib/*/site-packages/{path}")] == [file.read_bytes()]
    lsf = f'eval "$({venv}/bin/xce compat env)"; cat "$LSF_ENVDIR/lsf.conf"; bsub -I blaunch echo from LSF'
    printed = cluster.xce("-c", lsf, program="/bin/sh", env={"PATH": "/usr/bin:/bin"}).stdout
    assert "LSF_UNIT_FOR_LIMITS=MB" in printed and printed.endswith("\nfrom LSF\n")
    for program in ("xcecd", "xceadmin", "xce_scheduler"):
        assert "example:" in cluster.xce("--help", program=venv / "bin" / program).stdout
