"""The variables that a job is given."""

import os
import sys

from xce.model.attempt import Attempt
from xce.model.resources import GPUS, SLOTS, Allocation
from xce.model.spec import JobSpec
from xce.protocol.daemons import Launch
from xce.worker.keeper.folder import Folder

# Open MPI runs the first of these that it finds, as it would ssh.
_AGENT = b" : ".join(b"%s launch --shell --host" % xce for xce in (b"xce", os.fsencode(sys.executable) + b" -m xce"))
_MPI_HOST_FILE = (b"OMPI_MCA_orte_default_hostfile", b"PRTE_MCA_prte_default_hostfile")  # versions 4 and 5
_MPI = {
    b"OMPI_MCA_plm_rsh_agent": _AGENT,
    b"PRTE_MCA_plm_ssh_agent": _AGENT,
    b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
    b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1",
    # A worker's name is passed on as it stands, and need not be in the DNS.
    b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
    b"PRTE_MCA_prte_keep_fqdn_hostnames": b"1",
    b"OMPI_MCA_if_base_do_not_resolve": b"1",
}
# Or the jobs that share a host would all be bound to its first cores.
_MPI_UNBOUND = {b"OMPI_MCA_hwloc_base_binding_policy": b"none", b"PRTE_MCA_hwloc_default_binding_policy": b"none"}


def drop_inherited(variables: dict[bytes, bytes]) -> None:
    """Those of a job that has submitted this one."""
    for name in (b"XCE_ARRAY_INDEX", b"XCE_ITEM", b"XCE_PROJECT", b"XCE_RANK", b"XCE_TASKS"):
        variables.pop(name, None)
    if b"XCE_HOSTFILE" in variables and variables.get(_MPI_HOST_FILE[0]) == variables[b"XCE_HOSTFILE"]:
        for name in (*_MPI_HOST_FILE, *_MPI):
            variables.pop(name, None)


def attempt_variables(attempt: Attempt, spec: JobSpec, allocation: Allocation, host: str) -> dict[bytes, bytes]:
    """None is a text of the owner's choosing, so a prolog gets them too."""
    variables = {
        b"XCE_JOB_ID": b"%d" % attempt.job,
        b"XCE_ATTEMPT": b"%d" % attempt.number,
        b"XCE_CPUS": b"%d" % spec.needs.get(SLOTS, 1),
        b"XCE_HOST": host.encode(),
        b"XCE_HOSTS": " ".join(allocation.hosts).encode(),
        b"CUDA_VISIBLE_DEVICES": ",".join(allocation.share_on(host).devices.get(GPUS, ())).encode(),
    }
    if spec.array is not None:
        variables[b"XCE_ARRAY_INDEX"] = b"%d" % attempt.index
    return variables


def host_variables(launch: Launch, folder: Folder, host: str) -> dict[bytes, bytes]:
    names = (b"XCE_HOSTFILE", *_MPI_HOST_FILE) if len(launch.allocation.shares) > 1 else (b"XCE_HOSTFILE",)
    host_file = dict.fromkeys(names, os.fsencode(folder.host_file(launch.attempt)))
    return attempt_variables(launch.attempt, launch.spec, launch.allocation, host) | host_file


def job_environment(launch: Launch, submitted: dict[bytes, bytes], folder: Folder, host: str) -> dict[bytes, bytes]:
    spec, ours = launch.spec, host_variables(launch, folder, host)
    environment = {b"OMP_NUM_THREADS": ours[b"XCE_CPUS"], **submitted, b"PWD": spec.cwd, **ours}
    if len(launch.allocation.shares) > 1:
        environment = ({} if spec.exclusive else _MPI_UNBOUND) | environment | _MPI
    if spec.project:
        environment[b"XCE_PROJECT"] = spec.project.encode()
    if launch.item is not None:
        environment[b"XCE_ITEM"] = launch.item
    return environment
