"""What cluster mode costs, against a real nats-server on loopback. What the joiners keep is checked."""

import argparse
import asyncio
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import nats

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from emitter import Emitter
from kvwatch.base.own_log import configure_log
from kvwatch.cluster import protocol
from kvwatch.cluster.agent.sink import Agent, left_for_daemon
from kvwatch.cluster.bounded_counts import bounded
from kvwatch.cluster.joiner.cluster_view import ClusterView, SavedView
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.cluster.protocol import round_s
from kvwatch.incidents.counts_format import encode_counts
from kvwatch.incidents.live import LiveIncidents
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.serve import daemon as serving
from kvwatch.serve.settings import Settings
from kvwatch.store.reader import StoreReader
from load import multiply
from support import traffic
from support.bus import Deployment
from support.processes import Daemon, eventually
from support.samples import RECORDINGS, access_records, shifted
from support.synthetic import Cluster, pod

NODES = 64
REQUESTS_PER_S = 4000  # on one node
SLOW_SHARE = 0.01
HOT_NODE, HOT_SHARE = 3, 0.05  # it gets this share of all calls
FAULTY_NODE, FAULT_S = 17, (80, 100)
_PATIENCE_S = 300
# An agent has less memory for open traces, and so closes them sooner, which saves CPU. Its rival gets the same.
_ALONE = "--from-start", "--no-watch", "--max-memory", f"{left_for_daemon(Settings(Path(), Path())).max_memory_bytes}B"
_TRACE_ID = re.compile(rb" \| ([\da-f-]{36}) \| ")


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def total(daemons, name, **labels):
    return sum(daemon.scrape().total(name, **labels) for daemon in daemons)


def threshold_us(records, slow_share):
    return sorted(record.total_us for record in records)[int(len(records) * (1 - slow_share))]


def check_kept(joiners, expected_ids):
    """Exits unless each of these is kept, and kept once."""
    eventually(lambda: total(joiners, "kvwatch_recorder_kept_total") >= len(expected_ids), _PATIENCE_S, 2)
    kept = [request.trace_id for joiner in joiners for _, request in StoreReader(joiner.state_dir).rows()]
    if sorted(kept) != sorted(expected_ids):
        sys.exit(f"kept {len(kept)}, of which {len(set(kept) & set(expected_ids))} of the {len(expected_ids)} expected")


class OtherNodes:
    """Announces as the rest of a cluster would, so that the agent must also answer for its work for them."""

    def __init__(self, log, client):
        self._log, self._client, self._offset = log, client, 0
        self._chance = random.Random(0)

    async def announce(self, period_s):
        with self._log.open("rb") as file:
            self._offset = file.seek(self._offset if self._offset <= self._log.stat().st_size else 0)
            text = file.read()
        self._offset += len(text)
        local = sorted(set(_TRACE_ID.findall(text)))
        wanted = [protocol.fingerprint(each.decode()) for each in self._chance.sample(local, len(local) // 100)]
        each_node = int(REQUESTS_PER_S * SLOW_SHARE * period_s)
        wanted += [self._chance.getrandbits(64) for _ in range((NODES - 1) * each_node - len(wanted))]
        for node in range(NODES - 1):
            announcement = protocol.Announcement(protocol.pack_fingerprints(wanted[node :: NODES - 1]), age_s=5)
            await self._client.publish(f"kvwatch.{protocol.ANNOUNCEMENTS}", protocol.encode(announcement))
        await self._client.flush()


def agent(scratch, seconds, lone_build=None):
    """Two daemons follow the same live logs, one of them as an agent. The first minute is not measured."""
    sample = Emitter(scratch / "sample", REQUESTS_PER_S)
    list(sample.run(2))
    options = "--slow", f"{threshold_us(access_records(scratch / 'sample'), SLOW_SHARE)}us"
    lone_environment = {"PYTHONPATH": lone_build} if lone_build else {}
    emitter, period_s = Emitter(scratch / "logs", REQUESTS_PER_S), round_s(ttl_s=60)
    with (
        Deployment(scratch, *options) as cluster,
        Daemon(scratch / "alone", scratch / "logs", *_ALONE, *options, env=lone_environment) as alone,
        asyncio.Runner() as runner,
    ):
        daemon = cluster.agent("agent", scratch / "logs")
        daemon.wait_for("kvwatch_nats_connected", 1)
        client = runner.run(nats.connect(cluster.server.url))
        others = OtherNodes(next(scratch.glob("logs/*/worker/*INFO.log")), client)

        def readings():
            names = "read_bytes_total", "nats_published_bytes_total", "recorder_kept_total"
            scrape, _ = daemon.scrape(), alone.scrape()
            costs = cpu_s(alone.process), cpu_s(daemon.process), time.monotonic()
            return (
                *costs,
                scrape.total("kvwatch_requests_total", side="sdk"),
                *(scrape.total(f"kvwatch_{each}") for each in names),
            )

        for second, _ in enumerate(emitter.run(60 + seconds), start=1):
            if second % period_s == 0:
                runner.run(others.announce(period_s))
            if second == 60:
                before = readings()
        runner.run(client.close())
        differences = (after - first for first, after in zip(before, readings(), strict=True))
        alone_s, agent_s, wall_s, requests, read_bytes, shipped_bytes, slow = differences
        print(f"agent, one of {NODES}: {requests / wall_s:,.0f} requests/s, {slow / requests:.1%} slow")
        print(f"  CPU {agent_s / wall_s:.1%} of a core, alone {alone_s / wall_s:.1%}: {agent_s / alone_s - 1:+.1%}")
        print(f"  memory {peak_mib(daemon.process):.0f} MiB, alone {peak_mib(alone.process):.0f} MiB")
        print(f"  shipped {shipped_bytes / wall_s / 1e3:.0f} kB/s: {shipped_bytes / read_bytes:.2%} of the log")
        print(f"  ring {total([daemon], 'kvwatch_nats_ring_seconds'):.0f} s", end=", ")
        print(f"dropped {total([daemon], 'kvwatch_nats_dropped_total'):.0f}")


def backlog(scratch, seconds):
    """Three daemons and three agents read the same finished logs, until a joiner has all the slow requests."""
    logs = multiply("steady", scratch / "logs", 30)
    slow_us, records = threshold_us(access_records(RECORDINGS / "steady"), SLOW_SHARE), access_records(logs)
    options = "--slow", f"{slow_us}us"
    with Deployment(scratch, *options) as cluster, ExitStack() as stack:
        joining, agents, daemons = cluster.joiner("joiner"), [], []
        for node in sorted(logs.iterdir()):
            agents.append(cluster.agent(node.name, node))
            alone = Daemon(scratch / f"{node.name}-alone", node, *_ALONE, *options)
            daemons.append(stack.enter_context(alone))
        check_kept([joining], [record.trace_id for record in records if record.total_us >= slow_us])
        for group in (agents, daemons):
            eventually(lambda group=group: total(group, "kvwatch_requests_total", side="sdk") == len(records), 300, 10)
        agents_s, daemons_s = (sum(cpu_s(each.process) for each in group) for group in (agents, daemons))
        shipped = total(agents, "kvwatch_nats_published_bytes_total") / total(agents, "kvwatch_read_bytes_total")
        print(f"backlog of {len(records):,} requests on three nodes, {SLOW_SHARE:.0%} slow, each kept once:")
        print(f"  CPU {agents_s:.1f} s, alone {daemons_s:.1f} s: {agents_s / daemons_s - 1:+.1%}")
        print(f"  shipped {shipped:.2%} of the log")


def joiner(scratch, seconds):
    """Three agents fill the stream, with a quarter of the requests slow. Then a joiner reads it."""
    logs = multiply("steady", scratch / "logs", 20)
    slow_us = threshold_us(access_records(RECORDINGS / "steady"), 0.25)
    expected_ids = [record.trace_id for record in access_records(logs) if record.total_us >= slow_us]
    with Deployment(scratch, "--slow", f"{slow_us}us") as cluster:
        agents = [cluster.agent(node.name, node) for node in sorted(logs.iterdir())]
        eventually(lambda: not total(agents, "kvwatch_open_traces") and total(agents, "kvwatch_requests_total"), 300, 5)
        time.sleep(45)  # for the answers
        joining = cluster.joiner("joiner", "0/1", "--max-memory", "1GiB").wait_until_ready()
        before_s = cpu_s(joining.process)
        check_kept([joining], expected_ids)
        took_s, count = cpu_s(joining.process) - before_s, len(expected_ids)
        print(f"joiner: {count:,} traces, each kept once: {count / took_s:,.0f} for each second of CPU")
        print(
            f"  for each trace: {total(agents, 'kvwatch_nats_published_bytes_total') / count:,.0f} bytes shipped",
            end="",
        )
        print(f", {total([joining], 'kvwatch_recorder_bytes') / count:,.0f} kept; {peak_mib(joining.process):.0f} MiB")


def write_cluster(root, seconds, per_s):
    """Every node calls every other. Node 17 is a slow master for ten seconds, and node 5's clock is 25 s ahead."""
    chance, start, slow_ids = random.Random(0), datetime(2026, 5, 10, 2), []
    now = start
    logs = Cluster(root, NODES, clock=lambda: now)
    for number in range(seconds * per_s * NODES):
        now = start + timedelta(seconds=number / (per_s * NODES))
        node, master, holder = chance.sample(range(NODES), 3)
        faulty = master == 17 and 0 <= (now - start).total_seconds() - seconds / 2 < 10
        delay = {"meta_queue": 30_000} if faulty else {"data_urma": 6000} if chance.random() < SLOW_SHARE else {}
        trace_id = logs.get(node, master, holder, **delay)
        if delay:
            slow_ids.append(trace_id)
    logs.flush()
    for path in logs.directory(5).rglob("*.log"):
        path.write_bytes(shifted(path.read_bytes(), 25))
    return slow_ids


def run_agents(scratch, url):
    """Real nodes and agents that share one interpreter."""

    async def run_one(name):
        home = scratch / name
        logs = [str(scratch / "logs" / name)]
        settings = Settings(home, home / "snapshots", logs, port=0, from_start=True, watch=False)
        daemon = serving.Daemon(left_for_daemon(settings))
        daemon.add_sink(Agent(daemon, settings, NatsSettings([url], name, "kvwatch", 3600, 10**9)))
        await daemon.serve()

    async def run_all():
        await asyncio.gather(*(run_one(f"node-{number}") for number in range(NODES)))

    configure_log("error")
    asyncio.run(run_all())


def nodes(scratch, seconds):
    per_s = 50
    slow_ids = write_cluster(scratch / "logs", seconds, per_s)
    log_bytes = sum(path.stat().st_size for path in scratch.glob("logs/*/*/*.log"))
    with Deployment(scratch) as cluster:
        joiners = [cluster.joiner(f"joiner-{index}", f"{index}/2").wait_until_ready() for index in range(2)]
        before_s, began_s = sum(cpu_s(each.process) for each in joiners), time.monotonic()
        agents = multiprocessing.get_context("spawn").Process(target=run_agents, args=(scratch, cluster.server.url))
        agents.start()
        try:
            check_kept(joiners, slow_ids)
            kept_after_s = time.monotonic() - began_s
            for each in joiners:
                found = eventually(StoreReader(each.state_dir).incidents, _PATIENCE_S, 2)
                if [(incident["phase"], incident["culprit"]) for incident in found] != [("meta_queue", pod(17))]:
                    sys.exit(f"wrong incidents: {[incident['summary'] for incident in found]}")
        finally:
            agents.kill()
        wall_s, joiners_s = time.monotonic() - began_s, sum(cpu_s(each.process) for each in joiners) - before_s
        stream = cluster.server.call(lambda jetstream: jetstream.stream_info("kvwatch")).state
        print(f"{NODES} nodes, {seconds} s of logs at {per_s} requests/s each, {log_bytes / 1e6:.0f} MB:")
        print(f"  {len(slow_ids):,} slow traces, each kept once, after {kept_after_s:.0f} s")
        print(f"  both joiners name the slow master and nobody else, after {wall_s:.0f} s")
        print(f"  stream: {stream.messages:,} messages, {stream.bytes / log_bytes:.2%} of the log")
        print(f"  each joiner: {joiners_s / 2:.1f} s of CPU, {max(peak_mib(each.process) for each in joiners):.0f} MiB")
        print(
            f"  nats-server: {cpu_s(cluster.server.process):.1f} s of CPU, {peak_mib(cluster.server.process):.0f} MiB"
        )


def simulated_counts(node, nodes, from_s, chance):
    """Five seconds of one agent's counts, as they are before they are cut down.

    Only the slow requests are made one by one. The calls of a second go to a hot node and to 32 random ones.
    """
    counts = SecondCounts()
    counts.width_s = protocol.cell_width_s(nodes)
    for at_s in range(from_s, from_s + 5):
        slow = [(chance.randrange(nodes) if chance.random() > HOT_SHARE else HOT_NODE, 7) for _ in range(40)]
        if FAULT_S[0] <= at_s < FAULT_S[1]:  # a twentieth of the calls to it, of two calls for each request
            slow += [(FAULTY_NODE, 30)] * int(0.05 * 2 * REQUESTS_PER_S / nodes + chance.random())
        for peer, took_ms in slow:
            request = traffic.healthy(at_s + 0.05 + 0.9 * chance.random(), node, peer, "worker")
            inside = took_ms < 30 and chance.random() < 0.5
            waited = ("entry_queue", request.node) if inside else ("meta_network", request.node, *request.peers)
            counts.observe(traffic.slowed(request, took_ms, *waited))
        quick = REQUESTS_PER_S - len(slow)
        calls = {traffic.address(chance.randrange(nodes)): max(1, 2 * quick // nodes) for _ in range(32)}
        calls[traffic.address(HOT_NODE)] = int(2 * quick * HOT_SHARE)
        key = traffic.worker(node), traffic.START_US // 10**6 + at_s - at_s % counts.width_s
        counts.add_rows([(key, (quick, 0, {key[0]: quick}, calls, {}, {}))], 0)
    return counts


def judge_simulated(nodes):
    """A joiner's own cluster view and judge, in this process, with `--max-memory 1GiB`. Seconds settle after 80 s."""
    chance, directory, seconds = random.Random(0), traffic.directory_of(range(nodes)), 180
    incidents = LiveIncidents(max_bytes=(1 << 30) // 5)
    view = ClusterView(SavedView(Roster(60)), directory, incidents, list)
    beats = [sample for node in range(nodes) for sample in traffic.heartbeats(node, 0, seconds)]
    joiner_s, shipped_bytes, named_s = 0.0, 0, {}
    for from_s in range(0, seconds, 5):
        messages = [encode_counts(bounded(simulated_counts(node, nodes, from_s, chance))) for node in range(nodes)]
        shipped_bytes += sum(len(zlib.compress(message, 1)) for message in messages)
        due = [each for each in beats if from_s <= (each.at_us - traffic.START_US) / 1e6 < from_s + 5]
        began_s = time.process_time()
        incidents.add_samples(due)
        for node, message in enumerate(messages):
            view.count(protocol.CountsMessage(str(node), from_s + 1, message), from_s * nodes + node + 1)
        for now_s in range(from_s + 5, from_s + 10):
            incidents.advance(now_s, {}, directory, traffic.START_US + max(0, from_s - 75) * 10**6)
            for verdict in incidents.verdicts:
                named_s.setdefault(verdict.incident.culprit, now_s - FAULT_S[0])
        joiner_s += time.process_time() - began_s
    found = incidents.recent + incidents.open
    if [incident.suspects for incident in found] != [[traffic.worker(FAULTY_NODE)]] or any(incidents.dropped.values()):
        sys.exit(f"wrong incidents: {[incident.summary() for incident in found]}; dropped: {incidents.dropped}")
    print(f"{nodes:,} nodes: the slow node is named after {min(named_s.values())} s, and nobody else")
    print(f"  counts: {shipped_bytes / seconds / 1e3:.0f} kB/s; CPU {joiner_s / seconds:.1%} of a core")
    print(f"  highest memory, with the simulation: {peak_mib(multiprocessing.current_process()):.0f} MiB", flush=True)


def judge(scratch, seconds):
    """What incidents cost each joiner, by the size of the cluster. No NATS, no log files and no whole traces."""
    for nodes in (64, 250, 1000):
        process = multiprocessing.get_context("spawn").Process(target=judge_simulated, args=(nodes,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)


def main():
    parts = {part.__name__: part for part in (agent, backlog, joiner, nodes, judge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=int, default=60, help="of logs, for `agent` and `nodes`")
    parser.add_argument("--against", metavar="DIR", help="for `agent`: the lone daemon is the build in DIR")
    arguments = parser.parse_args()
    parts["agent"] = partial(agent, lone_build=arguments.against)
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](Path(scratch), arguments.seconds)


if __name__ == "__main__":
    main()
