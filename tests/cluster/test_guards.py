"""The two limits that keep a failure storm from taking the memory: the agent's rate, and the joiner's budget."""

import asyncio
from dataclasses import replace

import pytest

from kvwatch.cluster import protocol
from kvwatch.cluster.agent import budget, sink
from kvwatch.cluster.joiner.service import Joiner
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.settings import Settings
from kvwatch.store.rate_limit import RateLimit
from kvwatch.store.reader import StoreReader
from support.bus import NatsServer
from support.synthetic import Cluster, steady_clock

SLOW_GETS = 60


class TightSettings(Settings):
    window_bytes = 40_000  # about ten of these traces


@pytest.fixture
def nats(tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        yield NatsSettings([server.url], "test", "kvwatch", 3600, 10**8)


def settings_in(home, kind=Settings, **more):
    return kind(home, home / "snapshots", port=0, ttl_s=1, **more)


def agent_on_slow_gets(tmp_path, nats, calm_gets=0):
    """Also the trace ids, the slowest last."""
    logs = Cluster(tmp_path / "logs", clock=steady_clock(10))
    trace_ids = [logs.get(0, master=2, holder=1, data_urma=40_000 + number) for number in range(SLOW_GETS)]
    for _ in range(calm_gets):
        logs.get(0)
    logs.flush()
    settings = settings_in(tmp_path / "agent", paths=[str(logs.root)], from_start=True, watch=False)
    daemon = Daemon(settings)
    daemon.add_sink(sink.Agent(daemon, settings, nats))
    return daemon, trace_ids


async def serve_until(done, *services):
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        for service in services:
            tasks.create_task(service.serve())
        while not done():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        for service in services:
            service.stopping.set()


def reading(service, name, *labels):
    (values,) = [values for metric, values in service.readings().values.items() if metric.name == name]
    return values[labels]


def kept_by(joiner):
    return [request for _, request in StoreReader(joiner.settings.state_dir).rows()]


async def test_over_its_rate_an_agent_ships_the_slowest_and_the_rest_still_count(tmp_path, nats, monkeypatch):
    monkeypatch.setattr(sink, "RateLimit", lambda: RateLimit(burst=10, per_s=0))
    daemon, trace_ids = agent_on_slow_gets(tmp_path, nats, calm_gets=350)  # log time passes, and the incident closes
    joiner = Joiner(settings_in(tmp_path / "joiner"), nats, (0, 1))

    def examples():
        return {trace_id for incident in joiner.context.incidents.recent for trace_id in incident.examples}

    def shipped():
        return {request.trace_id for request in kept_by(joiner)}

    await serve_until(lambda: examples() and examples() <= shipped(), daemon, joiner)

    assert 10 < len(shipped()) <= 10 + len(examples()), "examples that were only counted are fetched afterwards"
    assert shipped() >= set(trace_ids[-5:]) and joiner.context.incidents.dropped["late"] == 0
    assert reading(daemon, "kvwatch_nats_dropped_total", "rate") == SLOW_GETS - 10
    assert sum(incident.slow_requests for incident in joiner.context.incidents.recent) == SLOW_GETS


async def test_a_joiner_over_its_budget_closes_traces_early_and_blames_nobody_for_them(tmp_path, nats):
    daemon, trace_ids = agent_on_slow_gets(tmp_path, nats)
    joiner = Joiner(replace(settings_in(tmp_path / "joiner", TightSettings), ttl_s=4), nats, (0, 1))

    await serve_until(lambda: joiner.context.recorder.kept >= SLOW_GETS, daemon, joiner)

    requests = kept_by(joiner)
    early = [request for request in requests if "truncated" in request.tags]
    assert sorted(request.trace_id for request in requests) == sorted(trace_ids)
    assert SLOW_GETS / 2 < len(early) <= reading(joiner, "kvwatch_cluster_traces_closed_total", "memory")
    assert {request.culprit for request in early} == {None}
    assert {request.culprit for request in requests if request not in early} == {"kvw-1"}


async def test_an_agent_hears_from_a_joiner_that_the_cluster_is_large_and_keeps_to_its_share(
    tmp_path, nats, monkeypatch
):
    monkeypatch.setattr(protocol, "SMALL_CLUSTER", 0)  # so that the joiner tells even of one agent
    monkeypatch.setattr(budget, "SMALL_CLUSTER", 0)
    told = []
    monkeypatch.setattr(budget.ClusterShare, "note_size", lambda self, agents, now_s: told.append(agents))
    monkeypatch.setattr(budget, "CLUSTER_TRACES_PER_S", 0.1)  # ten traces in a burst
    daemon, _ = agent_on_slow_gets(tmp_path, nats)
    joiner = Joiner(settings_in(tmp_path / "joiner"), nats, (0, 1))

    await serve_until(lambda: told and joiner.context.recorder.kept >= 10, daemon, joiner)

    assert told == [1] and reading(daemon, "kvwatch_nats_dropped_total", "cluster_share") == SLOW_GETS - 10
