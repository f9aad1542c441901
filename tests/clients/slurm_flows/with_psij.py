import json
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(
    work_directory=Path("psij").resolve(), queue_polling_interval=1, initial_queue_polling_delay=0
)
executor = JobExecutor.get_instance("slurm", config=config)


def submit(command, **more):
    job = Job(JobSpec(executable="/bin/sh", arguments=["-c", command], directory=Path.cwd(), **more))
    executor.submit(job)
    return job


tasks = ResourceSpecV1(process_count=2, cpu_cores_per_process=1, memory=200 << 20)
good = submit("echo $SLURM_PROCID", launcher="srun", resources=tasks, stdout_path=Path("ranks").resolve())
bad, long = submit("exit 3", inherit_environment=False), submit("sleep 1000")
long.wait(target_states=[JobState.ACTIVE])
long.cancel()
print(json.dumps([[str(status.state), status.exit_code] for status in (job.wait() for job in (good, bad, long))]))
