array=$(submit -H -a 1-9:2,20%2 --wrap true)
after=$(submit -d afterok:$array -J 'a long name' --comment 'some words' --wrap true)
later=$(submit -b now+1hour -t 1-2 -N2 -L vcs:2 --mem 2G --wrap true)
running=$(submit -w n1 -c2 -t 90 --wrap 'sleep 1000')
state_is $running RUNNING
await "squeue -h -j $after -o %r | grep -q Dependency"
echo $array $after $later $running
try squeue -S i
try squeue -r -j $array
try squeue -j ${array}_3
try squeue -h -t R -u root -p normal
try squeue -S i -O JobArrayID,StateCompact,Reason
#slurm: J01_[1,3,5,7,9,20%2]PD                  JobHeldUser
#xce: J01_[1,3,5,7,9,20%2 PD                  JobHeldUser
#manual: always ends in a blank
try squeue -S i -O 'JobID:5,name:.8|,state:|,UserName:'
try squeue -S -i -o 'x%i|%A|%F|%K|%t|%T|%r|%R|%l|%M|%V|%C|%c|%m|%Z|%k|%N|%B|%U|%g|%W|%D|%u|%P|%.3j|%6j|'
squeue -l -j $running | tail -n +2
try sinfo
try sinfo -N -p normal  # Slurm lists the partitions of a node in no fixed order
try sinfo -s
try sinfo -R
sinfo -l | tail -n +2
try sinfo -o '%P %G %l %c'
try sinfo -o '%R|%a|%D|%t|%T|%N|%C|%F|%A|%f|%E'
try sinfo -h -p normal -t idle -o %N
try sinfo -O partition,nodelist,cpusstate,statelong
