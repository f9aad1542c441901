"""The picker, the allocator and the books together: all that decides. It knows nothing of the log."""

from collections.abc import Mapping

from xce.model.accounts import Accounts
from xce.model.config import Config
from xce.model.host import Host
from xce.model.limits import AMOUNT
from xce.scheduler.occupancy import Occupancy
from xce.scheduler.open_hosts import OpenHosts
from xce.scheduler.picker import Picker
from xce.scheduler.policies import run_windows
from xce.scheduler.policies.fair_share import Standings
from xce.scheduler.terms import Rules


class Planner:
    """It holds for one configuration. Its owner keeps `picker` and `occupancy` up to date, and runs a `Round` on it."""

    def __init__(
        self, config: Config, hosts: Mapping[str, Host], accounts: Accounts, unix_groups: Mapping[str, tuple[str, ...]]
    ) -> None:
        self.config, self.known_hosts, self.accounts, self.unix_groups = config, hosts, accounts, unix_groups
        self.rules = rules = Rules(config, unix_groups)
        self.picker = Picker(rules)
        self.occupancy = Occupancy(rules)
        tree = config.fair_share
        self.standings = Standings(tree, accounts, self.occupancy.rates, rules.path) if tree else None
        self.lowest_preempting = min(
            (queue.priority for queue in config.queues.values() if queue.preempts), default=None
        )
        self._open, self._changed_hosts = OpenHosts(config, hosts), set(hosts)
        self._closed: run_windows.Closed | None = None
        self._hosts_have_windows = any(each.run_window for each in config.hosts.values())
        self.occupancy.open(self._open.capacity)

    def host_changed(self, name: str) -> None:
        self._changed_hosts.add(name)

    def open_at(self, now: int) -> tuple[OpenHosts, run_windows.Closed]:
        closed, changed = self._closed, self._changed_hosts
        if closed is None or not closed.holds_at(now) or (changed and self._hosts_have_windows):
            self._closed = run_windows.closed_at(self.config, self.known_hosts, now)
            changed |= self._closed.hosts ^ (closed.hosts if closed else set())
            closed = self._closed
        if changed:
            self._open.review(changed, closed.hosts)
            for name in changed:
                self.occupancy.free.review(name)
            self._changed_hosts = set()
        return self._open, closed

    def has_slots_for_any(self, now: int) -> bool:
        """If not, a round would start nothing."""
        if not self.picker.shapes:
            return False
        if self._changed_hosts or self._hosts_have_windows:
            self.open_at(now)
        most = self.occupancy.free.most if self.lowest_preempting is None else AMOUNT
        return self.picker.narrowest <= most

    def next_change(self, now: int) -> int | None:
        """When the clock alone next changes what may run."""
        times = [booking.end for booking in self.rules.bookings if booking.end > now]
        until = self.open_at(now)[1].until
        return min(times if until is None else [*times, until], default=None)
