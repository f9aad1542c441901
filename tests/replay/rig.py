"""A production scheduler that records to a folder, fed by hand so that a test chooses what each round sees."""

from copy import deepcopy

from xce.model import facts
from xce.model.attempt import Finding, Status
from xce.model.config import Config
from xce.model.facts import Dispatch, Entry
from xce.model.host import HostInfo
from xce.model.spec import JobSpec
from xce.protocol.daemons import Usage, UsageChanged
from xce.scheduler import recording
from xce.scheduler.archive import Archive
from xce.scheduler.core import Scheduler
from xce.scheduler.recorder import Recorder
from xce.scheduler.recording import Opening
from xce.sim import batch, display
from xce.sim.debugger import Debugger
from xce.sim.export import export_line
from xce.sim.player import Player
from xce.sim.segments import Notice
from xce.sim.source import open_recording
from xce.state import snapshot
from xce.state.cluster import State

START = 1_900_000_000_000  # 2030-03-17T17:46:40Z
GIB = 1 << 30


def spec(slots=1, mem=0, name="work", queue="normal", **options):
    needs = {"slots": slots} | ({"mem": mem} if mem else {})
    return JobSpec(name, "ann", 1000, queue, needs, "command", "environment", **options)


class Live:
    """A round takes a second. `totals` has what the scheduler's own books said after each."""

    def __init__(self, folder, hosts=None, **settings):
        self.folder, self.now, self.totals = folder, START, {}
        self.archive = Archive(folder)
        self._events, self._position, self._jobs, self._joins = [], 0, 0, 0
        self._hosts = {}
        self._start(State(config=Config(**settings), is_mirror=True))
        for name, slots in ({"h1": 2} if hosts is None else hosts).items():
            self.join(name, slots)

    def _start(self, state):
        self.scheduler, self.recorder = Scheduler(state), Recorder()
        self.recorder.resynced(self.scheduler)
        self.recorder.resume(self.archive.claim())

    def restart(self, state=None):
        state = state or snapshot.decode(snapshot.encode(self.scheduler.state), "the mirror")
        self._position = state.position
        self._start(state)

    def commit(self, *committed):
        self._position += 1
        self._events.append(Entry(self._position, self.now, committed))

    def request(self, fact, *fields):
        self.commit(fact(f"key {self._position} {self.now}", "ann", *fields))

    def join(self, name, slots, mem=8 * GIB):
        self._joins += 1
        info = HostInfo({"slots": slots, "mem": mem}, "b", "s")
        self._hosts[name] = facts.HostJoined(name, (1, self._joins), info, False)
        self.commit(self._hosts[name])

    def submit(self, *, count=1, held=False, **options):
        for _ in range(count):
            self.request(facts.Submitted, spec(**options), held, options.get("after"))
            self._jobs += 1
        return self._jobs

    def control(self, action, job):
        self.request(facts.Controlled, facts.Action(action), (facts.Target(job),))

    def confirm(self, decisions):
        self.commit(*dispatches(decisions))

    def finish(self, *decisions):
        for each in decisions:
            finding = Finding(each.attempt, Status.FINISHED_OK, self.now, self.now, 0)
            self.commit(facts.Reported(each.allocation.host, (finding,)))

    def adopt(self, attempt, host="h1", allocation=None):
        """A restore, and then a host that tells of an attempt from before it."""
        finding = Finding(attempt, Status.RUNNING, self.now, extra=True, spec=spec(), allocation=allocation)
        hosts = self._hosts.values()
        ready = [facts.RoundEnded(each.host, each.session, "1.1", True) for each in hosts]
        self.commit(facts.Restored(2, 1000), *hosts, facts.Reported(host, (finding,)), *ready)

    def measure(self, attempt, **amounts):
        self._events.append(UsageChanged((Usage(attempt, amounts),)))

    @property
    def last_round(self):
        return self.recorder.next_round - 1

    def round(self):
        self.now += 1000
        events, self._events = self._events, []
        decisions = self.recorder.round(self.scheduler, self.now, events)
        self.archive.write(self.recorder.drain())
        self.totals[self.last_round] = totals(self.scheduler.books)
        return decisions

    def idle(self, rounds):
        for _ in range(rounds):
            self.round()

    def drain(self, delay=1):
        """Runs all that is queued. A dispatch is confirmed `delay` rounds later; one job ends in each round."""
        unconfirmed, running = {}, []
        while True:
            if due := unconfirmed.pop(self.last_round + 1, None):
                self.confirm(due)
                running += due
            elif running:
                self.finish(running.pop(0))
            if decided := dispatches(self.round()):
                unconfirmed[self.last_round + delay] = decided
            if not unconfirmed and not running:
                return


def dispatches(decisions):
    return [decision for decision in decisions if isinstance(decision, Dispatch)]


def totals(books):
    return deepcopy((books.hosts, books.shared))


def records(path):
    with open_recording(path) as source:
        return [record for record in source.read() if not isinstance(record, Notice)]


def rewrite(folder, change):
    """Stores the recording as another scheduler might have written it. `change` gets its rounds, by number."""
    everything = records(folder)
    change({record.round: record for record in everything if not isinstance(record, Opening)})
    for record in everything:
        if isinstance(record, Opening):
            path = recording.segment_path(folder, record.round)
            path.write_bytes(recording.encode_opening(record))
        else:
            with path.open("ab") as file:
                file.write(recording.encode_frame(record))


def export(folder, path):
    path.write_text("".join(export_line(record) + "\n" for record in records(folder)))
    return path


def play(path, config=None):
    """Each round, with the replay as that round left it."""
    with open_recording(path) as source:
        player = Player(source, config)
        for played in player:
            yield played, player.replay


def replayed_totals(path, config=None):
    return {played.round: totals(replay.in_use()) for played, replay in play(path, config)}


def mismatches(path, config=None):
    rounds = play(path, config)
    return [
        (played.round, display.job_of(pair.decision)) for played, _ in rounds for pair in played.pairs if pair.differs
    ]


def output(path, config=None, **options):
    lines = []
    with open_recording(path) as source:
        batch.run(Player(source, config), lines.extend, **options)
    return lines


def shown(lines, kind):
    return [line for line in lines if line.startswith(f"[sim] {kind} ")]


class Prompt:
    """The debugger on a file or folder. Calling it runs a command, and gives all that it said."""

    def __init__(self, path, config=None, **options):
        self._lines = []
        with open_recording(path) as source:
            self.debugger = Debugger(Player(source, config), self._lines.extend, self._lines.append, **options)

    def __call__(self, command):
        self._lines.clear()
        self.debugger.onecmd(command)
        return "\n".join(each if isinstance(each, str) else "\n".join(display.aligned(each)) for each in self._lines)

    @property
    def round(self):
        return int(self("info round").split()[1])

    def running(self):
        return [line.split()[0] for line in self("info jobs").splitlines() if line.split()[1] == "RUN"]
