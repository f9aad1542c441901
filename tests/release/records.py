"""The layout of what XCE stores and of what its processes say to one another. Users never see it, but rely on it."""

import typing

from msgspec import inspect

from xce.model.attempt import Ending
from xce.model.config import Config
from xce.model.facts import Entry
from xce.model.job import Job
from xce.model.past import Stint
from xce.model.spec import Command
from xce.net import enrolment
from xce.protocol import daemons, keeper, requests, tasks
from xce.scheduler.explanation import Explanation
from xce.scheduler.recording import Opening, Round
from xce.state.snapshot import Snapshot
from xce.store.backup import Manifest
from xce.store.settings import EtcdSettings
from xce.worker.keeper.notes import Note
from xce.worker.keeper.records import Record

ROOTS = {
    "the log": [Entry, Command, EtcdSettings],
    "a snapshot": [Snapshot, Job],
    "the history": [Job, Ending, Stint],
    "a spool": [Record, Note],
    "a recording": [Opening, Round],
    "a backup": [Manifest],
    "an invitation": [enrolment.JoinToken],
    "to a controller": [daemons.ToController],
    "to a worker": [daemons.ToWorker, daemons.Leading, daemons.Credentials],
    "to a scheduler": [daemons.ToScheduler],
    "to an API server": [daemons.ToApi],
    "to a keeper": [keeper.ToKeeper],
    "from a keeper": [keeper.FromKeeper],
    "from a command": [requests.Request],
    "to a command": [requests.Examination, Explanation],
    "about tasks": [*typing.get_args(tasks.Spoken), tasks.Order],
}


def everything():
    return of_roots(ROOTS)


def of_roots(roots):
    """Records of one name, from different modules, share their lines."""
    waiting, seen = [], {Config}  # which has a section of its own
    for place, kinds in roots.items():
        members = [member for kind in kinds for member in typing.get_args(kind) or [kind]]
        yield place, *(f"has {member.__name__}" for member in members)
        waiting += inspect.multi_type_info(members)
    while waiting:
        record = waiting.pop()
        if record.cls in seen:
            continue
        seen.add(record.cls)
        name, by_position = record.cls.__name__, getattr(record, "array_like", True)
        tag = getattr(record, "tag", None)
        needed = " ".join(field.encode_name for field in record.fields if field.required)  # by older readers too
        yield name, tag and f"tag {tag}", f"needs {needed or 'nothing'}"
        for place, field in enumerate(record.fields):
            choices = []
            yield f"{name}.{field.encode_name}", _text(field.type, choices, waiting), by_position and f"at {place}"
            yield f"{name}.{field.encode_name}", *(f"can be {choice}" for choice in choices)


def _text(kind, choices, records):
    """Adds to `choices` what may grow, and to `records` those that it names."""

    def inner(*parts):
        return [_text(part, choices, records) for part in parts]

    match kind:
        case inspect.Metadata():
            return inner(kind.type)[0]
        case inspect.StructType(tag=str(tag)):
            records.append(kind)
            choices.append(tag)
            return "tagged"
        case inspect.StructType() | inspect.NamedTupleType():
            records.append(kind)
            return kind.cls.__name__
        case inspect.EnumType() | inspect.LiteralType():
            choices += kind.values if isinstance(kind, inspect.LiteralType) else (each.value for each in kind.cls)
            return "choice"
        case inspect.UnionType():
            return " or ".join(sorted(set(inner(*kind.types))))
        case inspect.TupleType():
            return f"({', '.join(inner(*kind.item_types))})"
        case inspect.CollectionType():
            return f"list[{inner(kind.item_type)[0]}]"
        case inspect.DictType():
            return f"map[{', '.join(inner(kind.key_type, kind.value_type))}]"
    return type(kind).__name__.removesuffix("Type").lower()
