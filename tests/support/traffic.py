"""Invented requests of a cluster whose faults are known, already diagnosed and blamed."""

import random
from typing import NamedTuple

from kvwatch.base.stamps import parse_stamp
from kvwatch.changes.change import MAX_CHANGES
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Bar, Request
from kvwatch.incidents.judge import Judge
from kvwatch.incidents.offline import find_incidents
from kvwatch.incidents.resource_changes import ResourceHistory
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.seconds import seconds_of
from kvwatch.incidents.spilling_counts import SpillingCounts
from kvwatch.logs.resources import ResourceSample
from kvwatch.stats.lives import Lives

START_US = parse_stamp("2026-05-10T02:00:00")


class Fault(NamedTuple):
    """Hits `chance` of the requests that involve all of `nodes`; with no nodes, any request, on any of its parties."""

    nodes: tuple[int, ...]
    start_s: float
    end_s: float
    chance: float = 0.3
    took_ms: float = 40
    kind: str = "paused"  # or a phase that is measured inside the node


def worker(node):
    return f"kvw-{node}"


def address(node):
    return f"10.0.0.{node}:31501"


def directory_of(nodes):
    directory = Directory()
    for node in nodes:
        directory.add(address(node), worker(node))
    return directory


def healthy(at_s, entry=0, master=None, side="sdk"):
    request = Request(f"t-{at_s:.6f}-{entry}", side, "get", 0, START_US + round(at_s * 1e6), 900)
    request.client = f"app-{entry}" if side == "sdk" else None
    request.node = worker(entry)
    request.peers = [] if master is None else [address(master)]
    return request


def slowed(request, took_ms, phase, *suspects, tags=None):
    request.total_us, request.slow = round(took_ms * 1000), took_ms >= 5
    request.phases, request.blamed_phase, request.tags = {phase: request.total_us}, phase, tags or {}
    request.suspects, request.blamed_us = sorted(set(suspects)), request.total_us
    return request


def failed(request, status, path=()):
    request.outcome, request.status = "error", status
    return broke(request, *path) if path else request


def broke(request, sender, target):
    request.bars = [Bar(0, "call", request.blamed_phase, 0, ())]
    request.bars[0].failed_path = (sender, target)
    return request


def traffic(seconds, rate=50, nodes=3, faults=(), noise=0.003, weights=None, entries=None, seed=1):
    """With `entries`, only those nodes' worker logs are seen. `weights` say how often each node is the master."""
    dice = random.Random(seed)
    count = int(seconds * rate)
    side = "sdk" if entries is None else "worker"
    pairs = zip(
        dice.choices(entries or range(nodes), k=count), dice.choices(range(nodes), weights, k=count), strict=True
    )
    faults = [*faults, Fault((), 0, seconds, noise, 7)]
    for number, (entry, master) in enumerate(pairs):
        at_s = number / rate
        request = healthy(at_s, entry, master, side)
        for fault in faults:
            if (
                fault.start_s <= at_s < fault.end_s
                and dice.random() < fault.chance
                and {*fault.nodes} <= {entry, master}
            ):
                _hit(request, fault, entry, master, dice)
                break
        yield request


def _hit(request, fault, entry, master, dice):
    took_ms = fault.took_ms * dice.uniform(0.8, 1.2)
    node = fault.nodes[0] if fault.nodes else dice.choice((entry, master))
    luck = dice.random()
    if len(fault.nodes) == 2:
        slowed(request, took_ms, "meta_network", worker(entry), address(master))
    elif fault.kind != "paused":
        if fault.kind.startswith("entry") == (node == entry):
            slowed(request, took_ms, fault.kind, worker(node))
    elif node == entry and request.client and luck < 0.5:
        slowed(request, took_ms, "entry_network", request.client, worker(entry))
    elif node == entry and luck > 0.8:  # it wakes up to a timeout, and accuses its peer
        slowed(request, took_ms, "meta_rpc", address(master))
    elif luck < 0.65:
        slowed(request, took_ms, "meta_network", worker(entry), address(master))
    else:
        slowed(request, took_ms, "meta_rpc" if node != entry else "entry_process", address(node))


def heartbeats(node, from_s, to_s, pauses=None, pid=1, fresh=False):
    """A worker's resource.log. `pauses` gives the length of each by its time. A fresh worker starts empty."""
    samples, at_s = [], from_s
    while at_s < to_s:
        keys = 100 * (len(samples) + (not fresh))
        at_us = START_US + round(at_s * 1e6)
        samples.append(ResourceSample(worker(node), at_us, keys << 16, 1 << 40, {}, {"memory": keys}, pid))
        at_s += 10.02 + sum(length for began, length in (pauses or {}).items() if at_s <= began < at_s + 10.02)
    return samples


def counts_of(requests):
    counts = SecondCounts()
    for request in requests:
        counts.observe(request)
    return counts


def incidents_of(counts, offsets_us, directory, samples=()):
    """As offline, where the samples are all the signs of life."""
    resources, samples = ResourceHistory(Lives()), list(samples)
    resources.add(samples)
    resources.lives.add_samples(samples)
    resources.lives.offsets_us = offsets_us
    groups = counts.in_order(offsets_us) if isinstance(counts, SpillingCounts) else [counts.cells]
    seconds = (second for cells in groups for second in seconds_of(cells, offsets_us, directory))
    return find_incidents(seconds, Judge(), Timeline(MAX_CHANGES), resources, directory)


def incidents_in(requests, nodes=range(64), offsets_us=None, samples=()):
    return incidents_of(counts_of(requests), offsets_us or {}, directory_of(nodes), samples)


def span_s(incident):
    return (incident.start_us - START_US) // 10**6, (incident.end_us - START_US) // 10**6
