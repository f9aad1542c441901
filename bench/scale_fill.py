"""Large states for bench/scale.py. They are made of facts by `apply`, and stored by XCE's own log and history."""

import asyncio
import os
from functools import cache

from msgspec import msgpack, structs

from xce.controller.core import KEEP_ENDED_JOBS_MS, KEEP_REQUEST_KEYS_MS, PURGE_EVERY_MS
from xce.model import facts
from xce.model.attempt import Attempt, Finding, Status
from xce.model.config import Config, Queue
from xce.model.host import HostInfo
from xce.model.limits import CARRIED_LIMITS
from xce.model.policies import Branch, FairShare, HostSettings, Limit
from xce.model.resources import GPUS, MEMORY, SLOTS, Allocation, Share
from xce.model.spec import Command, JobSpec, digest
from xce.model.units import now_ms
from xce.net.listen import user_name
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.store import history_files, settings
from xce.store.history import History

PROJECTS = [f"project{number}" for number in range(50)]
LICENCES = [f"licence{number}" for number in range(5)]
FREE_SLOTS = 16
SLOTS_OF_HOST = FREE_SLOTS + len(PROJECTS)
HOUR, UID = 3_600_000, os.geteuid()
USER = user_name(UID)

POLICIES = Config(
    allow_root_jobs=True,
    queues={"urgent": Queue(priority=50), "normal": Queue(default=True), "long": Queue(), "night": Queue()},
    fair_share=FairShare(projects={name: Branch() for name in (*PROJECTS, "bulk")}),
    shared_resources=dict.fromkeys(LICENCES, 10),
    limits={"long": Limit(queues=("urgent", "long"), per=("project",), jobs=1)},
    hosts={"host": HostSettings(gpus={"0": "a100", "1": "a100"})},
)

_RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_ENVIRONMENT = msgpack.encode({b"PATH": b"/usr/bin:/bin"})
_PER_ENTRY = 250

# Why a job waits, and how many of each twenty shapes wait for that.
_CAUSES = [
    *({"shared": {name: 1}} for name in LICENCES),
    *({"needs": {GPUS: count, SLOTS: 1}} for count in (1, 1, 2)),
    *({"needs": {MEMORY: _RAM * percent // 100, SLOTS: 1}} for percent in (50, 60, 200)),
    *({"needs": {SLOTS: count}} for count in (24, 32, 64)),
    *({"queue": "long", "needs": {SLOTS: count}} for count in (1, 2, 4)),
    {"queue": "night"},  # it is paused
    {"select": "model == rome"},
    {"hosts": 4},
]


def own_parts(number):
    """The command and options in which one job differs from the next."""
    name = f"align-sample-{number:07}"
    argv = b"python", b"align.py", b"--threads", b"1", b"--input", b"reads/sample-%07d.fastq.gz" % number
    return argv, {"name": name, "cwd": b"/home/someone/work/pipeline", "output": b"logs/%s.out" % name.encode()}


def _submitted(argv, options):
    command = msgpack.encode(Command(argv, limits=dict.fromkeys(CARRIED_LIMITS, -1)))
    blobs = {digest(command): command, digest(_ENVIRONMENT): _ENVIRONMENT}
    spec = structs.replace(JobSpec("", USER, UID, "normal", {SLOTS: 1}, *blobs, submit_host="login1"), **options)
    return facts.Submitted(f"{UID} {os.urandom(12).hex()}", spec.user, spec, blobs=blobs)


def _holders():
    """One job of each project runs for long. Between them they hold the licences, the GPUs and most of the memory."""
    for number, project in enumerate(PROJECTS):
        needs = {GPUS: 2, MEMORY: _RAM * 6 // 10, SLOTS: 1} if number == 0 else {SLOTS: 1}
        options = {"name": "holder", "queue": "urgent", "project": project, "needs": needs, "output": b"/dev/null"}
        shared = {LICENCES[number % len(LICENCES)]: 1}
        yield _submitted((b"sleep", b"1d"), options | {"shared": shared, "time_limit": 24 * HOUR})


def _waiting(number, shapes):
    rest, cause = divmod(number % shapes, len(_CAUSES))
    argv, options = own_parts(number)
    shape = {"project": PROJECTS[rest % len(PROJECTS)], "time_limit": HOUR + 60_000 * (number % shapes)}
    return _submitted(argv, options | shape | _CAUSES[cause])


def _commit(state, at, *some):
    entry = facts.Entry(state.position + 1, at, some)
    return entry, apply_entry(state, entry)


@cache
def backlog_state(jobs, shapes):
    state = State()
    paused = facts.QueueControlled("pause", USER, "pause", "night")
    entry, _ = _commit(state, now_ms(), facts.Configured("configure", USER, POLICIES), paused, *_holders())
    for start in range(0, jobs, _PER_ENTRY):
        some = (_waiting(number, shapes) for number in range(start, min(start + _PER_ENTRY, jobs)))
        entry, _ = _commit(state, now_ms(), *some)
    return entry, snapshot.encode(state)


def with_backlog(site, jobs, shapes):
    """Separate jobs that cannot start, and the key of each one's request. Their stories are left out."""

    async def fill(history):
        entry, data = backlog_state(jobs, shapes)
        history.add(State(position=entry.position), [])
        return entry, data

    asyncio.run(_store(site.files, fill))


def with_ended_jobs(site, jobs):
    """Separate jobs that have just run at 1,000 a second, and what a controller then still keeps of them."""

    async def fill(history):
        state, at, place = State(), now_ms() - jobs, Allocation((Share("gone", {SLOTS: 1}),))

        def commit(*some):
            entry, happened = _commit(state, at, *some)
            history.add(state, happened)
            return entry

        commit(facts.HostJoined("gone", (0, 1), HostInfo({SLOTS: _PER_ENTRY}, "boot", "spool"), has_news=False))
        writing = asyncio.ensure_future(history.flush())
        for start in range(0, jobs, _PER_ENTRY):
            numbers = range(start + 1, min(start + _PER_ENTRY, jobs) + 1)
            attempts, at = [Attempt(number, 0, 1, 1) for number in numbers], at + len(numbers)
            commit(*(_submitted(*own_parts(number)) for number in numbers))
            commit(*(facts.Dispatch(attempt, 0, state.position, place) for attempt in attempts))
            commit(facts.Reported("gone", tuple(Finding(each, Status.FINISHED_OK, at, at, 0) for each in attempts)))
            if start % PURGE_EVERY_MS == 0:
                old = (number for number, ended in state.ended_jobs.items() if ended <= at - KEEP_ENDED_JOBS_MS)
                commit(facts.Purged(tuple(old), at - KEEP_REQUEST_KEYS_MS))
                await writing
                writing = asyncio.ensure_future(history.flush())
                await asyncio.sleep(0)
        await writing
        return commit(facts.HostLeft("gone", (0, 1))), snapshot.encode(state)

    asyncio.run(_store(site.files, fill))


async def _store(home, fill):
    history = History(os.path.join(home.state, history_files.FIRST))
    entry, data = await fill(history)
    await history.flush()
    await history.close()
    log = settings.open_log(settings.load(home), home.cluster().id, home.state)
    await log.append(await log.campaign("a benchmark"), entry.position, facts.encode_entry(entry))
    await log.save_snapshot(entry.position, data)
    await log.close()
