"""Real Unix accounts, and commands that run as them."""

import os
import pwd
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from tests.harness import PATIENCE, until

SYSTEM_PYTHON = "/usr/bin/python3"  # the one that runs the tests may lie where only root can read it
PACKAGES = "xce", "cloudpickle", "cryptography", "msgspec", "rich", "ruamel.yaml", "sortedcontainers", "uvloop"


@contextmanager
def new_group():
    name = f"xce-test-{os.urandom(3).hex()}"
    subprocess.run(["groupadd", name], check=True)
    try:
        yield name
    finally:
        subprocess.run(["groupdel", name], check=True)


@contextmanager
def new_account(first_name, *groups):
    name = f"xce-{first_name}-{os.urandom(3).hex()}"
    options = "--no-create-home", "--no-log-init", "--user-group", "--groups", ",".join(groups)
    subprocess.run(["useradd", *options, name], check=True)
    try:
        yield pwd.getpwnam(name)
    finally:
        until(lambda: subprocess.run(["userdel", name]).returncode == 0, f"the last process of {name} to be reaped")


def python_for(account):
    """One of this version that the account can run, if there is any."""

    def serves(python):
        check = [
            python,
            "-I",
            "-S",
            "-c",
            f"import json, sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})",
        ]
        try:
            return subprocess.run(check, user=account.pw_uid, extra_groups=[], cwd="/").returncode == 0
        except (PermissionError, FileNotFoundError):
            return False

    return next(filter(serves, (os.path.realpath(sys.executable), SYSTEM_PYTHON)), None)


def install_for_everybody(folder, account):
    """A copy of `xce` that any user can run, wherever the checkout and its Python lie."""
    python = python_for(account)
    if python is None:
        pytest.skip("needs a Python of this version that every user can run")
    for name in PACKAGES:
        shutil.copytree(import_module(name).__path__[0], folder.joinpath("lib", *name.split(".")))
    shutil.copy(import_module("_cffi_backend").__file__, folder / "lib")
    program = folder / "xce"
    program.write_text(
        f"#!{python} -IS\nimport sys\nsys.path.append('{folder}/lib')\nfrom xce.cli.main import main\nmain()\n"
    )
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    program.chmod(0o755)
    return program


class User:
    """Somebody at a terminal, in a private home folder. Their commands have none of their supplementary groups."""

    def __init__(self, account, cluster, program):
        self.name, self.uid, self.gid = account.pw_name, account.pw_uid, account.pw_gid
        self.program, self._cluster = program, cluster
        self.home = Path(cluster.work, self.name)
        self.home.mkdir(0o700)
        os.chown(self.home, self.uid, self.gid)
        env = {name: value for name, value in cluster.env.items() if name.startswith("XCE_")}
        self._env = env | {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        self._settings = {"user": self.uid, "group": self.gid, "extra_groups": [], "cwd": self.home, "umask": 0o022}

    def run(self, *command, status=0, env=None, **settings):
        result = subprocess.run(
            list(map(str, command)),
            env=self._env | (env or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **self._settings | settings,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert status in (None, result.returncode), result
        return result

    def xce(self, *arguments, **settings):
        return self.run(self.program, *arguments, **settings)

    def join_worker(self, name):
        """A trusted one. Returns the environment of its machine, whose home anybody may enter."""
        home = self._cluster.machine(name)["XCE_HOME"]
        os.mkdir(home)
        os.chown(home, self.uid, self.gid)
        machine = {"XCE_HOME": home, "PYTHONPATH": str(self.program.parent / "lib")}  # for its keeper
        token = self._cluster.invite(name, "--trusted")
        self._cluster.start_worker(name, "--join", token, program=self.program, env=machine, **self._settings)
        return machine

    def submit(self, shell_command, *options, **settings):
        return int(self.xce("submit", *options, "--", "sh", "-c", shell_command, **settings).stdout)

    def refusal(self, *arguments, **settings):
        result = self.xce(*arguments, status=1, **settings)
        assert result.stdout == ""
        return result.stderr
