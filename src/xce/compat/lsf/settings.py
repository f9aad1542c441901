"""The parameters of lsf.conf that the commands follow. A variable of the same name goes first."""

import os
import re

from xce.model.errors import BadInput

CLUSTER = "xce"
OWN_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "conf")


def setting(name: str, default: str = "") -> str:
    if value := os.environ.get(name):
        return value
    path = os.path.join(os.environ.get("LSF_ENVDIR") or OWN_FOLDER, "lsf.conf")
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            values: list[str] = re.findall(rf"(?m)^[ \t]*{name}[ \t]*=([^#\n]*)", file.read())
    except FileNotFoundError:
        return default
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
