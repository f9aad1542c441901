"""A release's fixture: a zip archive of what its daemons stored, and of what its commands then showed.

home/                 the controller's XCE_HOME, with worker w1's folder
w2-home/              that of a worker that joined from another machine
etcd.json, store.json the same log as keys in etcd, and the settings for that
backup.xce            from just before the controller stopped
xce.yaml, xce.bin     the configuration, and its built form
recording.jsonl       an export of home/recording
invitation            a token from `xce host invite`, which has been used
wire/                 the frames that w2 sent and received: in its life, and when it rejoined this state
seen.json             what the commands showed

It holds no private key. `unpack` makes new ones, and signs the release's certificates again with them.
"""

import json
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

FOLDER = Path(__file__).with_name("fixtures")
_PEM = serialization.Encoding.PEM


def releases():
    """Oldest first."""
    return sorted((path.stem for path in FOLDER.glob("*.zip")), key=lambda name: [*map(int, name.split("."))])


def unpack(release, folder):
    """Returns what the release saw."""
    with zipfile.ZipFile(FOLDER / f"{release}.zip") as archive:
        archive.extractall(folder)
    authority = Ed25519PrivateKey.generate()
    for path in folder.glob("*/tls/*.pem"):
        key = authority if path.name == "ca.pem" else Ed25519PrivateKey.generate()
        path.write_bytes(_private_pem(key) * (key is not authority) + _signed_again(path.read_bytes(), key, authority))
    (folder / "home/tls/ca.key").write_bytes(_private_pem(authority))
    replace_members(
        folder / "backup.xce", {name: (folder / "home/tls" / name).read_bytes() for name in ("ca.pem", "ca.key")}
    )
    return json.loads((folder / "seen.json").read_text())


def replace_members(path, members):
    with zipfile.ZipFile(path) as archive:
        members = {name: members.get(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def _private_pem(key):
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _signed_again(pem, key, authority):
    old, now, day = x509.load_pem_x509_certificate(pem), datetime.now(UTC), timedelta(days=1)
    draft = x509.CertificateBuilder(
        old.issuer, old.subject, key.public_key(), old.serial_number, now - day, now + 90 * day, [*old.extensions]
    )
    return draft.sign(authority, None).public_bytes(_PEM)
