"""One set of settings, and what they make of a workload's hosts and jobs."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from msgspec import structs

from xce.controller import admission
from xce.model.config import Config, Queue
from xce.model.errors import XceError
from xce.model.host import Contact, Host
from xce.model.host_settings import configured_info
from xce.model.resources import SLOTS, Amounts, charge
from xce.model.spec import JobSpec
from xce.sim.whatif.workload import Task, Workload
from xce.state.cluster import State


@dataclass(slots=True)
class Scenario:
    name: str
    config: Config
    hosts: dict[str, Host]

    @property
    def capacity(self) -> Amounts:
        total: Amounts = {}
        for amounts in (*(host.info.capacity for host in self.hosts.values()), self.config.shared_resources):
            charge(total, amounts)
        return total


def scenario(
    workload: Workload,
    name: str,
    config: Config | None = None,
    policy: Literal["easy", "fcfs"] | None = None,
    slots: int | None = None,
) -> Scenario:
    """A queue that only the workload's own settings know keeps those."""
    own = workload.site.config
    config = config or own
    wanted = {task.spec.queue or config.default_queue or "normal" for task in workload.tasks}
    missing = sorted(wanted - config.queues.keys())
    kept = {name: structs.replace(own.queues.get(name, Queue()), default=False) for name in missing}
    queues, groups = config.queues | kept, own.host_groups | config.host_groups
    config = structs.replace(config, queues=queues, host_groups=groups, policy=policy or config.policy)
    hosts = {}
    for host in workload.site.hosts:
        found = host.found or host.info
        if slots is not None:
            found = structs.replace(found, capacity=found.capacity | {SLOTS: slots})
        info = configured_info(config, host.name, found)
        hosts[host.name] = Host(host.name, info, (0, 0), Contact.READY, 0, variables=host.variables)
    return Scenario(name, config, hosts)


class Admission:
    """Does to each job what the controller would at its submission."""

    def __init__(self, workload: Workload, config: Config) -> None:
        self.refused: Counter[str] = Counter()  # by reason
        self._state, self._unix_groups = State(config=config), workload.site.unix_groups
        self._default_queue = config.default_queue or "normal"
        self._judged: dict[tuple[int, str], JobSpec | str] = {}  # the workload keeps each spec, and so its id

    def admit(self, task: Task, spec: JobSpec) -> JobSpec | None:
        queue = task.swf_queue if task.swf_queue in self._state.config.queues else spec.queue or self._default_queue
        key = id(spec), queue
        if (verdict := self._judged.get(key)) is None:
            verdict = self._judged[key] = self._judge(structs.replace(spec, queue=queue))
        if isinstance(verdict, str):
            if not task.carried_over:
                self.refused[verdict] += 1
            return None
        return verdict

    def _judge(self, spec: JobSpec) -> JobSpec | str:
        queue = self._state.config.queues[spec.queue]
        spec = admission.with_defaults(queue, spec)
        try:
            admission.check_access(self._state, spec, self._unix_groups.get(spec.user, ()))
            admission.check_maximums(queue, spec)
        except XceError as error:
            return str(error).partition(". ")[0].removesuffix(".") + "."
        return spec
