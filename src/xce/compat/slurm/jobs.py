"""XCE's jobs in Slurm's terms, and finding them."""

import os
import pwd
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from xce.client.connection import Connection
from xce.client.jobs import ACTIVE, Ref, Row, expand, ref_of, rows
from xce.compat.options import Given
from xce.compat.slurm import hostlists
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.reading import listed
from xce.compat.slurm.values import JobId, format_memory, job_words, parse_job_id
from xce.model.element_ids import element_id
from xce.model.errors import BadInput
from xce.model.ranges import format_bounds

MIN_JOB_AGE = 3600  # seconds for which an ended job is listed without being named
NO_SUCH_JOB = "Invalid job id specified"


class State(NamedTuple):
    code: str
    native: tuple[str, ...] = ()  # the states in which XCE may have such a job


# In the order in which squeue sorts them. No job is ever in one of the last.
STATES = {
    "COMPLETING": State("CG", ("RUN", "SUSP", "UNKNOWN")),
    "CANCELLED": State("CA", ("EXIT",)),
    "COMPLETED": State("CD", ("DONE",)),
    "FAILED": State("F", ("EXIT",)),
    "NODE_FAIL": State("NF", ("EXIT",)),
    "OUT_OF_MEMORY": State("OOM", ("EXIT",)),
    "PENDING": State("PD", ("PEND", "HELD")),
    "RUNNING": State("R", ("RUN", "UNKNOWN")),
    "SUSPENDED": State("S", ("SUSP",)),
    "TIMEOUT": State("TO", ("EXIT",)),
    "BOOT_FAIL": State("BF"),
    "CONFIGURING": State("CF"),
    "DEADLINE": State("DL"),
    "PREEMPTED": State("PR"),
    "REQUEUED": State("RQ"),
    "REQUEUE_FED": State("RF"),
    "REQUEUE_HOLD": State("RH"),
    "RESIZING": State("RS"),
    "RESV_DEL_HOLD": State("RD"),
    "REVOKED": State("RV"),
    "SIGNALING": State("SI"),
    "SPECIAL_EXIT": State("SE"),
    "STAGE_OUT": State("SO"),
    "STOPPED": State("ST"),
}
# A job whose host is unreachable is RUNNING until its outcome is known: Snakemake takes UNKNOWN for success.
_BY_STATE = {"PEND": "PENDING", "HELD": "PENDING", "SUSP": "SUSPENDED", "DONE": "COMPLETED"}
_BY_REASON = {
    "cancelled": ("CANCELLED", "None"),
    "dependency": ("CANCELLED", "DependencyNeverSatisfied"),
    "timeout": ("TIMEOUT", "TimeLimit"),
    "memory": ("OUT_OF_MEMORY", "NonZeroExitCode"),  # PSI/J fails on Slurm's own OutOfMemory
    "lost": ("NODE_FAIL", "NodeDown"),
    "launch": ("FAILED", "JobLaunchFailure"),
    "failed": ("FAILED", "NonZeroExitCode"),
}
_WAITS = {
    "held": "JobHeldUser",
    "dependency": "Dependency",
    "never": "DependencyNeverSatisfied",
    "begin": "BeginTime",
    "array_cap": "JobArrayTaskLimit",
    "queue_paused": "PartitionDown",
    "window": "PartitionDown",
    "shared": "Licenses",
}
_KINDS = {"done": "afterok", "exit": "afternotok", "any": "afterany", "started": "after", "each": "aftercorr"}
_RANGES_SHOWN = 100_000


class Job:
    """A job, an array element, or elements that are alike. `job[name]` is a field of its row."""

    def __init__(self, row: Row) -> None:
        self.row = row
        if not self.active and (bounds := row.get("indices")) and bounds[-1] - bounds[0] == 1:
            self.row = {name: field for name, field in row.items() if name != "indices"} | {"index": bounds[0]}
        if row["state"] == "EXIT":
            self.state, self.reason = _BY_REASON[row["reason"]]
        else:
            self.state = _BY_STATE.get(row["state"], "RUNNING")
            self.reason = _WAITS.get(row["waits"], "Resources") if self.state == "PENDING" else "None"

    def __getitem__(self, name: str) -> Any:
        return self.row[name]

    @property
    def system_comment(self) -> str:
        """The cause of a failure that the job's own output cannot tell of."""
        return self["detail"] if self["reason"] in ("launch", "lost") else ""

    def label(self, name: str) -> str:
        return str(self["labels"].get(name, ""))

    def moment(self, name: str) -> float | None:
        return datetime.fromisoformat(self[name]).timestamp() if self[name] else None

    def elements(self) -> Iterator["Job"]:
        if "indices" not in self.row:
            return iter([self])
        common = {name: field for name, field in self.row.items() if name != "indices"}
        return (Job(common | {"index": index}) for index in expand(self["indices"]))

    @property
    def indices(self) -> str:
        """Empty outside an array."""
        if "indices" not in self.row:
            return "" if self["index"] is None else str(self["index"])
        return format_bounds(self["indices"], _RANGES_SHOWN) + f"%{self['max_running']}" * bool(self["max_running"])

    @property
    def id(self) -> str:
        indices = f"[{self.indices}]" if "indices" in self.row else self.indices
        return f"{self['id']}_{indices}" if indices else str(self["id"])

    @property
    def number(self) -> int:
        return element_id(self["id"], None if "indices" in self.row else self["index"])

    @property
    def ref(self) -> Ref:
        if "indices" in self.row:
            pairs = zip(self["indices"][::2], self["indices"][1::2], strict=True)
            return self["id"], [(start, stop - 1, 1) for start, stop in pairs]
        return ref_of(self["id"], self["index"])

    @property
    def active(self) -> bool:
        return self["state"] in ACTIVE

    @property
    def queue_state(self) -> str:
        """As `state`, but for a job that is being stopped."""
        return "COMPLETING" if self.active and self["detail"].startswith("being cancelled") else self.state

    @property
    def nodes(self) -> str:
        return hostlists.compress(self["hosts"])

    @property
    def tasks(self) -> int:
        return int(self.label("tasks") if self.label("tasks").isdecimal() else self["tasks"] or self["host_count"])

    @property
    def memory(self) -> int:
        """On all its nodes."""
        return int((self["memory_bytes"] or 0) * self["host_count"])

    @property
    def exit_code(self) -> str:
        """Never 0:0 for a job that failed, since ERT goes by this alone."""
        if self["signal"]:
            return f"0:{self['signal']}"
        return f"{self['exit_code'] or int(self['reason'] in ('launch', 'lost'))}:0"

    @property
    def eligible_at(self) -> float | None:
        if self["waits"] in ("held", "dependency", "never"):
            return None
        return max(self.moment("submitted_at") or 0, self.moment("begin") or 0)

    @property
    def start(self) -> float | None:
        """Expected, if it is still to come."""
        if self.state == "PENDING":
            return self.moment("begin") if self["waits"] == "begin" else None
        return self.moment("started_at") or (time.time() if self.active else None)

    @property
    def time_left(self) -> float | None:
        return limit - int(self["run_seconds"]) if (limit := self["time_limit_seconds"]) else None

    @property
    def end(self) -> float | None:
        """Expected, if it is still to come."""
        if not self.active:
            return self.moment("finished_at")
        paused = self["suspended_seconds"] + self["preempted_seconds"]
        return self.start and self["time_limit_seconds"] and self.start + paused + self["time_limit_seconds"]

    @property
    def dependency(self) -> str:
        """What is left of it, without how its parts are joined."""
        parts = (
            f"{_KINDS.get(want, 'afterany')}:{job}{'' if index is None else f'_{index}'}"
            if want != "singleton"
            else want
            for want, job, index in self["dependency"]
        )
        return ",".join(f"{part}(unfulfilled)" for part in dict.fromkeys(parts))

    @property
    def gres(self) -> str:
        return f"gres:gpu:{f'{kind}:' if (kind := self['gpu_type']) else ''}{self['gpus']}" if self["gpus"] else ""

    @property
    def licences(self) -> str:
        return ",".join(f"{name}:{amount}" for name, amount in self["resources"].items())

    @property
    def tres(self) -> str:
        cpus, gpus = self["total_cpus"], self["gpus"] * self["host_count"]
        amounts = {"billing": cpus, "cpu": cpus, "gres/gpu": gpus, "mem": self.memory and format_memory(self.memory)}
        return ",".join(f"{name}={n}" for name, n in (amounts | {"node": self["host_count"]}).items() if n)

    @property
    def group(self) -> tuple[str, str]:
        """The name and the number of its owner's own, if this host knows them."""
        import grp  # few listings pay for the import

        try:
            gid = pwd.getpwnam(self["user"]).pw_gid
            return grp.getgrgid(gid).gr_name, str(gid)
        except KeyError:
            return "", ""


def user_name(word: str) -> str:
    """A number is a user's id."""
    try:
        return pwd.getpwuid(int(word)).pw_name if re.fullmatch("[0-9]{1,9}", word) else word
    except KeyError:
        return word


def me() -> str:
    return user_name(str(os.getuid()))


def read_ids(texts: Iterable[str], wrong: str, *, bare: bool = False) -> list[JobId]:
    """`wrong` is Slurm's complaint, with {} for the word."""
    ids = []
    for word in (word for text in texts for word in job_words(text)):
        try:
            ids.append(parse_job_id(word))
        except BadInput as error:
            raise Rejected(wrong.format(word), error, bare=bare) from None
    return ids


def asks_for_nothing(given: Given, *keys: str) -> bool:
    """An empty list is most likely a shell variable that was not set. It must not stand for every job."""
    empty = [key for key in keys if key in given and not listed(given, key)]
    for key in empty:
        given.warn(f"{key} is empty, so no job matches.")
    return bool(empty)


def read_states(given: Given, key: str) -> set[str] | None:
    """None if the option is not there."""
    names = {state.code: name for name, state in STATES.items()} | {name: name for name in STATES}
    chosen: set[str] = set()
    for word in listed(given, key):
        if word.upper() not in (*names, "ALL"):
            raise Rejected(f"Invalid job state specified: {word}", f"The states are {','.join(STATES)}.")
        chosen |= STATES.keys() if word.upper() == "ALL" else {names[word.upper()]}
    return chosen or None


def native_states(states: Iterable[str]) -> list[str]:
    return sorted({native for state in states for native in STATES[state].native})


_VALUES: dict[str, Callable[[Job], Sequence[str]]] = {
    "users": lambda job: [job["user"]],
    "names": lambda job: [job["name"]],
    "queues": lambda job: [job["queue"]],
    "projects": lambda job: [job["project"]],
    "qos": lambda job: [job.label("qos") or "normal"],
    "wckey": lambda job: [job.label("wckey")],
    "licences": lambda job: job["resources"],
    "hosts": lambda job: job["hosts"],
}


class Filter:
    """What a job must match. Each list that is not empty must hold the job's value."""

    def __init__(self, given: Given, **keys: str) -> None:
        """`keys` name the command's options for users, names, queues, projects, qos, wckey and hosts."""
        self.wanted = {what: set(listed(given, key)) for what, key in keys.items() if what != "hosts"}
        self.wanted["users"] = set(map(user_name, self.wanted.get("users", ())))
        self.wanted["hosts"] = {host for use in given.every(keys["hosts"], hostlists.read_some) for host in use}

    def __bool__(self) -> bool:
        return any(self.wanted.values())

    def matches(self, job: Job) -> bool:
        return all(not wanted.isdisjoint(_VALUES[what](job)) for what, wanted in self.wanted.items() if wanted)

    def select(self, connection: Connection, **more: object) -> Iterator[Ref]:
        """The controller narrows the search; `matches` has the last word."""
        narrowed = {what: sorted(self.wanted.get(what, ())) for what in ("users", "names", "queues")}
        return select(connection, **narrowed, **more)


def select(connection: Connection, **conditions: object) -> Iterator[Ref]:
    return ((job, None) for job in expand(connection.call("Select", **conditions)))


def fetch(
    connection: Connection, refs: Iterable[Ref], states: Sequence[str] = (), missing: list[Ref] | None = None
) -> Iterator[Job]:
    """Unknown jobs are left out, and put in `missing`."""
    return map(Job, rows(connection, refs, states, each=False, more=True, missing=[] if missing is None else missing))


def merged(ids: Iterable[JobId]) -> list[Ref]:
    """In order, and with nothing twice."""
    unique = {(job, tuple(spans or ())) for (job, spans), _ in ids}
    return [(job, list(spans) or None) for job, spans in sorted(unique) if not spans or (job, ()) not in unique]
