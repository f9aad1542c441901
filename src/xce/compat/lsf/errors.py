"""Failures in LSF's words, which clients match."""

from xce.compat.options import BadUsage
from xce.model.errors import BadInput, XceError
from xce.model.text import printable, printable_message

FAILED = 255


class Rejected(BadInput):
    """Its last line is as LSF would word it."""

    def __init__(self, *lines: object) -> None:
        super().__init__("\n".join(map(printable_message, lines)))


# These say all that there is to say.
_INSTEAD = {
    "no_such_queue": "{}: No such queue.",
    "queue_closed": "{}: Queue has been closed.",
    "no_such_host": "{}: Bad host name, host group name or cluster name.",
}
# These follow XCE's own explanation, on a line of their own.
_AFTER = {
    "no_such_job": "{}: No matching job found.",
    "no_such_element": "{}: No matching job found.",
    "no_default_queue": "No such queue.",
    "no_such_resource": "Error in rusage section: bad resource name <{}>.",
    "bad_select": "Error in select section.",
    "bad_dependency": "Dependency condition invalid or never satisfied.",
    "not_owner": "User permission denied.",
    "not_operator": "User permission denied.",
    "not_allowed": "User permission denied.",
    "filtered": "Request aborted by esub.",
    "bad_time": "Bad time specification.",
    "over_maximum": "Error in rusage section: {} exceeds the queue's limit.",
}
_OVER_MAXIMUM = {
    "slots": "Too many processors requested.",
    "hosts": "Too many processors requested.",
    "time": "RUNLIMIT: Cannot exceed queue's hard limit(s).",
    "mem": "MEMLIMIT: Cannot exceed queue's hard limit(s).",
}
_ENDINGS = {"bsub": " Job not submitted.", "bmod": " Job not modified."}


def failure(command: str, error: XceError) -> tuple[str, int]:
    text = str(error) if isinstance(error, Rejected) else printable_message(error)
    cause, subject = error.cause or "", printable(error.subject)
    if isinstance(error, BadUsage):
        text = f"{command}: {text}. See `{command} -h`."
    elif cause in _INSTEAD:
        text = _INSTEAD[cause].format(subject)
    elif cause == "over_maximum" and subject in _OVER_MAXIMUM:
        text += f"\n{_OVER_MAXIMUM[subject]}"
    elif cause in _AFTER:
        text += f"\n{_AFTER[cause].format(subject)}"
    # A plain XceError with no cause may leave the outcome in doubt, or come after the job was queued.
    certain = isinstance(error, BadInput) or cause
    return text + (_ENDINGS.get(command, "") if certain else ""), FAILED
