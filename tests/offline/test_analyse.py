import os
import signal
import tempfile
from collections import Counter

import pytest

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.offline import forks, known_workers, scratch, spill, splitter
from kvwatch.offline.findings import findings, gaps, warnings
from kvwatch.offline.times import TimeRange, TimeZones, parse_moment
from support.engine import requests_under
from support.offline import Collected, analyse, analysed, in_order, info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDING_NAMES, RECORDINGS, access_records, access_totals, log_files, unpack

CASES = sorted(path.name for path in FIELD_CASES.iterdir() if path.name != "grep-extract")


def totals(requests, side):
    counts, total_us = Counter(), Counter()
    for request in requests:
        if request["side"] == side:
            counts[request["op"], request["status"]] += 1
            total_us[request["op"]] += request["total_us"]
    return counts, dict(total_us)


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_counts_and_latency_equal_the_access_logs(name, forked, monkeypatch):
    monkeypatch.setattr(spill, "MAX_HELD_BYTES", 1 << 20)

    requests, survey = analysed(RECORDINGS / name)

    assert totals(requests, "sdk") == access_totals(RECORDINGS / name)
    assert survey.malformed == survey.torn == survey.truncated_traces == 0


def test_with_worker_logs_alone_every_worker_record_is_a_request():
    requests, _ = analysed(RECORDINGS / "verbose" / "*" / "worker")

    assert totals(requests, "worker") == access_totals(RECORDINGS / "verbose", "worker")


@pytest.mark.parametrize("root", [RECORDINGS / "release-0.8.0", *(FIELD_CASES / case for case in CASES)], ids=str)
def test_phases_and_blame_equal_those_of_the_core_on_whole_files(root, forked):
    assert analysed(root)[0] == in_order(request.as_json() for request in requests_under(root))


def test_skewed_clocks_lose_no_join_and_are_measured(tmp_path):
    unpack("release-0.8.0", tmp_path, shift={"sdk/*": -8 * 3600, "node-1/worker/*": 25})

    requests, survey = analysed(tmp_path)

    assert totals(requests, "sdk") == access_totals(RECORDINGS / "release-0.8.0")
    assert survey.joined == survey.requests["sdk"]
    ahead_s = {pod: round((us - survey.offsets["ds-worker-0"]) / 1e6, 1) for pod, us in survey.offsets.items()}
    assert ahead_s == {"app-0-0": -28800, "app-1-0": -28800, "ds-worker-0": 0, "ds-worker-1": 25}


def test_clock_offsets_do_not_depend_on_the_order_of_the_files():
    files = log_files(RECORDINGS / "release-0.8.0")

    assert analysed(*files)[1].offsets == analysed(*files[::-1])[1].offsets == analysed(*files[::2], *files)[1].offsets


def test_a_time_range_selects_by_the_end_and_cuts_no_lines_off():
    root = RECORDINGS / "release-0.8.0"
    ends = sorted(record.end for record in access_records(root))
    since, until = ends[500], ends[520]
    window = TimeRange(parse_moment("", since, TimeZones()), parse_moment("", until, TimeZones()))

    selected, _ = analysed(root, window=window)

    assert selected == [request for request in analysed(root)[0] if since <= request["end"] < until]
    assert [request["end"] for request in selected if request["side"] == "sdk"] == ends[500:520]


@pytest.mark.parametrize("date", ["1970-01-01", "2099-05-10", "2026-06-20"])
@pytest.mark.parametrize(("since", "until"), [("+60s", "+70s"), ("02:01:00", "02:01:10")])
def test_a_record_with_a_stray_date_is_counted_but_moves_no_window(date, since, until, tmp_path):
    calls = [sdk_get(at_s, f"t{at_s}") for at_s in range(200)]
    (tmp_path / "log").write_text("".join(calls) + sdk_get(5, "stray").replace("2026-05-10", date))
    window = TimeRange(parse_moment("", since, TimeZones()), parse_moment("", until, TimeZones()))

    selected, survey = analysed(tmp_path, window=window)

    assert [request["trace_id"] for request in selected] == [f"t{at_s}" for at_s in range(60, 70)]
    assert (survey.requests["sdk"], survey.last_us + 1 - survey.first_us, gaps(survey)) == (201, 200 * 10**6, [])
    assert f"far from all the others: 1, in {tmp_path}/log ({date})" in warnings(survey)[0].en


def test_records_without_an_id_are_requests_of_their_own(tmp_path):
    calls = [sdk_get(0, "", 100), sdk_get(0, "", 200, thread=8), sdk_get(1, " ", 300), sdk_get(2, "x", 400)]
    (tmp_path / "log").write_text("".join(calls * 2))

    assert [request["total_us"] for request in analysed(tmp_path)[0]] == [100, 200, 300, 400]


def test_a_record_behind_a_torn_one_still_joins_its_trace(tmp_path):
    torn = info(0, "other", "a long message")
    lines = [torn[:cut] + worker_get(cut, f"t{cut}") + sdk_get(cut, f"t{cut}") for cut in range(1, len(torn) - 1)]
    (tmp_path / "log").write_text("".join(lines))

    requests, _ = analysed(tmp_path)

    assert [request["node"] for request in requests] == ["kvw"] * len(lines)


@pytest.mark.parametrize("torn", [info(0, "t", "[Get] Done, totalCost: 9.000ms"), sdk_get(0, "t"), worker_get(0, "t")])
def test_the_first_pass_leaves_no_tear_for_the_second(torn, tmp_path):
    text = "".join(torn[:cut] + sdk_get(cut, f"t{cut}") for cut in range(1, len(torn) - 1))
    (tmp_path / "log").write_text(text)

    requests, _ = analysed(tmp_path)

    assert sorted(request["trace_id"] for request in requests) == sorted(f"t{cut}" for cut in range(1, len(torn) - 1))


def slow_pull(at_s, trace_id):
    pull = "[Get] Remote done, count: 1, path: TCP, cost: 9.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
    return info(at_s, trace_id, pull) + worker_get(at_s + 0.0001, trace_id, 9500)


def names_itself(at_s, pod):
    return info(at_s, "start", "GOT MASTER ADDRESS: 10.0.0.9:1 at worker: 10.0.0.2:1", pod=pod)


def test_an_address_that_one_line_reveals_names_the_suspect_of_every_request(tmp_path, forked):
    chatter = [info(number / 1000, f"c{number}", "nothing", pod="far") for number in range(splitter._EAGER_PROBES + 2)]
    pulls = [slow_pull(number, f"t{number}") for number in range(30)]
    (tmp_path / "log").write_text("".join([*pulls, *chatter, names_itself(1, "far")]))

    assert [request["suspects"] for request in analysed(tmp_path)[0]] == [["far", "kvw"]] * 30


def test_an_address_that_two_pods_held_is_not_given_to_either(tmp_path):
    (tmp_path / "log").write_text(names_itself(0, "old") + slow_pull(1, "t") + names_itself(2, "new"))

    assert analysed(tmp_path)[0][0]["suspects"] == ["10.0.0.2:1", "kvw"]


def test_a_bug_costs_one_trace_its_phases_and_is_reported(tmp_path, monkeypatch):
    broken = Directory()
    broken.pods["10.0.0.2:1"] = None  # blame expects a name here
    monkeypatch.setattr(known_workers.KnownWorkers, "directory", lambda self: broken)
    (tmp_path / "log").write_text(slow_pull(0, "hit") + worker_get(1, "spared", 9000))

    (hit, spared), survey = analysed(tmp_path)

    assert (hit["total_us"], hit["tags"], hit["suspects"]) == (9500, {"truncated": 1}, [])
    assert (spared["total_us"], spared["tags"]) == (9000, {})
    assert [each.text.en for each in findings(survey) if each.code == "internal_errors"] == [
        "Traces that met a bug in kvwatch: 1."
    ]


class Detailed(Collected):
    def wants_detail(self, request):
        return request.trace_id == "wanted"

    def observe(self, request):
        self.append((request.trace_id, request.slow, bool(request.bars), [each.text for each in request.events]))


def test_a_reducer_can_ask_for_the_detail_of_a_healthy_request(tmp_path):
    (tmp_path / "log").write_text(sdk_get(0, "wanted") + sdk_get(1, "other"))

    seen, _ = analyse([str(tmp_path)], Detailed, slow=SlowLimits())

    assert sorted(seen) == [("other", False, False, []), ("wanted", False, True, [sdk_get(0, "wanted")[:-1]])]


class Everything(Collected):
    def observe(self, request):
        self.append(("inside", request.trace_id))

    def observe_outside(self, request):
        self.append(("outside", request.trace_id))

    def observe_trace(self, events, requests):
        self += [(len(requests), event.text + "\n") for event in events]


def test_a_reducer_can_see_every_record_once_and_the_requests_outside_the_range(tmp_path, forked):
    resource = "2026-05-10T02:00:00.000000 | I | res_metric_collector.cpp:1 | kvw | 5:7 | id |  | 1/2/3 | 4 |\n"
    calls, others = [sdk_get(0, "early"), sdk_get(9, "late")], [info(1, "", "a"), info(2, "thread", "b"), resource]
    (tmp_path / "log").write_text("".join(calls + others) * 2)
    window = TimeRange(parse_moment("", "+5s", TimeZones()))

    seen, _ = analyse([str(tmp_path)], Everything, slow=SlowLimits(), window=window)

    records = [(1, line) for line in calls] + [(0, line) for line in others]
    assert Counter(seen) == Counter([("outside", "early"), ("inside", "late"), *records])


def test_resource_records_come_once_and_are_thinned_evenly(tmp_path, monkeypatch):
    line = "2026-05-10T02:{:02}:{:02}.000000 | I | res_metric_collector.cpp:1 | {} | 5:7 | id |  | 1/2/3 | 4 |\n"
    text = "".join(line.format(*divmod(at_s, 60), pod) for at_s in range(0, 3600, 10) for pod in "ab")
    (tmp_path / "log").write_text(text * 2)

    assert len(analysed(tmp_path)[1].resources) == 720

    assert len(analysed(tmp_path, max_memory_bytes=2 << 20)[1].resources) < 360

    monkeypatch.setattr(known_workers, "MAX_RESOURCE_CHARS", 20_000)
    times_s = [at_us // 10**6 for process, at_us, _ in analysed(tmp_path)[1].resources if process.pod == "b"]
    assert 40 < len(times_s) < 100
    assert max(later - earlier for earlier, later in zip(times_s, times_s[1:], strict=False)) < 100  # noqa: RUF007
    assert times_s[-1] - times_s[0] > 3500


def test_input_without_logs_is_refused_with_what_was_looked_at(tmp_path):
    (tmp_path / "syslog").write_text("May 10 02:00:00 host kernel: a | b | c\n")
    (tmp_path / "logs.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")

    with pytest.raises(KvwatchError, match=r"(?s)Looked at 2 files.*logs.7z is packed with 7z.*syslog has no log"):
        analysed(tmp_path)
    with pytest.raises(KvwatchError, match="absent: no such file"):
        analysed(tmp_path / "absent")


class Dying(Collected):
    def observe(self, request):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_child_that_is_killed_fails_the_run_rather_than_shortening_it(forked):
    with pytest.raises(KvwatchError, match="child process died"):
        analyse([str(RECORDINGS / "release-0.8.0")], Dying, slow=SlowLimits(0))


def test_a_disk_that_fills_up_is_named_and_nothing_is_left_on_it(tmp_path, forked, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    nearly_full = os.statvfs_result((4096, 4096, 10**6, 0, scratch.KEEP_FREE_BYTES // 4096 + 8, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "fstatvfs", lambda descriptor: nearly_full)

    with pytest.raises(KvwatchError, match=f"no room for temporary data in {tmp_path}.*TMPDIR"):
        analysed(RECORDINGS / "release-0.8.0")
    assert list(tmp_path.iterdir()) == []


def test_small_logs_need_no_writable_directory(tmp_path, forked, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))

    assert len(analysed(FIELD_CASES / "clock-skew")[0]) == 3


@pytest.mark.parametrize("form", ["{:036}", "{:08x}-0000-4000-8000-000000000000", "job;{:012x}"])
def test_ids_that_merely_count_up_still_spread_over_the_buckets(form):
    bucket_of = spill.Spill().bucket_of

    assert max(Counter(bucket_of(form.format(number)) for number in range(50_000)).values()) < 500


@pytest.mark.parametrize(("budget_mib", "children"), [(None, 16), (128, 1), (400, 3), (4096, 16)])
def test_the_memory_budget_limits_the_children(budget_mib, children, monkeypatch):
    monkeypatch.setattr(forks, "_usable_cores", lambda: 16)

    assert forks.child_count(budget_mib and budget_mib << 20) == children
