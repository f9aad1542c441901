"""The worker, with no I/O. It joins, relays between the primary and the keeper, and remembers nothing of its own.

Whatever is lost on either link, the remedy is the same: hang up, join again, and let the round repair it.
"""

from collections.abc import Iterable

from msgspec import Struct, structs

from xce.model.attempt import Attempt, Finding, Status
from xce.model.config import Config
from xce.model.host import HostInfo
from xce.model.host_settings import settings_of
from xce.model.units import seconds
from xce.protocol import daemons, keeper
from xce.protocol.daemons import Heartbeat, Message, Usage, pages
from xce.worker.busy import Gauge, Load

KEEPER_GRACE = 5.0  # seconds past a round's timeout, so that a keeper that is only slow is asked again first


class ToPrimary(Struct, frozen=True, gc=False):
    message: Message


class ToKeeper(Struct, frozen=True, gc=False):
    message: keeper.ToKeeper


class HangUp(Struct, frozen=True):
    why: str


class LeaveKeeper(Struct, frozen=True):
    """It hangs. Connect to it afresh: its next `Hello` shows that it has recovered."""


class Quit(Struct, frozen=True):
    why: str


Action = ToPrimary | ToKeeper | HangUp | LeaveKeeper | Quit


class Worker:
    """It may connect to a controller only while it has a keeper: from `Hello` until `keeper_lost`."""

    def __init__(self, name: str, info: HostInfo, pid: int = 0) -> None:
        self.name, self.config = name, Config()
        self.running: set[Attempt] = set()
        self.hello: keeper.Hello | None = None
        self._info, self._pid = info, pid
        self._unacknowledged: set[Attempt] = set()
        self._generation = 0
        self._newest_primary = (0, 0)
        self._usage: tuple[Usage, ...] = ()
        self._probed: daemons.Probed | None = None
        self._disk_fault: str | None = None
        self._load: Load | None = None
        self._gauge = Gauge(settings_of(self.config, name))
        self._outbox: list[Action] = []
        self._connected = False
        self._reporting = False  # no round is awaited, so news goes out as it happens
        self._query: tuple[str, list[Attempt]] | None = None
        self._last_heard = self._last_beat = 0.0
        self._keeper_silent_since: float | None = None

    def drain(self) -> list[Action]:
        actions, self._outbox = self._outbox, []
        return actions

    def connected(self, now: float) -> None:
        hello = self.hello
        if hello is None:
            self._hang_up("there is no keeper yet")
            return
        self._connected, self._last_heard, self._last_beat = True, now, now
        join = daemons.Join(
            host=self.name,
            info=structs.replace(self._info, boot_id=hello.boot_id, spool_id=hello.spool_id),
            holds_attempts=bool(self.running or self._unacknowledged),
            generation=self._generation,
            pid=self._pid,
            keeper_pid=hello.pid,
        )
        self._outbox.append(ToPrimary(join))

    def disconnected(self) -> None:
        self._connected = self._reporting = False
        self._query = None

    def keeper_lost(self) -> None:
        self.hello, self._usage = None, ()
        if self._connected:
            self._hang_up("the keeper is out of contact")

    def _hang_up(self, why: str) -> None:
        self.disconnected()
        self._outbox.append(HangUp(why))

    def tick(self, now: float) -> None:
        if not self._connected:
            return
        if now - self._last_heard > self.config.silence_limit:
            self._hang_up(f"the controller has been silent for {now - self._last_heard:.1f}s")
        elif self._keeper_hangs(now):
            self.keeper_lost()  # or the host would look healthy, and take jobs that never start
            self._outbox.append(LeaveKeeper())
        elif now - self._last_beat >= seconds(self.config.heartbeat_interval):
            self._beat(now)

    def _keeper_hangs(self, now: float) -> bool:
        if self._keeper_silent_since is None:
            self._keeper_silent_since = now
        return now - self._keeper_silent_since > seconds(self.config.worker_resync_timeout) + KEEPER_GRACE

    def _beat(self, now: float) -> None:
        self._last_beat = now
        usage = self._usage if self._reporting else ()
        self._outbox.append(ToPrimary(Heartbeat(usage, busy=self._gauge.reason, disk_fault=self._disk_fault)))

    def measured(self, load: Load) -> None:
        self._load = load
        self._gauge.read(load)

    def _configure(self, config: Config) -> None:
        self.config = config
        if (settings := settings_of(config, self.name)) != self._gauge.settings:
            self._gauge = Gauge(settings)
            if self._load:
                self._gauge.read(self._load)

    def from_primary(self, message: daemons.ToWorker, now: float) -> None:
        if not self._connected:
            return
        self._last_heard = now
        match message:
            case daemons.Launch():
                self.running.add(message.attempt)
                self._outbox.append(ToKeeper(message))
            case daemons.Acknowledge():
                self._unacknowledged.difference_update(message.attempts)
                self._outbox.append(ToKeeper(message))
            case daemons.Steer() | daemons.Signal():
                self._outbox.append(ToKeeper(message))
            case daemons.Configure():
                self._configure(message.config)
                self._outbox.append(ToKeeper(message))
                self._beat(now)  # the interval may be shorter now
            case daemons.Reconciled():
                self._generation = message.generation
                self._outbox.append(ToKeeper(message))
            case daemons.Joined():
                self._joined(message)
            case daemons.QueryPage():
                self._queried(message)
            case daemons.Refused(reason, True):
                self.disconnected()
                self._outbox.append(Quit(reason))
            case daemons.Refused(reason):
                self._hang_up(f"refused for now: {reason}")

    def _joined(self, answer: daemons.Joined) -> None:
        primary = answer.generation, answer.term
        if primary < max(self._newest_primary, (self._generation, 0)):
            self._hang_up(f"the primary of term {answer.term} has been superseded")
            return
        self._newest_primary = primary
        self._reporting = not answer.round_follows
        self.probed(self._probed)

    def probed(self, result: daemons.Probed | None) -> None:
        """The latest result is told again at each join, since the last primary may not have committed it."""
        self._probed = result
        if result is not None and self._connected:
            self._outbox.append(ToPrimary(result))

    def _queried(self, page: daemons.QueryPage) -> None:
        if page.position == 0:
            self._query, self._reporting = (page.token, []), False
        if self._query is None or self._query[0] != page.token:
            return
        attempts = self._query[1]
        attempts += page.attempts
        if len(attempts) >= page.total:
            # Behind every launch that was handed on, so the keeper's answer covers those too.
            self._outbox.append(ToKeeper(keeper.Ask(page.token, tuple(attempts), page.restored)))

    def from_keeper(self, message: keeper.FromKeeper) -> None:
        self._keeper_silent_since = None
        match message:
            case daemons.Update() if message.findings:
                self._note(message.findings)
                if self._reporting:  # or else the coming report will hold it
                    self._outbox += (ToPrimary(daemons.Update(findings)) for _, findings in pages(message.findings))
            case daemons.Heartbeat():
                self._usage = message.usage
            case keeper.DiskFault(problem):
                self._disk_fault = problem
                if self._connected:
                    self._beat(self._last_beat)
            case keeper.Tell(token, findings) if self._query is not None and self._query[0] == token:
                for position, page in pages(findings):
                    self._outbox.append(ToPrimary(daemons.ReportPage(token, position, len(findings), page)))
                self._query, self._reporting = None, True
            case keeper.Hello():
                self.hello, self._generation, self._disk_fault = message, message.generation, None
                self.running, self._unacknowledged = set(message.running), set(message.unacknowledged)

    def _note(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.status is not Status.RUNNING and finding.attempt in self.running:
                self.running.remove(finding.attempt)
                self._unacknowledged.add(finding.attempt)
