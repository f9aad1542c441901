"""Machines on one switch. Each has its own network, name and /var/lib, which last as long as its processes."""

import shlex
import shutil
import subprocess

import pytest

from tests.harness import BIN, PATIENCE, Cluster


class Machine(Cluster):
    """Its commands run with no XCE_HOME, and find `home` at /var/lib/xce."""

    def __init__(self, folder, work):
        folder.mkdir()
        super().__init__(folder)
        self.name, self.work = folder.name, work
        self.home.mkdir(0o755)
        del self.env["XCE_HOME"]
        self.env["XCE_CONNECT_TIMEOUT"] = f"{PATIENCE - 10}s"
        unshare = shutil.which("unshare")
        holder = super().popen("--net", "--mount", "--uts", "sh", "-c", "echo; exec sleep infinity", program=unshare)
        assert holder.stdout.readline(), holder.stderr.read()
        self.pid = holder.pid
        self.prefix = [shutil.which("nsenter"), f"--target={self.pid}", "--net", "--mount", "--uts", f"--wd={work}"]

    def popen(self, *arguments, program="xce", **settings):
        return super().popen(*self.prefix[1:], BIN / program, *arguments, program=self.prefix[0], **settings)

    def shell(self, script):
        subprocess.run([*self.prefix, "sh", "-euc", script], check=True)

    def cut_off(self, others):
        """Packets to and from them vanish, with no reset."""
        addresses = ", ".join(other.address for other in others)
        self.shell(f"""nft 'table ip cut {{
            chain in {{ type filter hook input priority 0; ip saddr {{ {addresses} }} drop; }}
            chain out {{ type filter hook postrouting priority 0; ip daddr {{ {addresses} }} drop; }}
        }}'""")

    def heal(self):
        self.shell("nft delete table ip cut")


class Network(dict):
    """The machines, by name. They share one working folder, and nothing else."""

    def __init__(self, folder):
        if missing := [tool for tool in ("ip", "nft", "nsenter", "unshare") if not shutil.which(tool)]:
            pytest.skip(f"needs {missing[0]}; on Debian and Ubuntu: apt install iproute2 nftables util-linux")
        self._folder, self.work = folder, folder / "work"
        self.work.mkdir()

    def build(self, names):
        self["switch"] = switch = Machine(self._folder / "switch", self.work)
        switch.shell("ip link add switch up type bridge")
        addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, 1)}
        hosts = self._folder / "hosts"
        hosts.write_text("127.0.0.1 localhost\n" + "".join(f"{addresses[name]} {name}\n" for name in names))
        for name in names:
            self[name] = machine = Machine(self._folder / name, self.work)
            machine.address = addresses[name]
            switch.shell(f"ip link add {name} up master switch type veth peer name eth0 netns {machine.pid}")
            machine.shell(f"""
                ip link set lo up; ip link set eth0 up; ip address add {machine.address}/24 dev eth0
                echo {name} > /proc/sys/kernel/hostname
                mount --bind {shlex.quote(str(hosts))} /etc/hosts
                mount -t tmpfs -o mode=755 tmpfs /var/lib
                mkdir /var/lib/xce; mount --bind {shlex.quote(str(machine.home))} /var/lib/xce
            """)

    def close(self):
        """Returns the logs."""
        logs = "\n".join(f"=== {name}\n{machine.logs()}" for name, machine in self.items())
        for machine in self.values():
            machine.close()
        return logs
