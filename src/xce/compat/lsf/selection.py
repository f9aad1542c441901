"""A resource string's select[], as an expression of --select."""

from collections.abc import Callable, Collection

from xce.cli.values import parse_text
from xce.compat.lsf.logic import Logic
from xce.compat.lsf.values import LOAD_INDICES, parse_memory
from xce.compat.options import Warn

_NOT_MEASURED = LOAD_INDICES | {"maxtmp", "maxswp", "cpuf", "ndisks", "rexpri", "status", "nprocs", "nthreads"}
_RENAMED = {
    "hname": "name",
    "maxmem": "mem",
    "ncpus": "slots",
    "ncores": "slots",
    "maxslots": "slots",
    "ngpus": "gpus",
    "ngpus_physical": "gpus",
}
_EVERY_HOST = "slots >= 0"
_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"


class Selection(Logic[str | None]):
    """None is a condition that is left out, and so holds whether or not it is negated."""

    def __init__(
        self, text: str, unit: str, reserved: Collection[str], on_hosts: Callable[[str], bool], warn: Warn
    ) -> None:
        """`reserved` are the resources in the job's rusage[]. `on_hosts` tells whether any host has such a variable."""
        super().__init__(text)
        self._unit, self._reserved, self._on_hosts, self._warn = unit, reserved, on_hosts, warn

    def joined(self, operator: str, parts: list[str | None]) -> str | None:
        kept = [part for part in parts if part is not None]
        if not kept or (operator == "||" and len(kept) < len(parts)):
            return None
        return f"({f' {operator} '.join(kept)})" if kept[1:] else kept[0]

    def negated(self, part: str | None) -> str | None:
        return part and f"!({part})"

    def leaf(self) -> str | None:
        defined = self.take(rf"defined\s*\(\s*({_NAME})\s*\)")
        name = (defined or self.expect(f"({_NAME})", "the name of a resource"))[1]
        sign = value = ""
        if not defined and (comparison := self.take("(>=|<=|==|!=|=|>|<)")):
            sign, value = comparison[1], self.expect(r"""("[^"]*"|'[^']*'|[\w.*:+-]+)""", "a value")[1]
        name, value = _RENAMED.get(name, name), parse_text(value)
        if name == "type" and value.strip("'\"") in ("any", "local") and sign in ("=", "=="):
            return None
        if name == "mem":
            return f"mem {sign} {parse_memory(value, self._unit)}B" if sign else _EVERY_HOST
        if name.lower() in ("linux", "server") and not sign and not self._on_hosts(name):
            return _EVERY_HOST
        if name in _NOT_MEASURED and not self._on_hosts(name):
            self._warn(f"-R: the condition on {name} is ignored: no host reports it.")
            return None
        if name in self._reserved and name != "gpus" and not self._on_hosts(name):
            return None  # a shared resource, which the job waits for because it reserves it
        return f"{name} {sign} {value}".strip()
