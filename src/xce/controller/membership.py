"""The primary's side of joining: invitations, certificates and their renewal."""

import asyncio
import os
from datetime import timedelta
from pathlib import Path

from xce.controller.primary import Primary
from xce.home import Home
from xce.model.errors import BadInput, XceError, suggest
from xce.model.facts import Enrolled
from xce.model.members import Role, secret_hash
from xce.model.units import seconds
from xce.net import tls
from xce.protocol.daemons import Credentials, Enrol, Refused
from xce.state.members import UNUSABLE_TOKEN, controller_addresses, is_address

_KEY_BYTES = 32


class Membership:
    def __init__(self, home: Home, primary: Primary, authority: tls.Authority) -> None:
        self._home, self._primary, self._state, self._authority = home, primary, primary.state, authority
        self._cluster = home.cluster()
        self.personal = self._cluster.personal

    @property
    def controllers(self) -> tuple[str, ...]:
        known = dict.fromkeys([*self._cluster.controllers, *controller_addresses(self._state)])
        return tuple(address for address in known if address not in self._state.retired_controllers)

    def check_revocation(self, name: str, primary: str) -> None:
        member = self._state.members.get(name)
        if primary in (name, member and member.address):
            raise XceError(f"{name} is the primary. Stop it first.")
        if is_address(name) and name not in (*self.controllers, *self._state.retired_controllers):
            raise BadInput(f"There is no controller at {name}. {suggest(name, self.controllers)}")

    def token_parts(self) -> dict[str, object]:
        pem = self._authority.certificate_pem.decode()
        return {"cluster": self._cluster.id, "authority": pem, "controllers": self.controllers}

    def check_invitation(self, role: Role) -> None:
        if role == "controller" and not os.path.exists(self._home.store_settings):
            raise XceError(
                "This cluster's log is in SQLite, so its controllers must share a machine. "
                "Move it to etcd with `xce backup` and `xce restore`."
            )

    async def enrol(self, request: Enrol) -> Credentials | Refused:
        invitation = secret_hash(request.secret)
        key = f"enrol {invitation} {request.public_key.hex()}"
        answer = self._state.answers.get(key)
        if answer is None:
            # Checked first, so that a stranger cannot fill the log.
            if invitation not in self._state.invitations or len(request.public_key) != _KEY_BYTES:
                return Refused(UNUSABLE_TOKEN, final=True)
            is_controller = self._state.invitations[invitation].role == "controller"
            address = request.address if is_controller else None
            answer = await self._primary.answer(Enrolled(key, "", invitation, address))
        if answer.invitation is None:
            return Refused(answer.refusal or UNUSABLE_TOKEN, final=True)
        invited = answer.invitation
        identity = tls.Identity(invited.role, invited.name, invited.trusted, answer.at)
        if invited.role != "controller":
            return self.renew(identity, request.public_key)
        return Credentials(b"", self.controllers, await asyncio.to_thread(self._controller_files))

    def _controller_files(self) -> dict[str, bytes]:
        home = self._home
        paths = [str(tls.key_path(home)), home.initial_config, home.store_settings]
        return {os.path.relpath(path, home.path): Path(path).read_bytes() for path in paths}

    def renew(self, identity: tls.Identity, public_key: bytes) -> Credentials:
        lifetime = timedelta(seconds=seconds(self._state.config.certificate_lifetime))
        return Credentials(self._authority.issue(identity, public_key, lifetime), self.controllers)
