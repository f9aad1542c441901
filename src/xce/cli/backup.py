"""`xce backup`."""

import binascii
import json
import os
import zipfile
from itertools import groupby
from typing import BinaryIO

from xce.cli.parsing import Parser
from xce.cli.terminal import print_line
from xce.client.connection import Connection
from xce.home import Home, replacing
from xce.model.errors import BadInput
from xce.model.units import format_size
from xce.store.backup import MANIFEST


def backup(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Save a running cluster's jobs, history, configuration and certificate authority in one file. Keep it secret.",
        "xce backup nightly.xce",
    )
    parser.add_argument("file", metavar="FILE", help="it is replaced only once the new backup is whole")
    path = parser.parse_args(argv).file
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise BadInput(f"{path} is not a plain file. Name one, such as nightly.xce.")
    if not os.access(os.path.dirname(target := os.path.realpath(path)), os.W_OK):
        raise BadInput(f"Cannot write {path}: its folder is missing or not yours.")
    connection = Connection(Home.find())
    with replacing(target) as file:
        while not _receive(connection, file):
            file.seek(0)
            file.truncate()
    print_line(f"Saved {format_size(os.path.getsize(path))} in {path}.")


def _receive(connection: Connection, file: BinaryIO) -> bool:
    """False if a new primary began again."""
    replies = (reply for reply in connection.stream({"op": "Backup"}) if reply)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for member, parts in groupby(replies, lambda reply: reply.get("member", MANIFEST)):
            if member == MANIFEST:
                archive.writestr(member, json.dumps(next(parts)["result"]))
            elif member is not None:
                with archive.open(member, "w", force_zip64=True) as target:
                    target.writelines(binascii.a2b_base64(part["data"]) for part in parts)
            elif archive.namelist():
                connection.close()
                return False
    return True
