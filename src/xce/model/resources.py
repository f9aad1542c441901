"""Amounts of resources, and the one test of whether they fit."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from xce.model.units import format_size

Amounts = dict[str, int]

SLOTS = "slots"
MEMORY = "mem"  # bytes
GPUS = "gpus"
BUILT_IN = (SLOTS, MEMORY, GPUS)
JOBS = "jobs"  # only limits count these


def gpu_resource(kind: str) -> str:
    """A GPU counts as one of GPUS, and as one of this."""
    return f"{GPUS}:{kind}"


def is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] == GPUS


class Share(Struct, array_like=True, frozen=True, gc=False):
    """What an attempt holds on one host."""

    host: str
    amounts: Amounts
    devices: dict[str, tuple[str, ...]] = {}
    tasks: int = 0  # if the job asked for a number of them


class Allocation(Struct, array_like=True, frozen=True, gc=False):
    shares: tuple[Share, ...]
    shared: Amounts = {}
    alternative: int = 0  # which of the job's, from 1

    @property
    def host(self) -> str:
        """The host that runs the job's command and owns its outcome."""
        return self.shares[0].host

    @property
    def hosts(self) -> list[str]:
        return [share.host for share in self.shares]

    def share_on(self, host: str) -> Share:
        for share in self.shares:
            if share.host == host:
                return share
        raise KeyError(host)


def lacking(need: Mapping[str, int], capacity: Mapping[str, int], used: Mapping[str, int]) -> str | None:
    """The first resource of which too little is free."""
    if fits(need, capacity, used):
        return None
    return next(name for name, amount in need.items() if not fits({name: amount}, capacity, used))


def fits(need: Mapping[str, int], capacity: Mapping[str, int], used: Mapping[str, int]) -> bool:
    for name, amount in need.items():  # noqa: SIM110  the scheduler's hottest loop, and `all` takes twice as long
        if used.get(name, 0) + amount > capacity.get(name, 0):
            return False
    return True


def fits_again(held: Mapping[str, int], capacity: Mapping[str, int], used: Mapping[str, int]) -> bool:
    """For a job that resumes. If its host has shrunk below it, it needs all that there now is."""
    return fits({name: min(amount, capacity.get(name, 0)) for name, amount in held.items()}, capacity, used)


def charge(used: Amounts, amounts: Mapping[str, int], sign: int = 1) -> None:
    """Adds to a total, or with a sign of -1 takes away. Zeros are left out, so equal totals compare equal."""
    for name, amount in amounts.items():
        if total := used.get(name, 0) + sign * amount:
            used[name] = total
        else:
            used.pop(name, None)


def part_of(whole: Allocation, keep: Callable[[str], bool]) -> Allocation:
    """Just those resources, on all the same hosts."""

    def some(amounts: Amounts) -> Amounts:
        return {name: amount for name, amount in amounts.items() if keep(name)}

    shares = (Share(share.host, some(share.amounts), share.devices if keep(GPUS) else {}) for share in whole.shares)
    return Allocation(tuple(shares), some(whole.shared))


def format_amount(name: str, amount: int) -> str:
    return f"{name}={format_size(amount) if name == MEMORY else amount}"
