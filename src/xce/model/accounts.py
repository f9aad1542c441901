"""Decaying use, for fair share. All arithmetic is on integers, so every machine comes to the same figures."""

from math import isqrt

from msgspec import Struct

from xce.model.policies import FairShare
from xce.model.resources import MEMORY, SLOTS, Allocation
from xce.model.spec import JobSpec
from xce.model.units import parse_duration

_STEPS = 32  # in one half-life. Use decays at the end of each.
_BITS = 64
_MOST = 2**63 - 1


def _step_factor() -> int:
    factor = 1 << _BITS - 1
    for _ in range(_STEPS.bit_length() - 1):
        factor = isqrt(factor << _BITS)
    return factor


_FACTORS: list[int] = [(_step_factor() ** steps << _BITS) >> _BITS * steps for steps in range(_STEPS)]


class Account(Struct, array_like=True, gc=False):
    """One user's, in one project."""

    user: str
    project: str
    at: int
    used: int = 0  # cost times milliseconds, as of `at`
    rate: int = 0  # the cost of what runs

    def used_by(self, now: int, half_life: int) -> int:
        step = max(half_life // _STEPS, 1)
        steps = now // step - self.at // step
        if steps <= 0:
            return self.used + self.rate * max(now - self.at, 0)
        decay = _FACTORS[steps % _STEPS] >> steps // _STEPS
        first = (self.used + self.rate * (step - self.at % step)) * decay >> _BITS
        between = self.rate * step * (_FACTORS[1] - decay) // (_FACTORS[0] - _FACTORS[1])
        return first + between + self.rate * (now % step)

    def advance(self, now: int, half_life: int) -> None:
        self.used, self.at = min(self.used_by(now, half_life), _MOST), max(now, self.at)


Accounts = dict[str, Account]


def cost(settings: FairShare, held: Allocation) -> int:
    weights, total = settings.weights, 0
    for amounts in (*[share.amounts for share in held.shares], held.shared):
        for name, amount in amounts.items():
            total += weights.get(name, name == SLOTS) * amount >> 30 * (name == MEMORY)
    return min(total, 1 << 32)


def post(accounts: Accounts, settings: FairShare, spec: JobSpec, held: Allocation, sign: int, now: int) -> None:
    """The job has taken this, or with a sign of -1 let it go."""
    key = f"{spec.user}\0{spec.project}"
    if key not in accounts:
        accounts[key] = Account(spec.user, spec.project, now)
    accounts[key].advance(now, parse_duration(settings.half_life))
    accounts[key].rate += sign * cost(settings, held)
