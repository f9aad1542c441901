"""Advance reservations. Anybody else's job may use what is reserved only if it is expected to end in time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xce.model.config import Config
from xce.model.host_names import HostSet
from xce.model.host_settings import hosts_of
from xce.model.policies import Reservation
from xce.model.resources import Amounts, charge, fits
from xce.model.windows import parse_date
from xce.scheduler.decisions import Reserved
from xce.scheduler.policies.limits import Tally


@dataclass(frozen=True, slots=True)
class Booking:
    name: str
    start: int
    end: int
    hosts: HostSet | None
    settings: Reservation

    @property
    def tally(self) -> Tally:
        """Counts the shared resources that others are expected to hold at its start."""
        return "", self.name

    def admits(self, user: str, groups: list[str]) -> bool:
        return user in self.settings.users or any(group in self.settings.groups for group in groups)

    def meets(self, begins: int, ends: int | None) -> bool:
        return begins < self.end and (ends is None or ends > self.start)


def bookings(config: Config) -> list[Booking]:
    zone = config.time_zone
    found = (
        Booking(name, parse_date(each.start, zone), parse_date(each.end, zone), hosts_of(config, each), each)
        for name, each in config.reservations.items()
    )
    return sorted(found, key=lambda booking: (booking.start, booking.name))


def on_host(others: Iterable[Booking], host: str, now: int, ends: int | None) -> Reserved | None:
    for booking in others:
        if booking.hosts is not None and host in booking.hosts and booking.meets(now, ends):
            return Reserved(booking.name, host, booking.start, booking.end)
    return None


def on_shared(
    others: Iterable[Booking],
    need: Amounts,
    capacity: Amounts,
    tallies: Mapping[Tally, Amounts],
    now: int,
    ends: int | None,
) -> Reserved | None:
    met = [booking for booking in others if booking.settings.resources and booking.meets(now, ends)]
    for booking in met:
        taken = dict(tallies.get(booking.tally, {}))
        for other in met:
            if other.meets(max(booking.start, now), max(booking.start, now) + 1):
                charge(taken, other.settings.resources)
        for name in need:
            if name in booking.settings.resources and not fits({name: need[name]}, capacity, taken):
                return Reserved(booking.name, name, booking.start, booking.end)
    return None
