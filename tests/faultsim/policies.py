"""The policies that a seed turns on, the options that meet them, and what no dispatch may then do."""

from collections import Counter
from datetime import UTC, datetime

from msgspec import structs

from tests.faultsim.world import EPOCH_MS, Violation
from xce.model.attempt import Standing
from xce.model.config import Queue
from xce.model.policies import Branch, Defaults, FairShare, Group, HostSettings, Limit, Maximums, Reservation
from xce.model.resources import GPUS, MEMORY, SLOTS
from xce.protocol.requests import TaskRequest

LICENCE = "licence"
PROJECTS = ("red", "blue")
REQUEUE_CODES = tuple(range(1, 40))
RESERVED = 4, 9  # seconds into the run
CLOSED = 6, 8
SHORT_MS = 2500  # the most time that the queue `short` allows


def _moment(second):
    return datetime.fromtimestamp(EPOCH_MS // 1000 + second, UTC)


def settings(world):
    rng, chance = world.rng, world.chance
    night = (f"{_moment(CLOSED[1]):%T}-{_moment(CLOSED[0]):%T}",)
    how, grace = rng.choice(("suspend", "requeue")), rng.choice(("0s", "300ms"))
    chosen = {
        "policy": rng.choice(("easy", "easy", "fcfs")),
        "placement": rng.choice(("pack", "spread")),
        "releasable": (LICENCE,) * chance(0.5),
        "queues": {
            "normal": Queue(default=True, when_preempted=how, preempt_grace=grace, run_window=night * chance(0.2)),
            "urgent": Queue(priority=90, preempts=("normal",)),
        },
        "hosts": {
            "h1": HostSettings(gpus={"0": "t4", "1": "a100"}, variables={"os": "old"}),
            "h2": HostSettings(run_window=night * chance(0.2)),
        },
    }
    if chance(0.4):
        chosen["fair_share"] = FairShare("5s", projects={"red": Branch(3), "blue": Branch()})
    if chance(0.4):
        chosen["limits"] = {"each": Limit(per=rng.choice((("project",), ("host", "project"))), jobs=2)}
    if chance(0.2):
        start, end = (_moment(second).isoformat() for second in RESERVED)
        chosen["reservations"] = {"work": Reservation(start, end, ("h2",))}
    if chance(0.3):
        chosen["resource_probe"] = rng.choice(("/counts", "/holders"))
    for command in ("prolog", "epilog", "host_probe"):
        if chance(0.15):
            chosen[command] = f"/{command}"
    return _with_short_queue(world, chosen) if _has_short_queue(world) else chosen


def _has_short_queue(world):
    return world.seed % 10 == 9


def _with_short_queue(world, chosen):
    """It is for one group and some hosts, and has defaults and maximums."""
    short = Queue(
        priority=50,
        groups=("chip",),
        host_groups=("spare",),
        defaults=Defaults(time="1s500ms", mem="50M", rerun=world.rng.choice((None, False))),
        maximums=Maximums(time=f"{SHORT_MS}ms", cpus=2, mem="300M"),
        when_preempted="requeue",
        preempt_signal=world.rng.choice(("USR2", "none")),
        preempt_grace="300ms",
    )
    urgent = structs.replace(chosen["queues"]["urgent"], preempts=("normal", "short"))
    return chosen | {
        "groups": {"chip": Group(users=("alice",))},
        "host_groups": {"spare": ("h2", "h3")},
        "queues": chosen["queues"] | {"short": short, "urgent": urgent},
    }


def add_options(world, options, hosts):
    """It asks for nothing that only an absent host has, since that would be refused."""
    rng, chance = world.rng, world.chance
    options |= {"project": rng.choice(PROJECTS), "queue": "urgent" if chance(0.25) else "normal"}
    if _has_short_queue(world) and chance(0.3) and "h2" in hosts:
        options["queue"] = "short"
        return
    if chance(0.1):
        options["exclusive"] = True
    if chance(0.15) and "h1" in hosts:
        options["resources"] |= rng.choice(({GPUS: 1}, {GPUS: 2}, {f"{GPUS}:a100": 1}))
    elif chance(0.1):
        options["select"] = "os != old"
    elif chance(0.3) and len(hosts) > 1:
        options["hosts"] = rng.randint(2, len(hosts))
    elif chance(0.1) and len(hosts) > 1:
        del options["resources"][SLOTS]
        options["tasks"] = rng.choice((TaskRequest(3), TaskRequest(2, most=5), TaskRequest(3, per_host=2)))
    elif chance(0.1) and not options.get("retries"):
        options["alternatives"] = {LICENCE: 1}, {MEMORY: 100 << 20}
    elif chance(0.1) and "h2" in hosts:
        options[rng.choice(("on_hosts", "not_on_hosts"))] = ("h2",)
    elif chance(0.05) and MEMORY not in options["resources"]:
        options["all_memory"] = True
    if chance(0.05):
        options["estimate"] = rng.randint(200, 3000)
    if chance(0.05):
        options["queues"] = "urgent", "normal"
    if MEMORY in options["resources"] and chance(0.3):
        options["durations"] = {MEMORY: (rng.randint(100, 1500), chance(0.5))}
    if options.get("retries") and MEMORY in options["resources"] and "tasks" not in options:
        options["retry_mem"] = 250
    if options.get("rerun", True) and chance(0.15):
        options["requeue_on"] = REQUEUE_CODES


def check_dispatch(state, run, decided_at):
    spec, config, second = run.spec, state.config, (decided_at - EPOCH_MS) / 1000
    ends = second + (spec.time_limit or 1e12) / 1000

    def refuse(problem):
        raise Violation(f"the dispatch of {run.attempt} {problem}", run.attempt.job)

    if spec.begin and decided_at < spec.begin:
        refuse("comes before its --begin")
    if spec.queue in state.paused_queues:
        refuse("is from a paused queue")
    if spec.queue == "short" and ("h1" in run.allocation.hosts or not 0 < (spec.time_limit or 0) <= SHORT_MS):
        refuse("goes against its queue's hosts or maximums")
    if spec.tasks and not spec.tasks.count <= sum(share.tasks for share in run.allocation.shares) <= spec.tasks.most:
        refuse("does not give its job its tasks")
    for share in run.allocation.shares:
        needs = spec.needs | {SLOTS: share.tasks} if spec.tasks else spec.needs
        expected = needs | ({SLOTS: state.hosts[share.host].info.capacity[SLOTS]} if spec.exclusive else {})
        if not expected.items() <= share.amounts.items() or run.allocation.shared != spec.shared:
            refuse("does not give what its job asks for")
        if len(share.devices.get(GPUS, ())) != spec.needs.get(GPUS, 0):
            refuse("does not name its GPUs")
        if spec.select and share.host == "h1":
            refuse("goes against its --select")
        only, never = spec.placing.named if spec.placing else ((), ())
        if share.host in never or (only and share.host not in only):
            refuse("goes to a host that its job rules out")
        if config.reservations and share.host == "h2" and second < RESERVED[1] and ends > RESERVED[0]:
            refuse("runs into a reservation")
        windows = config.queues[spec.queue].run_window, config.hosts.get(share.host, HostSettings()).run_window
        if any(windows) and CLOSED[0] <= second < CLOSED[1]:
            refuse("falls outside a run window")
    for limit in config.limits.values():
        others = (each for each in state.runs.values() if each.standing is Standing.CURRENT)
        alike = [each for each in others if each.spec.project == spec.project]
        on_hosts = Counter(host for each in alike for host in each.hosts)
        if (max(map(on_hosts.get, run.allocation.hosts)) if "host" in limit.per else len(alike)) > limit.jobs:
            refuse("passes a limit")
