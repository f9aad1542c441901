"""Whether each move of a job is true: why it left its host, how it ended, and whether it may run again."""

from collections import Counter, defaultdict
from copy import deepcopy

from msgspec import structs

from tests.faultsim.wide import WideAttempts
from tests.faultsim.world import TICK, Violation
from xce.model import facts
from xce.model.attempt import Reason, Standing, Status
from xce.model.conditions import COMPARE, After, AllOf, AnyOf, Count, Not, Paired, Singleton
from xce.model.facts import Action
from xce.model.units import seconds
from xce.state import effects

_ENDED = ("done", "failed", "cancelled")
_CANCELS = (Action.CANCEL, Action.FORCE_CANCEL)
_REQUEUES = (Action.REQUEUE, Action.REQUEUE_FAILED)


def _names(fact, actions, job, index):
    return (
        isinstance(fact, facts.Controlled)
        and fact.action in actions
        and any(target.job == job and (target.indices is None or index in target.indices) for target in fact.targets)
    )


class Outcomes:
    """It keeps its own account of what users asked for, and does not trust the state's."""

    def __init__(self, world, hosts, state):
        self.places = {}  # of every element of every job, purged or not
        self.dispatched_to = {}
        self.given_up = set()  # at any time; the forgotten ones too
        self.forgotten = set()  # attempts, each with its host
        self.wide = WideAttempts(world, hosts, state)
        self.never_started = set()
        self.suspended_for_another = set()  # at any time
        self._evicted = set()  # told to make way by running again
        self._world, self._hosts, self._state = world, hosts, state
        self._boots = {}  # the boot for which each attempt was meant
        self._newest = {}
        self._cancelled, self._stopped_in_either_log = set(), set()  # elements
        self._stopping = set()  # attempts
        self._requeued, self._as_done = set(), set()  # some of those
        self._names = {}
        self._retries = Counter()
        self._verdicts = defaultdict(set)
        self._exit_codes, self._post_failed = defaultdict(set), set()
        self._time_limits = {}  # the shortest that each job has had
        self._deadlines = {}  # in true milliseconds, as the primary saw each at the dispatch
        self._elected_at = 0.0
        self._heard = {}
        self._longest_silence = Counter()

    def memo(self):
        """What a restore takes back. What the hosts were told and did stays true."""
        return deepcopy((self.places, self._cancelled, self._names))

    def rewind(self, memo):
        self.places, self._cancelled, self._names = memo
        self._retries.clear()

    def _is_old(self, attempt):
        """It is from before a restore, so the log may have forgotten what was asked of it."""
        return attempt.generation < self._state.generation

    def has_ended(self, job, index):
        return self.places.get(job, {}).get(index) in _ENDED

    def is_undisturbed(self, attempt):
        """It is its element's newest, on one host, and no log has told it to stop or given up on it."""
        troubled = self._stopping, self._evicted, self.given_up, self.wide.hosts_of
        return attempt == self._newest[attempt.job, attempt.index] and not any(attempt in each for each in troubled)

    def heard(self, term, host):
        if term == self._state.term:
            self._longest_silence[host] = self._silence(host)
            self._heard[host] = self._world.now

    def _silence(self, host):
        """The longest since the host's last committed join, in this term."""
        return max(self._longest_silence[host], self._world.now - self._heard.get(host, self._elected_at))

    def before(self, fact, repeated):
        """Returns the attempts that are current."""
        runs = self._state.runs
        current = [run for run in runs.values() if run.standing is Standing.CURRENT]
        if isinstance(fact, facts.Controlled) and not repeated:
            for target in fact.targets:
                for index, place in self.places.get(target.job, {}).items():
                    if place not in _ENDED and _names(fact, _CANCELS, target.job, index):
                        self._cancelled.add((target.job, index))
            for run in current:
                actions = _CANCELS + (Action.REQUEUE,) * run.spec.rerun
                if _names(fact, actions, run.attempt.job, run.attempt.index):
                    self._stopping.add(run.attempt)
                    if fact.action in _CANCELS:
                        self._requeued.discard(run.attempt)
                        self._as_done.update([run.attempt] * fact.as_done)
                    elif (run.attempt.job, run.attempt.index) not in self._cancelled:
                        self._requeued.add(run.attempt)
        elif isinstance(fact, facts.HostControlled) and fact.action == "forget" and not repeated:
            if fact.host in self._state.hosts and not self._state.hosts[fact.host].connected:
                self.forgotten.update((attempt, fact.host) for attempt in self._state.host_runs[fact.host])
                self.given_up.update(self._state.host_runs[fact.host])
        elif isinstance(fact, facts.Preempt):
            (self._evicted if fact.how == "requeue" else self.suspended_for_another).add(fact.attempt)
        elif isinstance(fact, facts.Elected):
            self._elected_at, self._heard, self._longest_silence = self._world.now, {}, Counter()
        elif isinstance(fact, facts.HostJoined):
            self._longest_silence[fact.host] = 0
        self.wide.before(fact)
        for run in (run for run in current if run.attempt in self.wide.hosts_of):
            if hosts := self._hosts_cut_loose(fact, run):
                self.wide.cut_loose(run.attempt, hosts)
                self.given_up.add(run.attempt)
        return current

    def after(self, fact, were_current, happened):
        touched, endings = {}, {}
        for effect in happened:
            match effect:
                case effects.JobEvent(job) if job in self._state.jobs:
                    touched[job] = self._state.jobs[job]
                    if effect.event == "adopted":
                        self._check_adoption(job, effect.index)
                case effects.Dispatched(run):
                    self._check_dispatch(run)
                case effects.AttemptEnded(ending):
                    endings[ending.finding.attempt] = ending.finding
                    self._check_ending(fact, ending.finding)
        for run in (effect.run for effect in happened if isinstance(effect, effects.Dispatched | effects.Steered)):
            if run.spec and run.spec.extras.deadline:  # which cuts its limit
                job, limit = run.attempt.job, run.spec.time_limit
                self._time_limits[job] = min(limit, self._time_limits.get(job, limit))
        for job in touched.values():
            self._check_moves(fact, job)
        for run in were_current:
            if self._state.runs.get(run.attempt) is not run or run.standing is not Standing.CURRENT:
                self._check_departure(fact, run, endings.get(run.attempt))

    def _execution(self, attempt):
        return self._hosts[self.dispatched_to[attempt]].executions.get(attempt)

    def _check_dispatch(self, run):
        attempt, element = run.attempt, (run.attempt.job, run.attempt.index)
        if self.places[attempt.job][attempt.index] != "pending" or attempt in self.dispatched_to:
            raise Violation(f"{attempt} is dispatched twice, or while it is not pending", attempt.job)
        if run.spec.after and not self._has_held(run.spec.after, *element):
            raise Violation(f"{attempt} is dispatched before {run.spec.after}", attempt.job)
        self.dispatched_to[attempt], self._boots[attempt] = run.allocation.host, run.boot_id
        self._newest[element] = attempt
        if (deadline := run.spec.extras.deadline) is not None:
            self._deadlines[attempt] = self._world.now * 1000 + deadline - self._state.now
        self.wide.dispatched(run)

    def _has_held(self, condition, job, index):
        verdicts, made_up = self._verdicts, self._state.skipped_jobs
        match condition:
            case After(parent) | Not(After(parent)) | Paired(parent) | Count(parent) if parent in made_up:
                return True  # a restore knows only those of its elements that some host has told of
            case AllOf(parts) | AnyOf(parts):
                return (all if isinstance(condition, AllOf) else any)(
                    self._has_held(each, job, index) for each in parts
                )
            case Not(After(parent, element, "done")):
                return "exit" in verdicts[parent, element]
            case After(parent, element, "started"):
                elements = self.places[parent] if element is None else [element]
                return all((parent, each) in self._newest or verdicts[parent, each] for each in elements)
            case After(parent, element, want, code, _, post_failed):
                codes = self._exit_codes[parent, element]
                if code and not any(COMPARE[code[0]](each, code[1]) for each in codes):
                    return False
                return want in verdicts[parent, element] and (not post_failed or (parent, element) in self._post_failed)
            case Paired(parent, want, shift):
                return want in verdicts[parent, index + shift if index + shift in self.places[parent] else None]
            case Count(parent, "done", ">=", number):
                return sum("done" in verdicts[parent, each] for each in self.places[parent]) >= number
            case Singleton():
                namesakes = (other for other, name in self._names.items() if other < job and name == self._names[job])
                return all(verdicts[other, None] for other in namesakes if other not in made_up)
        raise AssertionError(condition)

    def _may_rerun(self, attempt):
        spec = self._state.jobs[attempt.job].spec
        return spec.rerun and ((spec.rerun_lost and not spec.attached) or attempt in self._requeued)

    def _check_adoption(self, job, index):
        attempt = self._newest[job, index]
        if self._is_old(attempt) or self._state.jobs[job].last_attempt(index) != attempt:
            self._world.counts["seen: adopted after a restore"] += 1
            if self._state.generation == 1:
                raise Violation(f"an older attempt than {attempt} is adopted", job)
            return
        self._world.counts["report entry: adopted"] += 1
        if attempt in self._stopping or self._is_forgotten(attempt) or (job, index) in self._cancelled:
            raise Violation(f"{attempt} is adopted, though it was told to stop or was forgotten", job)

    def _check_ending(self, fact, finding):
        attempt = finding.attempt
        execution = self._execution(attempt)
        for subject in ((attempt.job, attempt.index), (attempt.job, None)):
            self._post_failed.update([subject] * finding.post_failed)
            if (code := 128 + finding.signal if finding.signal else finding.exit_code) is not None:
                self._exit_codes[subject].add(code)
        if self._is_old(attempt):
            if code is not None and not self._matches(finding, execution):
                raise Violation(f"{attempt} is recorded as {finding}, but the truth is {execution}", attempt.job)
            if attempt in self._stopping and finding.reason is Reason.CANCELLED:
                self._stopped_in_either_log.add((attempt.job, attempt.index))
            return
        if attempt != self._newest[attempt.job, attempt.index]:
            raise Violation(f"the outcome of {attempt} is recorded, though a newer attempt exists", attempt.job)
        if attempt in self._as_done and finding.reason is None and finding.detail:
            finding = structs.replace(finding, reason=Reason.CANCELLED)
        if finding.reason is Reason.LAUNCH:
            true = execution is None or not execution.started
            true = true or (self.wide.explains(finding) and self._matches(finding, execution))
        elif finding.exit_code is not None or finding.signal is not None or finding.reason is None:
            true = self._matches(finding, execution)
            true = true and (self._reason_is_true(finding, execution) or self.wide.explains(finding))
        elif execution is not None and execution.status_lost and not execution.alive:
            true = True
        else:
            stopped = finding.reason is Reason.CANCELLED or self.wide.explains(finding)
            never_ran = stopped and not (execution and execution.started)
            true = never_ran or self._cut_loose(fact, attempt) or self._host_lost(attempt)
        if not true:
            raise Violation(f"{attempt} is recorded as {finding}, but the truth is {execution}", attempt.job)

    def _matches(self, finding, execution):
        skewed = "fault: skewed clock" in self._world.counts  # then only the run time must be the host's
        return (
            execution is not None
            and execution.finished_at is not None
            and (finding.exit_code, finding.signal) == (execution.exit.code, execution.exit.signal)
            and finding.post_failed == execution.post_fails
            and (abs(shift := finding.started_at - execution.started_at) <= 1 or skewed)
            and abs(finding.finished_at - shift - execution.finished_at) <= 1  # rounding
        )

    def _reason_is_true(self, finding, execution):
        return {
            None: finding.exit_code == 0 and finding.status is Status.FINISHED_OK,
            Reason.FAILED: finding.exit_code != 0,
            Reason.CANCELLED: finding.attempt in self._stopping | self._evicted,
            Reason.TIMEOUT: self._over_time(execution, execution.finished_at - execution.started_at),
            Reason.MEMORY: execution.over_memory,
        }.get(finding.reason, False)

    def _over_time(self, execution, ran_ms):
        limit = self._time_limits.get(execution.launch.attempt.job)
        deadline = self._deadlines.get(execution.launch.attempt)
        overdue = deadline is not None and execution.began * 1000 + ran_ms + 2 >= deadline
        overdue |= execution.cpu_limit is not None and ran_ms + 1 >= execution.cpu_limit
        return overdue or (limit is not None and ran_ms + 1 >= limit)

    def may_be_killed(self, execution):
        attempt = execution.launch.attempt
        run = self._state.runs.get(attempt)
        superseded = attempt in self.given_up and (run is None or run.standing is not Standing.CURRENT)
        over_time = self._over_time(execution, (self._world.now - execution.began) * 1000)
        superseded |= attempt in self.wide.hosts_of and attempt in self.wide.broken
        if self._is_old(attempt):
            element = attempt.job, attempt.index
            superseded |= (
                not self.is_undisturbed(attempt) or element in self._cancelled or bool(self._verdicts[element])
            )
        return attempt in self._stopping | self._evicted or superseded or over_time or execution.over_memory

    def _cut_loose(self, fact, attempt):
        """The fact is one of the three that let a job move on without its host's word."""
        if attempt in self.wide.hosts_of:
            return self.wide.was_cut_loose(attempt, self.dispatched_to[attempt])
        if isinstance(fact, facts.HostLost) and self._may_rerun(attempt):
            return self._is_long_silent(fact.host)
        return self._is_forgotten(attempt) or _names(fact, (Action.FORCE_CANCEL,), attempt.job, attempt.index)

    def _hosts_cut_loose(self, fact, run):
        """The same, for an attempt on several hosts. A --no-rerun job waits only while its command may be running."""
        attempt = run.attempt
        if _names(fact, (Action.FORCE_CANCEL,), attempt.job, attempt.index):
            return run.hosts
        if isinstance(fact, facts.HostLost) and fact.host in run.hosts and self._is_long_silent(fact.host):
            return [fact.host] * (self._may_rerun(attempt) or run.allocation.host not in run.hosts)
        return [host for host in run.hosts if (attempt, host) in self.forgotten]

    def _is_long_silent(self, host):
        # A primary counts silence in whole ticks, from the one before it last heard.
        return self._silence(host) + TICK >= seconds(self._state.config.lost_after)

    def _is_forgotten(self, attempt):
        return (attempt, self.dispatched_to[attempt]) in self.forgotten

    def _host_lost(self, attempt):
        execution = self._execution(attempt)
        rebooted = self._hosts[self.dispatched_to[attempt]].boot_id != self._boots[attempt]
        return rebooted and (execution is None or execution.wiped or execution.status_lost)

    def _check_departure(self, fact, run, finding):
        """An attempt has stopped being its element's current one."""
        attempt, element = run.attempt, (run.attempt.job, run.attempt.index)
        if self._is_old(attempt):
            return
        execution = self._execution(attempt)
        if is_wide := attempt in self.wide.hosts_of:
            self.wide.check_departure(attempt)
        spoken = attempt in self.wide.broken if is_wide else isinstance(fact, facts.Reported | facts.Undelivered)
        if self._cut_loose(fact, attempt):
            self.given_up.add(attempt)
        elif not spoken or (execution and execution.alive):
            raise Violation(f"{type(fact).__name__} takes {attempt} from its job for no good reason", attempt.job)
        elif execution is None:
            self.never_started.add(attempt)
        elif finding is None and execution.started and not self._host_lost(attempt):
            raise Violation(f"{attempt} ran, and its outcome is thrown away: {execution}", attempt.job)
        started = execution is not None and execution.started
        if (
            finding is None
            and started
            and self.places[attempt.job][attempt.index] == "pending"
            and not self._may_rerun(attempt)
        ):
            raise Violation(f"{attempt} is lost and is run again, though its job says not to", attempt.job)
        if finding and self.places[attempt.job][attempt.index] not in _ENDED and attempt not in self._stopping:
            evicted = attempt in self._evicted and finding.reason is Reason.CANCELLED
            lost_a_host = finding.reason is Reason.LOST and self.wide.explains(finding)
            if evicted or lost_a_host or (finding.reason is Reason.FAILED and finding.exit_code in run.spec.requeue_on):
                return
            self._retries[element] += 1
            if finding.reason is None or self._retries[element] > run.spec.retries:
                raise Violation(f"{attempt} is run again, though nobody asked", attempt.job)

    def _check_moves(self, fact, job):
        places = dict.fromkeys(job.running, "running")
        for place in ("pending", "held", *_ENDED):
            for index in getattr(job, place):
                if places.setdefault(index, place) != place:
                    raise Violation(f"element {index} is both {places[index]} and {place}", job.id)
        before = self.places.get(job.id, places)
        if job.id in self._state.skipped_jobs:  # each host brings its own elements
            before = places | before
        if places.keys() != before.keys():
            raise Violation(f"the job's elements went from {sorted(before)} to {sorted(places)}", job.id)
        for index, place in places.items():
            element = job.id, index
            if before[index] in _ENDED and place != before[index] and not _names(fact, _REQUEUES, *element):
                raise Violation(f"element {index} had ended as {before[index]}, and is now {place}", job.id)
            if place == "cancelled" and element not in self._cancelled and element not in self._stopped_in_either_log:
                raise Violation(f"element {index} ends as cancelled, though nobody asked", job.id)
            if element in self._cancelled and place in ("pending", "held"):
                raise Violation(f"element {index} was cancelled, and is {place}", job.id)
            if place in _ENDED:
                self._retries.pop(element, None)
                self._verdicts[element] |= {"any", "done" if place == "done" else "exit"}
            if place == "done":
                self._cancelled.discard(element)  # it succeeded before the cancel reached it
        if all(place in _ENDED for place in places.values()):
            self._verdicts[job.id, None] |= {"any", "done" if set(places.values()) == {"done"} else "exit"}
        self.places[job.id], self._names[job.id] = places, job.spec.name
        if limit := job.spec.time_limit:
            self._time_limits[job.id] = min(limit, self._time_limits.get(job.id, limit))

    def unended(self):
        for job, places in self.places.items():
            for index, place in places.items():
                if place not in _ENDED:
                    return Violation(f"element {index} of job {job} is {place} for ever", job)
        return None
