"""One number for a job or an array element, as Slurm's users expect. It is the job's id outside an array."""

_JOB_IDS = 10**12  # more than any cluster hands out, so no element's number is a job's id


def element_id(job: int, index: int | None) -> int:
    return job if index is None else (index + 1) * _JOB_IDS + job


def split_element_id(number: int) -> tuple[int, int | None]:
    above, job = divmod(number, _JOB_IDS)
    return job, above - 1 if above else None
