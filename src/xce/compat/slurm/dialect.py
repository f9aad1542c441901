"""Slurm's commands, and how they word a failure."""

from xce import __version__
from xce.compat.dialect import Dialect

DIALECT = Dialect(
    name="slurm",
    commands={},
    version=f"XCE {__version__}",
    help_options=("--help", "--usage", "-h"),
    version_options=("--version", "-V"),
    warning=lambda command, text: f"{command}: warning: {text}",
    failure=lambda command, error: (f"{command}: error: {error}", 1),
    exports={},
)
