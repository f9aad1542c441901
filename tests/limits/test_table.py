"""The manual's table agrees with the code."""

import re
from pathlib import Path

from xce.api import limits as http
from xce.compat.lsf import logic, requirements
from xce.controller import licences
from xce.model import host_names, limits, selection
from xce.sim.whatif import swf
from xce.worker import probe

PAGE = Path(__file__).parents[2] / "docs/limits.md"
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "days": 86_400_000}

# By the start of each row, in the table's order.
ROWS = [
    ("a script", limits, "COMMAND_BYTES"),
    ("words in one", limits, "DIRECTIVE_WORDS"),
    ("the environment", limits, "ENVIRONMENT_BYTES"),
    ("one argument", limits, "STRING_BYTES"),
    ("a path", limits, "PATH_BYTES"),
    ("a name", limits, "NAME_LENGTH"),
    ("labels", limits, "LABELS"),
    ("alternatives", limits, "ALTERNATIVES"),
    ("hosts", limits, "HOSTS_PER_JOB"),
    ("tasks", limits, "TASKS"),
    ("priority", limits, "PRIORITY"),
    ("a duration", limits, "DURATION_MS"),
    ("dependencies", limits, "DEPENDENCIES"),
    ("elements, or items", limits, "ARRAY_ELEMENTS"),
    ("elements without", limits, "ARRAY_RANGES"),
    ("an index", limits, "ARRAY_INDEX"),
    ("an `--each-line` list", limits, "ITEM_LIST_BYTES"),
    ("the depth of a dependency", limits, "DEPENDENCY_DEPTH"),
    ("the depth of a `--select`", selection, "DEPTH"),
    ("the depth of `bsub -w`", logic, "DEPTH"),
    ("the length of `bsub -R`", requirements, "_LONGEST"),
    ("hosts that a pattern", host_names, "MOST_NAMES"),
    ("jobs that are active", limits, "JOBS_PER_USER"),
    ("tokens", limits, "TOKENS_PER_USER"),
    ("requests of one kind", limits, "REQUESTS_AT_ONCE"),
    ("single submissions", limits, "SUBMISSIONS_PER_REQUEST"),
    ("HTTP streams", http, "STREAMS_PER_USER"),
    ("connections to a controller", limits, "CONNECTIONS"),
    ("a request", limits, "FRAME_BYTES"),
    ("jobs that `Client.events`", limits, "TARGETS_PER_REQUEST"),
    ("connections to an API server", http, "CONNECTIONS"),
    ("an address", http, "HEAD_BYTES"),
    ("a body", http, "BODY_BYTES"),
    ("rows in a page", http, "LARGEST_PAGE"),
    ("one `wait`", http, "LONGEST_WAIT"),
    ("a client that sends", http, "STALL"),
    ("a configuration file", limits, "CONFIG_BYTES"),
    ("its values", limits, "CONFIG_VALUES"),
    ("what a submit filter", limits, "SITE_COMMAND_OUTPUT_BYTES"),
    ("what the resource probe", licences, "_REPORT_BYTES"),
    ("what a host probe", probe, "_OUTPUT_BYTES"),
    ("a host probe's variables", limits, "HOST_VARIABLES"),
    ("jobs", swf, "MOST_JOBS"),
    ("a line", swf, "LONGEST_LINE"),
    ("comments", swf, "LONGEST_GAP"),
]
# Units, defaults, and what no user meets.
UNLISTED = {"MIB", "AMOUNT", "PAGE", "SECONDS_PER_WAIT", "READ_PATIENCE", "WRITE_PATIENCE", "SESSION_MS"}


def test_each_row_gives_the_figure_in_the_code():
    rows = re.findall(r"(?m)^\|[^|]*\| (.+) \| ([0-9,]+) ?(\w*).*\|$", PAGE.read_text())
    for (what, figure, unit), (start, module, name) in zip(rows, ROWS, strict=True):
        assert what.startswith(start)
        assert int(figure.replace(",", "")) * UNITS.get(unit, 1) == getattr(module, name), what


def test_each_limit_has_a_row():
    for module in limits, http:
        figures = {name for name, value in vars(module).items() if isinstance(value, int)}
        assert figures - UNLISTED == {name for _, owner, name in ROWS if owner is module}
