"""Open MPI over two machines that have no ssh and do not share /var/lib."""

import shutil

import pytest

from tests.compat.tools import run, turn_on
from tests.root.network import Network

# Through ctypes, so that it needs no compiler.
PROGRAM = """
import ctypes, os, socket
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
world, integer, add = (
    ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in ("comm_world", "int", "op_sum")
)
rank, total = ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
mpi.MPI_Allreduce(ctypes.byref(rank), ctypes.byref(total), 1, integer, add, world)
os.write(1, f"{rank.value} {total.value} {socket.gethostname()} {os.environ['XCE_HOST']}\\n".encode())
mpi.MPI_Finalize()
"""


@pytest.fixture
def network(tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun; on Debian and Ubuntu: apt install openmpi-bin")
    made = Network(tmp_path)
    yield made
    logs = made.close()
    print(logs[-20_000:])
    assert "Traceback" not in logs


AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
ON_BOTH = ["0 6 head a.rack1", "1 6 head a.rack1", "2 6 node b.rack1", "3 6 node b.rack1"]


@pytest.fixture
def head(network):
    network.build(["head", "node"])
    head, node = network["head"], network["node"]
    (network.work / "site.yaml").write_text("allow_root_jobs: true\n")
    (network.work / "sum.py").write_text(PROGRAM)
    head.xce("init", "--controllers", "head:7000", "--config", "site.yaml")
    head.start_controller("head:7000")
    head.start("scheduler")
    head.start_worker("a.rack1", slots=2)  # neither is its machine's name
    node.start_worker("b.rack1", "--join", head.invite("b.rack1"), slots=2)
    return head


def test_mpirun_needs_no_options(head):
    said = head.xce("run", "--hosts", 2, "--cpus", 2, "--", "mpirun", "python", "sum.py", env=AS_ROOT)
    assert sorted(said.stdout.splitlines()) == ON_BOTH
    assert not head.charged()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-N2", ["0 1 head a.rack1", "1 1 node b.rack1"]),
        ("-N2 --ntasks-per-node=2", ON_BOTH),
        ("-n2 -w b.rack1", ["0 1 node b.rack1", "1 1 node b.rack1"]),
    ],
)
def test_under_sbatch_too(head, options, expected):
    turn_on(head, "slurm")
    said = run(
        head, "sbatch", "-W", "-o", "out", *options.split(), "--wrap=mpirun python sum.py", env=AS_ROOT, status=None
    )
    assert (sorted(head.lines("out")), said.returncode) == (expected, 0)
