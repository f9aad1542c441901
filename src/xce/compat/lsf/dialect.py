"""LSF's commands, and how they word a failure."""

from xce import __version__
from xce.compat.dialect import Dialect

DIALECT = Dialect(
    name="lsf",
    commands={},
    version=f"XCE {__version__}",
    help_options=("-h", "-help", "--help"),
    version_options=("-V",),
    warning=lambda command, text: f"{command}: Warning: {text}",
    failure=lambda command, error: (str(error), 255),
    exports={},
)
