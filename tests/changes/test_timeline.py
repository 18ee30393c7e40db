"""The timeline, from log lines and loads that are spelt out."""

import random

import pytest

from kvwatch.changes.change import Change, ChangeKind
from kvwatch.changes.of_loads import Load
from kvwatch.changes.rollouts import rollout_at
from kvwatch.changes.timeline import Timeline
from kvwatch.diagnose.directory import Directory
from kvwatch.logs.event import Process
from kvwatch.logs.parser import Parser
from kvwatch.stats.lives import Lives
from support.lines import START, info
from support.processes import json_lines

S = 1_000_000
START_S = round((START - START.replace(1970, 1, 1, 0)).total_seconds())
LAUNCH, READY, STOP = "Worker non-default flags:", "Worker start success", "Worker process executing a shutdown."
EVICT = "EvictionList size before evict: 335"


def line(at_s, message, pod="kvw"):
    return info(round(at_s * S), pod, message, trace="")


def heartbeat(at_s, memory=0.1):
    pool = "0/16/0/0/0.000"
    fields = f"{round(memory * 1000)}/0/1000/0/0/0 | 0/0/0/0 | 1 | 1 | 1 | {pool} | {pool} | {pool} | {pool} | 0/1/0 |"
    return line(at_s, "@").replace("some_file", "res_metric_collector").replace(" @", fields)


class Watched:
    """A timeline that is updated after each line, with the bounds of a daemon."""

    def __init__(self, *lines):
        self.lives, self.timeline, self.parser = Lives(10, 120), Timeline(1000), Parser()
        self.read(*lines)

    def read(self, *lines):
        for each in lines:
            self.parser.parse(each)
            self.lives.add_records(self.parser.resources)
            self.parser.resources.clear()
            self.timeline.update(self.lives, Directory(), {})

    @property
    def told(self):
        return [(each.at_us // S - START_S, each.kind.value) for each in self.timeline.in_order()]


def test_a_start_that_fails_is_no_orderly_stop():
    watched = Watched(line(0, LAUNCH), line(1, STOP), line(5, LAUNCH), line(9, LAUNCH), line(12, READY))

    assert watched.told == [
        (0, "started"), (1, "start_failed"), (5, "started"), (5, "start_failed"), (9, "started"), (12, "serving"),
    ]  # fmt: skip


def test_a_new_release_and_changed_flags_are_told_and_a_new_address_is_not(tmp_path):
    def start(at_s, commit, branch, *flags):
        release = f"Git Commit:[{commit * 40}] [2026-08-01 14:34:54 +0800]; Git Branch: {branch}"
        return line(at_s, release) + line(at_s, "\n".join([LAUNCH, *flags, ""])) + line(at_s + 1, READY)

    same = "--etcd_address=10.0.0.9:2379"
    text = start(0, "a", "0.8.1", same, "--worker_address=10.0.0.1:1", "--rpc_thread_num=16") + line(8, STOP)
    text += start(10, "a", "0.8.1", same, "--worker_address=10.0.0.2:1", "--rpc_thread_num=16") + line(18, STOP)
    text += start(20, "b", "0.9.2", same, "--worker_address=10.0.0.2:1", "--rpc_thread_num=4", "--v=1")

    found = [each for each in json_lines("check", "-", input=text) if "before" in each]

    assert [(each["time"][17:19], each["before"], each["after"]) for each in found] == [
        ("20", "rpc_thread_num=16", "rpc_thread_num=4 v=1"),
        ("20", "0.8.1 (aaaaaaaaaaaa)", "0.9.2 (bbbbbbbbbbbb)"),
    ]


def test_a_cache_that_stays_full_for_hours_is_two_changes():
    watched, ratios = Watched(heartbeat(0), heartbeat(10)), random.Random(1)
    for at_s in range(20, 4 * 3600, 10):
        watched.read(heartbeat(at_s, 0.95 if at_s == 20 else ratios.uniform(0.6, 0.95)), line(at_s + 1, EVICT))

    assert watched.told == [(20, "memory_full"), (21, "evicting")]


def test_what_was_so_when_the_logs_begin_is_no_change():
    assert Watched(*[heartbeat(at_s, 0.95) + line(at_s + 1, EVICT) for at_s in range(0, 600, 10)]).told == []


def test_a_death_is_taken_back_if_the_same_process_goes_on():
    watched = Watched(*map(heartbeat, range(0, 101, 10)))
    watched.lives.add_records([(Process("kvw", 9), (START_S + 130) * S, "missed")])
    watched.read("")
    (key,) = watched.timeline.by_key
    assert watched.told == [(100, "died")]

    watched.read(heartbeat(140))

    assert watched.told == [] and watched.timeline.news == {key: None}


@pytest.mark.parametrize(
    ("joins", "leaves"),
    [
        ("Event Type: Add Node: 10.0.0.5:1;17988;ACTIVE;start", "Event Type: Remove Node: 10.0.0.5:1;;ACTIVE;"),
        (
            "CLUSTER_MEMBER_TRANSITION cluster= action=ready_to_initial count=1 sample=[10.0.0.5:1:7f62bed0-8a8]",
            "CLUSTER_FAILURE_DETECT cluster= version=5 address=10.0.0.5:1 action=active_summary_confirmed",
        ),
    ],
    ids=["0.8", "0.9"],
)
def test_a_node_that_joins_and_leaves_is_told_once_however_many_workers_log_it(joins, leaves):
    ready = "Event Type: Add Node: 10.0.0.6:1;17988;ACTIVE;ready"
    lines = [(0, joins), (1, ready), (100, leaves)]

    watched = Watched(*[line(at_s + n / 10, message, f"kvw-{n}") for at_s, message in lines for n in range(5)])

    assert watched.told == [(0, "joined"), (100, "left")]
    assert {each.pod for each in watched.timeline.in_order()} == {"10.0.0.5:1"}


def load_changes(seconds):
    timeline = Timeline(1000)
    for at_s, loads in enumerate(seconds):
        timeline.observe_loads(at_s, loads)
    timeline.finish()
    return [(each.at_us // S, each.kind.value, each.pod) for each in timeline.in_order()]


def client(requests, size_bytes=1000):
    return Load(requests, requests * size_bytes, 0, "kvw", True)


def test_a_jump_in_requests_or_in_bytes_is_dated_to_its_second():
    seconds = [
        {"a": client(400 if s >= 62 else 100), "b": client(50, 1 << 20 if s >= 93 else 1000)} for s in range(200)
    ]

    assert load_changes(seconds) == [(62, "load_rose", "a"), (93, "load_rose", "b")]


def test_bursts_that_a_client_has_always_had_are_no_change():
    assert load_changes([{"a": client(1000 if s % 60 < 5 else 20)} for s in range(1200)]) == []


def test_a_client_whose_log_only_begins_later_has_not_appeared():
    unclaimed = {"kvw": Load(50, 0, 0, "kvw", False)}

    assert load_changes([unclaimed] * 60 + [{"a": client(50)}] * 60) == []
    assert load_changes([unclaimed] * 60 + [{"a": client(500)} | unclaimed] * 60) == [(60, "new_client", "a")]


def test_the_timeline_keeps_the_newest_and_counts_the_rest():
    timeline = Timeline(100)
    for at_s in range(3000):
        timeline.observe_loads(at_s, {f"job-{at_s // 5}": client(10)})

    assert len(timeline.by_key) <= 100 and len(timeline.by_key) + timeline.dropped == 600 - 4
    assert timeline.in_order()[-1].pod == "job-598"


def test_a_rollout_follows_pods_that_come_back_under_new_names_and_ends_in_calm():
    steps = [(0, "stopped", "old-1"), (20, "serving", "new-1"), (200, "stopped", "old-2"), (230, "serving", "new-2")]
    changes = [Change(at_s * S, ChangeKind(kind), pod) for at_s, kind, pod in [*steps, (400, "serving", "added")]]

    assert rollout_at(210 * S, changes) == (0, {"old-1", "old-2"}, {"new-1"})
    assert rollout_at(500 * S, changes) == (0, {"old-1", "old-2"}, {"new-1", "new-2"})
    assert rollout_at(600 * S, changes) is None
