"""Who leads. The primary's address is in one key, which lives as long as its lease.

The term is the revision at which that key was written. Every write to the log is conditional on it, so safety never
rests on a clock. Only reads do: they are served for less time after a renewal than any successor waits.
"""

import asyncio
import logging
import time
from typing import Any

from aetcd import rpc

from xce.model.address import parse_address
from xce.model.errors import BadInput
from xce.store.etcd_client import EtcdClient
from xce.store.log import Deposed, Unavailable

log = logging.getLogger(__name__)

LEASE_SECONDS = 2  # the least that etcd grants at its default election timeout
RENEW_EVERY = 0.25
OVERDUE_AFTER = 1  # seconds without a renewal. A holder whose port is closed too is dead, and is not waited for.
SURE_FOR = 0.9 * OVERDUE_AFTER  # clocks run at different rates
STEP_DOWN_AFTER = 5  # seconds in doubt. Long enough for etcd to elect a leader of its own, which then costs no rejoins.
RESIGN_WITHIN = 1


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # it also counts while the machine is suspended


class Election:
    def __init__(self, client: EtcdClient, key: bytes) -> None:
        self._client, self._key = client, key
        self._lease: int | None = None
        self._renewals: asyncio.Task[str] | None = None
        self._sure_until, self._overdue = 0.0, False
        self._problem: str | None = None

    def fence(self, term: int) -> Any:
        """A condition that holds only during that term. Term 0 is when nobody leads."""
        return rpc.Compare(key=self._key, target=rpc.Compare.MOD, result=rpc.Compare.EQUAL, mod_revision=term)

    async def primary(self) -> str | None:
        return next((str(found.value.decode()) for found in await self._client.range(self._key)), None)

    async def campaign(self, address: str) -> int | None:
        holder = next(iter(await self._client.range(self._key)), None)
        if holder is not None and holder.lease != self._lease and not await self._is_dead(holder):
            return None
        # The key may be ours, from a try whose answer was lost. A new lease and term fence that try off.
        self._stop_renewing()
        began = _now()
        lease = self._lease = await self._client.grant(LEASE_SECONDS)
        claim = rpc.RequestOp(request_put=rpc.PutRequest(key=self._key, value=address.encode(), lease=lease))
        look = rpc.RequestOp(request_range=rpc.RangeRequest(key=self._key))
        answer = await self._client.txn([self.fence(holder.mod_revision if holder else 0)], [claim, look], [look])
        winner = next(iter(answer.responses[-1].response_range.kvs), None)
        if winner is None or winner.lease != lease:
            return None
        self._sure_until, self._problem = began + SURE_FOR, None
        self._renewals = asyncio.create_task(self._keep_renewing(lease, winner.mod_revision))
        return int(winner.mod_revision)

    async def _is_dead(self, holder: Any) -> bool:
        knocked, self._overdue = self._overdue, await self._client.unrenewed_for(holder.lease) >= OVERDUE_AFTER
        if knocked or not self._overdue:
            return False
        try:
            async with asyncio.timeout(RENEW_EVERY):
                _, writer = await asyncio.open_connection(*parse_address(holder.value.decode()))
        except ConnectionRefusedError:
            return await self._client.unrenewed_for(holder.lease) >= OVERDUE_AFTER
        except (OSError, BadInput):
            return False
        writer.transport.abort()
        return False

    async def _keep_renewing(self, lease: int, term: int) -> str:
        """Returns why the term is over.

        No renewal waits for the last. Each takes a score of the event loop's turns, which under load outlast the lease.
        """
        under_way: set[asyncio.Task[bool]] = set()
        in_doubt = 0.0  # counted in steps, so that a stall of our own is not held against etcd
        try:
            while in_doubt < STEP_DOWN_AFTER:
                under_way.add(asyncio.create_task(self._renew(lease, term)))
                await asyncio.sleep(RENEW_EVERY)
                done = {each for each in under_way if each.done()}
                under_way -= done
                if not all(await asyncio.gather(*done)):
                    return "Its lease in etcd has run out."
                in_doubt = in_doubt + RENEW_EVERY if self.doubt() else 0
            return self.doubt() or ""
        finally:
            for each in under_way:
                each.cancel()

    async def _renew(self, lease: int, term: int) -> bool:
        """Returns False if the lease is known to be lost."""
        began = _now()
        try:
            seconds = await self._client.renew(lease)
            # A renewal does not pass through consensus, so a member that is cut off may grant it. This does.
            holders = await self._client.range(self._key)
        except Unavailable as error:
            self._problem = str(error)
            return True
        if not seconds or [holder.mod_revision for holder in holders] != [term]:
            self._sure_until = 0
            return False
        self._sure_until, self._problem = max(self._sure_until, began + SURE_FOR), None
        return True

    def doubt(self) -> str | None:
        if _now() < self._sure_until:
            return None
        return self._problem or "etcd has not confirmed the primary's lease in time; it may have no quorum."

    async def hold(self) -> None:
        raise Deposed(await asyncio.shield(self._renewals) if self._renewals else "It has resigned.")

    def _stop_renewing(self) -> None:
        if self._renewals is not None:
            self._renewals.cancel()
        self._renewals, self._sure_until = None, 0

    async def resign(self) -> None:
        self._stop_renewing()
        if self._lease is None:
            return
        try:
            await asyncio.wait_for(self._client.revoke(self._lease), RESIGN_WITHIN)
        except (Unavailable, TimeoutError):
            log.warning("etcd did not take back the lease, so a successor must wait until it runs out")
        else:
            self._lease = None
