"""The real scheduler daemon, watched from inside: `python -m tests.replay.witness totals|die`."""

import json
import os
import signal
import sys

from xce.cli.main import main
from xce.net.link import Link
from xce.protocol.daemons import Decisions
from xce.scheduler.recorder import Recorder


def write_down_totals():
    """Appends what the live books say after each round to totals.jsonl, apart from the recording."""
    real = Recorder.round

    def watched(recorder, scheduler, now, events):
        decisions = real(recorder, scheduler, now, events)
        with open("totals.jsonl", "a") as file:
            print(json.dumps([recorder.next_round - 1, scheduler.books.hosts, scheduler.books.shared]), file=file)
        return decisions

    Recorder.round = watched


def die_as_decisions_are_sent():
    real = Link.send

    def send(link, message):
        if isinstance(message, Decisions):
            os.kill(os.getpid(), signal.SIGKILL)
        real(link, message)

    Link.send = send


if __name__ == "__main__":
    {"totals": write_down_totals, "die": die_as_decisions_are_sent}[sys.argv[1]]()
    sys.argv[1:] = ["scheduler"]
    main()
