# What one side takes and the other refuses.
status() { "$@" > /dev/null 2>&1; echo "$* gives $?"; }

echo true > bare.sh
status sbatch -H bare.sh
#slurm: sbatch -H bare.sh gives 1
#xce: sbatch -H bare.sh gives 0
#manual: without `#!` runs under `/bin/sh`
printf '#!/bin/sh\r\ntrue\r\n' > windows.sh
status sbatch -H windows.sh
#slurm: sbatch -H windows.sh gives 1
#xce: sbatch -H windows.sh gives 0
#manual: Windows line ends
status sbatch -H --mem=1.5G --wrap true
#slurm: sbatch -H --mem=1.5G --wrap true gives 255
#xce: sbatch -H --mem=1.5G --wrap true gives 0
#manual: `--mem=1.5G`
status sbatch --mem=99T --wrap true
#slurm: sbatch --mem=99T --wrap true gives 1
#xce: sbatch --mem=99T --wrap true gives 0
#manual: A job that no host could fit is queued with a warning
status sbatch -H -d afterok:654321 --wrap true
#slurm: sbatch -H -d afterok:654321 --wrap true gives 0
#xce: sbatch -H -d afterok:654321 --wrap true gives 1
#manual: A dependency on an unknown job is refused
status sbatch -H -p short -t 2:00:00 --wrap true
#slurm: sbatch -H -p short -t 2:00:00 --wrap true gives 0
#xce: sbatch -H -p short -t 2:00:00 --wrap true gives 1
#manual: over its partition's limit is refused
status sbatch -W -o new/out --wrap true
#slurm: sbatch -W -o new/out --wrap true gives 1
#xce: sbatch -W -o new/out --wrap true gives 0
#xce: file new
#manual: A missing output folder is made
status srun no-such-program
#slurm: srun no-such-program gives 2
#xce: srun no-such-program gives 127
#manual: A program that is not found gives 127
status squeue -O nope
#slurm: squeue -O nope gives 0
#xce: squeue -O nope gives 1
#manual: An unknown field is an error
squeue -h -o %l -j $(submit -H -t 11:30 --wrap true)
#slurm: 12:00
#xce: 11:30
#manual: Time limits are kept to the second
