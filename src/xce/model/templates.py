"""Variables that depend on where a job runs. The submitter sends templates, and each host fills them in."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

LISTING = "XCE_INTERNAL_VARIABLES"  # names them, so that a job submitted from inside does not inherit them

# These differ from job to job, but are the same on all its hosts.
_OF_THE_JOB = (
    *("job", "index", "element_id", "name", "user", "queue", "project", "restarts", "resources", "gpu_lists"),
    *("array_job", "array_index", "array_min", "array_max", "array_step", "array_count"),
    *("first_host", "host_count", "host_list", "slot_count", "slot_counts", "slot_hosts", "hosts_and_slots"),
)
FILES = ("slot_file", "scratch_file")  # made only for a job that names them, and removed with it
_OF_THE_HOST = ("host", "host_index", "host_slots", "host_memory_mb", "gpu_count", "gpu_ids", *FILES)
_KNOWN = "|".join((*_OF_THE_JOB, *_OF_THE_HOST, "task_counts:[1-9][0-9]{0,8}:[0-9]{1,9}", "byte:[89a-f][0-9a-f]"))
_PLACEHOLDER = re.compile(r"\{\{|\{([^{}]*)\}")


def inherited_names(environment: Mapping[str, str]) -> list[str]:
    """The variables that belong to an enclosing job, and that another job may not replace."""
    own = ("XCE_ARRAY_INDEX", "XCE_ALTERNATIVE", "XCE_ITEM", "XCE_PROJECT", "XCE_RANK", "XCE_TASKS", LISTING)
    return [*own, *environment.get(LISTING, "").split()]


def literal(text: str) -> str:
    """A template that gives this text. Bytes that are not UTF-8, as in a folder's name, are spelt out for JSON."""
    return re.sub("[\udc80-\udcff]", lambda match: f"{{byte:{ord(match[0]) & 0xFF:x}}}", text.replace("{", "{{"))


def unknown_placeholder(template: str) -> str | None:
    found = (match for match in _PLACEHOLDER.finditer(template) if match[1] is not None)
    return next((match[0] for match in found if not re.fullmatch(_KNOWN, match[1])), None)


def fill(template: str, value_of: Callable[[str], object]) -> str | None:
    """None if one of its placeholders has no value."""
    values = {
        name: chr(0xDC00 + int(name[5:], 16)) if name.startswith("byte:") else value_of(name)
        for name in _PLACEHOLDER.findall(template)
        if name
    }
    if None in values.values():
        return None
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]) if match[1] else "{", template)


def spread_tasks(slots: Sequence[int], cpus_per_task: int, tasks: int = 0) -> list[int]:
    """How many tasks each host gets: one each, then in order as many as fit, and any rest evenly. 0 fills them all."""
    room = [max(count // cpus_per_task, 1) for count in slots]
    if not tasks:
        return room
    counts = [int(place < tasks) for place in range(len(room))]
    left = tasks - sum(counts)
    for place, most in enumerate(room):
        counts[place] += (more := min(most - counts[place], left))
        left -= more
    each, odd = divmod(left, len(room))
    return [count + each + (place < odd) for place, count in enumerate(counts)]


def format_counts(counts: Sequence[int]) -> str:
    """4, 4 and 2 are `4(x2),2`."""
    runs = ((count, len(list(alike))) for count, alike in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
