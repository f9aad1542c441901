"""Metrics for Prometheus, and health for a load balancer."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from litestar import Response, get, head
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from xce.api import shapes
from xce.api.call import Call, admit
from xce.api.mirror import Mirror
from xce.api.routes.cluster import ON_HOSTS, WAITING
from xce.model import host_settings
from xce.model.timings import BOUNDS, Timings
from xce.model.units import now_ms

READY_WITHIN = 3
_FLAGS = "ok", "DISCONNECTED", "UNAVAIL", "RECONCILING", "CLOSED", "LOCKEDU", "LOCKEDW", "BUSY"


@get("/healthz", summary="Answer for as long as the process serves")
async def get_health() -> shapes.Health:
    return shapes.Health("ok")


@get("/readyz", summary="Answer 200 only while in step with a primary")
async def get_readiness(request: Call) -> shapes.Health:
    await request.server.follower.catch_up(READY_WITHIN)
    return shapes.Health("ok")


@head("/healthz", include_in_schema=False)
async def head_health() -> None:
    pass


@head("/readyz", include_in_schema=False)
async def head_readiness(request: Call) -> None:
    await request.server.follower.catch_up(READY_WITHIN)


@get("/metrics", summary="Give metrics in Prometheus's format", guards=[admit], media_type="text/plain")
async def get_metrics(request: Call) -> Response[str]:
    async with request.mirror.reading():
        text = generate_latest(_Metrics(request.mirror)).decode()
    return Response(text, media_type="text/plain; version=0.0.4")


class _Metrics(Collector):
    """Labels come from the configuration and the hosts, never from a job, so users cannot multiply the series."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def collect(self) -> Iterable[Metric]:
        return [*self._jobs(), *self._resources(), *self._daemons()]

    def _jobs(self) -> Iterator[Metric]:
        mirror, queues = self._mirror, self._mirror.state.config.queues
        jobs = GaugeMetricFamily("xce_jobs", "Jobs and array elements that have not ended.", labels=["queue", "state"])
        for queue in queues:
            for state in WAITING + ON_HOSTS:
                jobs.add_metric([queue, state.value], mirror.index.totals[queue, state])
        yield jobs
        ended = CounterMetricFamily("xce_attempts_ended", "Attempts that have ended.", labels=["queue", "outcome"])
        zeros = {(queue, outcome): 0 for queue in queues for outcome in ("done", "failed")}
        for labels, count in (zeros | dict(mirror.outcomes)).items():
            ended.add_metric(labels, count)
        yield ended
        waits: dict[tuple[str, ...], Timings] = {(queue,): mirror.waits[queue] for queue in queues}
        yield _histogram("xce_wait_seconds", "How long the attempts that have ended had waited.", waits, ["queue"])
        now = now_ms()
        longest = max(now - min(mirror.index.waiting_since, default=now), 0) / 1000
        yield GaugeMetricFamily("xce_longest_wait_seconds", "Of the jobs that are ready to start.", longest)

    def _resources(self) -> Iterator[Metric]:
        state, now = self._mirror.state, now_ms()
        flags, capacity, used = Counter(dict.fromkeys(_FLAGS, 0)), Counter[str](), Counter[str]()
        for name, host in state.hosts.items():
            flags.update(host_settings.flags(state.config, host, now) or ["ok"])
            capacity.update(host.info.capacity)
            used.update(state.host_used[name])
        capacity.update(state.config.shared_resources)
        used.update(state.shared_used)
        yield _gauge("xce_hosts", "Hosts with each flag.", "status", flags)
        yield _gauge("xce_resource_capacity", "Over all hosts, or shared. mem is in bytes.", "resource", capacity)
        yield _gauge("xce_resource_used", "What jobs hold.", "resource", {name: used[name] for name in capacity})

    def _daemons(self) -> Iterator[Metric]:
        state, readings = self._mirror.state, self._mirror.readings
        yield _histogram("xce_commit_seconds", "This primary's commits.", {(): readings.commit_times or Timings()}, [])
        yield _histogram("xce_round_seconds", "This scheduler's rounds.", {(): readings.round_times or Timings()}, [])
        yield CounterMetricFamily("xce_rejoin_rounds", "Those that have ended.", state.rejoin_rounds)
        yield CounterMetricFamily("xce_failovers", "Changes and restarts of the primary.", max(state.elections - 1, 0))
        yield GaugeMetricFamily("xce_faults", "Those that `xce status` shows.", len(readings.faults))


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def _histogram(name: str, meaning: str, series: Mapping[tuple[str, ...], Timings], labels: list[str]) -> Metric:
    histogram = HistogramMetricFamily(name, meaning, labels=labels)
    for values, timings in series.items():
        buckets = zip([*(str(float(bound)) for bound in BOUNDS), "+Inf"], accumulate(timings.counts), strict=True)
        histogram.add_metric(values, list(buckets), timings.seconds)
    return histogram


ROUTES = [get_health, get_readiness, head_health, head_readiness, get_metrics]
