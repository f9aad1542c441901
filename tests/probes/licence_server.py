"""A mock licence server on the loopback. Its clock is the number of reports that it has given."""

import getpass
import json
import socketserver
import threading

from tests.harness import until

LATE_BY = 3  # reports


class LicenceServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, total):
        super().__init__(("127.0.0.1", 0), _Client)
        self.total, self.reports, self.denied, self.down = total, 0, 0, False
        self.outside = []  # of (user, host)
        self.jobs = {}  # the host of each job that holds a licence, by the event that tells it to finish
        self.changed = threading.Condition()
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{self.server_address[1]}"
        self.job = f'{connect}; echo "checkout $XCE_HOSTS" >&3; read answer <&3; [ "$answer" = finish ]'
        self.lmutil = f"{connect}; echo lmstat >&3; cat <&3"
        self.counter = f"{connect}; echo count >&3; cat <&3"

    @property
    def holders(self):
        return self.outside + [(getpass.getuser(), f"{host}.example.com") for host in self.jobs.values()]

    @property
    def free(self):
        with self.changed:
            return self.total - len(self.holders)

    def let_reports_pass(self, count):
        last = self.reports + count
        until(lambda: self.reports >= last, f"{count} more reports")

    def finish_a_job(self):
        with self.changed:
            finish = next(iter(self.jobs))
            del self.jobs[finish]
        finish.set()

    def check_out(self, host):
        finish = threading.Event()
        with self.changed:
            due = self.reports + LATE_BY
            self.changed.wait_for(lambda: self.reports >= due)
            if not self.free:
                self.denied += 1
                return "denied"
            self.jobs[finish] = host
        finish.wait()
        return "finish"

    def report(self, kind):
        with self.changed:
            self.reports += 1
            self.changed.notify_all()
            if self.down:
                return "Error getting status: Cannot connect to license server system. (-15,570:115)"
            if kind == "count":
                return json.dumps({"vcs": {"total": self.total, "free": self.free}})
            used = len(self.holders)
            lines = [f"Users of VCS_Net:  (Total of {self.total} licenses issued;  Total of {used} licenses in use)"]
            for user, host in self.holders:
                lines.append(f"    {user} {host} /dev/pts/1 (v1.0) (lic1/27000 101), start Mon 1/7 9:05")
            return "\n".join(lines)


class _Client(socketserver.StreamRequestHandler):
    def handle(self):
        match self.rfile.readline().decode().split():
            case ["checkout", host]:
                self.wfile.write(f"{self.server.check_out(host)}\n".encode())
            case [kind]:
                self.wfile.write(f"{self.server.report(kind)}\n".encode())
