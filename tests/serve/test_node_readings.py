"""Metrics that are labelled by pod, while pods come and go."""

from types import SimpleNamespace

import pytest

from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.live import LiveIncidents
from kvwatch.live.diagnosing import GONE_AFTER_S, KnownPods
from kvwatch.logs.event import Process
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.node_readings import add_pod_readings


@pytest.fixture
def pods():
    return KnownPods(Directory(), ["given=10.9.9.9:1"])


def hear(pods, name, now_s):
    process = Process(name, 1)
    process.address, process.is_worker = f"{name}.local:1", True
    pods.hear_from([process], now_s)
    pods.learn([process], [])
    return process


def read(pods, now_s):
    offsets_us = dict.fromkeys(pods.directory.pods.values(), 5)
    readings = Readings()
    add_pod_readings(readings, SimpleNamespace(clock_offsets_us=offsets_us, incidents=LiveIncidents()), pods, 0, now_s)
    return readings.values


def test_the_oldest_pod_keeps_its_series_while_it_lives_however_many_have_died(pods):
    old = hear(pods, "old", 0)
    for number in range(400):
        hear(pods, f"dead-{number}", 1)
    pods.hear_from([old], 2)
    hear(pods, "new", 3)

    values = read(pods, 4)

    for metric in (catalogue.CLOCK_OFFSET, catalogue.WORKER_INFO):
        names = [labels[-1] for labels in values[metric]]
        assert len(names) == catalogue.MAX_PODS and {"old", "new"} <= set(names)


def test_a_dead_pod_leaves_every_series_but_a_worker_that_was_given_stays(pods):
    dead = hear(pods, "dead", 0)
    dead.sampled = dead.unsampled = 1
    hear(pods, "living", GONE_AFTER_S - 1)

    before, after = read(pods, GONE_AFTER_S - 1), read(pods, GONE_AFTER_S + 1)

    assert (before[catalogue.SAMPLING][()], after[catalogue.SAMPLING][()]) == (1, 0)
    assert list(after[catalogue.CLOCK_OFFSET]) == [("living",)]
    assert {pod for _, pod in after[catalogue.WORKER_INFO]} == {"living", "given"}
