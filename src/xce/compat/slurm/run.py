"""srun."""

import os

from xce.client.launch import Place, find_job
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.slurm import job_options
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.reading import from_variables, names_cluster
from xce.compat.slurm.shape import check_one_memory_option, read_gres
from xce.compat.slurm.step_launch import StepOptions, run_step
from xce.compat.slurm.values import parse_job_id
from xce.model.errors import BadInput, XceError

_WRAP_IT = "put it in the command"
_SHARED_FILES = "each node must have the program"
SRUN = Table(
    "[OPTIONS] COMMAND...",
    "Inside a job, start tasks on its nodes as a step. Outside one, get a job for the step first, and wait for it.",
    *job_options.SHAPE,
    *job_options.JOB,
    works("--jobid", "JOB", "start the step in this job of yours"),
    works("--pty", "", "the first task gets a terminal"),
    works("-o --output", "PATTERN", "a file for the tasks' output"),
    works("-e --error", "PATTERN", "a file for their errors; without it, they go where the output does"),
    works("-i --input", "all|none|TASK|PATTERN", "who reads standard input, or a file for it"),
    works("-l --label", "", "the task's number before each line"),
    works("-u --unbuffered", "", "output is passed on as it comes anyway"),
    job_options.OPEN_MODE,
    job_options.EXPORT,
    works("-K --kill-on-bad-exit", "[0|1]", "kill the other tasks when one fails"),
    works("-r --relative", "N", "leave out the job's first N nodes"),
    works("--exclusive", "[user]", "a new job takes every CPU of its nodes; a step has its own CPUs anyway"),
    works("--exact", "", "a step takes only the CPUs that it asks for anyway"),
    works("-s --oversubscribe --overlap", "", "share CPUs with the job's other steps, and do not wait for them"),
    works("--cpu_bind --cpu-bind", "none|quiet", "tasks are not bound; any other value gets a warning"),
    works("--mpi", "none", "there is no PMI, so any other value is refused; use mpirun"),
    works("-W --wait", "0", "it always waits for every task, so any other value is refused"),
    works("-X --disable-status", "", "Ctrl-C goes to the tasks at once anyway"),
    works("--quit-on-interrupt", "", "Ctrl-C goes to the tasks at once anyway"),
    job_options.IMMEDIATE,
    job_options.PROPAGATE,
    ignored("--accel-bind", "TYPE", job_options.UNBOUND),
    ignored("-T --threads", "N", "it tunes Slurm's own daemons"),
    ignored("--msg-timeout", "SECONDS", "it tunes Slurm's own daemons"),
    ignored("--slurmd-debug", "LEVEL", "it tunes Slurm's own daemons"),
    *job_options.OTHERS,
    job_options.TEST_ONLY,
    job_options.X11,
    refused("--multi-prog", "", "run a script that looks at SLURM_PROCID"),
    refused("--het-group", "GROUPS", job_options.ONE_KIND),
    refused("--prolog", "PROGRAM", _WRAP_IT),
    refused("--epilog", "PROGRAM", _WRAP_IT),
    refused("--task-prolog", "PROGRAM", _WRAP_IT),
    refused("--task-epilog", "PROGRAM", _WRAP_IT),
    refused("--bcast", "[PATH]", _SHARED_FILES),
    refused("--send-libs", "[yes|no]", _SHARED_FILES),
    refused("--resv-ports", "[N]", "XCE does not hand out ports"),
    refused("-E --preserve-env", "", "a task always gets its step's counts"),
    refused("-Z --no-allocate", "", "tasks run only in jobs"),
    leading=True,
)
_OF_ANY_STEP = {
    "SRUN_CPUS_PER_TASK": "--cpus-per-task",
    "SRUN_EXPORT_ENV": "--export",
    "SLURM_GPUS_PER_TASK": "--gpus-per-task",
    "SLURM_OVERCOMMIT": "--overcommit",
    "SLURM_OVERLAP": "--overlap",
    "SLURM_LABELIO": "--label",
    "SLURM_KILL_BAD_EXIT": "--kill-on-bad-exit",
    "SLURM_OPEN_MODE": "--open-mode",
    "SLURM_DISTRIBUTION": "--distribution",
    "SLURM_MPI_TYPE": "--mpi",
}
_OF_A_NEW_JOB = job_options.variables("SLURM", NTASKS="--ntasks", NNODES="--nodes")
_OF_A_JOB_ALONE = {option.names[-1] for option in job_options.JOB}
# What a new job was asked for is in its shape and its variables, which the step then follows.
_SPENT_ON_THE_JOB = {option.names[-1] for option in job_options.SHAPE} - {
    *("--cpus-per-task", "--gpus-per-task", "--overcommit", "--quiet")
}


def srun(given: Given) -> int:
    if not given.operands:
        raise Rejected("No command given to execute.")
    given = given.over(from_variables(SRUN, given, _OF_ANY_STEP))
    names_cluster(given)
    options = StepOptions.read(given)
    job = given.text("--jobid") or os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
    if not job:
        return _in_a_new_job(given, options)
    for key in dict.fromkeys(use.key for use in given.uses if use.key in _OF_A_JOB_ALONE):
        given.warn(f"{key} is ignored: it applies to a whole job, and this is a step of job {job}.")
    if any(name.partition(":")[0] != "gpus" for name in read_gres(given)):
        given.warn(f"--gres is ignored, other than GPUs: the steps of job {job} share its resources.")
    inside = job == (os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID"))
    return run_step(given, options, _find(job), os.environ if inside else {})


def _find(text: str) -> Place:
    try:
        (job, spans), _ = parse_job_id(text)
        return find_job(job, spans[0][0] if spans else None)
    except XceError as error:
        if isinstance(error, BadInput) and error.cause is None:
            raise
        words = f"srun: Check SLURM_JOB_ID environment variable. Expired or invalid job {text}"
        raise Rejected(words, error, bare=True) from None


def _in_a_new_job(given: Given, options: StepOptions) -> int:
    from xce.compat.slurm.allocate import allocation  # a step inside a job does not pay for the import

    check_one_memory_option(given)
    given = given.over(from_variables(SRUN, given, _OF_A_NEW_JOB))
    with allocation(given, "srun", given.operands[0], "Unable to allocate resources") as held:
        rest = Given([use for use in given.uses if use.key not in _SPENT_ON_THE_JOB], given.operands, given.warn)
        held.status = run_step(rest, options, held.place, held.variables)
    return held.status
