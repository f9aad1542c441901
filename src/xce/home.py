"""XCE_HOME: where a cluster's files lie on this machine, and which of its daemons run.

Commands import this on every call, so it keeps to the lightest parts of the standard library.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from xce.model.errors import Damaged, XceError

SITE_HOME = "/var/lib/xce"
FORMAT = 1


class Cluster(NamedTuple):
    id: str
    personal: bool
    controllers: list[str]


class Daemon(NamedTuple):
    role: str
    name: str
    pid: int


class Home:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.cluster_file = self._join("cluster.json")
        self.tls = self._join("tls")
        self.state = self._join("state")
        self.initial_config = self._join("state", "initial-config")
        self.store_settings = self._join("state", "store.json")  # only a cluster whose log is in etcd has this
        self.recording = self._join("recording")
        self.api = self._join("api")
        self.workers = self._join("workers")
        self.logs = self._join("logs")
        self.run = self._join("run")
        self.up_settings = self._join("run", "up.json")  # only a cluster that `xce up` looks after has this
        self.best_socket = self._join(
            "run", "best"
        )  # with a log in etcd, a link to the socket that last found a primary
        self.stopped_marker = self._join("run", "stopped")

    def _join(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    @classmethod
    def find(cls, *, for_site: bool = False) -> "Home":
        """`for_site` is for making a site's home, which root makes where every user will look."""
        if path := os.environ.get("XCE_HOME"):
            return cls(os.path.expanduser(path))
        if os.path.exists(SITE_HOME) or (for_site and os.geteuid() == 0):
            return cls(SITE_HOME)
        return cls(os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "xce"))

    def exists(self) -> bool:
        try:
            os.stat(self.cluster_file)
        except FileNotFoundError:
            return False
        except PermissionError:
            raise self._foreign() from None
        if not os.access(self.run, os.X_OK) and os.path.isdir(self.run):
            raise self._foreign()
        return True

    def _foreign(self) -> XceError:
        return XceError(f"The cluster in {self.path} belongs to another user. Set XCE_HOME to a folder of your own.")

    def cluster(self) -> Cluster:
        if not self.exists():
            raise XceError(f"There is no cluster in {self.path}. Start one with `xce up`, or set XCE_HOME.")
        saved = read_json(self.cluster_file)
        if (found := saved.get("format")) != FORMAT:
            raise Damaged(f"{self.cluster_file} has format {found}, but this XCE reads up to {FORMAT}. Upgrade XCE.")
        return Cluster(saved["id"], saved["personal"], saved["controllers"])

    def save_cluster(self, cluster: Cluster) -> None:
        saved = json.dumps({"format": FORMAT, **cluster._asdict()}).encode()
        write_durably(self.cluster_file, saved, 0o600 if cluster.personal else 0o644)

    def socket_name(self, daemon: Daemon) -> str:
        return os.path.join(self.run, f"{daemon.role}-{daemon.pid}.sock")

    def daemons(self) -> list[Daemon]:
        """A daemon locks its file for as long as it lives, so a reused pid is never mistaken for it."""
        found = []
        for name in sorted(os.listdir(self.run)):
            path = os.path.join(self.run, name)
            if name.endswith(".daemon") and is_locked(path):
                with suppress(FileNotFoundError):  # it has just exited
                    found.append(Daemon(**read_json(path)))
        return found

    @contextmanager
    def registered(self, role: str, name: str) -> Iterator[Daemon]:
        for stale in os.listdir(self.run):
            stem, extension = os.path.splitext(os.path.join(self.run, stale))
            if extension == ".daemon" and not is_locked(stem + extension):
                remove_files(stem + ".sock", stem + extension)
        daemon = Daemon(role, name, os.getpid())
        stem = os.path.join(self.run, f"{role}-{daemon.pid}")
        with open(stem + ".new", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.fchmod(file.fileno(), 0o644)  # for `xce status`; in a personal cluster the folder is private
            json.dump(daemon._asdict(), file)
            file.flush()
            os.replace(stem + ".new", stem + ".daemon")
            try:
                yield daemon
            finally:
                remove_files(stem + ".sock", stem + ".daemon")


def read_json(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise Damaged(f"{path} is damaged: {error}.") from None


def remove_files(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)


def write_durably(path: str, data: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as file:
        file.write(data)


@contextmanager
def replacing(path: str, mode: int = 0o600) -> Iterator[BinaryIO]:
    """After a crash the file is either the old one or the whole new one."""
    draft = f"{path}.{os.getpid()}.new"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        remove_files(draft)
    sync_name(path)


def sync_name(path: str) -> None:
    """Syncing a file does not make its entry in its folder durable."""
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def try_lock(path: str) -> int | None:
    """A descriptor that holds the file's lock until it is closed, or None if another process has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    return False


@contextmanager
def short_path(socket_path: str) -> Iterator[str]:
    """A name for the socket that fits the 108 bytes that Linux allows, however deep its folder lies."""
    folder = os.open(os.path.dirname(socket_path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(socket_path)}"
    finally:
        os.close(folder)
