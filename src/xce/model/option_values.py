"""The values of job options as people write them, on the command line and over HTTP."""

import os
import re

from xce.model import limits
from xce.model.errors import BadInput
from xce.model.units import parse_duration

SCOPES = ("all", "command", "tasks")


def parse_gpus(text: str) -> dict[str, int]:
    match = re.fullmatch(r"(?:([\w.-]{1,63})[:=])?([0-9]{1,6})", text.strip().lower(), re.ASCII)
    if not match:
        raise BadInput(f"'{text}' is not a number of GPUs: write it like 2 or a100:2.")
    return {f"gpus:{match[1]}" if match[1] else "gpus": int(match[2])}


def parse_factor(text: str) -> int:
    """As a percentage. A factor of 1 turns it off."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,2})?)x?", text.strip())
    if not match or not 1 <= float(match[1]) <= 100:
        raise BadInput(f"'{text}' is not a factor from 1 to 100: write it like 2 or 1.5.")
    return 0 if float(match[1]) == 1 else round(float(match[1]) * 100)


def parse_path(text: str) -> bytes:
    return parse_literal_path(os.path.expanduser(text))


def parse_literal_path(text: str) -> bytes:
    path = os.fsencode(text)
    if not 0 < len(path) <= limits.PATH_BYTES:
        raise BadInput(f"a path must have from 1 to {limits.PATH_BYTES} bytes.")
    return path


def parse_output_path(text: str) -> bytes:
    path, name = parse_path(text), os.path.basename(text)
    if name in ("", ".", ".."):
        raise BadInput(f"'{text}' is a folder. Name a file in it, such as {os.path.join(text, 'xce-%j.out')}.")
    if re.fullmatch(r"-|/dev/(std(in|out|err)|tty|fd/.*)|/proc/self/.*", text):
        raise BadInput(f"'{text}' is a stream of this command, which a job cannot reach. Name a file, or leave it out.")
    # Taken literally, LSF's %J or Slurm's %A would have every job write over the last one's output.
    for pattern in re.findall("%%|%[0-9]*[A-Za-z]", name):
        if not re.fullmatch("%[%xuN]|%[0-9]{0,2}[ja]", pattern):
            raise BadInput(
                f"there is no pattern {pattern}: %j is the id, %a the index, %x the name and %% a percent sign."
            )
    return path


def check_paths_of_items(options: dict[str, bytes], prefix: str = "") -> None:
    """Taken literally, `{}.out` would have every element write over the others' output."""
    for name in ("output", "error", "cwd"):
        if b"{}" in options.get(name, b""):
            hint = "" if name == "cwd" else " For a file for each element, use %a."
            raise BadInput(f"{prefix}{name}: {{}} stands for the line only in the command.{hint}", subject=name)


def parse_signal(text: str) -> int:
    import signal as signals  # few commands pay for the import

    names = {name.removeprefix("SIG").lower(): int(number) for name, number in signals.Signals.__members__.items()}
    numbers = {str(int(number)): int(number) for number in signals.valid_signals()}
    word = text.lower().removeprefix("sig")
    if word not in names | numbers:
        raise BadInput(f"There is no signal '{text}'. Give a name such as TERM or USR1, or a number; see `kill -l`.")
    return (names | numbers)[word]


def parse_time_span(text: str) -> int:
    if duration := parse_duration(text):
        return duration
    raise BadInput("must be longer than 0.")


def parse_warning(text: str) -> tuple[int, int, str]:
    match = re.fullmatch(f"(.+)@([^,]+)(?:,({'|'.join(SCOPES)}))?", text)
    if not match:
        raise BadInput(f"'{text}' is not a warning: write it like USR1@5m, USR1@5m,command or USR1@5m,tasks.")
    return parse_signal(match[1]), parse_time_span(match[2]), match[3] or "all"
