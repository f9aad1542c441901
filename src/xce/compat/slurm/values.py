"""The values of Slurm's options, other than times and lists of hosts."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from xce.model import limits
from xce.model.element_ids import split_element_id
from xce.model.errors import BadInput
from xce.model.option_values import parse_signal
from xce.model.ranges import Ref, Span, parse_array, parse_spans

NO_INDEX = 4294967294  # what Slurm puts for %a outside an array
_WANTS = {"after": "started", "afterany": "any", "afterok": "done", "afternotok": "exit", "aftercorr": "done"}


def words(text: str) -> list[str]:
    return [word for part in text.split(",") if (word := part.strip())]


def parse_memory(text: str) -> int:
    """In bytes, and rounded up to whole megabytes."""
    match = re.fullmatch(r"(?i)([0-9]{1,15}(?:\.[0-9]{1,9})?)(?:([KMGTP])(?:i?B)?)?", text.strip(), re.ASCII)
    if not match:
        raise BadInput(f"'{text}' is not a size: write megabytes, or a number with K, M, G or T.")
    size = int(-(-float(match[1]) * 1024.0 ** ("KMGTP".index((match[2] or "M").upper()) - 1) // 1)) * limits.MIB
    if size > limits.AMOUNT:
        raise BadInput(f"'{text}' is more memory than any host has.")
    return size


def format_memory(size: float, unit: str = "") -> str:
    """In the given unit, or else the largest that leaves a whole number."""
    if unit:
        scaled = size / 1024 ** ("KMGTP".index(unit) + 1)
        return f"{scaled:.2f}".removesuffix(".00") + unit
    amount, units = int(size) // 1024, "KMGTP"
    while amount and amount % 1024 == 0 and units[1:]:
        amount, units = amount // 1024, units[1:]
    return f"{amount}{units[0]}" if amount else "0"


def parse_node_count(text: str) -> tuple[int, int]:
    """The least and the most."""
    match = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", text.strip())
    if not match:
        raise BadInput(f"'{text}' is not a number of nodes: write it like 2 or 2-4.")
    least, most = int(match[1]), int(match[2] or match[1])
    if not 1 <= least <= min(most, limits.HOSTS_PER_JOB):
        raise BadInput(f"'{text}' must start between 1 and {limits.HOSTS_PER_JOB:,}, and not run backwards.")
    return least, most


def parse_gpus(text: str) -> tuple[str, int]:
    """`[TYPE:]N` gives the name of the resource and the amount."""
    match = re.fullmatch(r"(?:([\w.-]{1,60}):)?([0-9]{1,6})", text.strip().lower(), re.ASCII)
    if not match:
        raise BadInput(f"'{text}' is not a number of GPUs of one type: write it like 2 or a100:2.")
    return f"gpus:{match[1]}" if match[1] else "gpus", int(match[2])


def parse_gres(text: str) -> dict[str, int]:
    """`NAME[:TYPE][:N]`, with commas between several. Licences are written the same way."""
    amounts: dict[str, int] = {}
    for word in words(text) if text.strip().lower() != "none" else ():
        pattern = r"(?:gres[:/])?([\w.-]{1,60})(?::([\w.-]{1,60}))??(?:[:=*]([0-9]{1,9})([kmgKMG]?))?"
        match = re.fullmatch(pattern, word, re.ASCII)
        if not match or (match[2] and match[1] != "gpu") or match[1] in ("slots", "mem"):
            raise BadInput(f"'{word}' is not a resource: write it like vcs:2, gpu:2 or gpu:a100:2.")
        name = match[1] if match[1] != "gpu" else f"gpus:{match[2].lower()}" if match[2] else "gpus"
        amounts[name] = amounts.get(name, 0) + int(match[3] or 1) * 1024 ** " kmg".index((match[4] or " ").lower())
    return amounts


def parse_warning(text: str) -> tuple[int, int, str]:
    """`[B:]SIGNAL[@SECONDS]` gives the signal, the milliseconds before the limit, and who gets it."""
    match = re.fullmatch(r"(?i)(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.strip(), re.ASCII)
    if not match:
        raise BadInput(f"'{text}' is not a signal and a time: write it like USR1@90 or B:USR1@90.")
    before = int(match[3] or 60) * 1000 or 1  # @0 is at the limit
    return parse_signal(match[2]), before, "command" if "B" in (match[1] or "").upper() else "tasks"


def parse_indices(text: str) -> tuple[list[Span], int | None]:
    """An array's indices, and its cap on running elements. A cap of 0 is none."""
    spans, cap = parse_array(re.sub(r"^\[|\]$|\](?=%)", "", text.strip()).removesuffix("%0"))
    if spans is None:
        raise BadInput(f"'{text}' has no indices.")
    return spans, cap


class JobId(NamedTuple):
    ref: Ref
    step: str = ""


def parse_job_id(text: str) -> JobId:
    """`12`, `12_3`, `12_[1-5]` or an element's own number, with or without `.STEP`."""
    match = re.fullmatch(r"([0-9]{1,22})(?:_(?:\*|([0-9]+)|\[([^%]*)(?:%[0-9]+)?\]))?(?:\.(\w+))?", text.strip())
    if not match:
        raise BadInput(f"'{text}' is not a job id: write it like 12, or 12_3 for an array element.")
    job, index = split_element_id(int(match[1]))
    indices = match[2] or match[3] if index is None else str(index)
    return JobId((job, None if indices is None else parse_spans(indices)), match[4] or "")


def job_words(text: str) -> list[str]:
    return re.findall(r"(?:\[[^\[\]]*\]|[^\s,])+", text)


def parse_dependency(text: str) -> dict[str, Any]:
    """As an expression for the controller."""
    if "," in text and "?" in text:
        raise BadInput("use either ',' or '?' between dependencies, not both.")
    conditions: list[dict[str, Any]] = []
    kind = "afterany"
    for part in words(text.replace("?", ",")) if text.strip() != "0" else ():
        jobs = part.split(":")
        if part.lower() == "singleton":
            conditions.append({"is": "singleton"})
            continue
        if not part[0].isdigit():  # as in `afterok:1,2`, a bare id takes the kind before it
            kind, jobs = jobs[0].lower(), jobs[1:]
        if kind not in _WANTS or not jobs:
            raise BadInput(f"'{part}' is not a dependency: write singleton, or KIND:JOB with {', '.join(_WANTS)}.")
        conditions += (_condition(kind, job) for job in jobs)
    return {"is": "any" if "?" in text and conditions else "all", "of": conditions}


def _condition(kind: str, text: str) -> dict[str, Any]:
    name, plus, minutes = text.partition("+")
    (job, spans), step = parse_job_id(name)
    if step or (plus and (kind != "after" or not re.fullmatch("[0-9]{1,6}", minutes))):
        raise BadInput(f"'{text}' is not a job id. Only after:JOB+MINUTES takes a delay.")
    condition = {"is": "job", "want": _WANTS[kind], "id": job, "spans": spans}
    if plus:
        condition["delay"] = int(minutes) * 60_000
    return condition | {"each": "index"} if kind == "aftercorr" else condition


def parse_constraint(text: str, condition_for: Callable[[str], str]) -> str:
    """As a --select. Slurm reads & and | from left to right, with neither binding more tightly."""
    if re.search(r"[*\[\]]", text):
        raise BadInput("counts and brackets are not supported: every node must meet the same constraint.")
    unfinished, expect_feature = [""], True  # one for each open parenthesis
    for token in re.findall(r"[\w.-]+|\S", text):
        if expect_feature and token == "(":
            unfinished.append("")
        elif expect_feature and token not in "&,|)":
            unfinished[-1], expect_feature = unfinished[-1] + condition_for(token), False
        elif not expect_feature and token == ")" and unfinished[1:]:
            inner = unfinished.pop()
            unfinished[-1] += f"({inner})"
        elif not expect_feature and token in "&,|":
            before = f"({unfinished[-1]})" if token != "|" and "||" in unfinished[-1] else unfinished[-1]
            unfinished[-1], expect_feature = before + (" || " if token == "|" else " && "), True
        else:
            break
    else:
        if not unfinished[1:] and not (expect_feature and unfinished[0]):
            return unfinished[0]
    raise BadInput(f"'{text}' is not a constraint: write it like 'fast&(amd|intel)'.")


def parse_export(text: str) -> tuple[bool, dict[str, str | None]]:
    """Whether all variables go, and those that are named. One without a value keeps its own."""
    everything, named = False, dict[str, str | None]()
    for item in re.findall(r"""(?:'[^']*'|"[^"]*"|[^,])+""", text):
        name, equals, value = item.partition("=")
        if not name.strip():
            raise BadInput(f"'{item}' has no name.")
        if not equals and name.strip().upper() in ("ALL", "NONE", "NIL"):
            everything = everything or name.strip().upper() == "ALL"
        else:
            named[name.strip()] = value if equals else None
    return everything, named


def fill_pattern(pattern: str, values: Mapping[str, int | str], kept: Mapping[str, str] | None = None) -> str:
    """Puts `values` into a file's name. With `kept`, it gives XCE's own pattern, with those letters for Slurm's."""

    def literal(text: str) -> str:
        return text if kept is None else text.replace("%", "%%")

    def replace(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        if kept and letter in kept:
            return f"%{width if width and kept[letter] in 'jae' else ''}{kept[letter]}"
        value = values.get(letter, "%" if match[0] == "%%" else match[0])
        return literal(str(value).zfill(width if isinstance(value, int) else 0))

    if "\\" in pattern:
        return literal(pattern.replace("\\", ""))
    return re.sub("%([0-9]{0,4})(.?)", replace, pattern)


def one_of(*choices: str) -> Callable[[str], str]:
    """A parser that takes any case, and a prefix that fits only one."""

    def parse(text: str) -> str:
        if (choice := abbreviated(text, choices)) is None:
            raise BadInput(f"'{text}' is not one of {', '.join(choices)}.")
        return choice

    return parse


def abbreviated(text: str, choices: Collection[str]) -> str | None:
    word = text.strip().lower()
    fitting = [choice for choice in choices if word and choice.lower().startswith(word)]
    exact = [choice for choice in fitting if choice.lower() == word]
    return (exact or fitting)[0] if exact or len(fitting) == 1 else None
