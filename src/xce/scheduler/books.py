"""What is in use on each host and of each shared resource, as the scheduler counts it."""

from xce.model.attempt import Attempt
from xce.model.resources import Allocation, Amounts, Share, charge


class Books:
    def __init__(self) -> None:
        self.hosts: dict[str, Amounts] = {}
        self.shared: Amounts = {}
        self.charges: dict[Attempt, Allocation] = {}

    def set(self, attempt: Attempt, reserved: Allocation | None, used: Amounts | None = None) -> None:
        """Charges the attempt the larger of what it reserved and what it uses, in place of any earlier charge."""
        if earlier := self.charges.pop(attempt, None):
            self._post(earlier, -1)
        if reserved is not None:
            self.charges[attempt] = larger = _larger(reserved, used) if used else reserved
            self._post(larger, 1)

    def _post(self, allocation: Allocation, sign: int) -> None:
        for share in allocation.shares:
            total = self.hosts.setdefault(share.host, {})
            charge(total, share.amounts, sign)
            if not total:
                del self.hosts[share.host]
        if allocation.shared:
            charge(self.shared, allocation.shared, sign)


def _larger(reserved: Allocation, used: Amounts) -> Allocation:
    first, *others = reserved.shares
    amounts = first.amounts | {name: amount for name, amount in used.items() if amount > first.amounts.get(name, 0)}
    return Allocation((Share(first.host, amounts, first.devices), *others), reserved.shared)
