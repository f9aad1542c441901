"""What a daemon writes to stderr: lines of text, or of JSON."""

import json
import logging
import os
from datetime import UTC, datetime

FORMATS = ("text", "json")
FORMAT_VARIABLE = "XCE_LOG_FORMAT"  # so that a worker's keeper follows it


class _JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "role": self._role, "pid": record.process}
        return json.dumps(fields | {"message": super().format(record)})


def configure(role: str) -> None:
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {role}[%(process)d] %(levelname)s %(message)s")
    if os.environ.get(FORMAT_VARIABLE) == "json":
        logging.root.handlers[0].setFormatter(_JsonFormatter(role))
