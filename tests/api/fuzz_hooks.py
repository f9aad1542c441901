"""For Schemathesis: no request waits, and most name things that exist, so that real replies are checked too."""

import itertools
import os

import schemathesis

_REAL = {"job": ["1", "2", "2_1", "2_2", "3", "4"], "host": [os.environ["FUZZ_HOST"]], "queue": ["normal"]}
_turns = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    turn, route = next(_turns), case.operation.path.rpartition("/")[2]
    for name, values in _REAL.items():
        if name in (case.path_parameters or {}) and turn % 4:
            case.path_parameters[name] = values[turn // 4 % len(values)]
    if route in ("logs", "events"):
        case.query = {**(case.query or {}), "follow": "false"}
    if route == "wait":
        case.query = {**(case.query or {}), "timeout": "0"}
