cat > job.sh <<'END'
#!/bin/bash
#SBATCH --job="two words" -p short   # a comment
#SBATCH -t 5
#SBATCH --comment=script -c2
echo "$SLURM_JOB_NAME $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK $* $(umask) $PWD"
echo error >&2
exit 3
END
umask 027
try sbatch -W job.sh one -p two
cat slurm-*.out
SBATCH_PARTITION=normal SBATCH_JOB_NAME=variable try sbatch --parsable -W -J line -o out -e err job.sh
cat out err
try sbatch -W -Q -o out --open-mode=append --wrap 'echo again; kill -9 $$'
cat out
echo input > in
job -i in 'cat'
printf '#!/bin/sh\nsqueue -h -j $SLURM_JOB_ID -o %%j\n' | try sbatch -W -o out
cat out
try sbatch -H -M xce --wrap true
try sbatch -H -M xce --parsable --wrap true
export A=own B=own
job --export=ALL,A=given,C=new 'echo $A $B $C'
job --export=A,C=new 'echo $A ${B-none} $C'
job --export=NONE 'echo ${A-none} $SLURM_EXPORT_ENV'
