"""What a daemon writes to stderr: lines of text, or of JSON."""

import json
import logging
import os
from datetime import UTC, datetime

from xce.model.text import printable

FORMATS = ("text", "json")
FORMAT_VARIABLE = "XCE_INTERNAL_LOG_FORMAT"  # so that a worker's keeper follows it


class _TextFormatter(logging.Formatter):
    """Only a record starts at the margin, so no name or path that it quotes can pass for another."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))  # the rest is a traceback


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "role": self._role, "pid": record.process}
        return json.dumps(fields | {"message": super().format(record)})


def configure(role: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonFormatter(role)
        if os.environ.get(FORMAT_VARIABLE) == "json"
        else _TextFormatter(f"%(asctime)s {role}[%(process)d] %(levelname)s %(message)s")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
