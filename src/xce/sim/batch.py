"""A replay in one go."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from xce import __version__
from xce.model.text import count
from xce.sim import display
from xce.sim.player import Player
from xce.sim.replay import Played

Say = Callable[[Iterable[display.Line]], None]


@dataclass(slots=True)
class Tally:
    rounds: int = 0
    decisions: int = 0
    mismatches: int = 0


def run(player: Player, say: Say, *, decisions: bool = True, verify: bool = False) -> Tally:
    tally, first, versions = Tally(), 0, set()
    try:
        for played in player:
            first = first or played.round
            if played.opening:
                versions.add(played.opening.xce_version)
            tally.rounds += 1
            tally.decisions += len(played.pairs)
            tally.mismatches += sum(pair.differs for pair in played.pairs)
            if lines := round_lines(player, played, decisions=decisions, verify=verify):
                say(lines)
    finally:
        say(notice_lines(player))
    if player.played is None:
        raise player.recording.empty()
    verdict = f"{tally.mismatches} of them" if tally.mismatches else "none"
    summary = f"[sim] Rounds {first} to {player.played.round}: {count(tally.decisions, 'decision')}, and {verdict}"
    summary += f" differ{'s' if tally.mismatches < 2 else ''} from the recording."
    if tally.mismatches and versions != {__version__}:
        summary += f" XCE {' and '.join(sorted(versions))} recorded it, and this is {__version__}."
    say([summary])
    return tally


def round_lines(player: Player, played: Played, *, decisions: bool, verify: bool) -> list[str]:
    state, lines = player.state, notice_lines(player)
    if decisions:
        lines += display.decision_lines(state, played)
    if verify:
        lines += (line for pair in played.pairs if pair.differs for line in display.mismatch_lines(state, played, pair))
    return lines


def notice_lines(player: Player) -> list[str]:
    return [f"[sim] note {notice.text}" for notice in player.notices()]
