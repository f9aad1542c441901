"""The primary's side of each connection to its TLS port. The first message says what the connection is for."""

import asyncio
import itertools
import logging
from typing import Any

import msgspec

from xce.controller import api_servers, commands, history_transfer, launch
from xce.controller.membership import Membership
from xce.controller.outbox import Peer
from xce.controller.primary import Primary
from xce.controller.service import Service
from xce.net import tls
from xce.net.link import Link
from xce.net.runtime import race
from xce.net.shares import Connections, TooManyConnections
from xce.protocol import daemons
from xce.protocol.daemons import Accepted, Controllers, Heartbeat, Refused, ToController
from xce.state.members import is_revoked

log = logging.getLogger(__name__)

_SCHEDULER_HEARTBEAT = 1.0


class Reception:
    def __init__(self, primary: Primary, service: Service, membership: Membership, connections: Connections) -> None:
        self.primary, self.service, self._membership = primary, service, membership
        self._state, self._connections = primary.state, connections
        self._peer_numbers = itertools.count(1)
        self._present: dict[Link[Any], tls.Identity] = {}
        self._scheduling = asyncio.Lock()

    async def receive(self, link: Link[ToController], identity: tls.Identity, first: ToController) -> bool:
        """Returns True if the link has passed into other hands, and must stay open."""
        if isinstance(first, daemons.Enrol):
            answer = await self._membership.enrol(first)
            if isinstance(answer, Refused):
                log.warning("refused to enrol %s: %s", link.writer.get_extra_info("peername")[0], answer.reason)
            link.send(answer)
            return False
        if reason := self._refusal(identity, first):
            log.warning("refused %s %s: %s", identity.role, identity.name, reason)
            link.send(Refused(reason, final=True))
            return False
        self._present[link] = identity
        try:
            return await self._attend(link, identity, first)
        finally:
            del self._present[link]

    def _refusal(self, identity: tls.Identity, first: ToController) -> str | None:
        if identity.role == tls.STRANGER:
            return "it has no certificate"
        if self._is_revoked(identity):
            return f"the certificate of {identity.name} is revoked"
        if isinstance(first, daemons.Vouch) and not identity.trusted:
            return f"{identity.name} was not invited with --trusted, so commands cannot be given there"
        if isinstance(first, daemons.Subscribe | daemons.Pull) and first.facts < self._state.version:
            return (
                f"it knows the facts of version {first.facts}, but the cluster uses {self._state.version}; upgrade it"
            )
        return None

    def _is_revoked(self, identity: tls.Identity) -> bool:
        """All controllers issue their own certificates under one name, which a host may happen to share."""
        return identity.role != "controller" and is_revoked(self._state, identity.name, identity.enrolled_at)

    async def _attend(self, link: Link[ToController], identity: tls.Identity, first: ToController) -> bool:
        match first:
            case daemons.OutputOpened():
                return identity.role == "worker" and self.service.callbacks.opened(identity.name, first.token, link)
            case daemons.ReachPart() if identity.role == "worker":
                await launch.relay(self._state, self.service.callbacks, identity.name, first, link)
            case daemons.Renew():
                certificate = link.writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
                link.send(self._membership.renew(identity, tls.public_key_of(certificate)))
            case daemons.Vouch():
                await self._serve_user(link, first)
            case daemons.Pull() if identity.role == "api":
                link.send(Controllers(self._membership.controllers))
                with self.service.examiner.attending(link, identity):
                    await api_servers.attend(self.primary, self.service, link, first)
            case daemons.Bearers() if identity.role == "api":
                link.send(Accepted())
                requests = link.recoded(bytes, msgspec.json.encode)
                await commands.serve_bearers(requests, self.service, self._state, personal=self._membership.personal)
            case daemons.FetchHistory() if identity.role == "controller":
                await history_transfer.send(self.primary.history, link)
            case daemons.StandingBy() if identity.role == "controller":
                await self._note_standby(link, first)
            case daemons.Subscribe() if identity.role == "scheduler":
                with self.service.examiner.attending(link, identity):
                    await self._schedule(link, identity, first)
            case daemons.Join() if identity.role == "worker":
                with self.service.examiner.attending(link, identity):
                    await self._converse(link, identity, first)
            case _:
                log.warning("refused %s %s: it began with %s", identity.role, identity.name, type(first).__name__)
        return False

    async def _serve_user(self, link: Link[ToController], user: daemons.Vouch) -> None:
        try:
            with self._connections.holding(user.uid):
                link.send(Accepted())
                await commands.serve_requests(
                    link.recoded(bytes, msgspec.json.encode),
                    self.service,
                    lambda: commands.caller(user, self._state, personal=False),
                )
        except TooManyConnections as error:
            link.send(Refused(str(error).removesuffix("."), final=False))

    async def _note_standby(self, link: Link[ToController], word: ToController) -> None:
        try:
            while isinstance(word, daemons.StandingBy):
                self.primary.standbys[link] = word
                link.send(Controllers(self._membership.controllers))
                word = await link.receive()
        finally:
            del self.primary.standbys[link]

    async def _schedule(self, link: Link[ToController], identity: tls.Identity, first: ToController) -> None:
        """One scheduler is active. The others wait their turn, which comes when it leaves or falls silent."""

        async def keep_waiting() -> None:
            while message := await link.receive():
                if isinstance(message, daemons.Vitals):
                    self.service.examiner.heard(link, message)
                link.send(Heartbeat())

        turn = asyncio.ensure_future(self._scheduling.acquire())
        try:
            if self._scheduling.locked():
                log.info("scheduler %s waits behind the active one", identity.name)
            await race(keep_waiting(), asyncio.wait([turn]))
            await self._converse(link, identity, first)
        finally:
            if not turn.cancel():
                self._scheduling.release()

    async def _converse(self, link: Link[ToController], identity: tls.Identity, first: ToController) -> None:
        primary, peer = self.primary, Peer(next(self._peer_numbers), identity.role, identity.name)
        primary.links[peer] = link
        link.send(Controllers(self._membership.controllers))
        heard = True

        async def listen() -> None:
            nonlocal heard
            messages = [first]
            while peer in primary.links:
                for message in messages:
                    if isinstance(message, daemons.Vitals):
                        self.service.examiner.heard(link, message)
                    elif isinstance(message, daemons.Explained) and peer.role == "scheduler":
                        self.service.inquiries.heard(message)
                    else:
                        primary.core.receive(peer, message)
                primary.carry_out()
                messages, heard = await link.receive_all(), True

        async def notice_silence() -> None:
            nonlocal heard
            silent_for = 0.0  # counted in steps, so that a stall of our own is not held against it
            while silent_for <= self._state.config.silence_limit + _SCHEDULER_HEARTBEAT:
                await asyncio.sleep(_SCHEDULER_HEARTBEAT)
                silent_for, heard = 0 if heard else silent_for + _SCHEDULER_HEARTBEAT, False
            raise TimeoutError("it has fallen silent")

        try:
            await (race(listen(), notice_silence()) if peer.role == "scheduler" else listen())
        finally:
            primary.links.pop(peer, None)
            primary.core.closed(peer)
            primary.carry_out()

    async def follow_membership(self) -> None:
        """Cuts off whoever is revoked, and tells the daemons of a new controller."""
        known = self._membership.controllers
        while await self.primary.members_changed.wait():
            self.primary.members_changed.clear()
            for link, identity in self._present.items():
                if self._is_revoked(identity):
                    link.abort()
            if known != (known := self._membership.controllers):
                for link in (*self.primary.links.values(), *self.primary.standbys, *self.primary.api_servers):
                    link.send(Controllers(known))
