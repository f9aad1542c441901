"""Making a cluster's files in XCE_HOME."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from xce.home import Cluster, Home, remove_files, write_durably
from xce.model import config_file
from xce.model.config import Config
from xce.model.errors import XceError
from xce.worker.keeper.procs import mount_table

if TYPE_CHECKING:
    from xce.store.settings import EtcdSettings

# SQLite's write-ahead log, file locks and local sockets cannot be trusted on these.
_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs4?|cifs|smb3?|lustre|gpfs|ceph|afs|9p|beegfs|panfs|wekafs|fuse\.(sshfs|glusterfs|ceph.*|s3fs|gcsfuse|rclone|juicefs)"
)


@contextmanager
def exclusively(home: Home, *, personal: bool = True) -> Iterator[None]:
    """Of all the commands that make, start or stop this cluster, only one goes on at a time."""
    refuse_network_file_system(home.path, os.fsdecode(Path("/proc/self/mounts").read_bytes()))
    try:
        is_new = not os.path.isdir(home.path)
        os.makedirs(home.path, 0o700, exist_ok=True)
        if is_new and not personal:
            os.chmod(home.path, 0o755)  # for every user, whatever root's umask
        folder = os.open(home.path, os.O_RDONLY)
    except OSError as error:
        raise XceError(
            f"Cannot use {home.path}: {error.strerror}. Set XCE_HOME to a folder that you can write."
        ) from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def refuse_network_file_system(path: str, mounts: str) -> None:
    kinds = {fields[1]: fields[2] for fields in mount_table(mounts)}
    real = Path(path).resolve()
    kind = next((kinds[str(folder)] for folder in (real, *real.parents) if str(folder) in kinds), "")
    if _NETWORK_FILE_SYSTEMS.fullmatch(kind):
        raise XceError(
            f"{path} is on a network file system ({kind}), where XCE cannot keep its state safely. "
            "Set XCE_HOME to a folder on a local disk, such as /var/tmp/xce-$USER."
        )


def create(home: Home, controllers: list[str], config: Config, store: "EtcdSettings | None" = None) -> None:
    """Without controllers' addresses the cluster is personal. Call it within `exclusively`."""
    from xce.net import tls  # only a new cluster pays for the imports
    from xce.store import settings

    if any(Path(home.state).glob("*.db")):
        raise XceError(f"{home.state} holds a cluster's state, but {home.cluster_file} is missing. Put it back.")
    make_folders(home, personal=not controllers)
    cluster = Cluster(os.urandom(8).hex(), personal=not controllers, controllers=controllers)
    tls.create_authority(home, cluster.id)
    write_durably(home.initial_config, config_file.build(config))
    remove_files(home.store_settings)  # of a try that failed
    if store:
        settings.save(home.store_settings, store)
    # Last, because this file is what says that there is a cluster.
    home.save_cluster(cluster)


def make_folders(home: Home, *, personal: bool) -> None:
    if os.stat(home.path).st_uid not in (os.geteuid(), 0):
        raise XceError(f"{home.path} belongs to another user. Set XCE_HOME to a folder of your own.")
    # At a site every user must reach the sockets, and a job its own script.
    shared = {} if personal else {home.run: 0o755, home.workers: 0o711}
    for folder in (home.tls, home.state, home.run, home.logs, home.workers):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, shared.get(folder, 0o700))
