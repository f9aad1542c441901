"""Opening a job's output for reading, with no more rights than its owner has."""

import errno
import os
import signal
import socket
import warnings

from xce.net import inherited
from xce.worker.keeper.account import Account, become

_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


def open_as(path: bytes, account: Account | None) -> int:
    """Without an account, as ourselves. Otherwise in a child, since all threads of a process share their ids."""
    if account is None:
        return os.open(path, _FLAGS)
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, whose locks the child never takes
            child = os.fork()
            if child == 0:
                _open_and_pass(path, account, theirs.fileno())
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if descriptors:
        os.set_inheritable(descriptors[0], False)  # recv_fds drops its flags, so MSG_CMSG_CLOEXEC would do nothing
        return descriptors[0]
    number = status if status > 0 else errno.EIO
    raise OSError(number, os.strerror(number))


def _open_and_pass(path: bytes, account: Account, channel: int) -> None:
    """Exits with the error's number, if there is one."""
    status = errno.EIO
    try:
        # It may hang on the job's file system, so it must not keep the worker's lock or connections alive.
        signal.set_wakeup_fd(-1)
        os.dup2(channel, 0)
        inherited.close_all_but()
        become(account)
        with socket.socket(fileno=0) as parent:
            socket.send_fds(parent, [b"."], [os.open(path, _FLAGS)])
        status = 0
    except OSError as error:
        status = error.errno or status
    finally:
        os._exit(status)
