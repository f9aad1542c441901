"""Which log a cluster uses. The settings are one JSON object, so that a joining controller can be handed them."""

import json
import os
import sys
from importlib.util import find_spec

import msgspec

from xce.home import Home, read_json, write_durably
from xce.model.envelope import require_format
from xce.model.errors import Damaged, XceError
from xce.store.log import Log
from xce.store.sqlite_log import SqliteLog

FORMAT = 1  # of the file, and of the keys in etcd


class _Versioned(msgspec.Struct):
    format: int = 1


class EtcdSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    endpoints: list[str]
    prefix: str = "/xce"  # the cluster's id follows it
    ca: str | None = None  # this and the next two are PEM; without it there is no TLS
    certificate: str | None = None
    key: str | None = None
    user: str | None = None
    password: str | None = None
    compact: bool = True


def load(home: Home) -> EtcdSettings | None:
    """None means SQLite."""
    try:
        saved = read_json(home.store_settings)
        require_format(msgspec.convert(saved, _Versioned).format, FORMAT, home.store_settings)
        return msgspec.convert(saved, EtcdSettings)
    except FileNotFoundError:
        return None
    except msgspec.ValidationError as error:
        raise Damaged(f"{home.store_settings} is damaged: {error}.") from None


def save(path: str, settings: EtcdSettings) -> None:
    write_durably(path, json.dumps({"format": FORMAT, **msgspec.to_builtins(settings)}, indent=2).encode())


def require_etcd_extra() -> None:
    if not (find_spec("aetcd") and find_spec("grpc")):
        remedy = f"{sys.executable} -m pip install 'xce[etcd]'"
        raise XceError(f"This XCE was installed without its support for etcd. Add it with `{remedy}`.")


def open_log(settings: EtcdSettings | None, cluster_id: str, folder: str) -> Log:
    if settings is None:
        return SqliteLog(folder)
    require_etcd_extra()
    # gRPC reads these on import. The child that encodes a snapshot never uses it, so a fork need not pause it.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from xce.store.etcd_log import EtcdLog

    return EtcdLog(settings, cluster_id)
