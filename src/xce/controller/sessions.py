"""The connections of workers: who may join, what each is told, and when silence has lasted too long."""

import math
from dataclasses import dataclass, field
from itertools import islice

from msgspec import structs

from xce.controller.outbox import Close, Outbox, Peer, Send
from xce.controller.pipeline import Pipeline
from xce.controller.rounds import Rounds
from xce.model.facts import HostJoined, HostLeft, HostLost, HostSilent, RoundEnded
from xce.model.host import Contact, SessionId
from xce.model.units import format_duration, parse_duration, seconds
from xce.protocol.daemons import Configure, Heartbeat, Join, Joined, Message, Reconciled, Refused
from xce.state.cluster import State
from xce.state.effects import Admitted
from xce.state.lifecycle import gives_up_on

JOINS_PER_COMMIT = 64
A_CROWD = 8  # hosts that have come within a second or so. More are then likely to be waiting their turn.
BEATS_TO_SPARE_ONE = 5  # a host that gives up after fewer has each of its heartbeats answered
BEATS_PER_SECOND = 1000  # from all hosts together. In a larger cluster each reports less often.
LAST_WORDS = 1.0  # seconds for which a dead worker's messages may still arrive


@dataclass(slots=True)
class Session:
    peer: Peer
    join: Join
    id: SessionId
    admitted: bool = False  # its join is committed and answered
    just_told: bool = False  # anything, in answer to its last heartbeat or since
    stretch: int = 1  # what it was last told to multiply the heartbeat interval by
    rivals: dict[tuple[str, str], float] = field(default_factory=dict)  # when each other boot and spool first asked


class Sessions:
    def __init__(self, state: State, term: int, pipeline: Pipeline, outbox: Outbox) -> None:
        self.by_host: dict[str, Session] = {}
        self.rounds = Rounds(state, pipeline, outbox)
        self.listened = 0.0  # seconds for which this primary could have heard its workers
        self._state, self._term, self._pipeline, self._outbox = state, term, pipeline, outbox
        self._heard: dict[str, float] = {}
        self._waiting: dict[str, Session] = {}
        self._met: set[str] = set()  # since this primary took over, or last stalled
        self._joins, self._newcomers = 0, 0.0
        self._next_scan = 0.0

    @property
    def joins_waiting(self) -> bool:
        return bool(self._waiting)

    def heard_from(self, peer: Peer) -> Session | None:
        """The peer's session, unless a later connection has replaced it."""
        session = self.by_host.get(peer.name)
        if session is None or session.peer != peer:
            return None
        self._heard[peer.name] = self.listened
        return session

    def send(self, host: str, message: Message, *, lazily: bool = False) -> bool:
        """Nothing is queued for a host that is away: its next round makes up for it."""
        session = self.by_host.get(host)
        if session is None or not session.admitted:
            return False
        self._outbox.append(Send(session.peer, message, lazily))
        session.just_told = True
        return True

    def answer_heartbeat(self, session: Session) -> None:
        """Answers are much of what a host costs. One that has just been told something can wait for the next."""
        if session.admitted and session.stretch != self._stretch:
            self.configure(session)
        elif session.just_told and self._state.config.inactive_heartbeat_count >= BEATS_TO_SPARE_ONE:
            session.just_told = False
        else:
            self._outbox.append(Send(session.peer, Heartbeat()))
            session.just_told = True

    @property
    def _stretch(self) -> int:
        hosts_served = BEATS_PER_SECOND * seconds(self._state.config.heartbeat_interval)
        return max(math.ceil(len(self._state.hosts) / hosts_served), 1)

    def configure(self, session: Session) -> None:
        """Tells the worker the configuration, with the heartbeat interval that the cluster's size calls for."""
        config = self._state.config
        session.stretch = self._stretch
        if session.stretch > 1:
            interval = format_duration(parse_duration(config.heartbeat_interval) * session.stretch)
            config = structs.replace(config, heartbeat_interval=interval)
        self.send(session.peer.name, Configure(config))

    def join(self, peer: Peer, join: Join) -> None:
        if refusal := self._refusal(peer, join):
            self._outbox += Send(peer, refusal), Close(peer, refusal.reason)
            return
        if earlier := self.by_host.get(join.host):
            self._hang_up(earlier, "the worker has connected again")
        self._joins += 1
        self._newcomers += join.host not in self._met
        self._met.add(join.host)
        self.by_host[join.host] = self._waiting[join.host] = Session(peer, join, (self._term, self._joins))
        self._heard[join.host] = self.listened

    def _refusal(self, peer: Peer, join: Join) -> Refused | None:
        if join.host != peer.name:
            return Refused(f"the certificate of {peer.name} cannot speak for {join.host}", final=True)
        taken = f"another worker is already called {join.host}; give this one another --name"
        if incumbent := self.by_host.get(join.host):
            # A spool is locked by its worker, so the same spool in the same boot means that the incumbent is gone.
            theirs, rival = incumbent.join.info, (join.info.boot_id, join.info.spool_id)
            if (theirs.boot_id, theirs.spool_id) != rival:
                # It may be the same host after a reboot, until the incumbent shows that it is still alive.
                first_asked = incumbent.rivals.setdefault(rival, self.listened)
                return Refused(taken, final=self._heard[join.host] - first_asked >= LAST_WORDS)
            return None
        host = self._state.hosts.get(join.host)
        if host is None or host.info.spool_id == join.info.spool_id or host.contact is Contact.UNAVAIL:
            return None
        if self._state.host_runs[host.name]:
            # The worker that has the jobs may be a moment behind, as after a failover.
            return Refused(f"a worker with another spool has the jobs of {join.host}, and may yet return", final=False)
        return None

    def propose_joins(self) -> None:
        for name in list(islice(self._waiting, JOINS_PER_COMMIT)):
            session = self._waiting.pop(name)
            has_news = session.join.holds_attempts or self._restored_since(session.join)
            self._pipeline.propose(HostJoined(name, session.id, session.join.info, has_news))

    def _restored_since(self, join: Join) -> bool:
        return 0 < join.generation < self._state.generation

    def admit(self, admitted: Admitted) -> None:
        session = self.by_host.get(admitted.host)
        if session is None or session.id != admitted.session:
            return
        session.admitted = True
        self.send(admitted.host, Joined(self._state.generation, self._term, admitted.needs_round))
        self.configure(session)
        if admitted.needs_round:
            self.rounds.start(session.peer, session.id, self.listened, restored=self._restored_since(session.join))
        if not self._restored_since(session.join):
            self.send(admitted.host, Reconciled(self._state.generation))

    def round_committed(self, fact: RoundEnded) -> None:
        session = self.by_host.get(fact.host)
        if fact.complete and session and session.id == fact.session and self._restored_since(session.join):
            self.send(fact.host, Reconciled(self._state.generation))

    def closed(self, peer: Peer) -> None:
        session = self.by_host.get(peer.name)
        if session is not None and session.peer == peer:
            del self.by_host[peer.name]
            self.rounds.drop(peer)
            if self._waiting.pop(peer.name, None) is None:
                self._pipeline.propose(HostLeft(peer.name, session.id))

    def _hang_up(self, session: Session, why: str) -> None:
        self._outbox.append(Close(session.peer, why))
        self.closed(session.peer)

    def tick(self, elapsed: float) -> None:
        interval = seconds(self._state.config.heartbeat_interval)
        if not self._waiting and self._newcomers < A_CROWD:
            self.listened += min(elapsed, interval / 2)  # a longer gap is our own stall
        self._newcomers *= 0.5**elapsed
        if elapsed > interval:
            self._met.clear()  # they may all have hung up, and be on their way back
        self.rounds.expire(self.listened)
        if self.listened >= self._next_scan:
            self._next_scan = self.listened + min(interval / 4, 1)
            self._scan_for_silence()

    def _scan_for_silence(self) -> None:
        state = self._state
        limit, lost_after = state.config.silence_limit * self._stretch, seconds(state.config.lost_after)
        for name, host in state.hosts.items():
            silence = self.listened - self._heard.get(name, 0)
            if silence < limit:
                continue
            if session := self.by_host.get(name):
                self._hang_up(session, f"no heartbeat for {silence:.1f}s")
            if host.contact is not Contact.UNAVAIL:
                self._pipeline.propose(HostSilent(name, host.session), once=("silent", name))
            elif silence >= lost_after and any(gives_up_on(state, run, name) for run in state.host_runs[name].values()):
                self._pipeline.propose(HostLost(name, host.session), once=("lost", name))
