"""The replicated log. Under the cluster's prefix, etcd holds:

primary                            see etcd_election.py
entry/POSITION                     an entry, or the manifest of a large one
snapshot/POSITION                  the manifest of a snapshot
entry-part/POSITION/TERM/NUMBER    the parts that a manifest names. They are written first, so
snapshot-part/POSITION/TERM/NUMBER whatever has a manifest is whole.
"""

import asyncio
import hashlib
import logging
import struct
from typing import Any

from aetcd import rpc

from xce.model.errors import Damaged
from xce.store.etcd_client import EtcdClient
from xce.store.etcd_election import Election
from xce.store.log import Deposed, Unavailable
from xce.store.settings import EtcdSettings

log = logging.getLogger(__name__)

PART_BYTES = 512 * 1024  # a request holds 1.5 MiB by default, and appends wait behind each part
_FOLLOW_AT_ONCE = 128
_END = 10**20 - 1
_WHOLE, _IN_PARTS = b"W", b"P"
_MANIFEST = struct.Struct(">cQI32s")  # _IN_PARTS, term, count of parts, SHA-256


class EtcdLog:
    replicated = True

    def __init__(self, settings: EtcdSettings, cluster_id: str) -> None:
        self._settings, self._prefix = settings, f"{settings.prefix.rstrip('/')}/{cluster_id}/"
        self._client = EtcdClient(settings)
        self._election = Election(self._client, f"{self._prefix}primary".encode())
        self._term: int | None = None

    @property
    def location(self) -> str:
        return f"etcd://{','.join(self._settings.endpoints)}{self._prefix.rstrip('/')}"

    def _key(self, kind: str, *numbers: int) -> bytes:
        return (self._prefix + kind + "".join(f"/{number:020}" for number in numbers)).encode()

    async def campaign(self, address: str) -> int | None:
        term = await self._election.campaign(address)
        self._term = term or self._term
        return term

    async def primary(self) -> str | None:
        return await self._election.primary()

    def doubt(self) -> str | None:
        return self._election.doubt()

    async def hold(self) -> None:
        await self._election.hold()

    async def resign(self) -> None:
        await self._election.resign()

    async def append(self, term: int, position: int, data: bytes) -> None:
        key = self._key("entry", position)
        value = _WHOLE + data if len(data) <= PART_BYTES else await _manifest(term, data)
        if value.startswith(_IN_PARTS):
            if landed := await self._client.range(key):  # by an earlier try, whose parts must stay as they are
                return self._require_same(landed, value)
            await self._write_parts("entry", term, position, data)
        unused = rpc.Compare(key=key, target=rpc.Compare.VERSION, result=rpc.Compare.EQUAL, version=0)
        answer = await self._client.txn([self._fence(term), unused], [_put(key, value)], [_get(key)])
        if not answer.succeeded:
            self._require_same(answer.responses[0].response_range.kvs, value)
        return None

    def _require_same(self, found: Any, value: bytes) -> None:
        if [each.value for each in found] != [value]:
            raise self._deposed()

    def _deposed(self) -> Deposed:
        return Deposed(f"This controller no longer leads {self.location}.")

    def _fence(self, term: int | None) -> Any:
        if not term:
            raise self._deposed()
        return self._election.fence(term)

    async def _fenced(self, term: int | None, *operations: Any, needs: bytes | None = None) -> int:
        """Returns etcd's revision."""
        answer = await self._client.txn([self._fence(term), *([_exists(needs)] if needs else [])], list(operations))
        if not answer.succeeded:
            raise self._deposed()
        return int(answer.header.revision)

    async def _write_parts(self, kind: str, term: int, position: int, data: bytes) -> None:
        for number, start in enumerate(range(0, len(data), PART_BYTES)):
            key = self._key(f"{kind}-part", position, term, number)
            await self._fenced(term, _put(key, data[start : start + PART_BYTES]))

    async def _read(self, kind: str, found: Any) -> bytes | None:
        """None if it was trimmed while it was being read."""
        if found.value.startswith(_WHOLE):
            return bytes(found.value[1:])
        damaged = Damaged(f"The key {found.key.decode()} in etcd is damaged. Restore a backup with `xce restore`.")
        if len(found.value) != _MANIFEST.size:
            raise damaged
        _, term, count, checksum = _MANIFEST.unpack(found.value)
        parts, digest = [], hashlib.sha256()
        for number in range(count):
            for part in await self._client.range(self._key(f"{kind}-part", _position(found), term, number)):
                parts.append(part.value)
                digest.update(parts[-1])
        if digest.digest() == checksum:
            return b"".join(parts)
        if await self._client.range(found.key):
            raise damaged
        return None

    async def follow(self, after: int) -> list[tuple[int, bytes]]:
        first = self._key("entry", after + 1)
        # Bounded by key and not by `limit`, because etcd walks the whole of a range to count it.
        page = _get(first, range_end=self._key("entry", after + 1 + _FOLLOW_AT_ONCE))
        beyond_gap = _get(first, range_end=self._key("entry", _END), limit=1)
        answer = await self._client.txn([_exists(first)], [page], [beyond_gap])
        entries, size = [], 0
        for found in answer.responses[0].response_range.kvs:
            data = await self._read("entry", found)
            if data is None:
                return await self.follow(after)
            entries.append((_position(found), data))
            size += len(data) * found.value.startswith(_IN_PARTS)
            if size > 8 * PART_BYTES:
                break
        return entries

    async def _latest_snapshot(self) -> Any:
        manifests = await self._client.range(self._key("snapshot", 0), range_end=self._key("snapshot", _END))
        return manifests[-1] if manifests else None

    async def save_snapshot(self, position: int, data: bytes) -> None:
        term, latest = self._term or 0, await self._latest_snapshot()
        previous = _position(latest) if latest else 0
        if position <= previous:
            return
        await self._fenced(term, self._delete("snapshot-part", previous + 1, position))  # of tries that failed
        await self._write_parts("snapshot", term, position, data)
        revision = await self._fenced(
            term,
            _put(self._key("snapshot", position), await _manifest(term, data)),
            *(self._delete(kind, 0, position) for kind in ("snapshot", "snapshot-part")),
            # Only behind the previous snapshot, so that a standby that lags a little has no gap in its history.
            *(self._delete(kind, 0, previous) for kind in ("entry", "entry-part")),
            needs=self._key("snapshot-part", position, term, 0),  # a try that lands late may have lost its parts
        )
        if self._settings.compact:
            try:
                await self._client.compact(revision)  # until then, etcd keeps what was deleted
            except Unavailable as error:
                log.warning("etcd was not compacted, so it grows until the next snapshot. %s", error)

    def _delete(self, kind: str, start: int, stop: int) -> Any:
        request = rpc.DeleteRangeRequest(key=self._key(kind, start), range_end=self._key(kind, stop))
        return rpc.RequestOp(request_delete_range=request)

    async def load_snapshot(self) -> tuple[str, bytes] | None:
        while latest := await self._latest_snapshot():
            if (data := await self._read("snapshot", latest)) is not None:
                return f"The snapshot in {self.location}", data
        return None

    async def close(self) -> None:
        await self.resign()
        await self._client.close()


async def _manifest(term: int, data: bytes) -> bytes:
    digest = await asyncio.to_thread(hashlib.sha256, data)
    return _MANIFEST.pack(_IN_PARTS, term, -(-len(data) // PART_BYTES), digest.digest())


def _position(found: Any) -> int:
    return int(found.key.rpartition(b"/")[2])


def _exists(key: bytes) -> Any:
    return rpc.Compare(key=key, target=rpc.Compare.VERSION, result=rpc.Compare.GREATER, version=0)


def _put(key: bytes, value: bytes) -> Any:
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value))


def _get(key: bytes, **options: Any) -> Any:
    return rpc.RequestOp(request_range=rpc.RangeRequest(key=key, **options))
