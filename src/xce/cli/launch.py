"""`xce launch`: starting tasks on a running job's hosts."""

import argparse

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import say
from xce.client import launch as client
from xce.model.errors import BadInput, suggest
from xce.model.ranges import parse_job


def launch(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Run a command once on each host of a running job, and exit with the highest status.",
        "xce launch -- hostname\nxce launch --each-slot --shell 'work --part $XCE_RANK --of $XCE_TASKS'\n"
        "xce launch --job 12 --pty bash",
    )
    parser.add_argument("--job", type=checked(_one_element), help="a job of yours; by default the one that this is in")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--host", action="append", metavar="NAME", help="only on this host; give it once for each task")
    where.add_argument("--each-slot", action="store_true", help="once for each CPU that the job holds")
    parser.add_argument("--cwd", metavar="FOLDER", help="where the tasks start; by default the current folder")
    parser.add_argument("--shell", action="store_true", help="join the words and give them to /bin/sh, as ssh does")
    parser.add_argument("--pty", action="store_true", help="give it a terminal; by default on the first host alone")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD")
    options = parser.parse_args(argv)
    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise BadInput(f"Name a command to run. See `{prog} --help`.")
    place = client.find_job(*options.job) if options.job else client.enclosing_job()
    if place is None:
        raise BadInput("This is not in one of XCE's jobs. Give --job, or try `xce run --hosts 2 -- xce launch CMD`.")
    if unknown := next((host for host in options.host or () if host not in place.slots), None):
        raise BadInput(f"The job has no host '{unknown}'. {suggest(unknown, place.slots)}")
    everywhere = [host for host, count in place.slots.items() for _ in range(count if options.each_slot else 1)]
    hosts = options.host or (everywhere[:1] if options.pty and not options.each_slot else everywhere)
    tasks = [client.Task(host, input=None if rank else "-") for rank, host in enumerate(hosts)]
    command = ["/bin/sh", "-c", " ".join(words)] if options.shell else words
    return client.shell_status(client.launch(place, command, tasks, cwd=options.cwd, terminal=options.pty, say=say))


def _one_element(text: str) -> tuple[int, int | None]:
    job, spans = parse_job(text)
    if spans and (len(spans) > 1 or spans[0][0] != spans[0][1]):
        raise BadInput(f"name one element, such as {job}[{spans[0][0]}].")
    return job, spans[0][0] if spans else None
