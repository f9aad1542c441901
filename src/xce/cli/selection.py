"""Choosing jobs by id, name, state, queue and user."""

import argparse
from bisect import bisect_right
from dataclasses import dataclass

from xce.cli.parsing import Parser, checked
from xce.cli.values import parse_named, parse_nonempty
from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, ENDED, Ref, batches, expand
from xce.model import limits
from xce.model.errors import BadInput, XceError, suggest
from xce.model.ranges import Span, parse_jobs


def add_selection(parser: Parser, *, name_and_queue: bool = True) -> None:
    # Read later, by `Selection.of`: the value of a misspelt option must not be blamed for being no job.
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="12, or 12[3], 12_3 or 12[1-5] for elements")
    add = parser.add_argument_group("selecting jobs").add_argument
    if name_and_queue:
        add("--name", type=checked(parse_nonempty), help="with this name, in which * and ? are wildcards")
        add("--queue", type=checked(parse_nonempty), help="in this queue")
        add(
            "--label",
            dest="labels",
            type=checked(parse_named),
            action="append",
            metavar="NAME=TEXT",
            help="with this label; * and ? are wildcards",
        )
    add("--state", type=checked(_states), action="extend", default=[], help="in one of these states, such as PEND,HELD")
    add("--user", type=checked(parse_nonempty), help="of this user")
    parser.hints |= {
        "--all": 'To select all your jobs, write --user "$USER".',
        "--failed": "To select what did not succeed, write --state EXIT.",
    }


def _states(text: str) -> list[str]:
    states = [word.strip().upper() for word in text.split(",")]
    for state in states:
        if state not in ACTIVE + ENDED:
            way_out = "A job that did not succeed is EXIT." if state.startswith(("FAIL", "CANCEL")) else ""
            raise BadInput(f"'{state}' is not a state. {way_out or suggest('', ACTIVE + ENDED)}")
    return states


@dataclass(slots=True)
class Selection:
    named: list[Ref]  # as they were typed, so a job may come more than once
    states: list[str]
    filters: dict[str, object]
    to_control: bool = False  # then a user who is no operator selects only among their own jobs

    @classmethod
    def of(
        cls, arguments: argparse.Namespace, keys: tuple[str, ...] = ("name", "queue", "user", "labels")
    ) -> "Selection":
        filters = {key: value for key in keys if (value := getattr(arguments, key, None)) is not None}
        if "labels" in filters:
            filters["labels"] = dict(filters["labels"])
        return cls([ref for word in arguments.jobs for ref in parse_jobs(word)], arguments.state, filters)

    def resolve(self, connection: Connection, *, ended: bool) -> list[Ref]:
        """Each job once, in order. Those that are named, or asked for by an ended state, are found without `ended`."""
        refs, narrowed = _merged(self.named), bool(self.filters or self.states)
        # One request would refuse a wrong id itself. Here it might be hidden, or be found when half the work is done.
        if narrowed or len(refs) < len(self.named) or len(refs) > limits.TARGETS_PER_REQUEST:
            for batch in batches(self.named):
                connection.call("Wait", jobs=batch)
        if refs and not narrowed:
            return refs
        ended = ended or bool(refs) or not set(self.states).isdisjoint(ENDED)
        bounds = connection.call(
            "Select", ended=ended, states=self.states, controllable=self.to_control and not refs, **self.filters
        )
        if refs:
            return [ref for ref in refs if bisect_right(bounds, ref[0]) % 2]
        return [(job, None) for job in expand(bounds)]

    def require(self) -> "Selection":
        if not (self.named or self.states or self.filters):
            raise BadInput("Name a job, or select some with --name, --state, --queue or --user.")
        return self

    def resolve_some(self, connection: Connection, *, ended: bool) -> list[Ref]:
        if refs := self.resolve(connection, ended=ended):
            return refs
        raise XceError(f"No {'' if ended or self.named else 'active '}job matches. `xce jobs --all` lists them.")


def _merged(refs: list[Ref]) -> list[Ref]:
    merged: dict[int, list[Span] | None] = {}
    for job, spans in refs:
        earlier = merged.setdefault(job, [])
        if spans is None or earlier is None:
            merged[job] = None
        else:
            earlier += spans
    return [(job, spans and sorted(set(spans))) for job, spans in sorted(merged.items())]
