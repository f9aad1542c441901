"""The resource strings of `bsub -R`."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

from xce.cli.values import parse_whole
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.values import LOAD_INDICES, MOST_SLOTS, NUMBER, parse_memory, parse_minutes
from xce.compat.options import Warn
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.units import parse_duration

_IGNORED = {
    "order": "the cluster's `placement` chooses among hosts",
    "same": "a job's hosts need only match its select[]",
    "affinity": "jobs are not bound to cores",
    "cu": "there are no compute units",
}
_SECTIONS = ("select", "rusage", "span", *_IGNORED)
_GPUS = ("ngpus_physical", "ngpus_excl_p", "ngpus_excl_t", "ngpus_shared", "ngpus")
_LONGEST = 4096
_BAD_SYNTAX = "Bad resource requirement syntax."


class Requirement:
    """What several strings ask together: all their selections, and the last amount of each resource."""

    def __init__(self, texts: Sequence[str], unit: str, on_hosts: Callable[[str], bool], warn: Warn) -> None:
        """`on_hosts` tells whether any host has a resource or variable of that name."""
        self.select = ""
        self.amounts: dict[str, int] = {}
        self.per_task: dict[str, int] = {}
        self.alternatives: list[dict[str, int]] = []
        self.durations: dict[str, tuple[int, bool]] = {}
        self.hosts: int | None = None
        self.per_host: int | None = None
        self._unit, self._on_hosts, self._warn = unit, on_hosts, warn
        conditions: list[str] = []
        sections = [section for text in texts for section in _sections(text)]
        for name, body in sorted(sections, key=lambda section: section[0] == "select"):  # it needs to know the rusage
            try:
                if name == "select":
                    conditions += filter(None, [self._selection(body)])
                elif name == "rusage":
                    self._rusage(body)
                elif name == "span":
                    self._span(body)
                else:
                    warn(f"-R: {name}[] is ignored: {_IGNORED[name]}.")
            except BadInput as error:
                raise Rejected(error, f"Error in {name} section.") from None
        self.select = " && ".join(conditions)

    def _selection(self, body: str) -> str | None:
        from xce.compat.lsf.selection import Selection  # most jobs do not pay for the import

        reserved = {name for amounts in (self.amounts, self.per_task, *self.alternatives) for name in amounts}
        return Selection(body, self._unit, reserved, self._on_hosts, self._warn).parse() if body.strip() else None

    def _rusage(self, body: str) -> None:
        if "(" in body:
            raise BadInput("A reservation in several phases is not supported.")
        choices = [self._choice(text, alone="||" not in body) for text in body.split("||")] if body.strip() else [{}]
        if len(choices) == 1:
            self.amounts |= choices[0]
        elif self.alternatives:
            raise BadInput("Only one rusage[] may have alternatives.")
        else:
            self.alternatives = choices

    def _choice(self, text: str, *, alone: bool) -> dict[str, int]:
        """A duration is for the resources that colons join it to."""
        amounts: dict[str, int] = {}
        for group in text.split(","):
            pairs = dict(map(_pair, group.split(":")))
            duration, decay = pairs.pop("duration", None), pairs.pop("decay", "0")
            if not re.fullmatch(NUMBER, decay):
                raise BadInput(f"decay={decay} must be 0 or 1.")
            for typed, value in pairs.items():
                name = "gpus" if typed in _GPUS else typed
                value, slash, per = value.partition("/")
                if slash and (per not in ("task", "host", "job") or (per == "task" and not alone)):
                    raise BadInput(f"/{per} is not supported here.")
                amount = self._amount(name, value)
                if name in LOAD_INDICES and not self._on_hosts(name):
                    self._warn(f"-R: the reservation of {name} is ignored: no host has such a resource.")
                    continue
                self.amounts.pop(name, None)
                self.per_task.pop(name, None)
                self.durations.pop(name, None)
                (self.per_task if per == "task" else amounts)[name] = amount
                if duration is not None and amount and (length := _duration(duration)):
                    self.durations[name] = length, float(decay) == 1
        return amounts

    def _amount(self, name: str, value: str) -> int:
        if name == "mem":
            return parse_memory(value, self._unit)
        if name in ("tmp", "swp", "swap"):
            return math.ceil(parse_memory(value, self._unit) / limits.MIB)
        if name == "slots":
            raise BadInput("Ask for slots with -n.")
        if not re.fullmatch(NUMBER, value) or float(value) > limits.AMOUNT:
            raise BadInput(f"Expected number, string '{value}' was given for {name}.")
        if not float(value).is_integer() and name not in LOAD_INDICES:
            self._warn(f"-R: {name}={value} is rounded up, since resources are counted in whole numbers.")
        return math.ceil(float(value))

    def _span(self, body: str) -> None:
        for part in filter(str.strip, body.split(":")):
            name, _, value = map(str.strip, part.partition("="))
            if name == "hosts":
                self.hosts = None if value == "-1" else parse_whole(value, 1, limits.HOSTS_PER_JOB)
                self.per_host = None
            elif name == "ptile":
                self.hosts, self.per_host = None, parse_whole(value, 1, MOST_SLOTS)
            elif name == "stripe":
                self._warn("-R: span[stripe] is ignored: slots are taken on as few hosts as can be.")
            else:
                raise BadInput(f"'{part}' is not supported: use hosts=N or ptile=N.")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = map(str.strip, text.partition("="))
    if not equals or not re.fullmatch(limits.IDENTIFIER, name):
        raise BadInput(f"'{text.strip()}' is not NAME=AMOUNT.")
    return name, value


def _duration(text: str) -> int:
    return parse_minutes(text) if re.fullmatch(NUMBER, text) else parse_duration(text)


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """What stands outside every section is a selection too."""
    if len(text) > _LONGEST:
        raise Rejected(f"A resource string may have {_LONGEST:,} characters.", _BAD_SYNTAX)
    text = text.strip()
    if re.fullmatch(r"""'.*\]\s*'|".*\]\s*\"""", text, re.DOTALL):  # dvsim passes its quotes on
        text = text[1:-1]
    if "{" in text:
        raise Rejected("Compound and alternative strings are not supported.", _BAD_SYNTAX)
    pieces, seen = re.split(r"\b(\w+)\s*\[([^\[\]]*)\]", text), set()
    for name, body in zip(pieces[1::3], pieces[2::3], strict=True):
        if name not in _SECTIONS:
            raise Rejected(f"There is no section {name}[].", _BAD_SYNTAX)
        if name in seen:
            raise Rejected(f'Error near "{name}": duplicate section.')
        seen.add(name)
        yield name, body
    for piece in pieces[::3]:
        if "[" in piece or "]" in piece:
            raise Rejected(f"The brackets in '{piece.strip()}' do not match.", _BAD_SYNTAX)
        if bare := piece.strip().removeprefix("&&").removesuffix("&&").strip():
            yield "select", bare
