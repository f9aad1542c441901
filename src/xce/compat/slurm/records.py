"""What `scontrol show` prints. A record is lines of NAME=VALUE."""

from xce.client.jobs import Row
from xce.compat.reservations import host_patterns
from xce.compat.slurm import hostlists, nodes
from xce.compat.slurm.columns import NULL
from xce.compat.slurm.dialect import CLUSTER, RELEASE
from xce.compat.slurm.features import features_of
from xce.compat.slurm.jobs import MIN_JOB_AGE, Job
from xce.compat.slurm.nodes import Partition, megabytes
from xce.compat.slurm.request import KILL_WAIT
from xce.compat.slurm.times import format_limit, format_moment, format_span
from xce.compat.slurm.values import format_memory
from xce.model import limits

Record = list[dict[str, object]]


def of_job(job: Job) -> Record:
    identity: dict[str, object] = {"JobId": job.number}
    if job.indices:
        identity |= {"ArrayJobId": job["id"], "ArrayTaskId": job.indices}
        identity |= {"ArrayTaskThrottle": job["max_running"]} if job["max_running"] else {}
    batch, (group, gid) = job.label("command") not in ("srun", "salloc"), job.group
    record: Record = [
        identity | {"JobName": job["name"]},
        {"UserId": f"{job['user']}({job['uid']})", "GroupId": f"{group}({gid})"},
        {
            "Priority": job["priority"],
            "Nice": -job["priority"],
            "Account": job["project"] or NULL,
            "QOS": job.label("qos") or "normal",
        },
        {"JobState": job.queue_state, "Reason": job.reason, "Dependency": job.dependency or NULL},
        {"Requeue": int(job["rerun"]), "Restarts": job["restarts"], "BatchFlag": int(batch), "ExitCode": job.exit_code},
        {
            "RunTime": format_span(job["run_seconds"], padded=True),
            "TimeLimit": format_limit(job["time_limit_seconds"], padded=True),
        },
        {"SubmitTime": format_moment(job.moment("submitted_at")), "EligibleTime": format_moment(job.eligible_at)},
        {
            "StartTime": format_moment(job.start),
            "EndTime": format_moment(job.end),
            "Deadline": format_moment(job.moment("deadline"), "N/A"),
        },
        {"Partition": job["queue"], "AllocNode:Sid": f"{job['submit_host']}:0"},
        {
            "ReqNodeList": hostlists.compress(job["on_hosts"]) or NULL,
            "ExcNodeList": hostlists.compress(job["not_on_hosts"]) or NULL,
        },
        {"NodeList": job.nodes},
        {"BatchHost": job["hosts"][0]} if job["hosts"] else {},
        {
            "NumNodes": job["host_count"],
            "NumCPUs": job["total_cpus"],
            "NumTasks": job.tasks,
            "CPUs/Task": job.label("cpus_per_task") or 1,
        },
        {"TRES": job.tres},
        {"MinCPUsNode": job["cpus"], "MinMemoryNode": format_memory(job["memory_bytes"] or 0)},
        {"Features": job.label("features") or NULL},
        {"OverSubscribe": "NO" if job["exclusive"] else "OK", "Licenses": job.licences or NULL},
        {"Command": job.label("script") or NULL},
        {"WorkDir": job["cwd"]},
        {"Comment": job.label("comment")} if job.label("comment") else {},
        {"SystemComment": job.system_comment} if job.system_comment else {},
        {"StdErr": job["error"]} if job["error"] else {},
        {"StdOut": job["output"]} if job["output"] else {},
        {"TresPerNode": job.gres} if job.gres else {},
    ]
    return [line for line in record if line]


def of_node(host: Row, partitions: list[Partition]) -> Record:
    name, state, features = host["name"], nodes.state_of(host), ",".join(features_of(host)) or NULL
    state = {"draining": "mixed+drain", "drained": "idle+drain"}.get(state, state)
    within = [each.name for each in partitions if any(other["name"] == name for other in each.hosts)]
    record: Record = [
        {"NodeName": name, "Arch": host["type"], "CoresPerSocket": 1},
        {"CPUAlloc": host["slots_used"], "CPUEfctv": host["slots"], "CPUTot": host["slots"]},
        {"AvailableFeatures": features},
        {"ActiveFeatures": features},
        {"Gres": nodes.gres_of(host) or NULL},
        {"NodeAddr": name, "NodeHostName": name},
        {
            "RealMemory": megabytes(host["memory_bytes"]),
            "AllocMem": megabytes(host["memory_reserved_bytes"]),
            "Sockets": host["slots"],
        },
        {"State": state.upper() + "+NOT_RESPONDING" * (not nodes.responds(host)), "ThreadsPerCore": 1},
        {"Partitions": ",".join(within)},
        {"CfgTRES": _tres([host])},
        {"AllocTRES": f"cpu={host['slots_used']}" if host["slots_used"] else ""},
    ]
    return [*record, {"Reason": reason}] if (reason := nodes.reason_of(host)) else record


def of_partition(partition: Partition) -> Record:
    hosts = partition.hosts
    return [
        {"PartitionName": partition.name},
        {"Default": "YES" if partition.default else "NO"},
        {"DefaultTime": format_limit(partition.default_time, padded=True, none="NONE")},
        {"MaxNodes": partition.most_nodes or "UNLIMITED", "MaxTime": format_limit(partition.most_time, padded=True)},
        {"Nodes": hostlists.compress(host["name"] for host in hosts) or NULL},
        {"PriorityTier": partition.priority, "OverSubscribe": "NO"},
        {"State": partition.state.upper(), "TotalCPUs": sum(host["slots"] for host in hosts), "TotalNodes": len(hosts)},
        {"TRES": f"{_tres(hosts)},node={len(hosts)}"},
    ]


def _tres(hosts: list[Row]) -> str:
    cpus, memory = (sum(host[name] for host in hosts) for name in ("slots", "memory_bytes"))
    gpus = sum(each["total"] for host in hosts for each in host["resources"] if each["name"] == "gpus")
    return f"cpu={cpus},mem={megabytes(memory)}M" + f",gres/gpu={gpus}" * bool(gpus)


def of_licence(resource: Row) -> Record:
    amounts = {"Total": resource["total"], "Used": resource["used"], "Free": resource["free"]}
    return [{"LicenseName": resource["name"]}, amounts]


def of_reservation(config: Row, name: str) -> Record:
    settings = config["reservations"][name]
    start, end = (settings[which].replace(" ", "T") or "Unknown" for which in ("start", "end"))
    licences = ",".join(f"{resource}:{amount}" for resource, amount in settings["resources"].items())
    return [
        {"ReservationName": name, "StartTime": start, "EndTime": end},
        {"Nodes": ",".join(host_patterns(config, settings)) or NULL},
        {"Users": ",".join(settings["users"]) or NULL, "Groups": ",".join(settings["groups"]) or NULL},
        {"Licenses": licences or NULL},
    ]


CONFIGURATION = {
    "AccountingStorageType": "accounting_storage/slurmdbd",  # so clients know that sacct works
    "ClusterName": CLUSTER,
    "JobRequeue": 1,
    "KillWait": f"{KILL_WAIT} sec",
    "MaxArraySize": limits.ARRAY_ELEMENTS,
    "MinJobAge": f"{MIN_JOB_AGE} sec",
    "MpiDefault": "none",
    "SelectType": "select/cons_tres",
    "SLURM_VERSION": RELEASE,
}
