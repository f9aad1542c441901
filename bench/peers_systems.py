"""Starting and stopping the systems that peers.py compares. Each has 16 slots."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import peers_cpu
from peers_ground import Unavailable

from tests.etcd_cluster import HOW_TO_GET_IT, Etcd, find_etcd
from tests.faults.site import await_log
from tests.harness import PATIENCE, Cluster, until
from tests.slurm import real_slurm
from xce.worker.keeper import cgroups, procs

SLOTS, SPAWNERS, BARE_JOBS = 16, 2, 4000

# The quickest that we found, besides what RealSlurm sets. Unlike XCE, it then misses a process that leaves its group.
SLURM_SETTINGS = """
ProctrackType=proctrack/pgid
PriorityType=priority/basic
MinJobAge=10
"""


class Client:
    """A process of peers_clients.py."""

    def __init__(self, command, folder, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, **pipes)

    def send(self, *call):
        print(json.dumps(call), file=self.process.stdin)

    def receive(self):
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("a client has failed; its words are above")
        return json.loads(line)

    def close(self):
        table = procs.Table()
        family = table.with_descendants(filter(None, [table.by_pid.get(self.process.pid)]))
        procs.send((process.pid for process in family), signal.SIGKILL)
        with suppress(BrokenPipeError):
            self.process.communicate()


class System:
    def __init__(self, clients, roles, daemons=tuple):
        self._clients, self._roles, self._daemons = clients, roles, daemons
        for client in clients:
            client.receive()  # it is ready

    def call(self, *call):
        self._clients[0].send(*call)
        return self._clients[0].receive()

    def cpu(self):
        return peers_cpu.read([*(client.process.pid for client in self._clients), *self._daemons()], self._roles)


class BareLoop(System):
    def spawn(self):
        began = time.perf_counter()
        for client in self._clients:
            client.send("spawn", BARE_JOBS // SPAWNERS, SLOTS // SPAWNERS)
        for client in self._clients:
            client.receive()
        return time.perf_counter() - began


@contextmanager
def bare_loop(ground):
    command = [*ground.as_user, ground.python, "-I", "-S", ground.client, "Bare"]
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(Client(command, "/", ground.job_environment))) for _ in range(SPAWNERS)]
        yield BareLoop(clients, lambda *_: ("spawners", "jobs"))


class Installed(Cluster):
    """Its commands and daemons are those of the copy, and the ordinary user's unless `as_root`."""

    def __init__(self, ground, as_root):
        super().__init__(ground.new_folder("xce"))
        ground.give(self.work)
        self._programs, self._prefix = ground.xce, () if as_root else ground.as_user
        self.env = ground.job_environment | {name: self.env[name] for name in ("XCE_HOME", "XCE_TEST_CLUSTER")}
        self.env["PATH"] = f"{ground.xce}:{self.env['PATH']}"

    def popen(self, *arguments, program="xce", **settings):
        first, *words = *self._prefix, self._programs / program, *arguments
        return super().popen(*words, program=shutil.which(first), **settings)

    def start_site(self, *options):
        (address,) = self.init(options=options)
        await_log(self.start_controller(address), "primary for term")
        await_log(self.start("scheduler"), "following")
        self.start_worker(slots=SLOTS)
        await_log(self.start("api"), "listening")

    def await_api(self):
        """That of `xce up` does nothing until its first request. After that it follows every commit."""
        until(lambda: self.json("status")["api"], "the API server")
        address = urlsplit(self.json("status")["api"]).netloc

        def ready():
            with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200

        until(ready, "the API server to be in step")


def _xce_roles(argv, parents_argv):
    if "xce.worker.keeper" in argv:
        return ("launchers", "jobs") if argv == parents_argv else ("keeper", "launchers")
    names = {"xce.cli.supervisor": "supervisor", "Xce": "client", find_etcd(): "etcd"}
    names |= {role: role for role in ("controller", "scheduler", "api", "worker")}
    return (next((names[word] for word in argv if word in names), "jobs"),) * 2


@contextmanager
def _xce(ground, cluster, others=()):
    cluster.await_api()
    command = [*ground.as_user, ground.xce / "python", ground.client, "Xce"]
    with closing(Client(command, cluster.work, cluster.env)) as client:
        yield System([client], _xce_roles, lambda: [*cluster.processes(), *others])


@contextmanager
def personal_cluster(ground):
    with closing(Installed(ground, as_root=False)) as cluster:
        cluster.xce("up", "--slots", SLOTS)
        exports = (word.rstrip(";").partition("=") for word in shlex.split(cluster.xce("compat", "env").stdout))
        cluster.env["PATH"] = next(value for name, _, value in exports if name == "PATH")  # with bsub and sbatch
        with _xce(ground, cluster) as system:
            yield system


@contextmanager
def root_site(ground):
    if os.geteuid() != 0 or not cgroups.discover().tracking:
        raise Unavailable("needs root, and cgroups that root may make")
    with closing(Installed(ground, as_root=True)) as cluster:
        cluster.start_site()
        with _xce(ground, cluster) as system:
            uid, *groups = system.call("output_of", ["sh", "-c", "id -u; cat /proc/self/cgroup"]).splitlines()
            if int(uid) != ground.account.pw_uid or groups == Path("/proc/self/cgroup").read_text().splitlines():
                raise RuntimeError(f"a job ran as user {uid} in {groups}")
            yield system


@contextmanager
def etcd_site(ground):
    if not find_etcd():
        raise Unavailable(HOW_TO_GET_IT)
    with Etcd(ground.new_folder("etcd"), ["127.0.0.1"] * 3) as etcd, closing(Installed(ground, False)) as cluster:
        cluster.start_site("--store", etcd.url)
        with _xce(ground, cluster, [member.process.pid for member in etcd.members]) as system:
            yield system


@contextmanager
def hyperqueue(ground):
    """Its server listens on every interface, so it gets a network that has only loopback."""
    if not (ip := shutil.which("ip", path=real_slurm.SYSTEM_PATH)):
        raise Unavailable("needs ip; on Debian and Ubuntu: apt install iproute2")
    unshare = ["unshare", "--net", "--uts", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        raise Unavailable("needs root or user namespaces, to make a private network")
    isolated = [*unshare, "sh", "-ec", f'{ip} link set lo up; hostname localhost; exec "$@"', "sh"]
    command = [*isolated, *ground.as_user, ground.hyperqueue, ground.client, "HyperQueue", SLOTS]

    def roles(argv, _):
        return ("client", "client") if "HyperQueue" in argv else ("server and worker", "jobs")

    with closing(Client(command, ground.new_folder("hyperqueue"), ground.job_environment)) as client:
        yield System([client], roles)


@contextmanager
def slurm(ground):
    if problem := real_slurm.missing(accounting=False):
        raise Unavailable(problem)

    def roles(argv, _):
        name = os.path.basename(argv[0])
        if name in ("slurmctld", "slurmd", "munged"):
            return name, name
        return ("client" if "Slurm" in argv else "slurmstepd and jobs",) * 2  # the namespace's init reaps those

    folder = ground.new_folder("slurm")
    with real_slurm.RealSlurm(folder / "cluster", {"n1": SLOTS}, settings=SLURM_SETTINGS) as cluster:
        command = [*cluster.prefix, *ground.as_user, ground.python, ground.client, "Slurm"]
        with closing(Client(command, folder, ground.job_environment)) as client:
            yield System([client], roles, lambda: cluster.pids)
