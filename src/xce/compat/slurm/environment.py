"""The variables that a job gets."""

import os

from xce.cli.submitter import own_environment
from xce.client.folder import here
from xce.compat.environment import bare_environment
from xce.compat.options import Given
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.reading import value
from xce.compat.slurm.shape import MEMORY_OPTIONS, Shape
from xce.compat.slurm.values import one_of, parse_export, parse_memory
from xce.model import limits
from xce.model.templates import format_counts, literal

# These are for srun. They do not start with SLURM_, because Snakemake removes those.
GPU_LISTS, LEDGER = "XCE_INTERNAL_GPU_LISTS", "XCE_INTERNAL_STEP_LEDGER"

# The job's host fills these in.
_TEMPLATES = {
    "SLURM_JOB_ID": "{element_id}",
    "SLURM_JOBID": "{element_id}",
    "SLURM_JOB_NAME": "{name}",
    "SLURM_JOB_USER": "{user}",
    "SLURM_JOB_PARTITION": "{queue}",
    "SLURM_JOB_ACCOUNT": "{project}",
    "SLURM_JOB_NODELIST": "{host_list}",
    "SLURM_NODELIST": "{host_list}",
    "SLURM_JOB_NUM_NODES": "{host_count}",
    "SLURM_NNODES": "{host_count}",
    "SLURM_JOB_CPUS_PER_NODE": "{slot_counts}",
    "SLURM_GPUS_ON_NODE": "{gpu_count}",
    "SLURM_JOB_GPUS": "{gpu_ids}",
    GPU_LISTS: "{gpu_lists}",
    "SLURM_RESTART_COUNT": "{restarts}",
    "SLURM_ARRAY_JOB_ID": "{array_job}",
    "SLURM_ARRAY_TASK_ID": "{array_index}",
    "SLURM_ARRAY_TASK_MIN": "{array_min}",
    "SLURM_ARRAY_TASK_MAX": "{array_max}",
    "SLURM_ARRAY_TASK_STEP": "{array_step}",
    "SLURM_ARRAY_TASK_COUNT": "{array_count}",
}
OF_A_SCRIPT = {
    "ENVIRONMENT": "BATCH",
    "HOSTNAME": "{host}",
    LEDGER: "{scratch_file}",
    "SLURMD_NODENAME": "{host}",
    "SLURM_CPUS_ON_NODE": "{host_slots}",
    "SLURM_NODEID": "0",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_GTIDS": "0",
}
_AS_GIVEN = {
    "SLURM_CPUS_PER_TASK": "--cpus-per-task",
    "SLURM_CPUS_PER_GPU": "--cpus-per-gpu",
    "SLURM_NTASKS_PER_NODE": "--ntasks-per-node",
    "SLURM_NTASKS_PER_GPU": "--ntasks-per-gpu",
    "SLURM_GPUS": "--gpus",
    "SLURM_GPUS_PER_NODE": "--gpus-per-node",
    "SLURM_GPUS_PER_TASK": "--gpus-per-task",
    "SLURM_JOB_DEPENDENCY": "--dependency",
    "SLURM_JOB_RESERVATION": "--reservation",
    "SLURM_EXPORT_ENV": "--export",
}


def job_variables(given: Given, shape: Shape) -> dict[str, str]:
    """Templates, by name."""
    known = {name: given.text(key) for name, key in _AS_GIVEN.items() if given.text(key)}
    known |= {
        "SLURM_CLUSTER_NAME": CLUSTER,
        "SLURM_JOB_QOS": given.text("--qos", "normal"),
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
        "SLURM_SUBMIT_DIR": os.fsdecode(here()),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }
    if shape.tasks:
        known["SLURM_NTASKS"] = known["SLURM_NPROCS"] = str(shape.tasks)
    if "--overcommit" in given:
        known["SLURM_OVERCOMMIT"] = "1"
    if "--distribution" in given:
        known["SLURM_DISTRIBUTION"] = read_order(given)
    if mode := read_open_mode(given):
        known["SLURM_OPEN_MODE"] = mode[0]
    variables = _TEMPLATES | {name: literal(text) for name, text in known.items()}
    if (use := given.last(*MEMORY_OPTIONS)) and use.key != "--mem":
        variables[f"SLURM_MEM_PER_{use.key[-3:].upper()}"] = str(use.read(parse_memory) // limits.MIB)
    else:
        variables["SLURM_MEM_PER_NODE"] = "{host_memory_mb}"
    if shape.tasks and shape.nodes and shape.tasks % shape.nodes == 0:
        per_node = format_counts([shape.tasks // shape.nodes] * shape.nodes)
    else:
        per_node = f"{{task_counts:{shape.cpus_per_task}:{shape.tasks or 0}}}"
    return variables | {"SLURM_TASKS_PER_NODE": per_node}


def read_order(given: Given) -> str:
    """In which a step's tasks are numbered."""
    order, *within = given.text("--distribution", "block").lower().replace(",", ":").split(":")
    if order not in ("block", "cyclic", "*"):
        raise Rejected("Invalid --distribution specification", f"{order} is not supported: use block or cyclic.", 255)
    if within:
        given.warn(f"--distribution: only {order} counts, because tasks are not bound to sockets or cores.")
    return order


def read_open_mode(given: Given) -> str | None:
    return value(given, "--open-mode", one_of("append", "truncate"))


def exported(given: Given) -> dict[bytes, bytes]:
    """What --export lets through of this command's own environment, and what it adds."""
    everything, named = value(given, "--export", parse_export) or (True, {})
    own = _by_name(variables := own_environment())
    chosen = own if everything else _by_name(bare_environment("slurm", variables, b"SLURM_"))
    for name, text in named.items():
        if (setting := own.get(os.fsencode(name)) if text is None else os.fsencode(text)) is not None:
            chosen[os.fsencode(name)] = setting
    return chosen


def _by_name(variables: list[bytes]) -> dict[bytes, bytes]:
    return dict(variable.partition(b"=")[::2] for variable in variables)
