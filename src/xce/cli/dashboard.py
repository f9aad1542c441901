"""`xce dashboard`."""

import os
import sys
import webbrowser

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import say
from xce.client.connection import Connection
from xce.client.tokens import LINK_LIFE_MS, sign_in_link
from xce.home import Home
from xce.model.ranges import parse_job
from xce.model.units import format_duration


def dashboard(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Print a link that signs you in to the dashboard. On a desktop it is opened too.",
        "xce dashboard\nxce dashboard 12",
    )
    parser.add_argument("job", nargs="?", type=checked(parse_job), metavar="JOB", help="start at this job's page")
    job = parser.parse_args(argv).job
    link = sign_in_link(Connection(Home.find()))
    if job:
        number, spans = job
        is_one_element = spans and len(spans) == 1 and spans[0][0] == spans[0][1]
        link += f"#/jobs/{number}_{spans[0][0]}" if is_one_element else f"#/jobs/{number}"
    print(link, flush=True)
    if sys.stdout.isatty():
        say(f"The link signs in as you. It works once, within {format_duration(LINK_LIFE_MS)}.")
        if _is_on_a_desktop():
            webbrowser.open(link)


def _is_on_a_desktop() -> bool:
    """Over ssh the machine is likely shared, and other users could read the link in the browser's arguments."""
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")) and "SSH_CONNECTION" not in os.environ
