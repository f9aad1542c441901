"""The cluster's configuration. This one model gives the YAML's checks, the JSON Schema and the binary.

Only the file's reader refuses unknown keys: during an upgrade, a daemon must pass over those of a newer build.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from xce.model import limits, policies
from xce.model.attempt import How, Preemption
from xce.model.setting_types import CommandLine, Count, Duration, Name, Names, Size, Word, Words
from xce.model.units import parse_duration, seconds

WarningSignal = Literal["none", "HUP", "INT", "QUIT", "USR1", "USR2", "TERM", "TSTP", "URG", "XCPU"]


class Queue(Struct, frozen=True):
    priority: Annotated[
        int, Meta(ge=-limits.PRIORITY, le=limits.PRIORITY, description="Jobs of a higher queue are placed first.")
    ] = 30
    default: Annotated[bool, Meta(description="Takes the jobs that name no queue.")] = False
    preempts: Annotated[Names, Meta(description="Lower queues, whose jobs make way for this one's.")] = ()
    description: Annotated[str, Meta(max_length=limits.NAME_LENGTH, description="Shown by `xce queues`.")] = ""
    starter: Annotated[CommandLine, Meta(description="Is run in place of each job's command, and is given that.")] = ""
    starter_timeout: Annotated[
        Duration, Meta(description="How long the starter may take to close descriptor 3. With 0 it need not.")
    ] = "0s"
    users: policies.Users = ()
    groups: policies.Groups = ()
    hosts: policies.Hosts = ()
    host_groups: policies.HostGroups = ()
    defaults: policies.Defaults = policies.Defaults()
    maximums: policies.Maximums = policies.Maximums()
    run_window: policies.RunWindow = ()
    when_preempted: Annotated[Literal["suspend", "requeue"], Meta(description="What becomes of its jobs.")] = "suspend"
    preempt_signal: Annotated[
        WarningSignal | None, Meta(description="Warns a preempted job. By default TSTP, or USR1 before a requeue.")
    ] = None
    preempt_grace: Annotated[
        Duration | None, Meta(description="How long it then runs on. By default 0s, or 10s before a requeue.")
    ] = None

    def preemption(self, number: int, how: How, for_job: int | None, releasable: Names) -> Preemption:
        """The queue's signal and grace time are meant for its own way of being preempted."""
        signal, grace = ("TSTP", "0s") if how == "suspend" else ("USR1", "10s")
        if how == self.when_preempted:
            signal, grace = self.preempt_signal or signal, self.preempt_grace or grace
        return Preemption(number, how, for_job, signal, parse_duration(grace), releasable)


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
        Words,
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
    policy: Annotated[
        Literal["easy", "fcfs"], Meta(description="With easy, a job may pass one that waits if it does not delay it.")
    ] = "easy"
    placement: Annotated[
        Literal["pack", "spread"],
        Meta(description="Whether a job goes to the host with the fewest or most free slots."),
    ] = "pack"
    time_zone: Annotated[Word, Meta(description="Of run windows and reservations, such as Europe/Oslo.")] = "UTC"
    releasable: Annotated[Names, Meta(description="Resources that a preempted job frees while suspended.")] = ()
    groups: Annotated[dict[Name, policies.Group], Meta(description="Groups of users, by name.")] = {}
    projects: Annotated[dict[Word, policies.Project], Meta(description="If any, the only ones there are.")] = {}
    fair_share: Annotated[policies.FairShare | None, Meta(description="Without it, older jobs go first.")] = None
    limits: dict[Name, policies.Limit] = {}
    reservations: dict[Name, policies.Reservation] = {}
    hosts: Annotated[dict[Word, policies.HostSettings], Meta(description="By name, or by a pattern.")] = {}
    host_groups: dict[Name, policies.Hosts] = {}
    resource_probe: Annotated[CommandLine, Meta(description="Reports how much of each shared resource is free.")] = ""
    resource_probe_timeout: Annotated[Duration, Meta(description="Past this, the probed resources are STALE.")] = "30s"
    resource_probe_interval: Annotated[Duration, Meta(description="The pause between two of its runs.")] = "15s"
    probed_resources: Annotated[Names, Meta(description="The shared resources that it reports. By default all.")] = ()
    checkout_within: Annotated[
        Duration | None, Meta(description="A job that has run this long is taken to have checked out its licences.")
    ] = None

    @property
    def probed(self) -> Names:
        return (self.probed_resources or tuple(sorted(self.shared_resources))) if self.resource_probe else ()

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

    def groups_of(self, user: str, unix_groups: tuple[str, ...]) -> list[str]:
        theirs = set(unix_groups)
        return sorted(name for name, it in self.groups.items() if user in it.users or theirs & set(it.unix_groups))
