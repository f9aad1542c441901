"""The cluster's certificate authority, and mutual TLS under it. A certificate names a role and a host."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import NameOID

from xce.home import Home, write_durably
from xce.model.errors import Damaged

_LIFETIME = timedelta(days=30 * 365)
_PEM = serialization.Encoding.PEM


def create_authority(home: Home, cluster_id: str) -> None:
    key = Ed25519PrivateKey.generate()
    name = _name("authority", cluster_id)
    certificate = _draft(name, name, key).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    write_durably(f"{home.tls}/ca.key", _private_pem(key))
    write_durably(f"{home.tls}/ca.pem", certificate.sign(key, None).public_bytes(_PEM))


def context(home: Home, role: str, name: str) -> ssl.SSLContext:
    """Issues this daemon a certificate. A controller's context accepts connections; any other makes them."""
    authority, identity = Path(home.tls, "ca.pem"), Path(home.tls, f"{role}-{name}.pem")
    if not identity.exists():
        try:
            issuer = x509.load_pem_x509_certificate(authority.read_bytes()).subject
            signer = serialization.load_pem_private_key(Path(home.tls, "ca.key").read_bytes(), None)
        except ValueError as error:
            raise Damaged(f"The certificate authority in {home.tls} is damaged: {error}") from None
        if not isinstance(signer, Ed25519PrivateKey):
            raise Damaged(f"{home.tls}/ca.key is not a key that XCE made.")
        key = Ed25519PrivateKey.generate()
        certificate = _draft(_name(role, name), issuer, key).sign(signer, None)
        write_durably(str(identity), _private_pem(key) + certificate.public_bytes(_PEM))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if role == "controller" else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False  # the role is checked instead, so that a tunnel or a proxy works
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(authority)
    tls.load_cert_chain(identity)
    return tls


def identify(certificate: dict[str, tuple[tuple[tuple[str, str], ...], ...]]) -> tuple[str, str]:
    """The role and name in a verified peer's certificate."""
    subject = dict(pair for part in certificate["subject"] for pair in part)
    return subject["organizationalUnitName"], subject["commonName"]


def _name(role: str, name: str) -> x509.Name:
    return x509.Name(
        [x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role), x509.NameAttribute(NameOID.COMMON_NAME, name)]
    )


def _draft(subject: x509.Name, issuer: x509.Name, key: Ed25519PrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    valid_from = now - timedelta(days=1)  # clocks differ
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), valid_from, now + _LIFETIME
    )


def _private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
