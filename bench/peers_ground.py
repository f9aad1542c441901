"""What the systems of peers.py stand on: a scratch folder, an ordinary user, and environments that they can read."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.harness import BIN
from tests.root.users import new_account, python_for

CHECKOUT = Path(__file__).resolve().parent.parent


class Unavailable(Exception):
    """Says why something cannot be measured here, and how to mend that."""


class Ground:
    def __init__(self, folder, account):
        self.folder, self.account = folder, account
        self.python = python_for(account) if os.geteuid() == 0 else os.path.realpath(sys.executable)
        if self.python is None:
            sys.exit("This needs a Python of this version that every user can run.")
        self.client = shutil.copy(CHECKOUT / "bench/peers_clients.py", folder)
        os.chmod(self.client, 0o644)
        become = "setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"
        self.as_user = become if os.geteuid() == 0 else ()
        self.job_environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}

    def new_folder(self, name):
        """The user's."""
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        folder.chmod(0o755)
        self.give(folder)
        return folder

    def give(self, path):
        os.chown(path, self.account.pw_uid, self.account.pw_gid)

    @contextmanager
    def _environment(self, name):
        """Yields the folder for its packages."""
        folder = self.folder / name
        subprocess.run([self.python, "-m", "venv", "--without-pip", folder], check=True)
        yield Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)

    @cached_property
    def xce(self):
        """The programs of a copy of the checkout, laid out as pip installs it, without the tools of development."""
        programs = self.folder / "xce/bin"
        with self._environment("xce") as packages:
            shutil.copytree(CHECKOUT / "src/xce", packages / "xce", ignore=shutil.ignore_patterns("__pycache__"))
            for distribution in _needed_by("xce", "etcd"):
                for file in distribution.files:
                    if ".." not in file.parts and file.locate().exists():
                        (packages / file).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(file.locate(), packages / file)
            for script in (file.name for file in metadata.files("xce") if file.locate().resolve().parent == BIN):
                (programs / script).write_text(f"#!{programs}/python\n" + (BIN / script).read_text().partition("\n")[2])
                (programs / script).chmod(0o755)
            subprocess.run([programs / "python", "-m", "compileall", "-q", packages / "xce"], check=True)
        return programs

    @cached_property
    def hyperqueue(self):
        """The Python of its environment. What is downloaded is kept in .venv/peers."""
        pins, kept = CHECKOUT / "requirements/peers.txt", Path(sys.prefix, "peers")
        if not ((stamp := kept / "stamp").exists() and stamp.read_text() == pins.read_text()):
            shutil.rmtree(kept, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "--require-hashes", "--target", kept, "-r", pins]
            if (done := subprocess.run(pip, capture_output=True, text=True)).returncode:
                sys.exit(f"{done.stderr}pip could not install HyperQueue. To go on without it: --without hyperqueue")
            stamp.write_text(pins.read_text())
        with self._environment("hyperqueue") as packages:
            shutil.copytree(kept, packages, dirs_exist_ok=True)
        return self.folder / "hyperqueue/bin/python"


def _needed_by(name, extra):
    found, unvisited = {}, [(name, extra)]
    for parent, wanted in unvisited:
        for needed in map(Requirement, metadata.requires(parent) or ()):
            if needed.name not in found and (needed.marker is None or needed.marker.evaluate({"extra": wanted})):
                found[needed.name] = metadata.distribution(needed.name)
                unvisited += [(needed.name, each) for each in ("", *needed.extras)]
    return found.values()


@contextmanager
def ground():
    with ExitStack() as stack:
        account = stack.enter_context(new_account("bench")) if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        # Not /tmp, which is often in memory: every commit must really be synced.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xce-", dir="/var/tmp")))
        folder.chmod(0o755)
        yield Ground(folder, account)
