"""The certificate that HTTP clients see. The cluster's authority cannot sign it: browsers refuse Ed25519."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from xce.home import Home, write_durably
from xce.model.errors import BadInput
from xce.net.tls import private_pem

_LIFE, _RENEWED_BEFORE = timedelta(days=820), timedelta(days=90)  # Safari takes none that lasts over 825
_PEM = serialization.Encoding.PEM


def context(certificate: str, key: str | None) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        tls.load_cert_chain(certificate, key, password="")  # or it would ask for one
    except OSError as error:
        files = f"{certificate} and {key}" if key else certificate
        cause = "it needs a certificate and its unencrypted key, in PEM" if isinstance(error, ssl.SSLError) else None
        raise BadInput(f"Cannot serve TLS with {files}: {cause or error.strerror}.") from None
    return tls


def own_certificate(home: Home, hosts: list[str]) -> str:
    """The file with the key and the certificate. Clients are given https.pem, which has the certificate alone."""
    path, names, now = Path(home.api, "https.key"), set(map(_name, hosts)), datetime.now(UTC)
    if path.exists():
        old = x509.load_pem_x509_certificate(path.read_bytes())
        covered = set(old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        if names <= covered and old.not_valid_after_utc > now + _RENEWED_BEFORE:
            return str(path)
        names |= covered
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"XCE API {home.cluster().id}")])
    serial, valid_from = x509.random_serial_number(), now - timedelta(days=1)  # clocks differ
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, valid_from, now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    write_durably(str(path.with_suffix(".pem")), certificate, 0o644)
    write_durably(str(path), private_pem(key) + certificate)
    return str(path)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
