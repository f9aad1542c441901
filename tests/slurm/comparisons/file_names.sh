ended $(submit --wrap true)
ended $(submit -J name -o '%x.%u.%j.%A.%a.%n.%t.%s.%%.%z' -e '%5j.err' --wrap true)
ended $(submit -a 0,7 --wrap true)
ended $(submit -a 3 -o 'array_%A_%3a' -e 'plain\%j' --wrap true)
job -n2 -N1 'srun -o step_%j_%J_%s_%n_%2t true'
ended $(submit -o none --wrap true)
