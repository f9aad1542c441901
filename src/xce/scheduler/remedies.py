"""The smallest change to a job's request with which it would start at once. Each try is the round's own `place`."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct, structs

from xce.model import limits
from xce.model.resources import GPUS, MEMORY, Allocation, is_gpu
from xce.model.spec import JobSpec


class Remedy(Struct, frozen=True):
    spec: JobSpec
    hosts: list[str]


@dataclass(frozen=True, slots=True)
class _Dial:
    """Something that a job can ask less of. Less never makes it harder to place."""

    least: int
    now: int
    turn: Callable[[JobSpec, int], JobSpec]
    rounded: Callable[[int], int] = int


def smallest(spec: JobSpec, place: Callable[[JobSpec], Allocation | None]) -> Remedy | None:
    """One change if one will do, and the least in proportion. Otherwise several, none of which could be left out."""
    dials = [dial for dial in _dials(spec) if dial.least < dial.now]

    def highest(dial: _Dial, base: JobSpec) -> int:
        values = range(dial.least, dial.now + 1)
        found = values[bisect_left(values, True, key=lambda value: not place(dial.turn(base, value))) - 1]
        return found if found == dial.now else max(dial.rounded(found), dial.least)

    singles = [(dial, highest(dial, spec)) for dial in dials if place(dial.turn(spec, dial.least))]
    if singles:
        dial, value = max(singles, key=lambda single: _kept(single[0], single[1], spec))
        changed = dial.turn(spec, value)
    else:
        changed = spec
        for dial in dials:
            changed = dial.turn(changed, dial.least)
        if not place(changed):
            return None
        for dial in reversed(dials):
            changed = dial.turn(changed, highest(dial, changed))
    allocation = place(changed)
    return Remedy(changed, allocation.hosts) if allocation and changed != spec else None


def _kept(dial: _Dial, value: int, spec: JobSpec) -> int:
    """In thousandths. A limit on a job that had none counts as half."""
    return 500 if spec.time_limit is None and dial.now == limits.DURATION_MS // 1000 else value * 1000 // dial.now


def _dials(spec: JobSpec) -> list[_Dial]:
    """The last are those that are given up least readily."""
    seconds = -(-(spec.time_limit or limits.DURATION_MS) // 1000)

    def time(base: JobSpec, value: int) -> JobSpec:
        return structs.replace(base, time_limit=spec.time_limit if value == seconds else value * 1000)

    def typed(base: JobSpec, keep: int) -> JobSpec:
        kinds = {name: base.needs[GPUS] for name in spec.needs if keep and is_gpu(name)}
        return _with_needs(
            base, {name: n for name, n in base.needs.items() if name == GPUS or not is_gpu(name)} | kinds
        )

    dials = [
        _Dial(1, seconds, time, _with_time_to_type),
        _Dial(0, spec.exclusive, lambda base, value: structs.replace(base, exclusive=bool(value))),
        *(_need(spec, name) for name in spec.needs if name == GPUS or not is_gpu(name)),
        _Dial(1, spec.hosts, lambda base, value: structs.replace(base, hosts=value)),
        _Dial(0, sum(map(is_gpu, spec.needs)) > 1, typed),
        _Dial(0, bool(spec.select), lambda base, value: structs.replace(base, select=spec.select * value)),
    ]
    return dials + [_shared(spec, name) for name in spec.shared]


def _need(spec: JobSpec, name: str) -> _Dial:
    def turn(base: JobSpec, value: int) -> JobSpec:
        same = [each for each in base.needs if each == name or (name == GPUS and is_gpu(each))]
        return _with_needs(base, base.needs | dict.fromkeys(same, value))

    if name == MEMORY:
        return _Dial(max(spec.needs[name] // 64, limits.MIB), spec.needs[name], turn, _in_round_figures)
    return _Dial(1, spec.needs[name], turn)


def _shared(spec: JobSpec, name: str) -> _Dial:
    """Never none: a job that needs a licence is not helped by being told to run without."""
    return _Dial(1, spec.shared[name], lambda base, value: structs.replace(base, shared=base.shared | {name: value}))


def _with_needs(spec: JobSpec, needs: dict[str, int]) -> JobSpec:
    return structs.replace(spec, needs=dict(sorted(needs.items())))


def _in_round_figures(size: int) -> int:
    unit = 1024 * limits.MIB if size >= 4096 * limits.MIB else limits.MIB
    return size // unit * unit


def _with_time_to_type(seconds: int) -> int:
    """The gap that it would fill is shrinking."""
    if seconds >= 10 * 86_400:
        return (seconds // 86_400 - 1) * 86_400
    return (seconds // 60 - 1) * 60 if seconds >= 180 else seconds * 3 // 4
