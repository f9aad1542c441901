where='-l printenv SLURMD_NODENAME | sort'
job -N2 --exclusive "srun $where; srun -n3 $where; srun -n4 -m cyclic $where; srun -N1 -r1 $where
    srun --ntasks-per-node 2 $where; srun -n1 -N1 -w n2 $where; srun -n1 -N1 -x n1 $where"
job -N2 --ntasks-per-node 2 "srun $where; srun -n2 $where; srun -N1 true 2>&1 | tail -n 1; srun -N3 true 2>&1 | tail -n 1"
job -w n1 -n2 -c2 'srun echo x; srun -n4 echo y; srun -c4 true; srun -O -n11 -l echo z | sort | head -n 1'
job -w n1 -n2 'srun sh -c "exit 1"; echo $?; srun -n1 sh -c "exit 7"; echo $?; echo in | srun cat; echo in | srun -i0 cat'
job -N2 -n2 'for i in 1 2; do srun -n1 -N1 --exact sh -c "touch on.\$SLURMD_NODENAME; until [ -e on.n1 -a -e on.n2 ]; do sleep 0.1; done" & done; wait'
try srun -w n1 sh -c 'echo out; exit 3'
try srun -w n2 -n2 -l -o out sh -c 'echo $SLURM_JOB_NAME $SLURM_STEP_ID $SLURM_NTASKS'
sort out
try salloc -w n1 -n2 sh -c "$variables; srun echo task; exit 4"
#xce: SLURM_JOB_GID=0
#xce: SLURM_JOB_UID=0
#xce: SLURM_JOB_USER=root
#manual: `salloc` also sets
