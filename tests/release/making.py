"""Making a release's fixture, with real daemons on a made-up machine."""

import asyncio
import json
import re
import shutil
import signal
import sys
import tempfile
import typing
from base64 import b64encode
from contextlib import closing
from pathlib import Path
from unittest import mock

import xce
from tests.etcd_cluster import Etcd
from tests.harness import PATIENCE, until
from tests.release import fixtures, leaks, stored
from tests.release.machine import Machine
from xce.client.connection import Connection
from xce.home import Home
from xce.model import facts
from xce.protocol.daemons import ToWorker
from xce.store import etcd_log, settings
from xce.store.etcd_client import EtcdClient
from xce.worker.keeper.spool import Spool

CONFIG = """\
operators: [ada]
prolog: /bin/true
epilog: /bin/true
host_probe: /bin/echo os=rhel9
resource_probe: /bin/echo '{"xcelium":{"total":4,"free":3}}'
probed_resources: [xcelium]
shared_resources: {vcs: 4, xcelium: 4, spectre: 1}
releasable: [spectre]
groups:
  chip: {unix_groups: [eda]}
fair_share:
  groups: {chip: {shares: 3, projects: {tapeout: {shares: 2}}}}
limits:
  everybody: {per: [user], jobs: 100}
reservations:
  upgrade: {start: '2090-01-31 22:00', end: '2090-02-01 06:00', hosts: [w3]}
hosts:
  '*': {busy_mem: 1K}
  w1: {gpus: {'0': a100}}
queues:
  normal: {default: true}
  urgent: {priority: 90, preempts: [normal]}
  night: {priority: 10, defaults: {time: 1h}, description: Long runs}
"""
_IMPATIENT = "heartbeat_interval: 1s\nlost_after: 1s\n"
_KEPT = (
    *("home/cluster.json", "home/tls/*.pem", "home/state/*.db", "home/state/snapshot", "home/state/initial-config"),
    *("home/recording/*", "home/workers/w1/spool/*", "home/workers/w1/launchers/*", "home/workers/w1/scripts/*"),
    *("home/workers/w1/strays", "w2-home/cluster.json", "w2-home/tls/*.pem"),
)


def make():
    with tempfile.TemporaryDirectory() as scratch:
        live, kept = Path(scratch, "live"), Path(scratch, "kept")
        live.mkdir()
        with closing(Machine(live, boot=1)) as machine:
            _Site(machine, kept).live()
            assert "Traceback" not in machine.logs(), machine.logs()
        with Etcd(Path(scratch, "etcd")) as etcd:
            asyncio.run(_copy_to_etcd(kept, etcd))
        used = {type(fact) for entry in stored.entries(kept).values() for fact in facts.decode_entry(entry, "").facts}
        print("Facts that its log lacks:", *(kind.__name__ for kind in typing.get_args(facts.Fact) if kind not in used))
        data = Path(shutil.make_archive(str(kept), "zip", kept)).read_bytes()
    if found := leaks.find("the fixture", data):
        sys.exit("\n".join(found))
    (path := fixtures.FOLDER / f"{xce.__version__}.zip").write_bytes(data)
    return path


def gated(gate, then="true"):
    return f"while [ ! -e {gate} ]; do sleep 0.2; done; {then}"


class _Site:
    """A name says how its job must end once the fixture is started again: see `test_old_state.OUTCOMES`."""

    def __init__(self, machine, kept):
        self.machine, self.kept, self.xce = machine, kept, machine.xce
        self.ids = {}

    def live(self):
        self.begin()
        self.submit_of_every_kind("early")
        self.restore()
        self.submit_of_every_kind("late")
        self.operate()
        self.leave_jobs_running()
        self.stop()
        self.keep()
        self.let_w2_rejoin()

    def submit(self, name, shell_command, options=""):
        self.ids[name] = self.machine.submit(shell_command, "--name", name, *options.split())
        return self.ids[name]

    def reach(self, job, state):
        def reached():
            return all(each.state == state and (state != "RUN" or each.started_at) for each in self.client.jobs(job))

        until(reached, f"job {job} to be {state}")
        return job

    def await_host(self, name, flags):
        def reached():
            with closing(Connection(Home(str(self.machine.home)))) as connection:
                return any((host["name"], host["status"]) == (name, flags) for host in connection.call("Hosts"))

        until(reached, f"{name} to show {flags}")

    def start_w2(self, *options):
        script, env = Path(__file__).with_name("tapped_worker.py"), self.machine.machine("w2")
        words = "worker", "--name", "w2", "--slots", 2, "--resource", "w2=1", *options
        self.w2 = self.machine.start("-P", script, *words, program="python", env=env)

    def begin(self):
        machine = self.machine
        (self.address,) = machine.init(CONFIG)
        self.client = xce.Client(machine.home)
        self.controller, self.scheduler = machine.start_controller(self.address), machine.start("scheduler")
        machine.start_worker("w1", "--resource", "w1=100", slots=16)
        (machine.work / "invitation").write_text(invitation := machine.invite("w2"))
        self.start_w2("--join", invitation)
        for name in "w1", "w2":
            self.await_host(name, [])

    def submit_of_every_kind(self, era):
        """The early ones reach the snapshot, and the late ones are in the log."""

        def submit(name, *arguments):
            return self.submit(f"{name}.{era}", *arguments)

        (self.machine.work / "items").write_bytes(b"true\nexit 4\necho '\xff'\n")
        done = submit("done", "echo out", "--project tapeout --label flow=lint --gpus a100:1 --pre true --post false")
        failed = submit("exit3", "exit 3", "--retries 1 --mem 100M --any-resource xcelium=1,vcs=1 --env A=\udcff")
        ended = [
            submit("timeout", "sleep 60", "--time 200ms --warn URG@100ms --resource vcs=1 --resource-for vcs=100ms"),
            submit("dependency", "true", f"--after {failed}"),
            submit("launch", "true", "--input missing"),
            submit("done-wide", "true", "--hosts 2"),
            self.xce("submit", "--name", f"mixed.{era}", "--each-line", "items", "--array", "%2").stdout.strip(),
        ]
        self.client.wait(done, failed, *ended)
        self.client.cancel(submit("cancelled", "true", "--hold"))
        held = submit("done-held", "true", "--hold --array 1-9:2%2 --deadline 2091-01-01T00:00Z --select os==rhel9")
        submit("done-after", "true", f"--array 1-3 --after-each {held} --after {done}")
        submit("pending", "true", "--begin 2090-01-01T00:00Z --total-cpus 3 --queue night --requeue-on 75")
        rerun = "-r" * (era == "late")  # a restore holds the other, but must leave the final backup's jobs as they are
        lsf = f"bsub {rerun} -J done-lsf.{era}[1-2] -w done({held})||exit({held},>2) -o out.%J -R rusage[vcs=1] true"
        slurm = f"sbatch -J done-slurm.{era} -d afterany:{held} -n 2 --signal USR1@60 -t 5 --wrap true"
        for line in lsf, slurm:
            self.xce(*line.split(), program="xce-compat")
        self.reach(submit("done-again", gated("open"), "--resource w1=1"), "RUN")

    def restore(self):
        """That leaves a snapshot, which a controller would write only after megabytes of log."""
        self.xce("backup", "early.xce")
        _end(self.controller)
        self.xce("restore", "early.xce", "--force")
        self.controller = self.machine.start_controller(self.address)
        for name in "w1", "w2":
            self.await_host(name, [])
        self.xce("restore", "--release", status=None)

    def operate(self):
        machine = self.machine
        third = machine.join_worker("w3", "--resource", "w3=1", slots=1)
        self.reach(self.submit("pending-given-up", gated("never"), "--resource w3=1 --time 1h"), "RUN")
        machine.configure(CONFIG.replace("  w1: {", "  w3: {busy_mem: 1000T}\n  w1: {") + _IMPATIENT)
        self.await_host("w3", ["BUSY"])
        _end(third)
        for line in "token create --name ci", "host lock w3 --reason fan", "queue close urgent", "queue open urgent":
            self.xce(*line.split())
        self.xce("token", "revoke", self.xce("token", "create").stdout.strip())
        self.xce("modify", self.ids["pending.early"], "--priority", 5)

        victim = self.reach(self.submit("done-preempted", gated("go"), "--resource spectre=1 --resource w1=1"), "RUN")
        self.client.wait(self.submit("done-urgent", "true", "--queue urgent --resource spectre=1"))
        self.reach(victim, "RUN")
        self.xce("signal", "--signal", "URG", victim)
        (machine.work / "go").touch()
        self.reach(victim, "DONE")
        b"".join(self.client.logs(self.reach(self.submit("done-far", "echo far", "--resource w2=1"), "DONE")))

        until(lambda: {facts.Purged, facts.HostLost} <= self.kinds_of_fact(), "ended jobs to leave memory")
        machine.configure(CONFIG)
        for action in "revoke", "forget":
            self.xce("host", action, "w3")
        self.xce("requeue", self.ids["exit3.early"])
        self.reach(self.ids["exit3.early"], "EXIT")

    def kinds_of_fact(self):
        entries = stored.entries(self.machine.folder).values()
        return {type(fact) for entry in entries for fact in facts.decode_entry(entry, "").facts}

    def leave_jobs_running(self):
        running = [
            self.submit("lost", f"setsid sleep 600 & {gated('open')}", "--resource w1=1 --no-rerun"),
            self.submit("exit7-unheard", gated("stopped", "exit 7"), "--resource w1=1"),
            self.submit("exit5-far", gated("stopped", "exit 5"), "--resource w2=1"),
            suspended := self.submit("done-suspended", gated("open"), "--resource w1=1 --resource vcs=1"),
        ]
        for job in running:
            self.reach(job, "RUN")
        until((self.machine.home / "workers/w1/strays").exists, "the keeper to note the stray process")
        self.xce("suspend", suspended)
        self.xce("queue", "pause", "night")
        self.submit("done-paused", "true", "--queue night")

    def stop(self):
        """Two jobs end when no controller can hear of it."""
        machine = self.machine
        self.seen = stored.look(machine) | {"known to workers": [kind.__name__ for kind in typing.get_args(ToWorker)]}
        self.xce("backup", "backup.xce")
        self.client.close()
        _end(self.controller)
        _end(self.scheduler)
        (machine.work / "stopped").touch()
        for spool in machine.folder.glob("*/workers/w[12]/spool"):
            until(lambda spool=spool: _has_news(spool), "an outcome to reach the spool")
        _end(self.w2)

    def keep(self):
        machine, kept = self.machine, self.kept
        for pattern in _KEPT:
            paths = [*machine.folder.glob(pattern)]
            assert paths, f"there is no {pattern}"
            for path in paths:
                (copy := kept / path.relative_to(machine.folder)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(
                    re.sub(rb"(?s)-----BEGIN PRIVATE KEY.*?END PRIVATE KEY-----\n", b"", path.read_bytes())
                )
        for folder in "run", "logs":
            (kept / "home" / folder).mkdir()
        self.xce("config", "build", "xce.yaml", "-o", "xce.bin")
        for name in "backup.xce", "xce.yaml", "xce.bin", "invitation":
            shutil.copy(machine.work / name, kept)
        fixtures.replace_members(kept / "backup.xce", {"ca.key": b""})
        (kept / "recording.jsonl").write_text(self.xce("sim", "export").stdout)
        (kept / "seen.json").write_text(json.dumps(self.seen, indent=1))

    def let_w2_rejoin(self):
        """The copy is made, so this is what the worker would say to it."""
        (wire := self.kept / "wire").mkdir()
        for name in "sent", "received":
            shutil.move(self.machine.work / name, wire / f"life.{name}")
        self.machine.start_controller(self.address)
        self.start_w2()
        self.machine.await_state(self.ids["exit5-far"], "EXIT")
        _end(self.w2)
        for name in "sent", "received":
            shutil.move(self.machine.work / name, wire / f"rejoin.{name}")


def _has_news(spool):
    return any(task.outcome.exit_code in (5, 7) for task in Spool(str(spool)).peek().unacknowledged.values())


def _end(process):
    process.send_signal(signal.SIGTERM)
    process.wait(PATIENCE)


async def _copy_to_etcd(kept, etcd):
    """Through the product's own log, in parts so small that both forms of a value occur."""
    cluster, store = json.loads((kept / "home/cluster.json").read_text()), settings.EtcdSettings(etcd.endpoints)
    log, client, entries = settings.open_log(store, cluster["id"], ""), EtcdClient(store), stored.entries(kept)
    try:
        term = await log.campaign("the fixture")
        holding = asyncio.create_task(log.hold())
        with mock.patch.object(etcd_log, "PART_BYTES", 1024):
            await log.save_snapshot(min(entries), (kept / "home/state/snapshot").read_bytes())
            for position, data in entries.items():
                await log.append(term, position, data)
        holding.cancel()
        await log.resign()
        keys = {each.key.decode(): b64encode(each.value).decode() for each in await client.range(b"/", range_end=b"0")}
    finally:
        await log.close()
        await client.close()
    (kept / "etcd.json").write_text(json.dumps(keys, indent=1))
    settings.save(str(kept / "store.json"), store)
