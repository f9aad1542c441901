"""The values of bsub's options, as LSF spells them."""

import os
import re
import shlex
from collections.abc import Sequence

from xce.cli.values import parse_nonempty, parse_text, parse_whole
from xce.compat.lsf.errors import Rejected
from xce.compat.options import Warn
from xce.model import limits, option_values
from xce.model.errors import BadInput
from xce.model.ranges import Span, parse_array
from xce.model.units import format_duration, parse_size

NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
MOST_SLOTS = 1 << 20
# LSF measures these on every host. Here they exist only where a site has defined them.
LOAD_INDICES = frozenset(("r15s", "r1m", "r15m", "ut", "pg", "io", "ls", "it", "tmp", "swp", "swap"))


def parse_minutes(text: str) -> int:
    """`[hours:]minutes` in milliseconds. A /host after it would scale it by a CPU factor, and each host's is 1."""
    match = re.fullmatch(rf"(?:([0-9]{{1,9}}):)?({NUMBER})(?:/[\w.-]+)?", text.strip())
    if not match:
        raise BadInput(f"'{text}' is not [hours:]minutes: write it like 90 or 1:30.")
    total = round((int(match[1] or 0) * 60 + float(match[2])) * 60_000)
    if total > limits.DURATION_MS:
        raise BadInput(f"'{text}' is longer than the limit of {format_duration(limits.DURATION_MS)}.")
    return max(total, int(float(match[2]) > 0))  # 0 means no limit


def parse_moment(text: str, now: int) -> int:
    """`[[[year:]month:]day:]hour:minute`, in local time. Without a year, it is the next such time."""
    from datetime import UTC, datetime, timedelta  # few jobs pay for the import

    problem = BadInput(f"'{text}' is not a time: write it like 22:30, or [[[year:]month:]day:]hour:minute.")
    if not re.fullmatch("[0-9]{1,4}(:[0-9]{1,2}){1,4}", text.strip()):
        raise problem
    *date, hour, minute = map(int, text.strip().split(":"))
    this_minute = datetime.fromtimestamp(now // 60_000 * 60)
    try:
        if len(date) == 3:
            return max(round(datetime(date[0], date[1], date[2], hour, minute).astimezone(UTC).timestamp() * 1000), 0)
        today = this_minute.replace(hour=hour, minute=minute)
    except (ValueError, OverflowError):
        raise problem from None
    for days in range(8 * 366):  # the longest wait for a 29 February
        moment = today + timedelta(days)
        if moment >= this_minute and [moment.month, moment.day][2 - len(date) :] == date:
            return round(moment.timestamp() * 1000)
    raise problem


def parse_memory(text: str, unit: str) -> int:
    """A bare number is in `unit`. A ! after it asks that the limit be enforced, as all are."""
    word = text.strip().removesuffix("!")
    return parse_size(word.removesuffix(".") + unit if re.fullmatch(NUMBER, word) else word)


def parse_slots(text: str) -> tuple[int, int]:
    """`least[,most]`."""
    least, comma, most = text.partition(",")
    count = parse_whole(least, 1, MOST_SLOTS)
    return count, parse_whole(most, count, MOST_SLOTS) if comma else count


def parse_job_name(text: str) -> tuple[str, list[Span] | None, int | None]:
    """`name[1-100:2,200]%10` gives the name, the elements and the cap on running ones."""
    if "[" not in text and "]" not in text:
        return parse_nonempty(text), None, None
    try:
        match = re.fullmatch(r"([^\[\]]*)\[([^\[\]%]*)\](%[^\[\]]*)?", text.strip())
        if not match:
            raise BadInput("Brackets are for an array's indices, as in name[1-10]%2.")
        spans, cap = parse_array(match[2] + (match[3] or ""))
        if not spans or min(spans)[0] < 1:
            raise BadInput("An array's indices start at 1.")
    except BadInput as error:
        raise Rejected(error, "Bad job name.") from None
    return parse_text(match[1]), spans, cap


def parse_path(text: str) -> bytes:
    """With XCE's patterns for %J and %I. Any other % is itself."""
    patterns = {"%J": "%j", "%I": "%a"}
    return option_values.parse_literal_path(
        re.sub("%[JI]?", lambda match: patterns.get(match[0], "%%"), os.path.expanduser(text))
    )


def parse_exit_codes(text: str) -> list[int]:
    """`99 100`, or `all ~1 ~2`."""
    words = text.split()
    if not all(
        re.fullmatch("all|~?[0-9]{1,3}", word) and (word == "all" or int(word.lstrip("~")) < 256) for word in words
    ):
        raise BadInput(f"'{text}' is not a list of exit codes: write it like '99 100' or 'all ~1'.")
    if "0" in words:
        raise BadInput("a job that exits with 0 is DONE, and cannot be requeued for it.")
    codes = range(1, 256) if "all" in words else [int(word) for word in words if word[0] != "~"]
    return sorted(set(codes) - {0, *(int(word[1:]) for word in words if word[0] == "~")})


def parse_hosts(text: str, warn: Warn) -> list[str]:
    """`h1 h2+1 group others`. With `others`, every host is a candidate."""
    words = text.split()
    if not words or any(mark in text for mark in "!@"):
        raise BadInput(
            f"'{text}' is not a list of hosts and host groups. A first host (!) or a cluster (@) cannot be named."
        )
    names = [re.sub(r"\+[0-9]*$", "", word) for word in words]
    if names != words:
        warn("-m: preferences among hosts are ignored.")
    return [] if {"others", "all"} & set(names) else list(map(parse_nonempty, names))


def parse_gpus(text: str, warn: Warn) -> tuple[str, int, bool]:
    """`num=2/task:gmodel=a100` gives the resource, the number, and whether that is for each task."""
    resource, count, per_task = "gpus", 1, False
    for part in [] if text.strip() == "-" else text.lower().split(":"):
        name, _, value = map(str.strip, part.partition("="))
        if name == "num" and (match := re.fullmatch("([0-9]{1,6})(/task|/host)?", value)):
            count, per_task = int(match[1]), match[2] == "/task"
        elif name == "gmodel" and re.fullmatch(r"[\w.-]{1,63}", value, re.ASCII):
            resource = f"gpus:{value}"
        elif (name, value) == ("j_exclusive", "yes"):
            continue  # as every GPU is
        elif name in (
            "mode",
            "mps",
            "j_exclusive",
            "aff",
            "block",
            "gpack",
            "gvendor",
            "gtile",
            "glink",
            "nvlink",
            "gmem",
        ):
            warn(f"-gpu: {name} is ignored: a job gets whole GPUs, chosen by gmodel alone.")
        else:
            raise BadInput(f"'{part}' is not understood: write it like num=2, num=1/task or num=1:gmodel=a100.")
    return resource, count, per_task


def parse_environment(texts: Sequence[str], own: Sequence[bytes]) -> list[bytes]:
    """`all`, `none`, `NAME=value`, `NAME` and `~NAME`, with commas between. Only `all` passes on what is not named."""
    submitted = {variable.partition(b"=")[0]: variable for variable in own}
    named: dict[bytes, bytes] = {}
    left_out, everything = set(), False
    for text in texts:
        for item in map(str.strip, re.findall(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""", text)):
            match = re.fullmatch(r"""(?s)(~?)([A-Za-z_]\w*)(?:=(?:'([^']*)'|"([^"]*)"|(.*)))?""", item)
            if not match or (match[1] and "=" in item):
                raise BadInput(
                    f"-env: '{item}' is not all, none, NAME, ~NAME or NAME=value. Quote a value with commas."
                )
            name = os.fsencode(match[2])
            if item in ("all", "none"):
                everything = item == "all"
            elif match[1]:
                left_out.add(name)
            elif "=" in item:
                named[name] = name + b"=" + os.fsencode(match[3] or match[4] or match[5] or "")
            elif name in submitted:
                named[name] = submitted[name]
    chosen = submitted | named if everything else named
    return [variable for name, variable in chosen.items() if name not in left_out]


def parse_signal(text: str) -> int:
    try:
        return option_values.parse_signal(text.strip())
    except BadInput:
        raise Rejected(f"{text}: Illegal signal value") from None


def shell_line(words: Sequence[str]) -> str:
    """Joins a command as LSF does: the shell reads $NAME, > and |, but an argument with a blank in it stays whole."""

    def argument(word: str) -> str:
        return shlex.quote(word) if not word or re.search(r"\s", word) else re.sub(r"""['"\\()]""", r"\\\g<0>", word)

    return " ".join([*words[:1], *map(argument, words[1:])])
