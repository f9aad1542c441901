"""Ways to change an input a little. Each takes a source of chance, the input and the target's samples."""

import json
import re
import zlib
from contextlib import suppress

from msgspec import DecodeError, msgpack

_NUMBERS = [0, 1, -1, 60, 255, 9999, 2**31, 10**11, 2**53 + 1, 2**60, 2**63 - 1, -(2**63), 2**64 - 1]
_ODD_WORDS = [
    *("0", "00", "-0", ".5", "1.", "1e9", "1e999", "nan", "inf", "1_0", "0x10", "null"),
    *("&&", "||", "==", ">=", "%%", "--", "{}", "[]", "()", "*a", "&a", "!!", "<<"),
    *"٣²éßİ\u017f\u212a漢😀",  # digits that are not ASCII, and letters that change with their case
    *"\t\n\r\x00\x0b\x1b\x1c\x7f\x85\xa0\u2028\u202e\ufeff !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}",
    *map(str, _NUMBERS),
    *("\r\n", "9" * 20, "9" * 5000, r"\ud800", r"\0"),
]
_PIECES = [word.encode() for word in _ODD_WORDS] + [b"\xff", b"\xc3", b"\xed\xa0\x80"]
_ODD_VALUES = [*_NUMBERS, None, True, 0.5, 1e308, "", "x", "é\n\x1b", [], [[]], [0], {}, {"x": 1}]


def _tokens(data):
    return re.findall(rb"(?s)[0-9]+|[A-Za-z_]+|.", data) or [b""]


def text(chance, data, samples):
    """By words, numbers and marks."""
    tokens = _tokens(data)
    start = chance.randrange(len(tokens) + 1)
    stop = start + chance.choice((0, 0, 1, 1, 1, 2, 5))
    other = _tokens(chance.choice(samples))
    at = chance.randrange(len(other))
    match chance.randrange(20):
        case 0:
            new = tokens[start:stop] * chance.choice((2, 40, 1500))
        case 1 | 2 | 3:
            new = []
        case 4 | 5 | 6 | 7 | 8 | 9 | 10:
            new = other[at : at + chance.choice((1, 1, 2, 8))]
        case 11 | 12 | 13:
            start = chance.choice([place for place, token in enumerate(tokens) if token.isdigit()] or [start])
            stop, new = start + 1, [b"%d" % chance.choice([*_NUMBERS, chance.randrange(100)])]
        case _:
            new = [chance.choice(_PIECES)]
    return b"".join(tokens[:start] + new + tokens[stop:])


def binary(chance, data, samples):
    at = chance.randrange(len(data) + 1)
    match chance.randrange(6):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + bytes(len(data) - at)  # as after a power cut
        case 2:
            return data[:at] + chance.choice(samples)[chance.randrange(at + 1) :]
        case 3:
            return data[:at] + chance.choice((b"\x91" * 2000, b"\xdd\xff\xff\xff\xff", b"\xff" * 4)) + data[at:]
    return data[:at] + chance.randbytes(1) + data[at + 1 :]


def packed(chance, data, samples):
    """MessagePack, mostly with one value changed."""
    if chance.random() < 0.8:
        with suppress(DecodeError, ValueError, RecursionError):
            return msgpack.encode(_changed(chance, msgpack.decode(data)))
    return binary(chance, data, samples)


def json_lines(chance, data, samples):
    lines = data.split(b"\n")
    if chance.random() < 0.8:
        with suppress(ValueError, RecursionError):
            at = chance.randrange(len(lines))
            lines[at] = json.dumps(_changed(chance, json.loads(lines[at]))).encode()
            return b"\n".join(lines)
    return text(chance, data, samples)


def _places(value):
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _changed(chance, value):
    holder, key = chance.choice(places := list(_places(whole := [value])))
    if isinstance(old := holder[key], bytes) and old.startswith(b"\x78\x01"):  # a compressed page of a snapshot
        with suppress(zlib.error):
            holder[key] = zlib.compress(packed(chance, zlib.decompress(old), [b""]), 1)
    elif chance.random() < 0.1 and holder is not whole:
        del holder[key]
    else:
        known = [*_ODD_VALUES, *(each for others, at in places if not isinstance(each := others[at], list | dict))]
        alike = [each for each in known if type(each) is type(old)]
        holder[key] = chance.choice(alike if alike and chance.random() < 0.7 else known)
    return whole[0]
