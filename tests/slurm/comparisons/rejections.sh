for options in '-p nope' --bogus -Z '-t x' -t '--mem 1X' '-n 0' '-n x' '-a 3-1' '-a x' '-d foo' '-C nope' '-w zz' \
    '-x zz' '-L nope' '--signal FOO' '-b x' '--open-mode x' --hold=1 '--reservation x' '--gres gpu:x:y:z' \
    '--ntasks-per-node 1 -n 3 -N2'; do
    try sbatch --wrap true $options
done
try sbatch nope
try sbatch --wrap true argument
try sbatch
try squeue -j 654321
try squeue -j x
try sacct -o nope
try sacct -nu root '|' tail -1
try scancel
try scancel x
try scancel 654321
try scancel -s USR1 654321
try scontrol show job 654321
try scontrol requeue 654321
try scontrol foo
try scontrol show foo
try srun -p nope true
try srun --jobid 654321 true
try salloc -p nope true
