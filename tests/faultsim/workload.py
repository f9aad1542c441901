"""Users and an operator. Each request is retried with the same key until it is answered."""

import itertools
import signal

from msgspec import msgpack, structs

from tests.faultsim import administration, policies
from tests.faultsim.policies import LICENCE
from tests.faultsim.world import EPOCH_MS, Process
from xce.model.conditions import Known
from xce.model.execution import Execution, Handling
from xce.model.facts import Action, Answer
from xce.model.job import JobState
from xce.model.resources import MEMORY, SLOTS
from xce.protocol import requests
from xce.protocol.requests import Dependency, IsAny, IsCount, IsJob, IsNot, IsSingleton, JobRef, Options

PATIENCE = 1.5
_CONTROLS = (
    *[Action.CANCEL, Action.REQUEUE, Action.SUSPEND] * 3,
    *[Action.FORCE_CANCEL, Action.HOLD, Action.RESUME] * 2,
    Action.RELEASE,
    Action.REQUEUE_FAILED,
    Action.SIGNAL,
)
_SELECTIVE = (Action.HOLD, Action.SUSPEND, Action.SIGNAL)


class Users(Process):
    def __init__(self, cluster, service):
        super().__init__(service)
        self.unanswered = 0
        self._cluster, self._rng = cluster, self.world.rng
        self._keys = (f"key-{number}" for number in itertools.count(1))
        self._calls = {}
        self._jobs = {}  # the array size of each job whose submission was answered; 0 if it is plain
        self._favourite = None

    def begin(self):
        rng, duration = self._rng, self._cluster.stormy_for
        for count, act in ((rng.randint(8, 25), self._submit), (rng.randint(4, 35), self._control)):
            for _ in range(count):
                self.after(rng.uniform(0, duration), act)
        for act in (*[self._modify] * 4, self._operate, self._forget, self._forget):
            self.after(rng.uniform(0, duration), act)
        for act in (self._operate_queue, self._reconfigure, self._release_restore, *[self._manage_access] * 2):
            if self.world.chance(0.4):
                self.after(rng.uniform(0, duration), act)

    def _soon(self, longest):
        return EPOCH_MS + round(self.world.now * 1000) + self._rng.randint(200, longest)

    def _submit(self):
        rng, chance = self._rng, self.world.chance
        options = {"resources": {SLOTS: rng.choice((1, 1, 1, 2))}, "hold": chance(0.05)}
        if chance(0.3):
            options["resources"][LICENCE] = 1
        if chance(0.15):
            options["resources"][MEMORY] = 100 << 20
        if chance(0.4):
            options["array"] = ((1, size := rng.randint(2, 7), 1),)
            if chance(0.25):
                options["items"] = b"\0".join(b"item %d" % index for index in range(1, size + 1))
            if chance(0.3):
                options["max_running"] = rng.randint(1, 3)
            if chance(0.2):
                options["max_failures"] = rng.randint(1, 2)
        if chance(0.3):
            options["rerun"] = False
        elif chance(0.4):
            options["retries"] = rng.randint(1, 2)
        if chance(0.3):
            options["time_limit"] = rng.randint(200, 3000)
        if chance(0.25):
            options["handling"] = Handling(
                on_cancel=rng.choice(((), ((signal.SIGINT.value, 300), (signal.SIGTERM.value, 300)))),
                on_limit=rng.choice(((), ((signal.SIGUSR2.value, 200),))),
                warning=rng.choice((None, (signal.SIGUSR1.value, 300, "all"))),
                report=rng.choice((None, "login")),
                cpu_limit=rng.choice((None, None, None, 400)),
            )
        self._add_dependency(options)
        if chance(0.1):
            options["rerun_lost"] = "no"
        if chance(0.05):
            options["deadline"] = self._soon(4000)
        elif chance(0.08):
            options["begin"] = self._soon(4000)
        policies.add_options(self.world, options, self._cluster.auditor.state.hosts)
        self._ask(
            requests.Submit,
            Options(**options),
            argv=(b"work", b"%d" % rng.randint(1, 3)),
            attached="array" not in options and chance(0.08),
            execution=Execution(pre=b"prepare", post=b"tidy") if chance(0.2) else None,
        )

    def _add_dependency(self, options):
        rng, chance = self._rng, self.world.chance
        if self._jobs and chance(0.25):
            wants = rng.choices(("done", "exit", "any", "any"), k=rng.randint(1, 2))
            options["after"] = tuple(Dependency(want, self._some_job()) for want in wants)
            options["stays_pending"] = chance(0.1)
        elif "array" in options and any(self._jobs.values()) and chance(0.3):
            arrays = [job for job, size in self._jobs.items() if size]
            options["depends"] = IsJob(rng.choice(("done", "done", "exit")), id=arrays[-1], each="index")
            if chance(0.3) and "items" not in options:
                options["array"] = ((2, self._jobs[arrays[-1]] + 1, 1),)
                options["depends"] = structs.replace(options["depends"], each="position")
        elif self._jobs and chance(0.22):
            options |= {"name": "alike", "depends": self._expression()}

    def _expression(self):
        one, other = self._some_job(), self._some_job()
        return self._rng.choice(
            (
                IsJob("started", one.spans, id=one.job, delay=self._rng.choice((0, 500))),
                IsCount("done", ">=", 2, id=one.job),
                IsAny((IsJob("done", id=one.job), IsNot(IsJob("done", other.spans, id=other.job)))),
                IsSingleton(),
                IsJob("any", name="ali", prefix=True, last=self.world.chance(0.5)),
                IsJob("exit", one.spans, id=one.job, code=(">", 60)),
                IsJob("any", one.spans, id=one.job, post_failed=self.world.chance(0.5)),
            )
        )

    def _some_job(self):
        """Mostly one that is running, since that is where the races are."""
        running = [attempt.job for attempt in self._cluster.auditor.state.runs if attempt.job in self._jobs]
        job = self._rng.choice(running if running and self.world.chance(0.6) else list(self._jobs))
        if self._jobs[job] and self.world.chance(0.5):
            index = self._rng.randint(1, self._jobs[job])
            return JobRef(job, ((index, index, 1),))
        return JobRef(job)

    def _control(self):
        if self._jobs:
            action = self._rng.choice(_CONTROLS)
            self._ask(
                requests.Control,
                action,
                (self._some_job(),),
                signal=signal.SIGUSR1 * (action is Action.SIGNAL),
                scope=self._rng.choice(("all", "all", "command", "tasks")),
                states=(JobState.RUN, JobState.PEND) * (action in _SELECTIVE and self.world.chance(0.2)),
                as_done=self.world.chance(0.15),
            )

    def _modify(self):
        if self._jobs:
            rng = self._rng
            job = self._some_job().job
            earlier = min(job, self._some_job().job)  # so that no two jobs wait for each other
            options = rng.choice(
                (
                    Options(time_limit=rng.randint(200, 3000)),
                    Options(priority=rng.randint(1, 9)),
                    Options(resources={SLOTS: 2, LICENCE: 1}),
                    Options(move=rng.choice(("top", "bottom"))),
                    Options(environment=(b"MODE=fast",)),
                    Options(queue=rng.choice(("normal", "urgent"))),
                    Options(hold=True),
                    Options(begin=self._soon(3000)),
                    Options(deadline=self._soon(6000), labels={"night": "yes"}),
                    Options(after=(Dependency("any", JobRef(earlier)),)),
                )
            )
            self._ask(requests.Modify, (JobRef(job),), options)

    def _operate(self):
        host = self._rng.choice(list(self._cluster.hosts))
        action, undo = self._rng.choice((("close", "open"), ("lock", "unlock")))
        self._ask(requests.ControlHost, action, host)
        self.after(self._rng.uniform(0, 3), self._ask, requests.ControlHost, undo, host)

    def _operate_queue(self):
        queue = self._rng.choice(("normal", "urgent"))
        action, undo, longest = self._rng.choice((("close", "open", 1), ("pause", "resume", 3)))
        self._ask(requests.ControlQueue, action, queue)
        self.after(self._rng.uniform(0, longest), self._ask, requests.ControlQueue, undo, queue)

    def _reconfigure(self):
        self._ask(requests.ApplyConfig, administration.reconfigured(self._rng, self._cluster.auditor.state.config))

    def _manage_access(self):
        self._ask(*administration.about_access(self._rng, self._cluster.auditor.state))

    def _release_restore(self):
        state = self._cluster.auditor.state
        if state.awaited_hosts:
            self._ask(requests.ReleaseRestore)
        elif state.generation == 1 and not self.world.calm:
            self.after(0.5, self._release_restore)

    def _forget(self):
        away = [name for name, host in self._cluster.auditor.state.hosts.items() if not host.connected]
        if away and self.world.chance(0.6):
            self._ask(requests.ControlHost, "forget", self._rng.choice(away))

    def tidy_up(self):
        """Undoes whatever would keep a job from ending."""
        state = self._cluster.auditor.state
        for name, host in state.hosts.items():
            if host.closed is not None:
                self._ask(requests.ControlHost, "open", name)
            if host.locked is not None:
                self._ask(requests.ControlHost, "unlock", name)
        for queue in sorted(state.paused_queues):
            self._ask(requests.ControlQueue, "resume", queue)
        if state.config.reservations:  # by the scheduler's clock, its end may be hours away
            self._ask(requests.ApplyConfig, structs.replace(state.config, reservations={}))
        waiting = [job for job in state.jobs.values() if job.held or job.pending]
        held = [job.id for job in waiting if job.held]
        stuck = [job.id for job in waiting if job.spec.stays_pending and isinstance(job.waiting_on, Known)]
        suspended = sorted({attempt.job for attempt, run in state.runs.items() if run.suspended and not run.stop})
        for action, jobs in ((Action.RELEASE, held), (Action.RESUME, suspended), (Action.CANCEL, stuck)):
            if jobs:
                self._ask(requests.Control, action, tuple(map(JobRef, jobs)))

    def _ask(self, kind, *args, **fields):
        self.unanswered += 1
        self._try(kind(next(self._keys), *args, **fields))

    def _try(self, request):
        controllers = self._cluster.controllers
        target = controllers.get(self._favourite) or self._rng.choice(list(controllers.values()))
        end = self._cluster.network.dial(self, target)
        if end is None:
            self._retry(request)
            return
        self._calls[end] = request
        end.send(request)
        self.after(PATIENCE, self.closed, end)

    def _retry(self, request):
        self._favourite = None
        if request.key in self._cluster.auditor.state.answers:
            self.world.counts["seen: retry of a committed request"] += 1
        self.after(self._rng.uniform(0.05, 0.5), self._try, request)

    def closed(self, end):
        end.close()
        if request := self._calls.pop(end, None):
            self._retry(request)

    def received(self, end, data):
        request, answer = self._calls.pop(end), msgpack.decode(data, type=Answer)
        end.close()
        self.unanswered -= 1
        self._favourite = end.peer.owner.machine.name
        if answer.refusal is None:
            self._cluster.auditor.answered(request, answer)
            if isinstance(request, requests.Submit):
                self._jobs[answer.results[0].job] = request.options.array[0][1] if request.options.array else 0
