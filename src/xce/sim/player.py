"""A place in a recording, which steps on or jumps. Batch replay and the debugger both move through this."""

from collections.abc import Callable, Iterator
from itertools import chain

from xce.model.config import Config
from xce.model.decoding import UNDECODABLE
from xce.model.errors import BadInput
from xce.scheduler.recording import Opening, Round
from xce.sim.replay import Handover, Played, Replay
from xce.sim.segments import Notice, Recording
from xce.state.cluster import State

Item = Opening | Round | Notice


class Player:
    def __init__(self, recording: Recording, config: Config | None = None, start: int = 0) -> None:
        self.recording, self.config = recording, config
        self.replay: Replay | None = None
        self.played: Played | None = None  # the round that the replay stands at the end of
        self._notices: list[Notice] = []
        self._handover: Handover | None = None
        self._opening: Opening | None = None
        self._start = start
        self._items: Iterator[Item] | None = recording.read(start)
        self._next: Round | None = None
        self._left_out: set[str] = set()

    @property
    def state(self) -> State:
        if self.replay is None:
            raise self.recording.empty()
        return self.replay.state

    def notices(self) -> list[Notice]:
        """Those that were passed since the last call."""
        notices, self._notices = self._notices, []
        return notices

    def peek(self) -> Round | None:
        """The next round. At the end there is none, but a later call finds what has been written since."""
        if self._next is not None:
            return self._next
        items, self._items = self._items or self._resumed(), None
        try:
            for item in items:
                if isinstance(item, Round):
                    self._next, self._items = item, items
                    return item
                if isinstance(item, Opening):
                    self._opening = item
                else:
                    self._notices.append(item)
        except BadInput as error:
            raise Unreadable(str(error)) from None
        return None

    def _resumed(self) -> Iterator[Item]:
        if self.replay is None or self.played is None:
            return self.recording.read(self._start)
        done = self.played.round
        items = self.recording.read(self.replay.first_round)
        return (item for item in items if isinstance(item, Notice) or item.round > done)

    def step(self) -> Played | None:
        recorded = self.peek()
        if recorded is None:
            return None
        opening, self._opening, self._next = self._opening, None, None
        try:
            replay = self.replay
            if opening is not None:
                replay = Replay(opening, self.config, replay.hand_over() if replay else self._handover)
            if replay is None:
                raise ValueError("no opening comes before it")
            played = replay.play(recorded)
        except (LookupError, ValueError, ArithmeticError, *UNDECODABLE) as error:
            # Only an edited export, or another version's recording, holds events that cannot follow one another.
            segment = opening.round if opening else self.replay.first_round if self.replay else 0
            raise Unplayable(
                f"{self.recording.source_of(segment)}: round {recorded.round} contradicts what came before it "
                f"({type(error).__name__}: {error})."
            ) from error
        self.replay, self.played = replay, played
        if self.config is not None:
            self._note_what_is_left_out(self.config)
        return played

    def _note_what_is_left_out(self, config: Config) -> None:
        """A file that was meant to change one key also takes every licence away, which would pass for its effect."""
        for name in sorted(self.state.config.shared_resources.keys() - config.shared_resources.keys() - self._left_out):
            self._left_out.add(name)
            self._notices.append(Notice(f"--config has no shared resource '{name}', so no job that needs it fits."))

    def __iter__(self) -> Iterator[Played]:
        return iter(self.step, None)

    def at_round(self, number: int) -> "Player":
        """A new player at the last round that is not after this one. It replays one segment, up to there."""
        return self._seek(self.recording.segment_with_round(number), lambda each: each.round <= number, number)

    def at_time(self, at: int) -> "Player":
        return self._seek(self.recording.segment_with_time(at), lambda each: each.at <= at)

    def _seek(self, segment: int, wanted: Callable[[Round], bool], last: int | None = None) -> "Player":
        earlier = (each for each in reversed(self.recording.segments()) if each < segment)
        for start in chain([segment], earlier):  # more than once only if a segment holds no whole round
            player = Player(self.recording, self.config, start)
            if self.replay is not None and self.replay.first_round == start:
                player._handover = self.replay.handover
            while (upcoming := player.peek()) and wanted(upcoming):
                player.step()
                if upcoming.round == last:
                    break
            if player.played is not None:
                break
        return player


class Unreadable(BadInput):
    """The fault is the recording's, not that of what was asked."""


class Unplayable(Unreadable):
    """The round was applied in part, so the player that raised this must not be used again."""
