"""A function's call as a job: the script that carries it, the program that makes it, and the outcome.

The script is two lines of shell, a line of JSON and a pickle. The outcome goes to descriptor 3, which the job's host
keeps for the caller to fetch. So nothing needs a shared file system.
"""

import base64
import io
import json
import marshal
import os
import pickle
import shlex
import sys
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from xce.model.errors import XceError

RAISED = 1  # the exit code after an exception
_RESULT_DESCRIPTOR = 3


class RemoteTraceback(Exception):
    """The cause of an exception that a job raised. It holds the traceback as text."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        if isinstance(value, CodeType):  # cloudpickle leaves out its file's name, which a traceback needs
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def script(python: str, function: Callable[..., object]) -> bytes:
    """In an array, the function takes the element's item. Otherwise it takes nothing."""
    about = {"python": _python(), "path": list(map(os.path.abspath, sys.path))}
    head = f'#!/bin/sh\nexec {shlex.quote(python)} -P -m {__name__} "$0"\n{json.dumps(about)}\n'
    return os.fsencode(head) + _dumps(function)


def item(argument: object) -> bytes:
    return base64.b64encode(_dumps(argument))


def unpack(outcome: bytes, where: str) -> tuple[Any, BaseException | None]:
    """The function's result, or its exception."""
    value, trace = pickle.loads(outcome)
    if trace is None:
        return pickle.loads(value), None
    try:
        error = pickle.loads(value)
    except Exception as problem:  # noqa: BLE001  # such as a class whose __init__ does not take its own `args`
        error = XceError(f"{trace.splitlines()[-1]} (it cannot be rebuilt here: {problem})")
    error.__cause__ = RemoteTraceback(f"in {where}\n{trace.rstrip()}")
    return None, error


def _python() -> str:
    return f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


def _load(path: str) -> bytes:
    with open(path, "rb") as file:
        _, _, about, pickled = file.read().split(b"\n", 3)
    caller = json.loads(about)
    if caller["python"] != _python():
        sys.exit(f"The function comes from {caller['python']}, but {sys.executable} is {_python()}. Give python=...")
    sys.path[:0] = [folder for folder in caller["path"] if folder not in sys.path]
    return pickled


def _main(path: str) -> int:
    try:
        os.set_inheritable(_RESULT_DESCRIPTOR, False)
    except OSError:
        sys.exit("The site's job starter has closed descriptor 3, on which a function's result goes back.")
    pickled, own, pid = _load(path), os.environ.pop("XCE_ITEM", None), os.getpid()
    try:
        function = pickle.loads(pickled)
        result = function() if own is None else function(pickle.loads(base64.b64decode(own)))
        value, trace = _dumps(result), None
    except BaseException as error:
        if os.getpid() != pid:
            raise  # a child that the function forked is exiting
        trace = "".join(traceback.format_exception(error.with_traceback(_without_ours(error))))
        sys.stdout.flush()
        sys.stderr.write(trace)
        value = _pickled(error)
    if os.getpid() == pid:
        with open(_RESULT_DESCRIPTOR, "wb") as file:
            pickle.dump((value, trace), file)
    return 0 if trace is None else RAISED


def _without_ours(error: BaseException) -> Any:
    return error.__traceback__ and error.__traceback__.tb_next


def _pickled(error: BaseException) -> bytes:
    try:
        return _dumps(error)
    except Exception as problem:  # noqa: BLE001  # it holds something like a lock
        return pickle.dumps(XceError(f"{type(error).__name__}: {error} (it cannot be pickled: {problem})"))


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
