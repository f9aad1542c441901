"""The answers to recent requests, by key. A busy cluster has a million, so they lie packed in a few long strings."""

import hashlib
import struct

from msgspec import Struct, msgpack, structs

from xce.model.facts import Answer, Result

_BUCKETS = 1 << 14
_HEAD = struct.Struct(">16sqI")  # the key's hash, the time, and the size of what follows


class _Result(Result, array_like=True, frozen=True):
    pass


_decode = msgpack.Decoder(tuple[Answer, list[_Result]]).decode


def _place(key: str) -> tuple[int, bytes]:
    digest = hashlib.blake2b(key.encode(), digest_size=16).digest()
    return int.from_bytes(digest[:2]) % _BUCKETS, digest


class Answers(Struct, array_like=True):
    buckets: dict[int, bytes] = {}  # each holds its records, oldest first
    count: int = 0
    oldest: int | None = None

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def get(self, key: str) -> Answer | None:
        number, digest = _place(key)
        bucket = self.buckets.get(number, b"")
        if (start := bucket.find(digest)) < 0:
            return None
        size, start = _HEAD.unpack_from(bucket, start)[2], start + _HEAD.size
        answer, results = _decode(bucket[start : start + size])
        return structs.replace(answer, results=tuple(Result(*structs.astuple(each)) for each in results))

    def add(self, key: str, answer: Answer) -> None:
        number, digest = _place(key)
        body = msgpack.encode((structs.replace(answer, results=()), [*map(structs.astuple, answer.results)]))
        earlier = self.buckets.get(number, b"")
        self.buckets[number] = earlier + (_HEAD.pack(digest, answer.at, len(body)) + body)
        self.count += 1
        if not earlier and (self.oldest is None or answer.at < self.oldest):
            self.oldest = answer.at

    def forget(self, before: int) -> None:
        if self.oldest is None or self.oldest >= before:
            return
        times = []
        for number, bucket in list(self.buckets.items()):
            start = 0
            while start < len(bucket):
                _, at, size = _HEAD.unpack_from(bucket, start)
                if at >= before:
                    times.append(at)
                    self.buckets[number] = bucket[start:]
                    break
                start += _HEAD.size + size
                self.count -= 1
            else:
                del self.buckets[number]
        self.oldest = min(times, default=None)
