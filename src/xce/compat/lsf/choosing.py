"""Which jobs a command is about: those that it names, or those that its options select."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from xce.cli.values import parse_nonempty
from xce.client.connection import Connection
from xce.client.jobs import ENDED, Ref, Row, expand, ref_of, rows
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.job_options import parse_project
from xce.compat.options import Given, works
from xce.home import Home
from xce.model.errors import BadInput
from xce.model.ranges import Span, parse_jobs, parse_spans
from xce.model.units import now_ms
from xce.model.users import user_name

FILTERS = (
    works("-u", "USER", "of this user, or of `all`; by default your own"),
    works("-J", "NAME", "with this name, in which `*` and `?` are wildcards"),
    works("-q", "QUEUE", "in this queue"),
    works("-m", "HOST", "on this host"),
    works("-P", "PROJECT", "of this project"),
    works("-g", "/GROUP", "in this job group"),
    works("-G", "GROUP", "submitted for this user group"),
    works("-app", "PROFILE", "submitted with this `-app`"),
)
_LABELS = {"-g": "group", "-G": "user_group", "-app": "app"}


def lately() -> int:
    """Since when jobs that have ended are still listed: LSF's CLEAN_PERIOD."""
    return now_ms() - 3_600_000


def parse_ids(words: Sequence[str]) -> list[Ref]:
    refs: list[Ref] = []
    for word in (word for text in words for word in text.split() or [""]):
        if not word:  # most likely a shell variable that was not set; without it, other jobs would be chosen
            raise Rejected("An empty argument: Illegal job ID.")
        try:
            refs += [ref for ref in parse_jobs(word) if ref not in refs[-1:]]
        except BadInput:
            raise Rejected(f"{word}: Illegal job ID.") from None
    return refs


def _fits(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


class Choice:
    """The id 0 stands for every job that the options select."""

    def __init__(self, given: Given, words: Sequence[str] | None = None) -> None:
        refs = parse_ids(given.operands if words is None else words)
        self.everything = any(job == 0 for job, _ in refs)
        self.named = [] if self.everything else refs
        self.filtered = any(option.names[-1] in given for option in FILTERS)
        self._given, self._name = given, None
        self._spans: list[Span] | None = None
        if name := given.get("-J", parse_nonempty):
            if indexed := re.fullmatch(r"(.+)\[([-0-9:,]+|\*)\]", name):
                name, self._spans = indexed[1], None if indexed[2] == "*" else parse_spans(indexed[2])
            self._name = name
        user = given.get("-u", parse_nonempty) or (None if self.named else user_name(os.geteuid()))
        self._fields = {
            "user": None if user == "all" else user,
            "queue": given.get("-q", parse_nonempty),
            "project": given.get("-P", parse_project),
        }
        self._labels = {label: given.get(key, parse_nonempty) or "" for key, label in _LABELS.items() if key in given}
        self.connection = Connection(Home.find())

    def select(self, states: Sequence[str] = (), since: int | None = None) -> list[Ref]:
        """The active jobs that the options select, and with `since` those that have ended since then."""
        ended = {} if since is None else {"ended": True, "since": since}
        bounds = self.connection.call(
            "Select", name=self._name, labels=self._labels, states=states, **self._fields, **ended
        )
        return [(job, self._spans) for job in expand(bounds)]

    def rows(
        self, states: Sequence[str], since: int, missing: list[Ref], *, each: bool = True, whole: bool = False
    ) -> Iterator[Row]:
        """Named jobs are found however long ago they ended. With `whole`, `states` choose jobs and not elements."""
        with_ended = not states or not set(states).isdisjoint(ENDED)
        refs = self.named or self.select(states, since if with_ended else None)
        wanted = () if whole else states
        found = rows(self.connection, refs, wanted, each=each, more=True, missing=missing if self.named else [])
        return filter(self._matches, found) if self.filtered else found

    def on_host(self, refs: list[Ref]) -> list[Ref]:
        """Only the elements that run on the host of -m, if that is given."""
        if "-m" not in self._given:
            return refs
        found = rows(self.connection, refs, ("RUN", "SUSP", "UNKNOWN"), each=True, more=True, missing=[])
        return [ref_of(row["id"], row["index"]) for row in found if self._matches(row)]

    def _matches(self, row: Row) -> bool:
        return (
            all(value is None or (row[name] or "") == value for name, value in self._fields.items())
            and (self._name is None or _fits(row["name"], self._name))
            and all(_fits(row["labels"].get(label, ""), glob) for label, glob in self._labels.items())
            and ("-m" not in self._given or not set(self._given.text("-m").split()).isdisjoint(row["hosts"]))
        )
