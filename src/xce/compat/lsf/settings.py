"""The parameters of lsf.conf that the commands follow. A variable of the same name goes first."""

import os
import re

from xce.cli.job_files import read_text
from xce.model import limits
from xce.model.errors import BadInput

CLUSTER = "xce"
OWN_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "conf")


def setting(name: str, default: str = "") -> str:
    if value := os.environ.get(name):
        return value
    path = os.path.join(os.environ.get("LSF_ENVDIR") or OWN_FOLDER, "lsf.conf")
    try:
        os.stat(path)  # not `exists`, which would also pass over one that we may not reach
    except FileNotFoundError:
        return default
    text = read_text(path, limits.COMMAND_BYTES).decode(errors="replace").replace("\r", "\n")
    values: list[str] = re.findall(rf"(?m)^[ \t]*(?:export[ \t]+)?{name}[ \t]*=([^#\n]*)", text)
    if not values:
        return default
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value := values[-1].strip())
    return quoted[2].strip() if quoted else value


def is_on(name: str, default: str = "N") -> bool:
    return setting(name, default).upper().startswith("Y")


def memory_unit() -> str:
    """That of a bare number."""
    unit = setting("LSF_UNIT_FOR_LIMITS", "MB").upper()
    if not re.fullmatch("[KMGTP]B?", unit):
        raise BadInput(f"LSF_UNIT_FOR_LIMITS is '{unit}', but must be KB, MB, GB, TB or PB.")
    return unit[0] + "B"
