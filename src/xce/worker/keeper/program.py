"""Turning a launch into a process: its folder, environment, output files and command."""

import errno
import fcntl
import os
import shlex
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import NamedTuple, NoReturn

from msgspec import msgpack

from xce.model.attempt import Attempt
from xce.model.resources import SLOTS
from xce.model.spec import Command, JobSpec, output_paths, result_path
from xce.protocol.daemons import Launch
from xce.worker.keeper import account
from xce.worker.keeper.account import Account
from xce.worker.keeper.environment import drop_inherited, job_environment
from xce.worker.keeper.folder import Folder

_SHELL = b"/bin/sh"
_HOST_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_IGNORED_HERE = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Starter(NamedTuple):
    command: str
    timeout: str


class LaunchFailed(Exception):
    def __init__(self, problem: str, *, host_fault: bool) -> None:
        super().__init__(problem)
        self.host_fault = host_fault


@contextmanager
def step(doing: str, path: bytes | str, *, ours: bool = False) -> Iterator[None]:
    """Trouble with the job's own paths is the job's fault. Otherwise one user's full disk could close every host."""
    try:
        yield
    except OSError as error:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise LaunchFailed(
            f"cannot {doing} {shown}: {error.strerror}", host_fault=ours or error.errno in _HOST_ERRORS
        ) from None


@lru_cache(maxsize=1)
def _unpack(command: bytes, environment: bytes) -> tuple[Command, dict[bytes, bytes]]:
    variables = msgpack.decode(environment, type=dict[bytes, bytes])
    drop_inherited(variables)
    return msgpack.decode(command, type=Command), variables


def script_path(folder: Folder, attempt: Attempt) -> str:
    return os.path.join(folder.scripts, str(attempt))


class Program:
    """Prepared in a launcher, which may therefore hang on the job's file systems without harm to others."""

    def __init__(self, launch: Launch, starter: Starter | None, folder: Folder, host: str, cleanup: ExitStack) -> None:
        spec, self._launch, self._cleanup = launch.spec, launch, cleanup
        self._owner = owner = find_owner(spec)
        if not launch.command:
            raise LaunchFailed("its command was lost when the cluster was restored", host_fault=False)
        command, variables = _unpack(launch.command, launch.environment)
        self._environment = job_environment(launch, variables, folder, host)
        write_host_file(launch, folder, owner)
        self._argv, self._limits = _arguments(launch, command, folder, owner), command.limits
        if starter is not None:
            self._argv[:0] = map(os.fsencode, shlex.split(starter.command))
        self._path = self._argv[0]
        self._third_stream: int | None = None
        self._outputs = output_paths(spec, launch.attempt.job, launch.attempt.index, host)
        ours = (path for path in self._outputs if not os.path.isabs(path))
        self._opened = {path: _open_ours(launch, path, folder, owner, cleanup) for path in ours}
        if spec.has_result:
            result = result_path(launch.attempt.job, launch.attempt.index, launch.attempt.number)
            self._third_stream = _open_ours(launch, result, folder, owner, cleanup)
        if owner is None:
            self._open_its_paths()

    def _open_its_paths(self) -> None:
        launch, cleanup = self._launch, self._cleanup
        cleanup.callback(os.umask, os.umask(launch.spec.umask))
        with step("enter the folder", launch.spec.cwd):
            os.chdir(launch.spec.cwd)
        cleanup.callback(os.chdir, "/")
        for path in self._outputs:
            if path not in self._opened:
                self._opened[path] = _open_output(launch, path, cleanup)
        if b"/" not in self._path:
            found = shutil.which(self._path, path=os.fsdecode(self._environment.get(b"PATH", os.defpath)))
            if found is None:
                name = self._path.decode(errors="backslashreplace")
                raise LaunchFailed(f"cannot run {name}: there is no such command in the job's PATH", host_fault=False)
            self._path = found

    def spawn(self, third_stream: int | None = None) -> int:
        """`third_stream` becomes its descriptor 3."""
        if third_stream is not None:
            self._third_stream = third_stream
        return self._run(self._spawn) if self._owner is None else self._spawn_as(self._owner)

    def _run(self, execute: Callable[[bytes, list[bytes]], int]) -> int:
        with step("run", self._path), account.limited_by(self._limits):
            try:
                return execute(self._path, self._argv)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                return execute(_SHELL, [_SHELL, self._path, *self._argv[1:]])  # no #! line: as a shell would

    def _redirections(self) -> list[tuple[int, int]]:
        outputs = [(self._opened[path], stream) for stream, path in enumerate(self._outputs, 1)]
        return outputs if self._third_stream is None else [*outputs, (self._third_stream, 3)]

    def _spawn(self, path: bytes, argv: list[bytes]) -> int:
        return os.posix_spawn(
            path,
            argv,
            self._environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, source, stream) for source, stream in self._redirections()],
            setsid=True,
            setsigdef=_IGNORED_HERE,
            setsigmask=(),
        )

    def _spawn_as(self, owner: Account) -> int:
        """The child opens the job's paths once it is the owner. Its exec closes the pipe that carries a failure."""
        with step("start", "a process", ours=True):
            reading, writing = os.pipe()
            failures = self._cleanup.enter_context(open(reading, "rb"))  # noqa: SIM115
            try:
                if (pid := os.fork()) == 0:
                    self._become_job(owner, writing)
            finally:
                os.close(writing)
        if problem := failures.read():
            os.waitpid(pid, 0)
            # Whatever the error: the owner's own limits can cause any, and must not close a host.
            raise LaunchFailed(problem.decode(), host_fault=False)
        return pid

    def _become_job(self, owner: Account, failures: int) -> NoReturn:
        try:
            failures = fcntl.fcntl(failures, fcntl.F_DUPFD_CLOEXEC, 4)  # clear of the job's streams
            os.setsid()
            for number in _IGNORED_HERE:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            with step("become", self._launch.spec.user):
                account.become(owner)
            self._open_its_paths()
            for source, stream in self._redirections():
                os.set_inheritable(os.dup2(source, stream), True)
            self._run(lambda path, argv: os.execve(path, argv, self._environment))
        except (LaunchFailed, OSError, ValueError) as failure:
            os.write(failures, str(failure).encode())
        finally:
            os._exit(127)


def find_owner(spec: JobSpec) -> Account | None:
    """The account to change to, if it is not ours."""
    if not account.is_anothers(spec):
        return None
    if os.geteuid() != 0:
        raise LaunchFailed(f"this worker runs only its own user's jobs, not those of {spec.user}", host_fault=True)
    if owner := account.look_up(spec.user, spec.uid):
        return owner
    # Not the host's fault, or one user without an account could close every host.
    raise LaunchFailed(
        f"there is no user {spec.user} with the id {spec.uid}; ask an operator to add the account", host_fault=False
    )


def write_host_file(launch: Launch, folder: Folder, owner: Account | None) -> None:
    path = folder.host_file(launch.attempt)
    with (
        step("write", path, ours=True),
        open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        if owner is not None:
            os.fchown(file.fileno(), owner.uid, owner.gid)
        file.writelines(f"{share.host} slots={share.amounts.get(SLOTS, 1)}\n" for share in launch.allocation.shares)


def _arguments(launch: Launch, command: Command, folder: Folder, owner: Account | None) -> list[bytes]:
    item = launch.item
    argv = list(command.argv) if item is None else [word.replace(b"{}", item) for word in command.argv]
    if command.script is None:
        return argv or [_SHELL, b"-c", item or b""]
    path = script_path(folder, launch.attempt)
    with (
        step("write", path, ours=True),
        open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o700)) as file,
    ):
        file.write(command.script)
        if owner is not None:
            os.fchown(file.fileno(), owner.uid, owner.gid)
    # Read here and not by the kernel, so that a spool on a file system mounted noexec works.
    first_line = command.script.partition(b"\n")[0]
    interpreter = first_line[2:].strip().split(None, 1) if first_line.startswith(b"#!") else []
    return [*(interpreter or [_SHELL]), os.fsencode(path), *argv]


def _open_ours(launch: Launch, name: bytes, folder: Folder, owner: Account | None, cleanup: ExitStack) -> int:
    """An output or a result, in our private folder."""
    descriptor = _open_output(launch, os.path.join(os.fsencode(folder.output), name), cleanup, ours=True)
    if owner is not None:
        os.fchown(descriptor, owner.uid, owner.gid)  # so that the job can open /dev/stdout
    return descriptor


def _open_output(launch: Launch, path: bytes, cleanup: ExitStack, *, ours: bool = False) -> int:
    spec, attempt = launch.spec, launch.attempt
    # A rerun appends, and so do elements that share one file.
    shared = spec.array is not None and path in output_paths(
        spec, attempt.job, attempt.index + 1, launch.allocation.host
    )
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if shared or attempt.number > 1 else os.O_TRUNC)
    with step("write", path, ours=ours):
        try:
            descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
    cleanup.callback(os.close, descriptor)
    return descriptor
