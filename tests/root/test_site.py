"""The cluster of docs/site.md, built by that page's commands, through every fault that it should survive."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.etcd_cluster import ASK_STATUS, require_etcd
from tests.faults.site import await_log, end, freeze, thaw
from tests.harness import PATIENCE, until
from tests.root.network import Network
from tests.site.load import Load

MANUAL = Path(__file__).parents[2] / "docs" / "site.md"
HEADS, ETCDS, NODES = ["head1", "head2"], ["etcd1", "etcd2", "etcd3"], ["node1", "node2", "node3"]
READY = {"controller": "listening", "worker": "joined"}


def manual_steps():
    blocks = re.findall(r"^```console\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        names, command = line.split("# ", 1)
        yield from ((name, command) for name in names.split(","))


class Site:
    def __init__(self, network):
        self.network, self.daemons, self._commands = network, {}, {}

    def follow_the_manual(self):
        """Returns the output of its last command."""
        output = ""
        for name, written in manual_steps():
            command = written.replace("TOKEN", output.strip())
            if "xce init" in command:
                for member in ETCDS:
                    await_log(self.daemons[member, "etcd"], "ready to serve client")
            if command.endswith(" &"):
                role = command.removeprefix("xce ").split()[0]
                self._commands[name, role] = command.removesuffix(" &")
                self.start(name, role)
            else:
                output = self.network[name].xce("-c", command, program=shutil.which("bash")).stdout
        return output

    def start(self, name, role):
        command = f"exec {self._commands[name, role]}"
        self.daemons[name, role] = daemon = self.network[name].start("-c", command, program=shutil.which("bash"))
        until(lambda: re.search(READY.get(role, ""), daemon.log.read_text()), f"the {role} on {name}")

    def primary(self):
        answer = until(lambda: self.network["login"].xce("status", "--json", status=None).stdout, "a primary")
        return json.loads(answer)["primary"].partition(":")[0]

    def etcd_leader(self):
        def leads(name):
            command = [*self.network[name].prefix, sys.executable, "-c", ASK_STATUS, "localhost:2379"]
            status = json.loads(subprocess.check_output(command))
            return status.get("leader") == status["header"]["member_id"]

        return until(lambda: next(filter(leads, ETCDS), None), "etcd to have a leader")


@pytest.fixture
def site(tmp_path):
    require_etcd()
    network = Network(tmp_path)
    try:
        network.build([*HEADS, *ETCDS, *NODES, "login"])
        (network.work / "site.yaml").write_text("allow_root_jobs: true\n")
        yield Site(network)
    finally:
        logs = network.close()
        print(re.sub(r"^(\d{4}-\d\d-\d\d \S+ [A-Z] \||raft).*\n", "", logs, flags=re.MULTILINE))  # less etcd's
    assert "Traceback" not in logs


@pytest.mark.timeout(6 * PATIENCE)
def test_every_acknowledged_job_has_one_true_outcome_whatever_happens_to_the_primary(site):
    assert site.follow_the_manual().strip() in NODES
    network, login = site.network, site.network["login"]
    etcds, workers = [network[name] for name in ETCDS], [network[name] for name in [*NODES, "login"]]

    # Each head submits too, so that a primary that is cut off still has a client to mislead.
    with Load(login, *(network[name].xce for name in ["login", *HEADS])) as load:
        load.await_progress()

        end(site.daemons[killed := site.primary(), "controller"])
        load.await_progress()
        site.start(killed, "controller")

        freeze(frozen := site.daemons[site.primary(), "controller"].pid)
        load.await_progress()
        thaw(frozen)
        load.await_progress()

        for others in (etcds, [*etcds, *workers, *(network[name] for name in HEADS)]):
            cut = network[site.primary()]
            cut.cut_off([machine for machine in others if machine is not cut])
            load.await_progress()
            assert site.primary() != cut.name
            cut.heal()
            load.await_progress()

        cut = network[site.primary()]
        cut.cut_off(workers)
        until(lambda: all("UNAVAIL" in host["status"] for host in cut.json("hosts")), "every host to be UNAVAIL")
        cut.heal()
        load.await_progress()

        end(site.daemons[site.etcd_leader(), "etcd"])
        load.await_progress()

    login.xce("wait", *load.codes, status=1)
    rows = login.json("jobs", "--all")
    load.check(rows)
    assert len(rows) == len(load.codes) + 1
    assert {host for row in rows for host in row["hosts"]} == set(NODES)
    assert login.charged() == {}
    end(site.daemons[site.primary(), "controller"])
    assert login.json("jobs", "--all") == rows
