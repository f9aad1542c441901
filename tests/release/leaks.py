"""Looking through a fixture for anything of a real machine's."""

import base64
import getpass
import io
import os
import re
import socket
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from tests.release import machine, surface
from xce.worker.keeper.procs import boot_id
from xce.worker.machine import discover

_TOP_FOLDERS = {"home", "root", "tmp", "var", "opt", "mnt", "Users", *os.listdir("/")} - {"srv", "bin", "usr", "dev"}
_SHORTEST_NAME = 4  # chance alone would put a shorter one into a checksum


def find(name, data):
    """A sentence for each leak."""
    patterns = {
        "a private key": rb"PRIVATE KEY",
        "a path": rb"(?<![A-Za-z0-9+/.])/(?:%s)/[\w.]" % "|".join(map(re.escape, _TOP_FOLDERS)).encode(),
        **{what: rb"(?<![A-Za-z_])%s(?![a-z_])" % re.escape(text.encode()) for what, text in own_names().items()},
    }
    return [
        f"{where} has {what}: {part[max(found.start() - 20, 0) : found.end() + 20]}"
        for where, part in _layers(name, data)
        for what, pattern in patterns.items()
        if (found := re.search(pattern, part))
    ]


def own_names():
    """Less those that are also words of XCE's, such as a user called `user`."""
    names = {
        "this host's name": socket.gethostname(),
        "this user's name": getpass.getuser(),
        "this boot's id": boot_id(),
        "this CPU's model": discover(1, {}).model,
        "this checkout's path": str(Path(__file__).parents[2]),
    }
    words = {machine.HOST, *re.findall(r"\w+", surface.FILE.read_text())}
    return {what: name for what, name in names.items() if len(name) >= _SHORTEST_NAME and name not in words}


def _layers(name, data):
    """The bytes, and all that is packed, compressed or encoded within them."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield name, " ".join(archive.namelist()).encode()
            for member in archive.namelist():
                yield from _layers(f"{name}:{member}", archive.read(member))
        return
    yield name, data
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
        with suppress(zlib.error):  # those two bytes began no stream
            yield from _layers(f"{name}@{start.start()}", zlib.decompressobj().decompress(data[start.start() :]))
    for text in re.finditer(rb"[\w+/-]{40,}(?:\n[\w+/-]+)*", data):
        digits = text[0].replace(b"\n", b"")
        yield from _layers(f"{name}@{text.start()}", base64.urlsafe_b64decode(digits[: len(digits) // 4 * 4]))
