"""A site on loopback whose machines share nothing: each has a home of its own, and joins with a token."""

import os

from tests.faults.site import await_log
from tests.harness import PATIENCE, Cluster, free_port, until

IMPATIENT = {"XCE_CONNECT_TIMEOUT": "2s"}


class Machine(Cluster):
    address = controller = worker = None

    def run_controller(self, *options, patch=None):
        """`patch` is Python that runs first, to change a constant."""
        words = "controller", "--listen", self.address, *options
        if patch:
            (self.work / "patched.py").write_text(f"{patch}\nfrom xce.cli.main import main\nmain()\n")
        self.controller = self.start("patched.py", *words, program="python") if patch else self.start(*words)
        await_log(self.controller, "listening")

    def await_standing_by(self):
        """Until it could take over, or has."""
        until(lambda: self.times_said("standing by") or self.times_said("primary for term"), "it to stand by")

    def submit_a_large_script(self):
        """It is held, and adds 3 MiB to the log."""
        (self.work / "large.sh").write_text("#" + os.urandom(3 << 19).hex())
        return int(self.xce("submit", "--hold", "large.sh").stdout)

    def why_no_primary(self):
        return self.xce("status", status=1, env=IMPATIENT).stderr

    def times_said(self, text):
        return self.controller.log.read_text().count(text)


class Machines:
    def __init__(self, folder):
        self._folder, self.all = folder, []

    def new(self, name):
        (self._folder / name).mkdir()
        machine = Machine(self._folder / name)
        machine.env |= {"XCE_CONNECT_TIMEOUT": f"{PATIENCE - 10}s", "XCE_NO_CGROUPS": "1"}
        self.all.append(machine)
        return machine

    def first_head(self, *store_options, patch=None):
        head = self.new("head1")
        (head.address,) = head.init(options=("--store", *store_options))
        head.run_controller(patch=patch)
        await_log(head.controller, "primary for term")
        return head

    def token(self, name, *options):
        return self.all[0].xce("host", "invite", name, *options).stdout.strip()

    def another_head(self, name="head2"):
        """Returns once it could take over."""
        token, head = self.token(name, "--role", "controller"), self.new(name)
        head.address = f"127.0.0.1:{free_port()}"
        head.run_controller("--join", token)
        head.await_standing_by()
        return head

    def node(self, name="w1", *worker_options):
        """It has a worker and a scheduler, and takes commands."""
        tokens = self.token(name, "--trusted"), self.token(f"{name}-scheduler", "--role", "scheduler")
        node = self.new(name)
        node.worker = node.start_worker(name, "--join", tokens[0], *worker_options)
        node.scheduler = node.start("scheduler", "--join", tokens[1])
        await_log(node.scheduler, "following")
        return node

    def primary(self):
        """The machine that it runs on, as the latest machine sees it."""
        address = self.all[-1].json("status")["primary"]
        return next(machine for machine in self.all if machine.address == address)

    def close(self):
        """Returns the logs."""
        logs = "\n".join(f"=== {machine.home.parent.name}\n{machine.logs()[-10_000:]}" for machine in self.all)
        for machine in self.all:
            machine.close()
        return logs
