"""The variables that a job is given."""

import os
import sys

from xce.model import limits, templates
from xce.model.attempt import Attempt
from xce.model.resources import GPUS, SLOTS, Allocation
from xce.model.spec import Command, JobSpec
from xce.protocol.daemons import Launch
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.template_values import Setting

_LISTING = templates.LISTING.encode()
# Open MPI runs the first of these that it finds, as it would ssh. It chooses its ranks' folder itself.
_AGENT = b" : ".join(
    b"%s launch --cwd / --shell --host" % xce for xce in (b"xce", os.fsencode(sys.executable) + b" -m xce")
)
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
    for own in templates.inherited_names({templates.LISTING: os.fsdecode(variables.get(_LISTING, b""))}):
        variables.pop(os.fsencode(own), None)
    if b"XCE_HOSTFILE" in variables and variables.get(_MPI_HOST_FILE[0]) == variables[b"XCE_HOSTFILE"]:
        for name in (*_MPI_HOST_FILE, *_MPI):
            variables.pop(name, None)


def attempt_variables(attempt: Attempt, spec: JobSpec, allocation: Allocation, host: str) -> dict[bytes, bytes]:
    """None is a text of the owner's choosing, so a prolog gets them too."""
    gpus = allocation.share_on(host).devices.get(GPUS, ())
    variables = {
        b"XCE_JOB_ID": b"%d" % attempt.job,
        b"XCE_ATTEMPT": b"%d" % attempt.number,
        b"XCE_CPUS": b"%d" % spec.needs.get(SLOTS, 1),
        b"XCE_HOST": host.encode(),
        b"XCE_HOSTS": " ".join(allocation.hosts).encode(),
        b"CUDA_VISIBLE_DEVICES": ",".join(gpus).encode(),
    }
    if spec.array is not None:
        variables[b"XCE_ARRAY_INDEX"] = b"%d" % attempt.index
    return variables


def default_variables(launch: Launch) -> dict[bytes, bytes]:
    """Those that the submitter's own replace."""
    spec = launch.spec
    threads = {b"OMP_NUM_THREADS": b"%d" % spec.needs.get(SLOTS, 1)}
    return threads | _MPI_UNBOUND if len(launch.allocation.shares) > 1 and not spec.exclusive else threads


def imposed_variables(launch: Launch, command: Command, folder: Folder, host: str) -> dict[bytes, bytes]:
    spec, attempt, allocation = launch.spec, launch.attempt, launch.allocation
    variables = attempt_variables(attempt, spec, allocation, host)
    if len(allocation.shares) > 1:
        variables |= dict.fromkeys((b"XCE_HOSTFILE", *_MPI_HOST_FILE), os.fsencode(folder.host_file(attempt))) | _MPI
    else:
        variables[b"XCE_HOSTFILE"] = os.fsencode(folder.common_host_file(allocation.shares[0].amounts.get(SLOTS, 1)))
    if spec.placing and allocation.alternative:
        chosen = spec.placing.alternatives[allocation.alternative - 1]
        variables[b"XCE_ALTERNATIVE"] = ",".join(name for name, _ in chosen.needs + chosen.shared).encode()
    if spec.project:
        variables[b"XCE_PROJECT"] = spec.project.encode()
    if launch.item is not None:
        variables[b"XCE_ITEM"] = launch.item
    if command.execution and command.execution.variables:
        setting = Setting(attempt, spec, allocation, allocation.share_on(host), folder)
        variables = _filled(command.execution.variables, setting) | variables
    return variables


def _filled(wanted: dict[str, str], setting: Setting) -> dict[bytes, bytes]:
    """A list of hosts can be longer than a program can be given. Then it is left out, and the job still runs."""
    variables = {_LISTING: " ".join(wanted).encode()}
    for name, template in wanted.items():
        text = templates.fill(template, setting.value_of)
        if text is not None and len(name) + len(value := text.encode(errors="surrogateescape")) < limits.STRING_BYTES:
            variables[name.encode()] = value
    return variables


def job_environment(
    launch: Launch, command: Command, submitted: dict[bytes, bytes], folder: Folder, host: str
) -> dict[bytes, bytes]:
    environment = default_variables(launch) | submitted
    for name in command.execution.variables if command.execution else ():
        environment.pop(name.encode(), None)  # even if it has no value here
    environment[b"PWD"] = launch.spec.cwd
    environment |= imposed_variables(launch, command, folder, host)
    return environment
