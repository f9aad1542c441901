# For the scripts here, which run in an empty folder on a cluster of n1 and n2, with four CPUs each.

# Prints a command, its output, the last line of its errors and its status. XCE gives a cause on the line before.
try() {
    local errors status
    echo "\$ $*"
    { errors=$("$@" 2>&1 >&3); status=$?; } 3>&1
    grep -Ev 'queued and waiting|has been allocated|Pending job allocation|^$' <<< "$errors" | tail -n 1
    echo "status $status"
}

await() {
    local deadline=$((SECONDS + 60))
    until eval "$1"; do
        ((SECONDS < deadline)) || { echo "gave up waiting for $1 on $(sinfo -V)"; return; }
        sleep 0.2
    done
}

submit() { sbatch --parsable "$@"; }
state_is() { await "[ \"\$(squeue -h -t all -j $1 -o %T | sort -u)\" = $2 ]"; }
ended() { await "[ -z \"\$(squeue -h -j $1)\" ]"; }

# Slurm's accounting lags behind its controller.
recorded() { ended "$1"; await "sacct -nP -j $1 -o State | grep . | { ! grep -Eq 'PENDING|RUNNING'; } && sacct -nX -j $1 | grep -q ."; }

# Runs a job to its end, and prints its output.
job() { echo "\$ sbatch ${*:1:$#-1}"; ended "$(submit -o out "${@:1:$#-1}" --wrap "${@: -1}")"; cat out; rm out; }

# The job's variables. environment.sh has those that are left out here.
variables='env | grep -E "^(SLURM|ENVIRONMENT)" | sort | grep -Ev "^SLURM_(CONF|JOB_ACCOUNT|NODE_ALIASES|PRIO_PROCESS|SUBMIT_HOST|TASK_PID|TOPOLOGY_ADDR.*|WORKING_CLUSTER|DISTRIBUTION|JOB_CPUS_PER_NODE_PACK_GROUP_0|LAUNCH_NODE_IPADDR|SRUN_COMM_.*|STEP_LAUNCHER_PORT|UMASK)="'

trap 'scancel -u root; await "[ -z \"\$(squeue -h)\" ]"' EXIT
