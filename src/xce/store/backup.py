"""A backup's file: a zip archive, whose checksums cover every member."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from xce.model.envelope import TooNew
from xce.model.errors import BadInput, Damaged
from xce.model.limits import MIB

FORMAT = 1
MANIFEST, SNAPSHOT, HISTORY = "xce-backup.json", "snapshot", "history.db"
AUTHORITY, AUTHORITY_KEY = "ca.pem", "ca.key"


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class Manifest(_Versioned, frozen=True):
    cluster: str
    personal: bool
    controllers: list[str]
    made_at: int


def read_manifest(path: str) -> Manifest:
    with _opened(path) as archive:
        with archive.open(MANIFEST) as member:
            described = member.read(MIB)  # a real one is far shorter
        if (found := msgspec.json.decode(described, type=_Versioned).format) > FORMAT:
            raise TooNew(f"{path} has format {found}, but this XCE reads up to {FORMAT}. Upgrade XCE.")
        return msgspec.json.decode(described, type=Manifest)


def unpack(path: str, folder: Path) -> None:
    with _opened(path) as archive:
        archive.extractall(folder, (SNAPSHOT, HISTORY, AUTHORITY, AUTHORITY_KEY))


@contextmanager
def _opened(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except OSError as error:
        raise Damaged(f"{path} cannot be unpacked: {error.strerror or error}. Nothing was changed.") from None
    # zipfile has no one exception for damage: it hangs on which field was hit.
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, RuntimeError, msgspec.DecodeError) as error:
        raise Damaged(f"{path} is not a whole backup from `xce backup`: {error}. Nothing was changed.") from None
