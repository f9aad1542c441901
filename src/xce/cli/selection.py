"""Choosing jobs by id, name, state, queue and user."""

import argparse
from bisect import bisect_right
from dataclasses import dataclass, field

from xce.cli.parsing import Parser, checked, parse_label
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, ENDED, Ref, batches, expand
from xce.model.errors import BadInput, XceError, suggest
from xce.model.ranges import parse_job


def add_selection(parser: Parser, *, name_and_queue: bool = True) -> None:
    parser.add_argument(
        "jobs", nargs="*", type=checked(parse_job), metavar="JOB", help="12, or 12[3], 12_3 or 12[1-5] for elements"
    )
    add = parser.add_argument_group("selecting jobs").add_argument
    if name_and_queue:
        add("--name", type=checked(parse_label), help="with this name, in which * and ? are wildcards")
        add("--queue", type=checked(parse_label), help="in this queue")
    add("--state", type=checked(_states), action="extend", default=[], help="in one of these states, such as PEND,HELD")
    add("--user", type=checked(parse_label), help="of this user")


def _states(text: str) -> list[str]:
    states = [word.strip().upper() for word in text.split(",")]
    for state in states:
        if state not in ACTIVE + ENDED:
            raise BadInput(f"'{state}' is not a state. {suggest('', ACTIVE + ENDED)}")
    return states


@dataclass(slots=True)
class Selection:
    named: list[Ref]
    states: list[str]
    filters: dict[str, str] = field(default_factory=dict)
    to_control: bool = False  # then a user who is no operator selects only among their own jobs

    @classmethod
    def of(cls, arguments: argparse.Namespace, keys: tuple[str, ...] = ("name", "queue", "user")) -> "Selection":
        filters = {key: value for key in keys if (value := getattr(arguments, key, None)) is not None}
        merged: dict[int, list[tuple[int, int, int]] | None] = {}
        for job, spans in sorted(arguments.jobs, key=lambda ref: ref[0]):
            earlier = merged.get(job, [])
            merged[job] = None if spans is None or earlier is None else earlier + spans
        return cls(list(merged.items()), arguments.state, filters)

    def resolve(self, connection: Connection, *, ended: bool) -> list[Ref]:
        """Jobs that are named, or asked for by an ended state, are found whether or not `ended` is set."""
        if self.named and not (self.filters or self.states):
            return self.named
        ended = ended or bool(self.named) or not set(self.states).isdisjoint(ENDED)
        bounds = connection.call(
            "Select", ended=ended, states=self.states, controllable=self.to_control and not self.named, **self.filters
        )
        if self.named:
            for batch in batches(self.named):
                connection.call("Wait", jobs=batch)  # a wrong id is refused, and not just left out
            return [ref for ref in self.named if bisect_right(bounds, ref[0]) % 2]
        return [(job, None) for job in expand(bounds)]

    def require(self) -> "Selection":
        if not (self.named or self.states or self.filters):
            raise BadInput("Name a job, or select some with --name, --state, --queue or --user.")
        return self

    def resolve_some(self, connection: Connection, *, ended: bool) -> list[Ref]:
        if refs := self.resolve(connection, ended=ended):
            return refs
        raise XceError(f"No {'' if ended or self.named else 'active '}job matches. `xce jobs --all` lists them.")
