"""The replay's prompt. A method's docstring is its command's help."""

import cmd
import inspect
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xce.model.errors import BadInput, XceError, suggest
from xce.model.indices import IndexSet
from xce.scheduler import wording
from xce.scheduler.decisions import Pend
from xce.sim import batch, display, views
from xce.sim.arguments import parse_elements, parse_moment, parse_rounds
from xce.sim.player import Player, Unplayable, Unreadable
from xce.sim.replay import Played, Replay
from xce.state import effects

COMMANDS = ("step", "continue", "back", "goto", "break", "delete", "info", "why", "help", "quit")
ALIASES = {"s": "step", "c": "continue", "b": "break", "i": "info", "q": "quit", "exit": "quit", "?": "help"}
TOPICS = ("jobs", "worker", "resources", "round", "breaks")
TOPIC_ALIASES = {"job": "jobs", "workers": "worker", "host": "worker", "hosts": "worker", "resource": "resources"}


class Debugger(cmd.Cmd):
    def __init__(
        self, player: Player, say: batch.Say, complain: Callable[[str], None], *, verify: bool = False
    ) -> None:
        super().__init__()
        self.mismatched = self.met_damage = False
        self._player, self._say, self._complain, self._verify = player, say, complain, verify
        self._breaks: dict[str, tuple[int, IndexSet | None]] = {}
        self._interrupted = False
        self._repeat = ""

    def run(self) -> None:
        recording = self._player.recording
        if len(recording.segments()) == 1 and self._player.peek() is None:  # with more, `goto` can get past damage
            self._say(batch.notice_lines(self._player))
            raise recording.empty()
        if sys.stdin.isatty():
            self._converse()
            return
        for line in sys.stdin:
            if line.strip() and not line.lstrip().startswith("#"):
                self._say([self._prompt() + line.strip()])  # so that the output reads as it would at a terminal
                if self.onecmd(line):
                    break
                sys.stdout.flush()  # a program at the other end may wait for the answer

    def _converse(self) -> None:
        import readline  # importing it is what gives `input` its history and editing

        readline.set_completer_delims(" ")
        self._say([f"Replaying {self._player.recording.name}. `step` plays a round, and `help` lists the commands."])
        while True:
            self.prompt = self._prompt()
            try:
                self.cmdloop()
            except KeyboardInterrupt:
                self._say([""])
            else:
                return

    def _prompt(self) -> str:
        played = self._player.played
        return f"(round {played.round}) " if played else "(start) "

    def postcmd(self, stop: bool, line: str) -> bool:
        self.prompt = self._prompt()
        return stop

    def onecmd(self, line: str) -> bool:
        if line == "EOF":
            self._say([""])
            return True
        word, *rest = (line.strip() or self._repeat).split(maxsplit=1) or [""]
        if not word:
            return False
        name, argument = ALIASES.get(word.lower(), word.lower()), "".join(rest)
        self._repeat = f"{name} {argument}" if name in ("step", "back") else ""
        try:
            if name not in COMMANDS:
                raise BadInput(f"There is no command '{word}'. {suggest(word, COMMANDS)}")
            return bool(getattr(self, f"do_{name}")(argument))
        except XceError as error:
            self.met_damage |= isinstance(error, Unreadable)
            self._complain(str(error))
            return False

    def do_step(self, argument: str) -> None:
        """step [N]: play the next round, or the next N.

        Each is shown with its events and decisions. An empty line steps again."""
        rounds = parse_rounds(argument, "step")
        with self._interruptible():
            for _ in range(rounds):
                if self._interrupted or (played := self._advance()) is None:
                    break
                self._show(played)

    def do_continue(self, argument: str) -> None:
        """continue: play on to a breakpoint or the end.

        With --verify it also stops at a mismatch. Ctrl-C stops it between rounds."""
        if argument:
            raise BadInput(f"`continue` takes nothing after it. To go to a round or a time, use `goto {argument}`.")
        with self._interruptible():
            while not self._interrupted and (played := self._advance()):
                if reason := self._reason_to_stop(played):
                    self._show(played)
                    self._say([reason])
                    break
                self._say(batch.round_lines(self._player, played, decisions=True, verify=False))

    def do_back(self, argument: str) -> None:
        """back [N]: go back one round, or N.

        An empty line goes back again."""
        rounds, played = parse_rounds(argument, "back"), self._player.played
        if played is None:
            raise BadInput("This is the start of the recording.")
        self._move(self._player.at_round(played.round - rounds))

    def do_goto(self, argument: str) -> None:
        """goto ROUND|TIME: go to a round, or to the last one before a time.

        A time is like 2030-01-31T02:10:30, or just 02:10 for the last such time in
        the recording. It is local unless it ends in Z or an offset.
        `goto start` and `goto end` work too. Breakpoints are passed over."""
        player = self._player
        if argument.lower() == "start":
            self._move(Player(player.recording, player.config))
        elif argument.lower() == "end":
            self._move(player.at_round(sys.maxsize))
        elif match := re.fullmatch(r"(?:round +)?([0-9]{1,18})", argument):
            self._goto_round(int(match[1]))
        else:
            self._goto_time(argument)

    def _goto_round(self, number: int) -> None:
        there = self._player.at_round(number)
        if there.played is None or there.played.round != number:
            before, after = there.played, there.peek()
            if before and after:
                hint = f"it goes from round {before.round} to {after.round}"
            else:
                hint = f"it ends at round {before.round}" if before else f"it begins at round {after and after.round}"
            raise BadInput(f"Round {number} is not in the recording: {hint}.")
        self._move(there)

    def _goto_time(self, text: str) -> None:
        at = parse_moment(text, self._player.recording.span)
        there = self._player.at_time(at)
        if there.played is None:
            first = there.peek()
            begins = f", which begins at {wording.clock(first.at)}" if first else ""
            raise BadInput(f"{wording.clock(at)} is before the recording{begins}.")
        self._move(there)
        if there.played.at < at and there.peek() is None:
            self._say([f"This is the last round; nothing is recorded from then to {wording.clock(at)}."])

    def do_break(self, argument: str) -> None:
        """break job ID: stop `continue` at each event or decision about the job.

        ID is 12, or 12[3] for an element of an array."""
        if not argument:
            self.do_info("breaks")
            return
        name, target = parse_elements(argument, "break job")
        replay = self._player.replay
        over = replay is not None and views.is_over(replay, *target)
        self._breaks[name] = target
        hint = " It has ended by this round, so `goto` an earlier one first." * over
        self._say([f"`continue` will stop at job {name}.{hint}"])

    def do_delete(self, argument: str) -> None:
        """delete [job ID]: remove one breakpoint, or all."""
        if argument:
            name, _ = parse_elements(argument, "delete job")
            if self._breaks.pop(name, None) is None:
                raise BadInput(f"There is no breakpoint at job {name}. {suggest(name, self._breaks)}")
        else:
            self._breaks.clear()
        self.do_info("breaks")

    def do_info(self, argument: str) -> None:
        """info TOPIC: show jobs, worker [NAME], resources, round or breaks.

        jobs           those that are pending or running, with their allocations
        worker [NAME]  what is in use on each host, or on one and by which jobs
        resources      what is in use of each shared resource
        round          this round's events and decisions, again
        breaks         the breakpoints"""
        word, *rest = argument.split() or [""]
        topic = TOPIC_ALIASES.get(word.lower(), word.lower())
        if topic not in TOPICS:
            raise BadInput(f"There is no `info {word}`. {suggest(word, TOPICS)}" if word else suggest("", TOPICS))
        if len(rest) > (topic == "worker"):
            raise BadInput(f"`info {topic}` does not take '{rest[-1]}'. For one job, use `why ID`.")
        if topic == "breaks":
            self._say([f"Breakpoint at job {name}" for name in self._breaks] or ["There are no breakpoints."])
            return
        replay, played = self._here()
        if topic == "round":
            self._show(played)
        elif topic == "worker":
            self._say(views.workers(replay, *rest))
        else:
            self._say(views.jobs(replay) if topic == "jobs" else views.resources(replay))

    def do_why(self, argument: str) -> None:
        """why ID: say what the job waits for, and who holds it.

        ID is 12, or 12[3] for an element of an array."""
        _, (number, chosen) = parse_elements(argument, "why")
        self._say(views.why(*self._here(), number, chosen))

    def do_help(self, arg: str) -> None:
        """help [COMMAND]: list the commands, or say more of one."""
        if not arg:
            self._say(display.aligned([self._help(name)[0].split(": ", 1) for name in COMMANDS]))
        elif (name := ALIASES.get(arg, arg.lower().split()[0])) in COMMANDS:
            self._say(self._help(name))
        else:
            raise BadInput(f"There is no command '{arg}'. {suggest(arg, COMMANDS)}")

    def _help(self, name: str) -> list[str]:
        return (inspect.getdoc(getattr(self, f"do_{name}")) or f"{name}: ").splitlines()

    def do_quit(self, argument: str) -> bool:
        """quit: leave the replay. So does Ctrl-D."""
        return True

    def complete(self, text: str, state: int) -> str | None:  # type: ignore[override]  # typeshed has a list
        import readline

        if state == 0:
            self.completion_matches = self.completions(readline.get_line_buffer()[: readline.get_endidx()])
        matches = self.completion_matches or []
        return matches[state] if state < len(matches) else None

    def completions(self, line: str) -> list[str]:
        *words, text = re.split(" +", line.lstrip())
        replay = self._player.replay
        choices: list[str]
        match [ALIASES.get(word, word) for word in words]:
            case [] | ["help"]:
                choices = [*COMMANDS]
            case ["info"]:
                choices = [*TOPICS]
            case ["goto"]:
                choices = ["start", "end"]
            case ["break" | "delete"]:
                choices = ["job"]
            case ["delete", "job"]:
                choices = [*self._breaks]
            case ["info", "worker"] if replay:
                choices = sorted(replay.state.hosts)
            case ["why"] | ["break", "job"] if replay:
                choices = [str(job.id) for job in replay.state.jobs.values() if job.unended]
            case _:
                choices = []
        return [f"{choice} " for choice in choices if choice.startswith(text)]

    def _here(self) -> tuple[Replay, Played]:
        if self._player.replay is None or self._player.played is None:
            raise BadInput("No round has been played yet. Use `step`, `continue` or `goto` first.")
        return self._player.replay, self._player.played

    def _advance(self) -> Played | None:
        player = self._player
        try:
            played = player.step()
        except Unplayable:
            self._player = player.at_round(player.played.round if player.played else -1)
            raise
        if played is None:
            self._say([*batch.notice_lines(player), "The recording ends here."])
            if player.replay is not None:
                unseen = (name for name, (job, _) in self._breaks.items() if job >= player.state.next_job)
                self._say(f"Job {name} has a breakpoint, but is not in the recording." for name in unseen)
        else:
            self.mismatched |= any(pair.differs for pair in played.pairs)
        return played

    def _move(self, player: Player) -> None:
        self._player = player
        if player.played is None:
            self._say(["This is the start of the recording."])
        else:
            self.mismatched |= any(pair.differs for pair in player.played.pairs)
            self._show(player.played)

    def _show(self, played: Played) -> None:
        self._say(batch.notice_lines(self._player))
        self._say([f"Round {played.round} at {wording.clock(played.at)}"])
        self._say(display.event_lines(self._player.state, played))
        self._say(batch.round_lines(self._player, played, decisions=True, verify=self._verify))

    def _reason_to_stop(self, played: Played) -> str | None:
        if self._verify and any(pair.differs for pair in played.pairs):
            return "Stopped at a mismatch."
        for number, index in _mentions(played) if self._breaks else ():
            for name, (job, chosen) in self._breaks.items():
                if job == number and (chosen is None or index is None or index in chosen):
                    return f"Stopped at job {name}."
        return None

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Ctrl-C must not land in the middle of a round."""

        def interrupt(*_: object) -> None:
            self._interrupted = True

        self._interrupted = False
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
        if self._interrupted:
            raise KeyboardInterrupt


def _mentions(played: Played) -> Iterator[tuple[int, int | None]]:
    yield from ((each.job, each.index) for each in played.happened if isinstance(each, effects.JobEvent))
    yield from ((each.attempt.job, each.attempt.index) for each in played.sequels)
    for pair in played.pairs:
        decision = pair.decision
        yield display.job_of(decision), None if isinstance(decision, Pend) else decision.attempt.index
