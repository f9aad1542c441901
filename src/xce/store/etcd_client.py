"""Calls to whichever member of an etcd cluster answers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from aetcd import rpc

from xce.store.log import Unavailable
from xce.store.settings import EtcdSettings

# When a call is sent once more, to the next member, and lastly when it is given up. A member that is frozen or cut off
# says nothing, and etcd drops what it had forwarded to a leader that died, so one long wait would cost the lease.
_RESEND_AT = (0.3, 0.7, 1.3, 2.0, 3.0, 5.0)
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),  # etcd hangs up on pings less than 5 s apart
    ("grpc.keepalive_timeout_ms", 5000),
)
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old")
_HUNG_UP = "it hung up"
_NO_QUORUM = "Service returns when most of etcd's members are up and within reach."
_WHERE = " (the --store options, which are kept in state/store.json in XCE_HOME)."
_RAISE_THE_LIMIT = "Give etcd a --max-request-bytes of at least 1 MiB, as it has by default."
_REMEDIES = {
    "database space exceeded": "Compact and defragment etcd or raise its quota, and then disarm its alarm.",
    "request is too large": _RAISE_THE_LIMIT,
    "larger than max": _RAISE_THE_LIMIT,
    "authentication is not enabled": f"Leave out the user and the password{_WHERE}",
    "authentication": f"Correct the user and the password{_WHERE}",
    "user name is empty": f"Give a user and a password{_WHERE}",
    "permission denied": "Let XCE's user read and write the keys under its prefix.",
    "handshake": f"Check the certificates{_WHERE}",
}

Metadata = tuple[tuple[str, str], ...]


class Member:
    def __init__(self, endpoint: str, settings: EtcdSettings) -> None:
        self.endpoint = endpoint
        if settings.ca:
            pems = (pem.encode() if pem else None for pem in (settings.ca, settings.key, settings.certificate))
            credentials = grpc.ssl_channel_credentials(*pems)
            self.channel = grpc.aio.secure_channel(f"dns:///{endpoint}", credentials, _CHANNEL_OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(f"dns:///{endpoint}", _CHANNEL_OPTIONS)
        self.kv, self.lease = rpc.KVStub(self.channel), rpc.LeaseStub(self.channel)
        self.auth = rpc.AuthStub(self.channel)


Call = Callable[[Member, Metadata], Awaitable[Any]]


class EtcdClient:
    """Any call may be carried out more than once, and late, so each must be harmless then."""

    def __init__(self, settings: EtcdSettings) -> None:
        self._settings = settings
        self._members: list[Member] = []  # the one that answered last goes first
        self._token: str | None = None
        self._signing_in = asyncio.Lock()

    async def range(self, key: bytes, **options: Any) -> Any:
        request = rpc.RangeRequest(key=key, **options)
        return (await self.call(lambda member, metadata: member.kv.Range(request, metadata=metadata))).kvs

    async def txn(self, compare: list[Any], success: list[Any], failure: list[Any] | None = None) -> Any:
        request = rpc.TxnRequest(compare=compare, success=success, failure=failure)
        return await self.call(lambda member, metadata: member.kv.Txn(request, metadata=metadata))

    async def compact(self, revision: int) -> None:
        request = rpc.CompactionRequest(revision=revision)
        await self.call(lambda member, metadata: _unless_done(member.kv.Compact(request, metadata=metadata)))

    async def grant(self, seconds: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=seconds)
        return int((await self.call(lambda member, metadata: member.lease.LeaseGrant(request, metadata=metadata))).ID)

    async def revoke(self, lease: int) -> None:
        request = rpc.LeaseRevokeRequest(ID=lease)
        await self.call(lambda member, metadata: _unless_done(member.lease.LeaseRevoke(request, metadata=metadata)))

    async def unrenewed_for(self, lease: int) -> int:
        """Whole seconds, at least. etcd rounds the time that is left down."""
        request = rpc.LeaseTimeToLiveRequest(ID=lease)
        answer = await self.call(lambda member, metadata: member.lease.LeaseTimeToLive(request, metadata=metadata))
        return int(answer.grantedTTL - answer.TTL - 1)

    async def renew(self, lease: int) -> int:
        """The seconds that the lease now has, which are none if it has expired."""

        async def keep_alive(member: Member, metadata: Metadata) -> int:
            stream = member.lease.LeaseKeepAlive(iter([rpc.LeaseKeepAliveRequest(ID=lease)]), metadata=metadata)
            try:
                async for response in stream:
                    return max(int(response.TTL), 0)
            finally:
                stream.cancel()
            raise Unavailable(f"etcd at {member.endpoint} did not renew the lease. {_NO_QUORUM}")

        return int(await self.call(keep_alive))

    async def call(self, call: Call) -> Any:
        token = await self._sign_in()
        try:
            return await self._first_answer(call, _RESEND_AT)
        except Unavailable:
            if token == self._token:
                raise
        await self._sign_in()  # the token had expired
        return await self._first_answer(call, _RESEND_AT)

    async def _sign_in(self) -> str | None:
        async with self._signing_in:
            if self._settings.user is not None and self._token is None:
                request = rpc.AuthenticateRequest(name=self._settings.user, password=self._settings.password)
                # Not sent again early: checking a password is slow by design.
                answer = await self._first_answer(
                    lambda member, metadata: member.auth.Authenticate(request, metadata=metadata), _RESEND_AT[2:]
                )
                self._token = answer.token
        return self._token

    async def _first_answer(self, call: Call, resend_at: tuple[float, ...]) -> Any:
        if not self._members:  # channels belong to the running event loop
            self._members = [Member(endpoint, self._settings) for endpoint in self._settings.endpoints]
        members, token, clock = self._members.copy(), self._token, asyncio.get_running_loop().time
        # With `hasleader`, a member that has no leader says so at once.
        metadata: Metadata = (("hasleader", "true"), *([("token", token)] if token else []))
        began, moments = clock(), list(resend_at)
        pending: dict[asyncio.Future[Any], Member] = {}
        problems: dict[str, str] = {}
        try:
            while moments and (usable := [member for member in members if member.endpoint not in problems]):
                members.remove(usable[0])
                members.append(usable[0])
                pending[asyncio.ensure_future(call(usable[0], metadata))] = usable[0]
                done, _ = await asyncio.wait(
                    pending, timeout=max(began + moments[0] - clock(), 0.05), return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    del moments[0]
                for attempt in done:
                    member = pending.pop(attempt)
                    try:
                        answer = attempt.result()
                    except grpc.aio.AioRpcError as error:
                        problems[member.endpoint] = problem = _describe(error)
                        if token and any(sign in problem for sign in _STALE_TOKEN):
                            # A token runs out on the members that it is not used on, so this is met just when
                            # another has fallen silent. That one must not be waited for, nor asked for the next token.
                            self._prefer(member)
                            self._token = None if token == self._token else self._token
                            moments.clear()
                    else:
                        self._prefer(member)
                        return answer
        finally:
            for attempt in pending:
                if not attempt.cancel() and not attempt.cancelled():
                    attempt.exception()  # another's answer has made it moot
        raise Unavailable(_explain({each: problems.get(each, "no answer") for each in self._settings.endpoints}))

    def _prefer(self, member: Member) -> None:
        self._members.remove(member)
        self._members.insert(0, member)

    async def close(self) -> None:
        for member in self._members:
            await member.channel.close()


async def _unless_done(call: Awaitable[Any]) -> None:
    """A lease that is gone already, or a revision that is compacted already, is no failure."""
    try:
        await call
    except grpc.aio.AioRpcError as error:
        if error.code() not in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.OUT_OF_RANGE):
            raise


def _describe(error: Any) -> str:
    details = str(error.details())
    if details.startswith("etcdserver: "):
        return details.removeprefix("etcdserver: ")
    if "Connection refused" in details:
        return "connection refused"
    if any(sign in details.lower() for sign in ("handshak", "ssl", "tls", "unwrap failed")):
        return "the TLS handshake failed"
    if any(sign in details.lower() for sign in ("closed", "reset by peer", "broken pipe", "end of tcp stream")):
        return _HUNG_UP
    return details.rpartition(": ")[2].lower()


def _explain(problems: dict[str, str]) -> str:
    said = "; ".join(f"{endpoint}: {problem}" for endpoint, problem in problems.items())
    if remedy := next((remedy for sign, remedy in _REMEDIES.items() if sign in said), None):
        return f"etcd cannot be used ({said}). {remedy}"
    if set(problems.values()) == {_HUNG_UP}:  # all that shows when it wants TLS, or refuses our certificate late
        return f"etcd cannot be used ({said}). If it is running, check the certificates{_WHERE}"
    return f"etcd has no quorum within reach ({said}). {_NO_QUORUM}"
