"""A made-up machine, in namespaces that need no root. What XCE stores there says nothing of the real one."""

import shutil
import subprocess

from tests.harness import BIN, Cluster

USER, HOST, ROOT = "ada", "head", "/srv"
_ENTER = f"""
hostname {HOST}
mount --bind "$1" {ROOT}
mount --bind {ROOT}/passwd /etc/passwd
mount --bind {ROOT}/group /etc/group
mount --bind {ROOT}/cpuinfo /proc/cpuinfo
mount --bind {ROOT}/boot_id /proc/sys/kernel/random/boot_id
cd {ROOT}/work
shift
exec env -u OLDPWD unshare --map-user=1000 --map-group=1000 "$@"
"""
_UNSHARE = "--map-root-user", "--mount", "--uts"


def is_possible():
    return not subprocess.run(["unshare", *_UNSHARE, "hostname", HOST], capture_output=True).returncode


class Machine(Cluster):
    """Its processes see `folder` as /srv."""

    def __init__(self, folder, boot):
        super().__init__(folder)
        self.folder = folder
        (folder / "passwd").write_text(f"{USER}:x:1000:1000::{ROOT}/work:/bin/sh\n")
        (folder / "group").write_text(f"{USER}:x:1000:\neda:x:1001:{USER}\n")
        (folder / "cpuinfo").write_text("model name\t: Example CPU\n")
        (folder / "boot_id").write_text(f"00000000-0000-4000-8000-{boot:012}\n")
        self.env = {"XCE_TEST_CLUSTER": self.env["XCE_TEST_CLUSTER"], "XCE_HOME": f"{ROOT}/home", "XCE_NO_CGROUPS": "1"}
        self.env |= {"PATH": "/usr/bin:/bin", "HOME": f"{ROOT}/work", "LANG": "C.UTF-8", "CUDA_VISIBLE_DEVICES": ""}

    def popen(self, *arguments, program="xce", **settings):
        words = *_UNSHARE, "sh", "-ec", _ENTER, "sh", self.folder, BIN / program, *arguments
        return super().popen(*words, program=shutil.which("unshare"), **settings)

    def machine(self, name):
        return {"XCE_HOME": f"{ROOT}/{name}-home"}
