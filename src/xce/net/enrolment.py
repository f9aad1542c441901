"""A machine's side of joining: trading a token for a certificate, and renewing that."""

import asyncio
import base64
import logging
import re
import ssl
import time
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from xce.home import Home, write_durably
from xce.model import envelope
from xce.model.decoding import UNDECODABLE
from xce.model.errors import BadInput, Damaged, XceError
from xce.model.members import Role
from xce.net import tls
from xce.net.dial import Dialer, connect
from xce.net.link import Link
from xce.net.listen import HANDSHAKE_WITHIN
from xce.protocol.daemons import Credentials, Enrol, Message, Redirect, Refused, Renew

log = logging.getLogger(__name__)

TOKEN = envelope.Format(b"XCEJOIN\0", 1, "a token from `xce host invite`")
ENROL_WITHIN = 30
_decode = msgspec.msgpack.Decoder(Credentials | Refused | Redirect).decode


class JoinToken(msgspec.Struct, array_like=True, frozen=True):
    """It holds the authority's certificate, so the secret is never given to an impostor."""

    cluster: str
    name: str
    role: Role
    secret: bytes
    authority: str
    controllers: list[str]

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(TOKEN.wrap(msgspec.msgpack.encode(self))).decode().rstrip("=")


def parse_token(text: str) -> JoinToken:
    try:
        data = base64.urlsafe_b64decode(re.sub(r"\s", "", text) + "==")  # a terminal may have wrapped it
        return msgspec.msgpack.decode(TOKEN.unwrap(data, "This"), type=JoinToken)
    except envelope.TooNew:
        raise
    except (ValueError, Damaged, *UNDECODABLE):
        raise BadInput("this is not a whole token from `xce host invite`.") from None


async def enrol(token: JoinToken, addresses: list[str], listen: str | None) -> tuple[bytes, Credentials]:
    """Returns the new key, in PEM, and what the primary gave for it. A retry is answered alike: the key is the same."""
    key, context = Ed25519PrivateKey.generate(), tls.anonymous_context(token.authority)
    request = Enrol(token.secret, key.public_key().public_bytes_raw(), listen)
    deadline, problems = time.monotonic() + ENROL_WITHIN, {}
    while time.monotonic() < deadline:
        for address in addresses or token.controllers:
            try:
                return tls.private_pem(key), await _ask(await connect(address, context, _decode), request)
            except OSError as error:
                problems[address] = str(error) or "it did not answer in time"
        await asyncio.sleep(0.2)
    tried = "; ".join(f"{address}: {problem}" for address, problem in problems.items())
    raise XceError(f"No primary controller answered within {ENROL_WITHIN}s ({tried}).")


async def _ask(link: Link[Any], request: Message) -> Credentials:
    try:
        link.send(request)
        answer = await asyncio.wait_for(link.receive(), HANDSHAKE_WITHIN)
    finally:
        link.abort()
    if isinstance(answer, Refused):
        raise XceError(answer.reason)
    if not isinstance(answer, Credentials):
        raise ConnectionRefusedError("it is a standby")
    return answer


async def renew_forever(home: Home, role: str, name: str, dialer: Dialer[Any]) -> None:
    """Renews the certificate whenever half of its life has passed."""
    path = tls.identity_path(home, role, name)
    while True:
        issued, expires = await asyncio.to_thread(lambda: (path.stat().st_mtime, tls.expiry(path)))
        if time.time() > expires:
            raise XceError(f"This machine's certificate has expired. Get a token with `xce host invite {name}`.")
        if (due_in := (issued + expires) / 2 - time.time()) > 0:
            await asyncio.sleep(min(due_in, 3600))
            continue
        try:
            credentials = await _ask(await connect(dialer.address, dialer.tls, _decode), Renew())
            await asyncio.to_thread(_replace_certificate, path, credentials.certificate, dialer.tls)
            log.info("renewed the certificate")
        except (OSError, XceError) as error:
            log.warning("the certificate cannot be renewed now: %s", error)
            await asyncio.sleep(min((expires - issued) / 50, 60))


def _replace_certificate(path: Path, certificate: bytes, context: ssl.SSLContext) -> None:
    write_durably(str(path), tls.private_pem(tls.load_key(path.read_bytes(), path)) + certificate)
    context.load_cert_chain(path)
