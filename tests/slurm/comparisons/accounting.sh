good=$(submit -J good -w n1 -n2 --mem 2G -t 10 --comment words --wrap true)
bad=$(submit -J 'a very long name' -w n1 --mem 100 --wrap 'exit 3')
killed=$(submit -w n2 --mem 100 --wrap 'kill -9 $$')
array=$(submit -a 1-2 -w n2 --mem 100 --wrap true)
cancelled=$(submit -w n2 --mem 100 --wrap 'echo > started; exec sleep 1000')
await '[ -e started ]'
scancel $cancelled
for each in $good $bad $killed ${array}_1 ${array}_2 $cancelled; do recorded $each; done
echo $good $bad $killed $array $cancelled
fields=JobID,JobName,Partition,AllocCPUS,State,ExitCode
try sacct -j $good,$bad,$killed -o $fields
try sacct -X -j $array -o $fields
try sacct -X -j ${array}_2 -p -b
try sacct -X -n -j $bad -o jobid%-6,jobname%4,state%20
try sacct -XP -j $good,$bad -o JobIDRaw,NodeList,Comment,Elapsed,NNodes,NCPUS,ReqMem,Submit,Start,End,Timelimit,TimelimitRaw,User,WorkDir,Cluster
try sacct -X -j $good -o JobIDRaw,NodeList,Reason,Comment,Elapsed,NNodes,NCPUS,ReqMem,Submit,Timelimit,TimelimitRaw,User,UID,QOS
try sacct -nXP --name good --clusters all -S now-1hour -E now -o JobIDRaw,State
try sacct -nP -j $good --units=G --delimiter=, -o JobID,ReqMem
try sacct -j 654321
try sacct -nP -j $cancelled -o JobID,State,ExitCode | tr : /  # or it would be taken for a time
#slurm: J05|CANCELLED by 0|0/0
#xce: J05|CANCELLED|0/0
#manual: never `CANCELLED by 1000`
try squeue -h -t all -S i -j $good,$bad,$killed,$cancelled -o '%i %t %r'
#slurm: J03 F JobLaunchFailure
#xce: J03 F NonZeroExitCode
#manual: also for a signal
steps=$(submit --wrap 'srun true')
recorded $steps
try sacct -nP -j $steps -o JobID,Account
#slurm: J06|root
#slurm: J06.batch|root
#slurm: J06.0|root
#xce: J06|
#xce: J06.batch|
#manual: Steps are not recorded
#manual: There is no default account
launch=$(submit -D /no/such/folder --wrap true)
recorded $launch
try sacct -nXP -j $launch -o State,ExitCode | tr : /
#slurm: FAILED|0/53
#xce: FAILED|1/0
#manual: could not be launched has the exit code `1:0`
