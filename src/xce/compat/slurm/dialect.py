"""Slurm's commands, and how they word a failure."""

from xce import __version__
from xce.compat.dialect import Dialect
from xce.compat.options import BadUsage
from xce.model.errors import BadInput, XceError
from xce.model.text import printable_message

CLUSTER = "xce"
RELEASE = "22.05.8"  # the one whose behaviour these commands were compared with


class Rejected(BadInput):
    """An error in Slurm's own words, which clients look for. XCE's account of the cause goes on the line before.

    Slurm prints a `bare` one without the command's name. `then` is a further line, which holds no text of a user's.
    """

    def __init__(
        self, words: str, because: object = "", status: int = 1, *, bare: bool = False, then: str = ""
    ) -> None:
        super().__init__(words)
        self.because, self.status, self.bare, self.then = str(because), status, bare, then


def _failure(command: str, error: XceError) -> tuple[str, int]:
    text = printable_message(error)
    if isinstance(error, BadUsage):
        status = 255 if command in ("sbatch", "srun", "salloc") else 1
        hint = f'\nTry "{command} --help" for more information' * (command != "sacct")
        return f"{command}: {text}{hint}", status
    prefix = f"{command}: error: "
    if not isinstance(error, Rejected):
        return f"{prefix}{text}", 1
    cause = f"{prefix}{printable_message(error.because)}\n" if error.because else ""
    then = f"\n{error.then}" if error.then else ""
    return f"{cause}{'' if error.bare else prefix}{text}{then}", error.status


DIALECT = Dialect(
    name="slurm",
    commands={
        "sbatch": "submit",
        "srun": "run",
        "salloc": "allocate",
        "squeue": "queue",
        "sacct": "accounting",
        "scancel": "cancel",
        "scontrol": "control",
        "sinfo": "info",
        "sacctmgr": "accounts",
        "sshare": "accounts",
    },
    version=f"slurm {RELEASE} (XCE {__version__})",
    help_options=("--help", "--usage", "-h"),
    version_options=("--version", "-V"),
    warning=lambda command, text: f"{command}: warning: {text}",
    failure=_failure,
    exports={},
)
