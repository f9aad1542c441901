"""Turning a launch into a process: its folder, environment, output files and command."""

import errno
import fcntl
import os
import shlex
import shutil
import signal
import termios
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache
from typing import NamedTuple, NoReturn

from msgspec import msgpack

from xce.home import write_durably
from xce.model import templates
from xce.model.execution import Execution
from xce.model.resources import SLOTS
from xce.model.spec import Command, JobSpec, expand_path, output_paths, result_path
from xce.model.units import seconds
from xce.protocol.daemons import Launch
from xce.worker.keeper import account, cgroups
from xce.worker.keeper.account import Account
from xce.worker.keeper.environment import drop_inherited, job_environment
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.sessions import Streams, take_terminal

_SHELL = b"/bin/sh"
_PLAIN = Execution()
# In the job's own first process, so that whatever watches or stops the job needs to know nothing of it.
_AFTER_PRE = (
    b'/bin/sh -c "$1" </dev/null || { set -- $?; echo "$0: The pre command failed with $1." >&2; exit $1; }; '
    b'shift; exec "$@"'
)
# A starter that is timed has descriptor 3 for itself, so the job's own passes through it as 4.
_BACK_TO_3 = b'exec "$@" 3>&4 4>&-'
_ABOVE_STREAMS = 5
_HOST_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_IGNORED_HERE = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Starter(NamedTuple):
    command: str
    timeout: str

    @property
    def is_timed(self) -> bool:
        return bool(seconds(self.timeout))


class LaunchFailed(Exception):
    def __init__(self, problem: str, *, host_fault: bool) -> None:
        super().__init__(problem)
        self.host_fault = host_fault


class step:
    """Trouble with the job's own paths is the job's fault. Otherwise one user's full disk could close every host."""

    def __init__(self, doing: str, path: bytes | str, *, ours: bool = False) -> None:
        self._doing, self._path, self._ours = doing, path, ours

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OSError):
            raise self._failure(error.strerror, host_fault=self._ours or error.errno in _HOST_ERRORS) from None
        if isinstance(error, ValueError):  # a NUL, which Python refuses before it makes the call
            raise self._failure(str(error), host_fault=False) from None

    def _failure(self, cause: str | None, *, host_fault: bool) -> LaunchFailed:
        shown = os.fsencode(self._path).decode(errors="backslashreplace")
        return LaunchFailed(f"cannot {self._doing} {shown}: {cause}", host_fault=host_fault)


@lru_cache(maxsize=1)
def unpack_command(command: bytes) -> Command:
    return msgpack.decode(command, type=Command) if command else Command()


@lru_cache(maxsize=1)
def _unpack_environment(environment: bytes) -> dict[bytes, bytes]:
    variables = msgpack.decode(environment, type=dict[bytes, bytes])
    drop_inherited(variables)
    return variables


class Program:
    """Prepared in a launcher, which may therefore hang on the job's file systems without harm to others."""

    def __init__(self, launch: Launch, folder: Folder, host: str, cleanup: ExitStack) -> None:
        spec, self._launch, self._folder, self._cleanup = launch.spec, launch, folder, cleanup
        self._owner = find_owner(spec)
        if not launch.command:
            raise LaunchFailed("its command was lost when the cluster was restored", host_fault=False)
        self._command = command = unpack_command(launch.command)
        self._execution = command.execution or _PLAIN
        self._environment = job_environment(launch, command, _unpack_environment(launch.environment), folder, host)
        self._outputs = output_paths(spec, launch.attempt.job, launch.attempt.index, host)
        self._appends, self._input = self._execution.append, self._execution.input
        self._opened: dict[bytes, int] = {}
        self._streams: dict[int, int] = {}  # the source of each of its descriptors
        self._groups: tuple[str, ...] = ()
        self._on_terminal = False

    def prepare_command(self, starter: Starter | None) -> None:
        write_host_files(self._launch, self._command, self._folder, self._owner)
        argv = _arguments(self._launch, self._command, self._folder, self._owner)
        if self._execution.pre:
            argv[:0] = *_transparent_shell(), b"-c", _AFTER_PRE, b"xce", self._execution.pre
        if self._launch.spec.has_result:
            attempt, timed = self._launch.attempt, starter is not None and starter.is_timed
            path = result_path(attempt.job, attempt.index, attempt.number)
            result = _open_ours(self._launch, path, self._folder, self._owner, self._cleanup, append=False)
            self._give(4 if timed else 3, result)
            if timed:
                argv[:0] = *_transparent_shell(), b"-c", _BACK_TO_3, b"xce"
        if starter is not None:
            argv[:0] = map(os.fsencode, shlex.split(starter.command))
        self._on_terminal = self._execution.console == "terminal"
        self._prepare(argv)

    def _give(self, stream: int, source: int) -> None:
        """As a copy that no other stream overwrites. Before glibc 2.29, one that had its number already was closed."""
        with step("copy", "a descriptor", ours=True):
            self._streams[stream] = copy = fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, _ABOVE_STREAMS)
        self._cleanup.callback(os.close, copy)

    def prepare_post(self, status: int, groups: tuple[str, ...]) -> None:
        self._environment[b"XCE_EXIT_STATUS"] = b"%d" % status
        self._appends, self._input, self._groups = (True, True), b"", groups
        self._prepare([_SHELL, b"-c", self._execution.post])

    def _prepare(self, argv: list[bytes]) -> None:
        self._argv, self._path = argv, argv[0]
        self._forks = bool(self._owner or self._on_terminal or self._groups)
        for stream, path in enumerate(self._outputs):
            if not path.startswith(b"/"):
                append = self._appends[stream]
                self._opened[path] = _open_ours(self._launch, path, self._folder, self._owner, self._cleanup, append)
        if not self._forks:
            self._open_its_paths()

    def open_console(self) -> Streams:
        """A stream that has a file of its own keeps it, unless there is a terminal."""

        def pair(near: int, far: int, *streams: int) -> int:
            self._cleanup.callback(os.close, near)
            self._cleanup.callback(os.close, far)
            if self._owner is not None:
                os.fchown(far, self._owner.uid, -1)  # so that the job can open /dev/stdout
            self._streams |= dict.fromkeys(streams, far)
            return near

        with step("make", "a terminal or a pipe", ours=True):
            if self._on_terminal:
                near = pair(*os.openpty(), 0, 1, 2)
                termios.tcsetwinsize(near, self._execution.terminal_size)
                return Streams(near, near, None, terminal=True)
            source = None if self._input else pair(*os.pipe()[::-1], 0)
            output, error = (
                None if os.path.isabs(path) else pair(*os.pipe(), stream)
                for stream, path in enumerate(self._outputs, 1)
            )
            return Streams(source, output, error, terminal=False)

    def _open_its_paths(self) -> None:
        launch, cleanup = self._launch, self._cleanup
        with step("enter the folder", launch.spec.cwd):
            os.chdir(launch.spec.cwd)
        cleanup.callback(_come_back, os.umask(launch.spec.umask))
        for stream, path in enumerate(self._outputs):
            if path not in self._opened:
                self._opened[path] = _open_output(launch, path, cleanup, self._appends[stream])
        if self._input and not self._on_terminal:
            path = expand_path(
                self._input, launch.spec, launch.attempt.job, launch.attempt.index, launch.allocation.host
            )
            with step("read", path):
                self._streams[0] = cleanup.enter_context(open(path, "rb", buffering=0)).fileno()  # noqa: SIM115
        if b"/" not in self._path:
            found = shutil.which(self._path, path=os.fsdecode(self._environment.get(b"PATH", os.defpath)))
            if found is None:
                name = self._path.decode(errors="backslashreplace")
                raise LaunchFailed(f"cannot run {name}: there is no such command in the job's PATH", host_fault=False)
            self._path = found

    def spawn(self, third_stream: int | None = None) -> int:
        """`third_stream` becomes its descriptor 3."""
        if third_stream is not None:
            self._give(3, third_stream)
        return self._fork() if self._forks else self._run(self._spawn)

    def _run(self, execute: Callable[[bytes, list[bytes]], int]) -> int:
        with step("run", self._path), account.limited_by(self._command.limits):
            try:
                return execute(self._path, self._argv)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                return execute(_SHELL, [_SHELL, self._path, *self._argv[1:]])  # no #! line: as a shell would

    def _redirections(self) -> list[tuple[int, int]]:
        """Pairs of stream and source."""
        return sorted({1: self._opened[self._outputs[0]], 2: self._opened[self._outputs[1]], **self._streams}.items())

    def _spawn(self, path: bytes, argv: list[bytes]) -> int:
        return os.posix_spawn(
            path,
            argv,
            self._environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, source, stream) for stream, source in self._redirections()],
            setsid=True,
            setsigdef=_IGNORED_HERE,
            setsigmask=(),
        )

    def _fork(self) -> int:
        """The child opens the job's paths once it is the owner. Its exec closes the pipe that carries a failure."""
        with step("start", "a process", ours=True):
            reading, writing = os.pipe()
            failures = self._cleanup.enter_context(open(reading, "rb"))  # noqa: SIM115
            try:
                if (pid := os.fork()) == 0:
                    self._become_job(writing)
            finally:
                os.close(writing)
        if problem := failures.read():
            os.waitpid(pid, 0)
            # Whatever the error: the owner's own limits can cause any, and must not close a host.
            raise LaunchFailed(problem.decode(), host_fault=False)
        return pid

    def _become_job(self, failures: int) -> NoReturn:
        try:
            failures = fcntl.fcntl(failures, fcntl.F_DUPFD_CLOEXEC, _ABOVE_STREAMS)
            os.setsid()
            for number in _IGNORED_HERE:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            cgroups.join(self._groups)
            if self._owner is not None:
                with step("become", self._launch.spec.user):
                    account.become(self._owner)
            self._open_its_paths()
            for stream, source in self._redirections():
                os.set_inheritable(os.dup2(source, stream), True)
            if self._on_terminal:
                take_terminal()
            self._run(lambda path, argv: os.execve(path, argv, self._environment))
        except (LaunchFailed, OSError, ValueError) as failure:
            os.write(failures, str(failure).encode())
        finally:
            os._exit(127)


def _transparent_shell() -> list[bytes]:
    """Dash drops exported functions, and other variables with odd names. With -p, bash reads no BASH_ENV."""
    return [b"/bin/bash", b"-p"] if os.access("/bin/bash", os.X_OK) else [_SHELL]


def _come_back(umask: int) -> None:
    os.umask(umask)
    os.chdir("/")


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


def _wanted_files(command: Command) -> list[str]:
    named = "".join(command.execution.variables.values()) if command.execution else ""
    return [name for name in templates.FILES if f"{{{name}}}" in named]


def leaves_files(launch: Launch) -> bool:
    command = unpack_command(launch.command)
    return len(launch.allocation.shares) > 1 or command.script is not None or command.execution is not None


def write_host_files(launch: Launch, command: Command, folder: Folder, owner: Account | None) -> None:
    slots = [(share.host.encode(), share.amounts.get(SLOTS, 1)) for share in launch.allocation.shares]
    lines = (b"%s slots=%d\n" % each for each in slots)
    if len(slots) > 1:
        _write_for(owner, folder.host_file(launch.attempt), lines)
    elif not os.access(path := folder.common_host_file(slots[0][1]), os.F_OK):
        with step("write", path, ours=True):
            write_durably(path, next(lines), 0o444)
    if "scratch_file" in (wanted := _wanted_files(command)):
        _write_for(owner, folder.scratch_file(launch.attempt), ())
    if "slot_file" in wanted:
        _write_for(owner, folder.slot_file(launch.attempt), ((host + b"\n") * count for host, count in slots))


def _write_for(owner: Account | None, path: str, parts: Iterable[bytes], mode: int = 0o600) -> None:
    with (
        step("write", path, ours=True),
        open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        if owner is not None:
            os.fchown(file.fileno(), owner.uid, owner.gid)
        file.writelines(parts)


def _arguments(launch: Launch, command: Command, folder: Folder, owner: Account | None) -> list[bytes]:
    item = launch.item
    argv = list(command.argv) if item is None else [word.replace(b"{}", item) for word in command.argv]
    if command.script is None:
        return argv or [_SHELL, b"-c", item or b""]
    path = folder.script(launch.attempt)
    _write_for(owner, path, [command.script], 0o700)
    # Read here and not by the kernel, so that a spool on a file system mounted noexec works.
    first_line = command.script.partition(b"\n")[0]
    interpreter = first_line[2:].strip().split(None, 1) if first_line.startswith(b"#!") else []
    return [*(interpreter or [_SHELL]), os.fsencode(path), *argv]


def _open_ours(
    launch: Launch, name: bytes, folder: Folder, owner: Account | None, cleanup: ExitStack, append: bool
) -> int:
    """An output or a result, in our private folder."""
    descriptor = _open_output(launch, os.path.join(os.fsencode(folder.output), name), cleanup, append, ours=True)
    if owner is not None:
        os.fchown(descriptor, owner.uid, owner.gid)  # so that the job can open /dev/stdout
    return descriptor


def _is_shared(path: bytes, launch: Launch) -> bool:
    spec, attempt = launch.spec, launch.attempt
    return path in output_paths(spec, attempt.job, attempt.index + 1, launch.allocation.host)


def _open_output(launch: Launch, path: bytes, cleanup: ExitStack, append: bool, *, ours: bool = False) -> int:
    spec, attempt = launch.spec, launch.attempt
    # A rerun appends, and so do elements that share one file.
    keep = append or attempt.number > 1 or (spec.array is not None and _is_shared(path, launch))
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if keep else os.O_TRUNC)
    with step("write", path, ours=ours):
        try:
            descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, flags, 0o666)
    cleanup.callback(os.close, descriptor)
    return descriptor
