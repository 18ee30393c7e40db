"""What an incident says beside its verdict."""

import json
import re

import pytest
from msgspec.structs import replace

from kvwatch.incidents.causes import Cause, CauseEvidence, Sign
from kvwatch.incidents.episodes import Basis
from kvwatch.incidents.incident import incident_from_json
from kvwatch.incidents.live import MAX_PODS, MAX_SAMPLES_PER_POD, LiveIncidents
from kvwatch.incidents.resource_changes import ResourceChange
from kvwatch.logs.resources import Pool, ResourceSample
from support.traffic import START_US, Fault, directory_of, failed, healthy, incidents_in, slowed, traffic


def burst(count, took_ms, tags, status=0):
    requests = [slowed(healthy(at / 10), took_ms, "entry_queue", "kvw-0", tags=tags) for at in range(count)]
    return [failed(request, status) for request in requests] if status else requests


def findings(requests):
    (incident,) = incidents_in(requests)
    return incident.as_json()["findings"]


def test_timeouts_just_past_a_round_value_are_a_deadline():
    tags = {"deadline_passed": 1}
    assert findings(burst(12, 20.2, tags, 1002) + burst(9, 15.1, tags, 1002)) == [
        {"kind": "status", "requests": 21, "status": 1002},
        {"kind": "deadline", "requests": 12, "deadline_us": 20_000},
    ]


def test_neither_scattered_timeouts_nor_successes_at_a_round_value_are_a_deadline():
    requests = burst(12, 23, {"deadline_passed": 1}, 1002) + burst(12, 20.1, {})
    assert [finding["kind"] for finding in findings(requests)] == ["status"]


@pytest.mark.parametrize(
    ("tags", "status", "kinds"),
    [
        ({"several_attempts": 2}, 0, ["rescued_by_retry"]),
        ({"several_attempts": 2}, 5, ["status"]),
        ({"tcp_fallback": 1}, 0, ["rescued_by_tcp"]),
        ({"tcp_fallback_refused": 1}, 1004, ["status", "fallback_refused"]),
        ({"new_connection": 1}, 0, ["new_connections"]),
        ({"remote_get_failed": 246}, 0, ["rescued_by_retry", "retry_storm"]),
    ],
)
def test_tags_become_findings_with_their_counts(tags, status, kinds):
    (incident,) = incidents_in(burst(14, 70, tags, status) + burst(3, 70, {}))
    assert [(finding.kind, finding.requests) for finding in incident.findings] == [(kind, 14) for kind in kinds]
    assert all(
        sum(each.startswith("14 ") for each in incident.details(lang)[2:]) == len(kinds) for lang in ("en", "zh")
    )


def test_the_examples_are_the_slowest_requests_that_suspect_the_culprit():
    requests = burst(60, 30, {})
    for rank, at in enumerate((55, 3, 27)):
        slowed(requests[at], 90 - rank, "entry_queue", "kvw-0")
    slowed(requests[10], 99, "client_process", "app-0")
    (incident,) = incidents_in(requests)
    assert incident.examples[:3] == [requests[at].trace_id for at in (55, 3, 27)]


def sample(pod, at_s, used=20, waiting=1, misses=0):
    gets = {"memory": 100 * at_s - misses, "miss": misses}
    return ResourceSample(pod, START_US + at_s * 10**6, used, 100, {"master": Pool(16, waiting, 0.01)}, gets)


@pytest.mark.parametrize("ahead_s", [0, 3600])
def test_the_culprits_resources_are_quoted_if_they_moved_with_the_incident(ahead_s):
    samples = [sample("kvw-1", at_s + ahead_s) for at_s in range(0, 100, 10)]
    samples += [sample("kvw-1", 110 + ahead_s, used=25, waiting=300, misses=1000), sample("kvw-1", 170 + ahead_s, 99)]
    samples += [sample("kvw-2", 90), sample("kvw-2", 110, used=99)]
    requests = traffic(180, faults=[Fault((1,), 100, 115)])
    (incident,) = incidents_in(requests, samples=samples, offsets_us={"kvw-1": ahead_s * 10**6})
    assert incident.resources == [
        ResourceChange("kvw-1", "pool_waiting", "master", 1, 300),
        ResourceChange("kvw-1", "miss_ratio", None, 0, 0.5),
    ]
    assert "resource.log of kvw-1: tasks waiting for the master pool reached 300, from 1." in incident.details()


def test_full_memory_is_quoted_even_if_it_filled_long_before():
    (incident,) = incidents_in(burst(20, 1, {}, 6), samples=[sample("kvw-0", 1, used=99)])
    assert incident.details()[-1] == "resource.log of kvw-0: shared memory in use reached 99%."


def test_live_samples_are_bounded_and_expire():
    live = LiveIncidents()
    live.add_samples([sample(f"pod-{number}", 0) for number in range(MAX_PODS + 5)])
    live.add_samples([sample("kvw-0", at_s) for at_s in range(1000)])
    live.advance(0, {}, directory_of([]))
    assert len(live.resources) == MAX_PODS - 1 + MAX_SAMPLES_PER_POD
    assert (len(live.latest_resources), live.latest_resources[-1]) == (MAX_PODS, sample("kvw-0", 999))
    live.advance(600, {}, directory_of([]))
    assert live.latest_resources == []


@pytest.mark.parametrize("sign", Sign)
@pytest.mark.parametrize("cause", Cause)
def test_every_cause_has_evidence_and_advice_in_both_languages_and_survives_json(cause, sign):
    (found,) = incidents_in(burst(20, 40, {}))
    plain = replace(found, cause=None, cause_evidence=None)
    incident = replace(found, cause=cause, cause_evidence=CauseEvidence(sign, 3, 1_500_000))
    assert incident.summary("en") != plain.summary("en") and incident.summary("zh") != plain.summary("zh")
    assert len(incident.details()) == len(plain.details()) + (3 if cause is Cause.MEMORY else 2)  # and who filled it
    assert all(re.search("[一-鿿]", each) for each in incident.details("zh"))
    assert incident_from_json(json.loads(json.dumps(incident.as_json()))) == incident


def test_a_sample_dated_1970_does_not_push_out_a_pods_history():
    live = LiveIncidents()
    live.add_samples([sample("kvw-0", at_s) for at_s in range(MAX_SAMPLES_PER_POD)])
    live.add_samples([sample("kvw-0", 0)._replace(at_us=0)])
    assert len(live.resources) == MAX_SAMPLES_PER_POD


@pytest.mark.parametrize("basis", Basis)
def test_every_verdict_has_words_in_both_languages_and_survives_json(basis):
    (found,) = incidents_in(burst(20, 40, {}))
    incident = replace(found, basis=basis, resources=[ResourceChange("{pod}", "pool_busy_ratio", "client", 0.1, 0.9)])
    assert incident.summary("en").isascii()
    assert all(re.search("[一-鿿]", each) for each in [incident.summary("zh"), *incident.details("zh")])
    assert incident_from_json(json.loads(json.dumps(incident.as_json("zh")))) == incident
