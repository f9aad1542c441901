"""The options that put a cluster's log in etcd."""

import argparse
import asyncio
import re
from collections.abc import Callable
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from xce.cli.daemons import parse_addresses
from xce.cli.parsing import Parser, checked
from xce.cli.terminal import say
from xce.cli.values import parse_nonempty, read_file
from xce.model.errors import BadInput
from xce.model.limits import MIB
from xce.net.tls import private_pem
from xce.store.settings import EtcdSettings, open_log

T = TypeVar("T")

_NEEDS = {
    "ca": ["store"],
    "cert": ["key", "ca"],
    "key": ["cert"],
    "user": ["store", "password_file"],
    "password_file": ["user"],
}


def add_store_options(parser: Parser) -> None:
    add = parser.add_argument_group("a log in etcd, for controllers on several machines").add_argument
    add("--store", type=checked(_parse_url), metavar="etcd://HOST:PORT,...[/PREFIX]", help="etcd's members")
    add("--store-ca", type=checked(_read_certificates), metavar="FILE", help="use TLS, and trust this authority")
    add("--store-cert", type=checked(_read_certificates), metavar="FILE", help="the certificate to show to etcd")
    add("--store-key", type=checked(_read_key), metavar="FILE", help="that certificate's key")
    add("--store-user", type=checked(parse_nonempty), metavar="NAME", help="sign in to etcd as this user")
    add("--store-password-file", type=checked(_read_password), metavar="FILE", help="that user's password; - is stdin")


def store_settings(arguments: argparse.Namespace) -> EtcdSettings | None:
    """None means SQLite."""
    given = {
        name.removeprefix("store_") for name, value in vars(arguments).items() if name.startswith("store") and value
    }
    for name, needs in _NEEDS.items():
        if name in given and (missing := [_option(other) for other in needs if other not in given]):
            raise BadInput(f"{_option(name)} needs {' and '.join(missing)} too.")
    if arguments.store is None:
        return None
    endpoints, prefix = arguments.store
    certificate, key = arguments.store_cert, arguments.store_key
    if certificate and not _belong_together(certificate, key):
        raise BadInput("--store-key is not the key of the certificate in --store-cert.")
    user, password = arguments.store_user, arguments.store_password_file
    return EtcdSettings(endpoints, prefix, arguments.store_ca, certificate, key, user, password)


def require_reachable(settings: EtcdSettings) -> None:
    async def ask() -> None:
        log = open_log(settings, "none", "")
        try:
            await log.primary()
        finally:
            await log.close()

    asyncio.run(ask())


def _option(name: str) -> str:
    return "--store" if name == "store" else f"--store-{name.replace('_', '-')}"


def _parse_url(text: str) -> tuple[list[str], str]:
    if "@" in text:
        raise BadInput("a password here would show in `ps`. Use --store-user and --store-password-file.")
    match = re.fullmatch(r"etcd://([^/]+)((?:/[\w.-]+)*)/?", text.strip().replace(",etcd://", ","), re.ASCII)
    if not match:
        raise BadInput(f"'{text}' is not a store: write it like etcd://head1:2379,head2:2379,head3:2379.")
    return list(dict.fromkeys(parse_addresses(match[1]))), match[2] or "/xce"


def _read_pem(path: str, load: Callable[[bytes], T], what: str) -> T:
    try:
        return load(read_file(path, MIB))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadInput(f"{path} does not hold {what} in PEM form.") from None


def _read_certificates(path: str) -> str:
    chain = _read_pem(path, x509.load_pem_x509_certificates, "a certificate")
    return "".join(certificate.public_bytes(serialization.Encoding.PEM).decode() for certificate in chain)


def _read_key(path: str) -> str:
    key = _read_pem(path, lambda pem: serialization.load_pem_private_key(pem, None), "an unencrypted key")
    return private_pem(key).decode()


def _belong_together(certificate: str, key: str) -> bool:
    public = serialization.load_pem_private_key(key.encode(), None).public_key()
    return public == x509.load_pem_x509_certificate(certificate.encode()).public_key()


def _read_password(path: str) -> str:
    try:
        lines = [line for line in read_file(path, 4096).decode("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text.") from None
    if len(lines) != 1:
        raise BadInput(f"{path} must hold the password on one line, and nothing else.")
    if lines[0] != lines[0].strip():
        say(f"The line in {path} has blanks at an end. They are kept, as part of the password.")
    return lines[0]
