"""Turns rounds into the bytes of a recording, with no I/O, and says where a segment ends."""

from dataclasses import dataclass

from xce import __version__
from xce.model.limits import MIB
from xce.model.units import parse_size
from xce.scheduler.core import Event, Scheduler
from xce.scheduler.decisions import Decision
from xce.scheduler.recording import Cause, Opening, Round, encode_frame, encode_opening

SEGMENT_BYTES = MIB // 2  # of rounds. It bounds what a jump to any round costs.
ROUND_BYTES_PER_OPENING_BYTE = 4  # a large state makes segments longer, so that its snapshots stay amortised


@dataclass(slots=True)
class Chunk:
    data: bytes
    limit: int  # on the bytes of the whole recording
    opens: int | None = None  # if it begins a segment, that segment's first round


class Recorder:
    """It counts rounds from the start, but records none until the shell calls `resume`."""

    def __init__(self) -> None:
        self.next_round = 1
        self.limit = 0
        self.active = False
        self.opening_bytes = 0
        self.in_reserve = False  # the controller keeps this scheduler waiting behind another
        self.taking_over = False  # no round should run until the shell has tried to get the recording back
        self._chunks: list[Chunk] = []
        self._cause: Cause | None = "start"  # why the next round needs an opening
        self._room = 0
        self._setting = ""

    @property
    def wants_round(self) -> bool:
        """Even an idle cluster's recording should say what the scheduler knows."""
        return self.active and self.limit > 0 and self._cause is not None

    @property
    def opens_next(self) -> bool:
        return self.active and self.limit > 0 and (self._cause is not None or self._room <= 0)

    def resume(self, unused_round: int = 1) -> None:
        """The shell can write, and has nothing stored under this number or a later one."""
        self.active = True
        self.next_round = max(self.next_round, unused_round)

    def pause(self) -> None:
        """Something was not written, so what follows cannot continue that segment."""
        self.active = False
        self._chunks.clear()
        self._cause = self._cause or "gap"

    def resynced(self, scheduler: Scheduler) -> None:
        self._cause = self._cause or "resync"
        self._follow_config(scheduler)

    def drain(self) -> list[Chunk]:
        chunks, self._chunks = self._chunks, []
        return chunks

    def round(self, scheduler: Scheduler, now: int, events: list[Event]) -> list[Decision]:
        """Runs a round of the scheduler, and records it."""
        number = self.next_round
        self.next_round += 1
        recording = self.active and self.limit > 0
        if recording and self.opens_next:
            self._open(Opening(number, now, self._cause or "rotation", __version__, scheduler.memory()))
        decisions = scheduler.round(now, events)
        if recording:
            data = encode_frame(Round(number, now, events, decisions))
            self._chunks.append(Chunk(data, self.limit))
            self._room -= len(data)
        else:
            self._cause = self._cause or "gap"
        self._follow_config(scheduler)
        return decisions

    def _follow_config(self, scheduler: Scheduler) -> None:
        setting = scheduler.state.config.recording_limit
        if setting != self._setting:
            self._setting, self.limit = setting, parse_size(setting)
            self._cause = self._cause or "rotation"  # so that a lower limit takes effect at once

    def _open(self, opening: Opening) -> None:
        data = encode_opening(opening)
        self._chunks.append(Chunk(data, self.limit, opening.round))
        self._cause, self.opening_bytes = None, len(data)
        amortised = min(ROUND_BYTES_PER_OPENING_BYTE * len(data), self.limit // 2 - len(data))
        self._room = max(amortised, len(data), min(SEGMENT_BYTES, self.limit // 8))
