"""The options that sbatch, srun and salloc share."""

from xce.compat.options import ignored, refused, works
from xce.compat.slurm.reading import CLUSTERS, VERBOSE

UNBOUND = "tasks are not bound to cores, sockets or memory"
UNTUNED = "XCE leaves that to the hosts"
UNSHARED = "a CPU is never given to two jobs"
ONE_KIND = "a job has the same shape on all its nodes"
_LAYOUT = "XCE chooses nodes by its own placement policy"
_BUFFERS = "there are no burst buffers"
_AS_SELF = "a job runs as the user who submits it"

# These also shape a step inside a job.
SHAPE = (
    works("-N --nodes", "N[-MOST]", "nodes; of a range it takes the least"),
    works("-n --ntasks", "N", "tasks, which without -N are spread over the nodes that have room"),
    works("-c --cpus-per-task", "N", "CPUs for each task"),
    works("--tasks-per-node --ntasks-per-node", "N", "tasks on each node"),
    works("-O --overcommit", "", "tasks share the CPUs of one task on each node"),
    works("-m --distribution", "block|cyclic", "the order in which srun numbers its tasks"),
    works("-w --nodelist", "HOSTS", "these nodes, and in a new job no others"),
    works("-F --nodefile", "FILE", "as -w, from a file"),
    works("-x --exclude", "HOSTS", "none of these nodes"),
    works("--gres", "NAME[:TYPE][:N]", "GPUs or a host's resource, on each node"),
    works("-G --gpus", "[TYPE:]N", "GPUs in all, which must divide evenly among the nodes"),
    works("--gpus-per-node", "[TYPE:]N", "GPUs on each node"),
    works("--gpus-per-task", "[TYPE:]N", "GPUs for each task"),
    works("-t --time", "TIME", "run limit, to the second: minutes, M:S, H:M:S or D-H[:M[:S]]"),
    works("-D --chdir", "FOLDER", "where it runs"),
    works("-Q --quiet", "", "print only warnings and errors"),
    CLUSTERS,
)

# These describe a job as a whole.
JOB = (
    works("-J --job-name", "NAME", "the job's name"),
    works("-p --partition", "QUEUE[,...]", "of several, the first that takes the job at submission"),
    works("-A --account", "PROJECT", "XCE's project"),
    works("--mem", "SIZE", "memory on each node, and the limit there; 0 takes the nodes whole"),
    works("--mem-per-cpu", "SIZE", "memory for each CPU"),
    works("--mem-per-gpu", "SIZE", "memory for each GPU"),
    works("--mincpus", "N", "at least this many CPUs on each node"),
    works("--cpus-per-gpu", "N", "CPUs for each GPU"),
    works("--ntasks-per-gpu", "N", "tasks for each GPU"),
    works("-L --licenses", "NAME[:N]", "shared resources"),
    works("-C --constraint", "FEATURES", "with & | and parentheses; a feature is a host group or a true host variable"),
    works("--reservation", "NAME", "only on the reservation's hosts"),
    works("-d --dependency", "LIST", "after, afterany, afterok, afternotok, aftercorr and singleton, with , or ?"),
    works("-H --hold", "", "wait for `scontrol release`"),
    works("-b --begin", "TIME", "not before this"),
    works("--deadline", "TIME", "the job ends then, whether it waits or runs"),
    works("--nice", "[N]", "lowers its priority in its queue by N, or by 100"),
    works("--priority", "N", "its priority in its queue"),
    works("--signal", "[B:]SIGNAL[@S]", "S seconds before the limit, to srun's tasks, or with B: to the script"),
    works("--comment", "TEXT", "kept with the job"),
    works("--wckey", "KEY", "kept with the job"),
    works("-q --qos", "NAME", "kept with the job for a submit filter; any but `normal` gets a warning"),
)

OTHERS = (
    ignored("--mail-type", "TYPE", "XCE sends no mail"),
    ignored("--mail-user", "USER", "XCE sends no mail"),
    ignored("--hint", "HINT", UNBOUND),
    ignored("--mem-bind", "TYPE", UNBOUND),
    ignored("--gpu-bind", "TYPE", UNBOUND),
    ignored("--gres-flags", "FLAGS", UNBOUND),
    ignored("--ntasks-per-core", "N", UNBOUND),
    ignored("--ntasks-per-socket", "N", UNBOUND),
    ignored("--threads-per-core", "N", UNBOUND),
    ignored("--cores-per-socket", "N", UNBOUND),
    ignored("--sockets-per-node", "N", UNBOUND),
    ignored("-B --extra-node-info", "S:C:T", UNBOUND),
    ignored("-S --core-spec", "N", UNBOUND),
    ignored("--thread-spec", "N", UNBOUND),
    ignored("--cpu-freq", "HZ", UNTUNED),
    ignored("--gpu-freq", "HZ", UNTUNED),
    ignored("--power", "FLAGS", UNTUNED),
    ignored("--network", "TYPE", UNTUNED),
    ignored("--delay-boot", "MINUTES", UNTUNED),
    ignored("--contiguous", "", _LAYOUT),
    ignored("--switches", "N", _LAYOUT),
    ignored("--spread-job", "", _LAYOUT),
    ignored("--use-min-nodes", "", _LAYOUT),
    ignored("--prefer", "FEATURES", _LAYOUT),
    ignored("--tmp", "SIZE", "XCE does not count temporary disk space"),
    ignored("--time-min", "TIME", "a job always gets its whole time limit"),
    ignored("--acctg-freq", "RATE", "usage is always recorded, at XCE's own rate"),
    ignored("--profile", "TYPE", "usage is always recorded, at XCE's own rate"),
    ignored("--mcs-label", "LABEL", "there are no security categories"),
    ignored("--cluster-constraint", "LIST", "there is one cluster"),
    VERBOSE,
    refused("--gpus-per-socket", "N", "use --gpus-per-node"),
    refused("-k --no-kill", "[off]", "a job that loses a node is stopped"),
    refused("--reboot", "", "XCE does not restart hosts"),
    refused("--container", "PATH", "start the container in the job's command"),
    refused("--bb", "SPEC", _BUFFERS),
    refused("--bbf", "FILE", _BUFFERS),
    refused("--uid", "USER", _AS_SELF),
    refused("--gid", "GROUP", _AS_SELF),
)

# For sbatch and salloc. A step gives these a meaning of its own.
ALLOCATION = (
    works("--exclusive", "[user]", "every CPU of its nodes"),
    ignored("-s --oversubscribe", "", UNSHARED),
    ignored("--wait-all-nodes", "0|1", "a job always starts with all its nodes ready"),
    ignored("--get-user-env", "[MODE]", "no login files are read; start a script with `#!/bin/bash -l` for that"),
)

PROPAGATE = ignored("--propagate", "[LIMITS]", "the limits on core, memlock, nofile and stack are always carried over")
TEST_ONLY = refused("--test-only", "", "submit the job, and ask `xce why`")
EXPORT = works("--export", "ALL|NONE|NAME[=VALUE],...", "which variables it gets")
OPEN_MODE = works("--open-mode", "append|truncate", "how output files are opened; a rerun always appends")
IMMEDIATE = works("-I --immediate", "[SECONDS]", "give up if the job has not started by then, or within 5 s")
X11 = refused("--x11", "[NODES]", "X11 is not forwarded")

_VARIABLES = {
    "ACCOUNT": "--account",
    "CLUSTERS": "--clusters",
    "CONSTRAINT": "--constraint",
    "CONTAINER": "--container",
    "CPUS_PER_GPU": "--cpus-per-gpu",
    "EXCLUSIVE": "--exclusive",
    "GPUS": "--gpus",
    "GPUS_PER_NODE": "--gpus-per-node",
    "GPUS_PER_TASK": "--gpus-per-task",
    "GRES": "--gres",
    "HINT": "--hint",
    "JOB_NAME": "--job-name",
    "MEM_PER_CPU": "--mem-per-cpu",
    "MEM_PER_GPU": "--mem-per-gpu",
    "MEM_PER_NODE": "--mem",
    "NO_KILL": "--no-kill",
    "OVERCOMMIT": "--overcommit",
    "PARTITION": "--partition",
    "QOS": "--qos",
    "RESERVATION": "--reservation",
    "SIGNAL": "--signal",
    "TIMELIMIT": "--time",
    "WCKEY": "--wckey",
}


def variables(prefix: str, **more: str) -> dict[str, str]:
    """The option that each variable stands for."""
    return {f"{prefix}_{name}": key for name, key in (_VARIABLES | more).items()}
