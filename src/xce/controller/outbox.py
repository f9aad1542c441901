"""What the controller's core asks its shell to do."""

from msgspec import Struct

from xce.model.facts import Entry
from xce.protocol.daemons import Message


class Peer(Struct, frozen=True):
    """One connection of a daemon. The role and name are those of its certificate."""

    number: int
    role: str
    name: str


class Send(Struct, frozen=True, gc=False):
    peer: Peer
    message: Message | Entry
    lazily: bool = False  # nothing waits on it, so it may ride with the next


class Close(Struct, frozen=True):
    """After what was sent before."""

    peer: Peer
    why: str


class SendSnapshot(Struct, frozen=True):
    peer: Peer


class Say(Struct, frozen=True):
    text: str


Outbox = list[Send | Close | SendSnapshot | Say]
