"""The cluster's configuration. This one model gives the YAML's checks, the JSON Schema and the binary.

Only the file's reader refuses unknown keys: during an upgrade, a daemon must pass over those of a newer build.
"""

import re
import shlex
from typing import Annotated

from msgspec import Meta, Struct, field

from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.resources import BUILT_IN
from xce.model.units import DURATION_PATTERN, SIZE_PATTERN, parse_duration, parse_size, seconds

Duration = Annotated[str, Meta(pattern=DURATION_PATTERN)]
Size = Annotated[str, Meta(pattern=SIZE_PATTERN)]
Name = Annotated[str, Meta(pattern=limits.IDENTIFIER)]
Count = Annotated[int, Meta(ge=0, le=limits.AMOUNT)]
CommandLine = Annotated[str, Meta(max_length=limits.PATH_BYTES)]  # empty for none

_SITE_COMMANDS = ("submit_filter", "prolog", "epilog", "host_probe")


class Queue(Struct, frozen=True):
    priority: Annotated[
        int, Meta(ge=-limits.PRIORITY, le=limits.PRIORITY, description="Jobs of a higher queue are placed first.")
    ] = 30
    default: Annotated[bool, Meta(description="Takes the jobs that name no queue.")] = False
    preempts: Annotated[
        tuple[Name, ...], Meta(description="Queues that this one may preempt. Checked, but not acted on.")
    ] = ()
    description: Annotated[str, Meta(max_length=limits.NAME_LENGTH, description="Shown by `xce queues`.")] = ""
    starter: Annotated[CommandLine, Meta(description="Is run in place of each job's command, and is given that.")] = ""
    starter_timeout: Annotated[
        Duration, Meta(description="How long the starter may take to close descriptor 3. With 0 it need not.")
    ] = "0s"


class Config(Struct, frozen=True):
    """The settings of an XCE cluster."""

    heartbeat_interval: Annotated[Duration, Meta(description="How often a worker reports.")] = "2s"
    inactive_heartbeat_count: Annotated[
        int, Meta(ge=2, le=10_000, description="A host that misses this many heartbeats is UNAVAIL.")
    ] = 5
    worker_resync_window: Annotated[
        Duration, Meta(description="How long a worker keeps outcomes that the controller has acknowledged.")
    ] = "10m"
    worker_resync_timeout: Annotated[
        Duration, Meta(description="How long the controller waits for the next page of a rejoining worker's report.")
    ] = "30s"
    lost_after: Annotated[
        Duration, Meta(description="An unreachable host's rerunnable jobs are requeued after this.")
    ] = "30m"
    kill_grace: Annotated[Duration, Meta(description="The time between SIGTERM and SIGKILL.")] = "5s"
    allow_root_jobs: Annotated[bool, Meta(description="Lets root submit to a cluster that is not personal.")] = False
    recording_limit: Annotated[
        Size, Meta(description="The disk space for the scheduler's recording. 0 turns recording off.")
    ] = "1G"
    operators: Annotated[
        tuple[Annotated[str, Meta(max_length=256)], ...],
        Meta(description="Users who may control every job, host and queue, and the configuration."),
    ] = ()
    certificate_lifetime: Annotated[
        Duration, Meta(description="How long a joined machine's certificate lasts. It is renewed halfway.")
    ] = "90d"
    submit_filter: Annotated[
        CommandLine, Meta(description="Edits or refuses each job that is submitted or modified.")
    ] = ""
    submit_filter_timeout: Annotated[Duration, Meta(description="Past this, the job is refused.")] = "10s"
    prolog: Annotated[CommandLine, Meta(description="Runs on a job's host before each attempt.")] = ""
    prolog_timeout: Annotated[Duration, Meta(description="Past this, the job is tried elsewhere.")] = "5m"
    epilog: Annotated[CommandLine, Meta(description="Runs on a job's host after each attempt.")] = ""
    epilog_timeout: Annotated[Duration, Meta(description="Past this, the host is closed.")] = "5m"
    host_probe: Annotated[CommandLine, Meta(description="Sets each host's variables, or closes the host.")] = ""
    host_probe_timeout: Annotated[Duration, Meta(description="Past this, the host is closed.")] = "30s"
    host_probe_interval: Annotated[Duration, Meta(description="The pause between two probes of a host.")] = "1m"
    shared_resources: Annotated[
        dict[Name, Count], Meta(description="Amounts that all hosts draw on, such as licences.")
    ] = {}
    queues: Annotated[dict[Name, Queue], Meta(description="The queues, by name.")] = field(
        default_factory=lambda: {"normal": Queue(default=True)}
    )

    @property
    def silence_limit(self) -> float:
        return seconds(self.heartbeat_interval) * self.inactive_heartbeat_count

    @property
    def default_queue(self) -> str | None:
        """The marked one, else the only one, else the one called normal."""
        marked = [name for name, queue in self.queues.items() if queue.default]
        if marked or len(self.queues) == 1:
            return (marked or list(self.queues))[0]
        return "normal" if "normal" in self.queues else None


class Contradiction(BadInput):
    """Settings that are each well formed, but cannot be used."""

    def __init__(self, path: tuple[str, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}")
        self.path = path


def check(config: Config) -> None:
    timeouts = (f"{name}_timeout" for name in _SITE_COMMANDS)
    for key in ("heartbeat_interval", "worker_resync_timeout", "host_probe_interval", *timeouts):
        if parse_duration(getattr(config, key)) < 10:
            raise Contradiction((key,), "must be at least 10ms.")
    for key in _SITE_COMMANDS:
        _check_command((key,), getattr(config, key))
    if 0 < parse_size(config.recording_limit) < 64 * 1024:
        raise Contradiction(("recording_limit",), "must be at least 64K, or 0 to record nothing.")
    if parse_duration(config.certificate_lifetime) < 5000:
        raise Contradiction(("certificate_lifetime",), "must be at least 5s.")
    for name in config.shared_resources:
        if name in BUILT_IN:
            raise Contradiction(("shared_resources", name), "every host has a resource of this name; choose another.")
    if not config.queues:
        raise Contradiction(("queues",), "name at least one queue, or leave this key out.")
    defaults = [name for name, queue in config.queues.items() if queue.default]
    if len(defaults) > 1:
        raise Contradiction(("queues", defaults[1], "default"), f"'{defaults[0]}' is the default already.")
    for name, queue in config.queues.items():
        _check_command(("queues", name, "starter"), queue.starter)
        others = config.queues.keys() - {name} if queue.preempts else set()
        for victim in queue.preempts:
            if victim not in others:
                problem = f"there is no other queue '{victim}'. {suggest(victim, others)}"
                raise Contradiction(("queues", name, "preempts"), problem)


def _check_command(path: tuple[str, ...], line: str) -> None:
    if not line:
        return
    try:
        words = shlex.split(line)
    except ValueError:
        raise Contradiction(path, "has a quote that is not closed, or ends in a backslash.") from None
    if not words or not words[0].startswith("/") or "\0" in line:
        raise Contradiction(path, "must begin with the absolute path of a program.")
    # Passed on as words, these would silently do something else than their author meant.
    if syntax := re.search(r"[|&;<>$`\n]", re.sub(r"'[^']*'|\\.", "", line.strip())):
        problem = f"no shell reads this line, so {syntax[0]!r} would do nothing. Use a script, or /bin/sh -c '...'."
        raise Contradiction(path, problem)
