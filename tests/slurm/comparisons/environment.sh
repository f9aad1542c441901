job -w n1 "$variables"
job -w n2 -J name -n2 -c2 --mem 1G -t 10 -q normal "$variables"
job -w n1 --ntasks-per-node 2 --mem-per-cpu 10 -a 4 "$variables | grep -v 'JOB_\?ID='"
job -w n1 --mincpus 3 "$variables | grep -E 'TASKS|CPUS'"
job -w n1 -c3 "$variables | grep -E 'TASKS|CPUS'"
job -N2 --exclusive "$variables | grep -E 'TASKS|CPUS|NODES'"
job -N2 --ntasks-per-node 3 "$variables | grep -E 'TASKS|CPUS|NODES'; scontrol show hostnames"
job -a 1-5:2%1 --open-mode append 'env | grep ^SLURM_ARRAY | sort'
job -w n1 -n2 "srun -n1 -c2 sh -c '$variables'"

# All the names.
job -w n1 'srun env | grep -o "^SLURM[A-Z_]*" | sort'
#slurm: SLURM_CONF
#slurm: SLURM_DISTRIBUTION
#slurm: SLURM_JOB_ACCOUNT
#slurm: SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_
#slurm: SLURM_LAUNCH_NODE_IPADDR
#slurm: SLURM_NODE_ALIASES
#slurm: SLURM_PRIO_PROCESS
#slurm: SLURM_SRUN_COMM_HOST
#slurm: SLURM_SRUN_COMM_PORT
#slurm: SLURM_STEP_LAUNCHER_PORT
#slurm: SLURM_TASK_PID
#slurm: SLURM_TOPOLOGY_ADDR
#slurm: SLURM_TOPOLOGY_ADDR_PATTERN
#slurm: SLURM_UMASK
#slurm: SLURM_WORKING_CLUSTER
#manual: These variables are not set
#manual: There is no default account
job -N2 'echo $SLURM_JOB_NODELIST'
#slurm: n[1-2]
#xce: n1,n2
#manual: `SLURM_JOB_NODELIST` is a plain list
