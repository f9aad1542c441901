show() { scontrol show job $1 | grep -Eo "(^| )($2)=[^ ]*" | xargs; }

held=$(submit -H -a 1-5 -t 10 --wrap true)
running=$(submit -w n1 -o out --open-mode append --wrap 'echo start ${SLURM_RESTART_COUNT-first}; exec sleep 1000')
state_is $running RUNNING
await 'grep -q start out 2> /dev/null'
show $running 'JobId|JobName|UserId|JobState|Reason|Requeue|Restarts|BatchFlag|ExitCode|TimeLimit|Partition|NodeList'
show $running 'BatchHost|NumNodes|NumCPUs|NumTasks|CPUs/Task|Command|WorkDir|StdOut|StdErr|StartTime|EndTime'
try scontrol update job=$held TimeLimit=20 JobName=renamed Partition=short
show $held 'JobId|ArrayJobId|ArrayTaskId|JobName|JobState|Reason|TimeLimit|Partition'
try scancel ${held}_2 "${held}_[4-5]"
try squeue -h -r -S i -j $held -o '%i %T'
try scontrol update job=$running Partition=short
try scontrol update job=$running foo=1
try scontrol resume $running
try scontrol suspend $running
state_is $running SUSPENDED
try scontrol resume $running
try scontrol requeue $running
await "scontrol update job=$running StartTime=now 2> /dev/null; [ \$(grep -c start out) = 2 ]"  # Slurm waits 2 min
grep start out
try scancel --name renamed
try scancel $running
ended $running
show $running 'JobState|Restarts|ExitCode' | tr : /
try scancel $running
try scontrol show hostnames 'a[01-03,7],b[1-2]c[1-2],d'
try scontrol show hostlist a1,a2,a3,b,a5,c01,c02,a1
try scontrol show hostlistsorted a3,a1,a10,a2
scontrol show node n1 | grep -Eo '\b(NodeName|CPUAlloc|CPUTot|State|Partitions|Gres)=[^ ]*' | xargs
scontrol show partition short | grep -Eo '\b(PartitionName|Default|MaxTime|Nodes|State|TotalCPUs|TotalNodes)=[^ ]*' | xargs
scontrol show config | grep -E '^(ClusterName|KillWait|SLURM_VERSION) '
scontrol show licenses | grep -Eo '(LicenseName|Total|Used|Free)=[^ ]*' | xargs
