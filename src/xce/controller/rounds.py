"""Rejoin rounds: one query and its report. An open round lives only here, and counts only once it is whole."""

from dataclasses import dataclass, field

from xce.controller.outbox import Close, Outbox, Peer, Say, Send
from xce.controller.pipeline import Pipeline
from xce.model.attempt import Finding
from xce.model.facts import Reported, RoundEnded
from xce.model.host import SessionId
from xce.model.units import seconds
from xce.protocol.daemons import QueryPage, ReportPage, pages
from xce.state.cluster import State


@dataclass(slots=True)
class Round:
    token: str
    session: SessionId
    restored: bool
    last_page_at: float
    findings: list[Finding] = field(default_factory=list)


class Rounds:
    def __init__(self, state: State, pipeline: Pipeline, outbox: Outbox) -> None:
        self.open: dict[Peer, Round] = {}
        self._count = 0
        self._state, self._pipeline, self._outbox = state, pipeline, outbox

    def start(self, peer: Peer, session: SessionId, now: float, *, restored: bool) -> None:
        self._count += 1
        token = f"{self._state.term}.{self._count}"
        if self._state.generation > 1:  # a restore may repeat a term, while a keeper still owes an answer from it
            token += f".{self._state.generation}"
        self.open[peer] = Round(token, session, restored, now)
        active = list(self._state.host_runs.get(peer.name, ()))
        for position, attempts in pages(active):
            self._outbox.append(Send(peer, QueryPage(token, position, len(active), attempts, restored)))
        self._outbox.append(Say(f"rejoin round {token} of {peer.name} asks about {len(active)} attempts"))

    def receive(self, peer: Peer, page: ReportPage, now: float) -> None:
        current = self.open.get(peer)
        if current is None or page.token != current.token:
            return
        if page.position != len(current.findings):
            del self.open[peer]
            self._outbox.append(Close(peer, f"a page of round {page.token} is out of order"))
            return
        current.findings += page.findings
        current.last_page_at = now
        if len(current.findings) >= page.total:
            del self.open[peer]
            for _, findings in pages(current.findings):
                if findings:
                    self._pipeline.propose(Reported(peer.name, findings, current.token))
            self._pipeline.propose(RoundEnded(peer.name, current.session, current.token, complete=True))
            self._outbox.append(Say(f"rejoin round {current.token} of {peer.name} found {page.total} attempts"))

    def drop(self, peer: Peer) -> None:
        self.open.pop(peer, None)

    def expire(self, now: float) -> None:
        """Releases a host whose next page is overdue, and asks it again."""
        timeout = seconds(self._state.config.worker_resync_timeout)
        for peer, overdue in list(self.open.items()):
            if now - overdue.last_page_at >= timeout:
                self._outbox.append(Say(f"rejoin round {overdue.token} of {peer.name} timed out"))
                fact = RoundEnded(peer.name, overdue.session, overdue.token, complete=False)
                self._pipeline.propose(fact, once=("round timed out", overdue.session))
                self.start(peer, overdue.session, now, restored=overdue.restored)
