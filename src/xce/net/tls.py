"""The cluster's certificate authority, and mutual TLS under it. A certificate names a role and a host."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import NameOID

from xce.home import Home, write_durably
from xce.model.errors import Damaged, XceError
from xce.model.units import now_ms

# For the authority, and for the daemons that share a home with its key: a short life would protect nothing there.
_LONG_LIFE = timedelta(days=30 * 365)
STRANGER = "stranger"
_PEM = serialization.Encoding.PEM


class Identity(NamedTuple):
    role: str
    name: str
    trusted: bool = False  # it may say which user a command comes from
    enrolled_at: int = 0


class Authority:
    def __init__(self, home: Home) -> None:
        try:
            self.certificate_pem = authority_path(home).read_bytes()
            self._name = x509.load_pem_x509_certificate(self.certificate_pem).subject
        except ValueError as error:
            raise Damaged(f"The certificate authority in {home.tls} is damaged: {error}") from None
        self._key = load_key(key_path(home).read_bytes(), key_path(home))

    def issue(self, identity: Identity, public_key: bytes, lifetime: timedelta) -> bytes:
        draft = _draft(_name(identity), self._name, Ed25519PublicKey.from_public_bytes(public_key), lifetime)
        return draft.sign(self._key, None).public_bytes(_PEM)


def authority_path(home: Home) -> Path:
    return Path(home.tls, "ca.pem")


def key_path(home: Home) -> Path:
    """The authority's key. Only the homes of controllers have it."""
    return Path(home.tls, "ca.key")


def identity_path(home: Home, role: str, name: str) -> Path:
    """A daemon's key, followed by its certificate."""
    return Path(home.tls, f"{role}-{name}.pem")


def create_authority(home: Home, cluster_id: str) -> None:
    key, name = Ed25519PrivateKey.generate(), _name(Identity("authority", cluster_id))
    draft = _draft(name, name, key.public_key(), _LONG_LIFE)
    certificate = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True).sign(key, None)
    write_durably(str(key_path(home)), private_pem(key))
    write_durably(str(authority_path(home)), certificate.public_bytes(_PEM))


def context(home: Home, role: str, name: str, *, dialling: bool = False) -> ssl.SSLContext:
    """A controller's context accepts connections, unless it is `dialling`; any other makes them."""
    path = identity_path(home, role, name)
    if not path.exists():
        if not key_path(home).exists():
            raise XceError(
                f"{home.path} has no certificate for a {role} called {name}. "
                f"Get a token with `xce host invite {name} --role {role}`, and give it to --join."
            )
        key, identity = Ed25519PrivateKey.generate(), Identity(role, name, role == "controller", now_ms())
        certificate = Authority(home).issue(identity, key.public_key().public_bytes_raw(), _LONG_LIFE)
        write_durably(str(path), private_pem(key) + certificate)
    tls = anonymous_context(authority_path(home).read_text(), accepting=role == "controller" and not dialling)
    tls.load_cert_chain(path)
    return tls


def anonymous_context(authority_pem: str, *, accepting: bool = False) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if accepting else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False  # the role is checked instead, so that a tunnel or a proxy works
    # A machine that comes to enrol has no certificate yet, and may do nothing else.
    tls.verify_mode = ssl.CERT_OPTIONAL if accepting else ssl.CERT_REQUIRED
    if accepting:
        tls.num_tickets = 0  # no daemon resumes a session
    tls.load_verify_locations(cadata=authority_pem)
    return tls


def identify(certificate: dict[str, tuple[tuple[tuple[str, str], ...], ...]] | None) -> Identity:
    """What a verified peer's certificate says."""
    if not certificate:
        return Identity(STRANGER, "without a certificate")
    subject = dict(pair for part in certificate["subject"] for pair in part)
    role, name = subject["organizationalUnitName"], subject["commonName"]
    return Identity(role, name, subject.get("title") == "trusted", int(subject.get("serialNumber", 0)))


def public_key_of(certificate_der: bytes) -> bytes:
    key = x509.load_der_x509_certificate(certificate_der).public_key()
    return key.public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)


def expiry(identity_file: Path) -> float:
    return x509.load_pem_x509_certificate(identity_file.read_bytes()).not_valid_after_utc.timestamp()


def load_key(pem: bytes, source: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except ValueError:
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise Damaged(f"{source} does not hold a key that XCE made.")
    return key


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _name(identity: Identity) -> x509.Name:
    parts = {
        NameOID.ORGANIZATIONAL_UNIT_NAME: identity.role,
        NameOID.COMMON_NAME: identity.name,
        NameOID.TITLE: "trusted" if identity.trusted else "untrusted",
        NameOID.SERIAL_NUMBER: str(identity.enrolled_at),
    }
    return x509.Name([x509.NameAttribute(*part) for part in parts.items()])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: Ed25519PublicKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    valid_from = now - timedelta(days=1)  # clocks differ
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), valid_from, now + lifetime)
