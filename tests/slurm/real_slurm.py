"""A private cluster of the real Slurm, for comparisons and benchmarks. It needs root.

It has its own network, processes, host name, /run and /etc/slurm. So nothing can reach it, it reaches nothing, and all
of it dies with its first process.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.harness import PATIENCE, until

PACKAGES = "slurmctld slurmd slurm-client munge slurmdbd mariadb-server"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

CONFIG = """
ClusterName=xce
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldDebug=error
SlurmdDebug=error
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MaxJobCount=300000
MaxArraySize=200001
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
# With an epilog, a freed slot is filled at once; without one, about once a second.
Epilog=/bin/true
"""

ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoreFlags=job_comment
JobAcctGatherType=jobacct_gather/linux
"""


def missing(accounting=True):
    """Why it cannot run here, if so."""
    programs = ["slurmctld", "slurmd", "sbatch", "munged", *["slurmdbd", "mariadbd"] * accounting]
    if absent := [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"needs {absent[0]}; on Debian and Ubuntu: apt install {PACKAGES}"
    return "needs root, to make namespaces" if os.getuid() else None


class RealSlurm:
    """A context manager. Put `prefix` before a command to run it there, in the caller's folder and environment.

    `nodes` maps names to CPUs, and all are in the partition `normal`. `accounting` adds the database that sacct needs.
    Later lines of `settings` override the defaults.
    """

    def __init__(self, folder, nodes, *, accounting=False, settings=""):
        self.folder, self._nodes, self._accounting, self._settings = Path(folder), nodes, accounting, settings
        self._env = {"PATH": SYSTEM_PATH}
        self._daemons = []

    def __enter__(self):
        (self.folder / "etc").mkdir(parents=True)
        self._write_settings()
        namespaces = ["--net", "--mount", "--uts", "--pid"]
        # The shell is the namespace's init: it reaps orphans while it waits, and leaves when its input closes.
        first = ["unshare", *namespaces, "--fork", "--kill-child", "--mount-proc", "sh", "-c", "echo; cat; exit"]
        self._holder = subprocess.Popen(first, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env)
        try:
            assert self._holder.stdout.readline(), "the namespaces could not be made"
            pid = self._holder.pid
            init = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]
            self.prefix = [shutil.which("nsenter"), f"--target={init}", *namespaces, "--wd=."]
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()

    @property
    def pids(self):
        """All its processes descend from these."""
        return [process.pid for process in (self._holder, *self._daemons)]

    def _write_settings(self):
        lines = [CONFIG.format(folder=self.folder), ACCOUNTING * self._accounting]
        for port, (name, cpus) in enumerate(self._nodes.items(), 7001):
            lines.append(f"NodeName={name} NodeHostname=localhost Port={port} CPUs={cpus} RealMemory=4096")
        lines += ["PartitionName=normal Nodes=ALL Default=YES MaxTime=INFINITE State=UP", self._settings]
        etc = self.folder / "etc"
        (etc / "slurm.conf").write_text("\n".join(lines) + "\n")
        (etc / "munge.key").write_bytes(os.urandom(128))
        (etc / "slurmdbd.conf").write_text(
            "DbdHost=localhost\nSlurmUser=root\nDebugLevel=error\n"
            "StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStorageUser=root\n"
        )
        for secret in ("munge.key", "slurmdbd.conf"):
            (etc / secret).chmod(0o600)

    def _start(self):
        # getaddrinfo gives Slurm no IPv4 address unless the machine has one besides 127.0.0.1.
        self._shell(f"""
            ip link set lo up; ip address add 127.0.0.2/8 dev lo
            echo localhost > /proc/sys/kernel/hostname
            mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/munge /run/mysqld
            mount --bind {shlex.quote(str(self.folder / "etc"))} /etc/slurm
        """)
        files = ["--key-file=/etc/slurm/munge.key", "--seed-file=/run/munge/seed"]
        self._daemon("munged", "munged", "--foreground", "--force", "--num-threads=10", *files)
        self._await("munge --no-input")
        if self._accounting:
            database = ["--no-defaults", "--user=root", f"--datadir={self.folder}/database"]
            self._shell(shlex.join(["mariadb-install-db", *database, "--skip-test-db"]))
            self._daemon("mariadbd", "mariadbd", *database, "--skip-grant-tables", "--bind-address=127.0.0.1")
            self._await("mariadb-admin --no-defaults --host=127.0.0.1 status")
            self._daemon("slurmdbd", "slurmdbd", "-D")
            self._await("sacctmgr list cluster")
        self._daemon("slurmctld", "slurmctld", "-D")
        for name in self._nodes:
            self._daemon(name, "slurmd", "-D", "-N", name)
        self._await(f'[ "$(sinfo --noheader --partition=normal --states=idle --format=%D)" = {len(self._nodes)} ]')

    def _daemon(self, name, *command):
        with (self.folder / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons.append(subprocess.Popen([*self.prefix, *command], env=self._env, cwd="/", **streams))

    def _shell(self, script, *, check=True):
        command = [*self.prefix, "sh", "-euc", script]
        done = subprocess.run(command, env=self._env, cwd="/", capture_output=True, text=True, timeout=PATIENCE)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.returncode == 0

    def _await(self, script):
        def ready():
            logs = "".join(path.read_text() for path in self.folder.glob("*.log"))
            assert all(daemon.poll() is None for daemon in self._daemons), logs
            return self._shell(script, check=False)

        until(ready, script)
