"""`xce restore`. All is checked and built in a scratch folder before anything in XCE_HOME changes."""

import argparse
import asyncio
import os
import shutil
import tempfile
import time
from pathlib import Path

from xce.cli import new_home, store_options
from xce.cli.daemons import parse_addresses
from xce.cli.parsing import Parser, checked
from xce.cli.terminal import print_line
from xce.client.connection import Connection
from xce.home import Cluster, Home, write_durably
from xce.model import config_file
from xce.model.envelope import TooNew
from xce.model.errors import BadInput, XceError
from xce.model.text import count
from xce.model.units import format_time
from xce.net import tls
from xce.state import snapshot
from xce.state.cluster import State
from xce.store import backup, settings
from xce.store.history import History
from xce.store.history_files import FIRST
from xce.store.restore import has_state, last_job_in, start_from

_USE_FORCE = "Add --force to replace it with the backup."


def restore(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Put a backup into XCE_HOME, while no controller runs. Workers and their jobs may go on.",
        "xce restore nightly.xce --force\nxce restore --release",
    )
    parser.add_argument("file", nargs="?", metavar="FILE")
    parser.add_argument("--force", action="store_true", help="replace the state that the cluster has now")
    parser.add_argument(
        "--controllers", type=checked(parse_addresses), metavar="HOST:PORT,...", help="if their addresses change"
    )
    parser.add_argument("--release", action="store_true", help="start jobs, though some hosts have not reported")
    store_options.add_store_options(parser)
    arguments = parser.parse_args(argv)
    if arguments.release and len(argv) == 1:
        Connection(Home.find()).write("ReleaseRestore")
        print("Jobs may start. One that still runs on a missing host may now run twice.")
    elif arguments.file and not arguments.release:
        _restore_file(arguments)
    else:
        raise BadInput("Name the backup's file. Or, once the restored cluster runs, give --release alone.")


def _restore_file(arguments: argparse.Namespace) -> None:
    manifest, new_store = backup.read_manifest(arguments.file), store_options.store_settings(arguments)
    home = Home.find(for_site=bool(arguments.controllers) or not manifest.personal)
    with (
        new_home.exclusively(home, personal=manifest.personal and not arguments.controllers),
        tempfile.TemporaryDirectory(prefix="restoring-", dir=home.path) as scratch,
    ):
        backup.unpack(arguments.file, unpacked := Path(scratch))
        state = snapshot.decode((unpacked / backup.SNAPSHOT).read_bytes(), arguments.file)
        cluster, histories = _cluster(home, manifest, arguments.controllers), list(Path(home.state).glob("history*.db"))
        _check_the_home(home, cluster, in_use=bool(histories), force=arguments.force)
        store, draft = new_store or settings.load(home), Home(scratch)
        if store:
            if cluster.personal:
                raise BadInput("--store needs --controllers too: a personal cluster keeps its log in SQLite.")
            store_options.require_reachable(store)
        _prepare(draft, unpacked, state, store)
        last_job = max(map(last_job_in, histories), default=0)
        try:
            asyncio.run(_start_log(draft, store, state, manifest, last_job, force=arguments.force))
        except TooNew as error:
            raise TooNew(
                str(error).replace(os.path.join(draft.state, FIRST), f"The history in {arguments.file}")
            ) from None
        aside = _install(home, draft, cluster)

    active = count(len(state.jobs) - len(state.ended_jobs), "active job")
    print_line(f"Restored the backup of {format_time(manifest.made_at)}, with {active}, in {home.path}.")
    if not cluster.personal:  # on a new machine, a forgotten --store would otherwise go unnoticed
        print(f"Its log is in {'etcd' if store else 'SQLite, on this machine alone; --store puts it in etcd'}.")
    if histories:
        print_line(f"What was there is now in {aside}.")
    else:
        shutil.rmtree(aside)
    start = "`xce up`" if cluster.personal else "`xce controller`"
    print(f"Start it with {start}. Jobs start once its hosts have reported.")


def _cluster(home: Home, manifest: backup.Manifest, addresses: list[str] | None) -> Cluster:
    """The backup's identity, at the addresses that this home was given."""
    if addresses:
        return Cluster(manifest.cluster, False, addresses)
    if home.exists():
        return home.cluster()._replace(id=manifest.cluster)
    return Cluster(manifest.cluster, manifest.personal, manifest.controllers)


def _check_the_home(home: Home, cluster: Cluster, *, in_use: bool, force: bool) -> None:
    if home.exists():
        if home.cluster().id != cluster.id and (in_use or os.listdir(home.workers) or not tls.key_path(home).exists()):
            raise XceError(f"{home.path} holds another cluster than the backup's. Set XCE_HOME to a new folder.")
        if any(daemon.role in ("controller", "supervisor") for daemon in home.daemons()):
            stop = "Run `xce down`" if os.path.exists(home.up_settings) else "Stop every controller"
            raise XceError(f"The cluster in {home.path} is running. {stop} first.")
    if in_use and not force:
        raise XceError(f"{home.path} holds this cluster's state already. {_USE_FORCE}")


def _prepare(draft: Home, unpacked: Path, state: State, store: settings.EtcdSettings | None) -> None:
    new_home.make_folders(draft, personal=True)
    (unpacked / backup.HISTORY).rename(Path(draft.state, FIRST))
    write_durably(str(tls.authority_path(draft)), (unpacked / backup.AUTHORITY).read_bytes())
    write_durably(str(tls.key_path(draft)), (unpacked / backup.AUTHORITY_KEY).read_bytes())
    write_durably(draft.initial_config, config_file.build(state.config))
    if store is not None:
        settings.save(draft.store_settings, store)


async def _start_log(
    draft: Home,
    store: settings.EtcdSettings | None,
    state: State,
    manifest: backup.Manifest,
    last_job: int,
    *,
    force: bool,
) -> None:
    log, history = settings.open_log(store, manifest.cluster, draft.state), History(os.path.join(draft.state, FIRST))
    try:
        await history.flush()  # one that is too new is refused before the log is touched
        if not force and await has_state(log):
            raise XceError(f"{log.location} holds this cluster's state already. {_USE_FORCE}")
        await start_from(state, manifest.made_at, last_job, log, history)
    finally:
        await history.close()
        await log.close()


def _install(home: Home, draft: Home, cluster: Cluster) -> str:
    """Returns the folder into which the earlier files went."""
    same_authority = home.exists() and home.cluster().id == cluster.id
    new_home.make_folders(home, personal=cluster.personal)
    aside = tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=home.path)
    if same_authority:  # the certificates of this home's daemons stay good
        os.replace(tls.key_path(draft), tls.key_path(home))
        os.replace(tls.authority_path(draft), tls.authority_path(home))
    for old, new in [(home.tls, draft.tls)] * (not same_authority) + [(home.state, draft.state)]:
        os.rename(old, os.path.join(aside, os.path.basename(old)))
        os.rename(new, old)
    home.save_cluster(cluster)
    return aside
