"""Open MPI over two machines that have no ssh and do not share /var/lib."""

import shutil

import pytest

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


def test_mpirun_needs_no_options(network):
    network.build(["head", "node"])
    head, node = network["head"], network["node"]
    (network.work / "site.yaml").write_text("allow_root_jobs: true\n")
    (network.work / "sum.py").write_text(PROGRAM)
    head.xce("init", "--controllers", "head:7000", "--config", "site.yaml")
    head.start_controller("head:7000")
    head.start("scheduler")
    head.start_worker("a.rack1", slots=2)  # neither is its machine's name
    node.start_worker("b.rack1", "--join", head.invite("b.rack1"), slots=2)

    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    said = head.xce("run", "--hosts", 2, "--cpus", 2, "--", "mpirun", "python", "sum.py", env=as_root)
    assert sorted(said.stdout.splitlines()) == [
        *("0 6 head a.rack1", "1 6 head a.rack1"),
        *("2 6 node b.rack1", "3 6 node b.rack1"),
    ]
    assert not head.charged()
