"""Answering the requests of commands."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import UNSET, structs

from xce.controller import access, archivist, batches, checks, dependencies, events, launch, listing
from xce.controller.backup import send_backup
from xce.controller.callbacks import Callbacks
from xce.controller.caller import Caller
from xce.controller.examiner import Examiner
from xce.controller.inquiries import Inquiries
from xce.controller.membership import Membership
from xce.controller.output import OutputRelay
from xce.controller.primary import Primary
from xce.controller.records import Records
from xce.controller.submit_filter import SubmitFilter
from xce.controller.turns import Turns
from xce.controller.unix_groups import UnixGroups
from xce.home import Home
from xce.model.conditions import Known, describe, leaves
from xce.model.errors import BadInput, XceError
from xce.model.facts import Modified, Result, Submitted
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.spec import Blobs
from xce.model.units import format_time, now_ms, parse_duration
from xce.net.link import Link
from xce.protocol import requests
from xce.state import licences, restoration, tokens, verdicts, views
from xce.state.hosts import disk_faults
from xce.state.jobs import Order, by_name, by_turn
from xce.store.history import STORY_PAGE


class Service:
    def __init__(self, home: Home, primary: Primary, address: str, membership: Membership, examiner: Examiner) -> None:
        self.callbacks = Callbacks(primary)
        self.output, self.examiner, self.doubt = OutputRelay(primary, self.callbacks), examiner, primary.doubt
        self._primary, self._state, self._history = primary, primary.state, primary.history
        self._home, self.address, self._membership = home, address, membership
        self._filter, self.inquiries = SubmitFilter(), Inquiries(primary)
        self._unix_groups, self.turns = UnixGroups(), Turns()

    async def answer(self, request: requests.Request, caller: Caller, client: Link[Any]) -> object:
        if isinstance(request, requests.SubmitMany):
            return await batches.submit_all(request, lambda each: self._write(each, caller, client))
        if isinstance(request, requests.Write):
            return await self._write(request, caller, client)
        records = await self._recall(request, caller)
        access.authorise(records, caller, request)
        if isinstance(request, requests.PastRequest):
            return await archivist.answer(self._primary, request)
        match request:
            case requests.Select():
                if request.controllable and request.user is None and not caller.operator:
                    request = structs.replace(request, user=caller.user)
                return await listing.select(self._primary, request)
            case requests.ListJobs():
                return await listing.page(self._primary, records, caller, request)
            case requests.Wait():
                return await self._wait(records, request)
            case requests.Await():
                return await self._await(records, caller, request)
            case requests.Story():
                return await self._story(records, request)
            case requests.Events():
                return await events.page(self._primary, records, request)
            case requests.Why():
                job, chosen = records.find(request.job)
                asked = await self.inquiries.ask(job.id) if "PEND" in views.counts(self._state, job, chosen) else {}
                return {"explanation": None, "problem": None, "counts": views.counts(self._state, job, chosen)} | asked
            case requests.Output():
                return await self.output.relay(*_one_element(records, request.job), request, client)
            case requests.Locate():
                return await launch.locate(self._primary, *_one_element(records, request.job), request)
            case requests.Enter():
                return launch.admit(self._state, *_one_element(records, request.job), request, caller)
            case requests.Status():
                return self._status()
            case requests.Hosts():
                return await listing.hosts(self._primary)
            case requests.Queues():
                return views.queues(self._state, now_ms())
            case requests.Resources():
                return views.resources(self._state)
            case requests.Tokens():
                return tokens.rows(self._state, None if caller.operator else caller.user, now_ms())
            case requests.ShowConfig():
                return self._state.config
            case requests.Examine():
                lifetime = parse_duration(self._state.config.certificate_lifetime)
                return requests.Examination(self._state.version, lifetime, await self.examiner.examine())
            case requests.Backup():
                return await send_backup(self._home, self._primary, self._membership.controllers, client)

    async def _recall(self, request: requests.Request, caller: Caller) -> Records:
        """Fetches the named jobs that have left memory. More may leave while it waits."""
        named, asked = set(checks.jobs_named(request)), set[int]()
        names = dependencies.names(expression := dependencies.of_request(request))
        if names or dependencies.has_singleton(expression):
            await self._sort(caller.user, by_name)
        if isinstance(request, requests.Modify) and request.options.move:
            for owner in {job.spec.user for job in self._state.jobs.glance(named)}:
                await self._sort(owner, by_turn)
        if names:
            named.update(await self._history.named(caller.user, names, now_ms() - dependencies.NAMES_REACH_BACK_MS))
        jobs: dict[int, Job] = {}
        blobs: Blobs = {}
        while missing := [number for number in named - asked if number not in self._state.jobs]:
            asked.update(missing)
            found_jobs, found_blobs = await self._history.jobs(missing, with_blobs=checks.needs_blobs(request))
            jobs |= found_jobs
            blobs |= found_blobs
        return Records(self._state, jobs, blobs, caller.user, now_ms())

    async def _sort(self, user: str, order: Order) -> None:
        """In steps, since the check or `apply` would otherwise do it all in one turn of the event loop."""
        while self._state.jobs.sort_some(user, order, listing.JOBS_PER_TURN):  # noqa: ASYNC110
            await asyncio.sleep(0)

    async def _write(self, request: requests.WriteRequest, caller: Caller, client: Link[Any]) -> object:
        if isinstance(request, requests.Submit) and any(
            each.unix_groups for each in self._state.config.groups.values()
        ):
            caller = replace(caller, unix_groups=await self._unix_groups.of(caller.user))
        await self._primary.wait_for_room()
        records = await self._recall(request, caller)
        sifted: list[tuple[requests.JobRef, Result | None]] = []
        if isinstance(request, requests.Control | requests.Modify) and request.lenient:
            sifted = list(zip(request.jobs, access.sift(records, caller, request.jobs), strict=True))
            request = structs.replace(request, jobs=tuple(ref for ref, problem in sifted if problem is None))
        access.authorise(records, caller, request)
        if isinstance(request, requests.Invite) and not caller.owns_personal_cluster:
            self._membership.check_invitation(request.role)
        if isinstance(request, requests.Revoke):
            self._membership.check_revocation(request.name, self.address)
        request = structs.replace(request, key=f"{caller.uid} {request.key}")  # no user can take another's answer
        # A retry gets its first answer, even if the request would no longer pass the check.
        answer, warning, cause = self._state.answers.get(request.key), None, None
        if answer is None:
            fact = checks.check(records, caller, request)
            if self._state.config.submit_filter and isinstance(fact, Submitted | Modified):
                with _reassuring(client):
                    fact, warning = await self._filter.judge(records, caller, fact)
            unfit, cause = checks.warning(self._state, fact)
            if unfit:
                warning = f"{warning} {unfit}" if warning else unfit
            answer = await self._primary.answer(fact)
        if answer.refusal is not None:
            raise XceError(answer.refusal, answer.cause, answer.queue or "")
        if isinstance(request, requests.Submit) and request.fingerprint != answer.fingerprint:
            raise XceError(f"That key was used for a different submission, job {answer.results[0].job}.", "key_reused")
        if isinstance(request, requests.Invite):
            return self._membership.token_parts()
        results = _in_order(sifted, answer.results) if sifted else answer.results
        reply: dict[str, object] = {"results": results, "warning": warning, "warning_cause": cause}
        if isinstance(request, requests.Submit):
            unnamed = request.options.queue is UNSET and not request.options.queues
            reply |= {
                "queue": answer.queue,
                "default_queue": unnamed and answer.queue == self._state.config.default_queue,
            }
        return reply

    async def _await(self, records: Records, caller: Caller, request: requests.Await) -> object:
        resolver = dependencies.Resolver(records.find, records.recent(caller.user, None, request.depends), None)
        left = resolver.resolve(request.depends) or Known(True)
        jobs = {leaf.job: records.job(leaf.job) for leaf in leaves(left)}  # they may leave memory meanwhile

        def is_decided() -> bool:
            nonlocal left
            left = verdicts.left_of(self._state, left, jobs.__getitem__, now_ms(), None)
            return isinstance(left, Known)

        clock = asyncio.get_running_loop().time
        deadline = clock() + request.seconds
        while not await self._primary.until(set(jobs), is_decided, min(deadline, clock() + 1)) and clock() < deadline:
            pass  # a delay runs out with no news of any job
        return {"met": left.met if isinstance(left, Known) else None, "because": describe(left)}

    async def _wait(self, records: Records, request: requests.Wait) -> object:
        deadline = asyncio.get_running_loop().time() + request.seconds
        found = [records.find(ref) for ref in request.jobs]
        for job, chosen in found:
            if not await self._primary.until(job.id, partial(_has_ended, job, chosen), deadline):
                break
        return [views.counts(self._state, job, chosen) for job, chosen in found]

    async def _story(self, records: Records, request: requests.Story) -> object:
        job = records.job(request.job.job)
        index = None if request.job.spans is None else _one_element(records, request.job)[1]
        rows = await self._history.story(job.id, index, request.after)
        events = [
            {
                "id": job.id,
                "index": job.public_index(element),
                "time": format_time(at),
                "event": event,
                "detail": detail,
            }
            for _, element, at, event, detail in rows
        ]
        return {"events": events, "next": rows[-1][0] if len(rows) == STORY_PAGE else None}

    def _status(self) -> object:
        core = self._primary.core
        daemons = [{"role": "scheduler", "name": peer.name, "pid": pid} for peer, pid in core.feed.subscribers.items()]
        for name, session in core.sessions.by_host.items():
            if session.admitted:
                daemons.append(
                    {"role": "worker", "name": name, "pid": session.join.pid, "keeper_pid": session.join.keeper_pid}
                )
        for controller in self._primary.standbys.values():
            daemons.append({"role": "controller", "name": controller.address, "pid": controller.pid})
        servers = sorted({(server.url, server.pid) for server in self._primary.api_servers.values()})
        daemons += ({"role": "api", "name": url, "pid": pid} for url, pid in servers)
        api = servers[0][0] if servers else None
        return {"primary": self.address, "daemons": daemons, "api": api, "faults": self.faults()}

    def faults(self) -> list[str]:
        core = self._primary.core
        faults = [*self._primary.faults.values(), *filter(None, core.scheduler_faults.values())]
        for controller in self._primary.standbys.values():
            if controller.problem and controller.address != self.address:
                faults.append(f"The standby at {controller.address} cannot take over. {controller.problem}")
        if not core.feed.subscribers:
            faults.append("No scheduler is connected, so no job starts.")
        if self._state.awaited_hosts:
            faults.append(restoration.describe_wait(self._state))
        return [*faults, *disk_faults(self._state), *licences.faults(self._state)]


@contextmanager
def _reassuring(client: Link[Any]) -> Iterator[None]:
    """Keeps a command from taking a slow answer for a primary that has hung."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(0.5)
            client.send({"working": True})

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


def _in_order(sifted: list[tuple[requests.JobRef, Result | None]], results: tuple[Result, ...]) -> list[Result]:
    """A retry may find a job that its first try did not, and gets the first try's results."""
    left, merged = list(reversed(results)), []
    for ref, problem in sifted:
        if problem is None and left and left[-1].job == ref.job:
            problem = left.pop()
        merged.append(problem or Result(ref.job, problem="is not known", cause="no_such_job"))
    return merged


def _one_element(records: Records, ref: requests.JobRef) -> tuple[Job, int]:
    job, chosen = records.find(ref)
    elements = job.elements() if chosen is None else chosen
    if len(elements) > 1:
        raise BadInput(f"Name one element of job {job.id}, such as {job.id}[{elements.bounds[0]}].")
    return job, elements.bounds[0]


def _has_ended(job: Job, chosen: IndexSet | None) -> bool:
    if chosen is None:
        return not job.unended
    return not (chosen & job.pending or chosen & job.held or any(index in chosen for index in job.running))
