"""LSF's commands."""

from xce import __version__
from xce.compat.dialect import Dialect
from xce.compat.lsf.errors import failure
from xce.compat.lsf.settings import OWN_FOLDER

_MODULES = {
    "submit": "bsub",
    "listing": "bjobs",
    "control": "bkill bstop bresume brequeue",
    "modify": "bmod bswitch btop bbot",
    "watch": "bpeek bwait",
    "history": "bhist bacct",
    "launch": "blaunch",
    "cluster": "bqueues bhosts lshosts lsload",
    "probes": "lsid lsclusters bparams badmin lsadmin",
}

DIALECT = Dialect(
    name="lsf",
    commands={command: module for module, commands in _MODULES.items() for command in commands.split()},
    version=f"XCE {__version__}",
    help_options=("-h", "-help", "--help"),
    version_options=("-V",),
    warning=lambda command, text: f"{command}: Warning: {text}",
    failure=failure,
    # Without the last, Snakemake divides a job's memory by its threads.
    exports={"LSF_ENVDIR": OWN_FOLDER, "LSF_CONFDIR": OWN_FOLDER, "SNAKEMAKE_LSF_MEMFMT": "perjob"},
)
