import pytest

from support.driver import Driver, answers, offline_answers
from support.lines import append, info, many_gets, plain_get, sdk, worker
from support.samples import RECORDING_NAMES, RECORDINGS, log_files, shifted, unpack
from support.writer import Writer

SDK_ACCESS, SDK_INFO, WORKER_ACCESS, WORKER_INFO = plain_get(0, "")
SECOND = 1_000_000
PHASES = {"client_process": 100, "request_delay": 150, "entry_process": 200, "meta_rpc": 400, "response_delay": 150}


@pytest.fixture
def logs(tmp_path):
    append(tmp_path, dict.fromkeys(plain_get(0, ""), ""))
    return tmp_path


@pytest.mark.parametrize("last", [SDK_ACCESS, SDK_INFO, WORKER_ACCESS, WORKER_INFO])
def test_a_trace_waits_out_the_flush_delay_of_whichever_log_comes_last(logs, last):
    records = plain_get(SECOND, "t1")
    driver = Driver(logs)
    append(logs, {name: text for name, text in records.items() if name != last})
    assert driver.wait(30 if "access" in last else 10).requests == []
    append(logs, {last: records[last]})

    assert [(each.side, each.phases) for each in driver.wait(12).requests] == [("sdk", PHASES)]
    assert driver.window.closed == {"passed": 1}


def test_busy_streams_close_a_trace_at_once_by_moving_past_it(logs):
    append(logs, many_gets(100, step_us=SECOND // 10))

    assert len(Driver(logs).poll().requests) == 79  # all but the last two seconds'


def test_a_process_that_flushes_late_is_not_passed_by_another_in_the_same_file(logs):
    slow_flusher = plain_get(SECOND, "early")
    append(logs, {SDK_INFO: info(0, "app", "hello", trace="", pid=10)})
    append(
        logs, {name: text.replace("app | 9:", "app | 10:") for name, text in slow_flusher.items() if name != SDK_INFO}
    )
    append(logs, many_gets(80, step_us=SECOND // 10, first=11))
    driver = Driver(logs).wait(5)
    append(logs, {SDK_INFO: slow_flusher[SDK_INFO].replace("app | 9:", "app | 10:")})

    assert [each.phases for each in driver.finish() if each.trace_id == "early"] == [PHASES]


def test_the_ttl_closes_a_trace_and_its_late_lines_make_no_second_request(logs):
    driver = Driver(logs, ttl_s=3)
    append(logs, {SDK_ACCESS: sdk(SECOND, 1000)})
    assert len(driver.wait(4).requests) == 1
    append(logs, {WORKER_ACCESS: worker(SECOND, 600)})

    assert [each.side for each in driver.finish()] == ["sdk"]
    assert (driver.window.closed["ttl"], driver.window.late_lines) == (2, 1)


def test_a_late_sdk_record_still_counts_once(logs):
    driver = Driver(logs)
    append(logs, {WORKER_ACCESS: worker(SECOND, 600)})
    assert [each.side for each in driver.wait(40).requests] == ["worker"]
    append(logs, {SDK_ACCESS: sdk(SECOND, 1000)})

    assert [each.side for each in driver.finish()] == ["worker", "sdk"]


def test_a_background_id_that_never_ends_is_closed_by_age_and_is_no_request(logs):
    driver = Driver(logs, ttl_s=5)
    for second in range(40):
        append(logs, {WORKER_INFO: info(second * SECOND, "kvw-a", "heartbeat", trace="background")})
        driver.poll(1)

    assert (driver.window.closed, driver.requests) == ({"age": 2}, [])


def test_a_backlog_is_read_in_step_and_does_not_run_the_ttl_down(logs):
    append(logs, many_gets(20_000, step_us=10_000))
    append(logs, {SDK_INFO: ""})
    driver = Driver(logs, ttl_s=1, window_bytes=24 << 20).poll(block_s=2)

    assert all(each.phases == PHASES for each in driver.requests) and len(driver.requests) > 19_000
    assert driver.window.closed["memory"] == 0


def test_a_flood_in_one_file_does_not_starve_the_others(logs):
    append(logs, {"other/flood.INFO.log": info(0, "kvw-z", "noise " * 40, trace="") * 30_000})
    append(logs, plain_get(3600 * SECOND, "t1"))
    driver = Driver(logs)
    driver.reader.step(driver.now_s)
    append(logs, plain_get(3601 * SECOND, "t2"))
    driver.reader.scan(driver.now_s, 0)
    for _ in range(12):
        driver.reader.step(driver.now_s)

    assert [len(driver.window.traces[name].events) for name in ("t1", "t2")] == [4, 4]
    assert driver.tailer.streams[str(logs / "other/flood.INFO.log")].unread_bytes() > 5_000_000


def test_under_memory_pressure_orphans_go_first_and_counts_last(logs):
    append(logs, many_gets(300))
    append(logs, {WORKER_INFO: "".join(info(400_000, "kvw-a", "x", trace=f"orphan-{n}") for n in range(20_000))})
    driver = Driver(logs, window_bytes=3 << 20)

    assert [(each.phases, each.tags) for each in driver.finish()] == [(PHASES, {})] * 300
    assert driver.window.dropped["memory_trace"] > 10_000


def test_requests_closed_for_memory_are_counted_once_and_tagged(logs):
    append(logs, many_gets(3000, step_us=1))
    driver = Driver(logs, window_bytes=1 << 20)

    requests = [each for each in driver.finish() if each.side == "sdk"]

    assert sorted(each.trace_id for each in requests) == sorted(f"get-{n}" for n in range(3000))
    assert all(each.phases == PHASES or "truncated" in each.tags for each in requests)
    assert driver.window.closed["memory"] > 0 and driver.window.size_bytes == 0


@pytest.mark.parametrize("name", RECORDING_NAMES)
@pytest.mark.parametrize("pattern", ["*", "worker/*"])
def test_live_logs_with_real_buffering_give_the_offline_answer(tmp_path, name, pattern):
    writer = Writer(name, tmp_path, pattern)
    driver = Driver(tmp_path)
    for _ in writer:
        driver.poll(1)

    assert answers(driver.finish()) == offline_answers(*log_files(RECORDINGS / name, pattern))


MIDWAY = "2026-12-25T05:58:05"
CLOCKS = {
    "zone and skew": [("sdk/*", 8 * 3600, ""), ("node-1/worker/*", 25, "")],
    "zone behind": [("sdk/*", -8 * 3600, "")],
    "summer time begins": [("worker/*", 3600, MIDWAY)],
    "summer time ends": [("worker/*", -3600, MIDWAY)],
    "one node steps back": [("node-2/*/*", -25, MIDWAY)],
    "one node steps forward": [("node-2/*/*", 25, MIDWAY)],
}


@pytest.mark.parametrize("clocks", CLOCKS)
def test_no_clock_loses_a_join_live_or_in_a_backlog(tmp_path, clocks):
    def change(name, record):
        for pattern, seconds, since in CLOCKS[clocks]:
            record = shifted(record, seconds, since) if name.match(pattern) else record
        return record

    writer = Writer("stall", tmp_path, change=change)
    driver = Driver(tmp_path)
    for _ in writer:
        driver.poll(1)
    expected = offline_answers(tmp_path)

    assert answers(driver.poll(block_s=0.01).finish()) == expected
    assert answers(Driver(tmp_path).poll(block_s=0.01).finish()) == expected


def test_offsets_between_clocks_are_estimated(tmp_path):
    driver = Driver(unpack("stall", tmp_path, shift={"node-0/sdk/*": 8 * 3600, "node-1/worker/*": -25}))
    driver.finish()

    offsets_s = {pod: round(offset_us / SECOND) for pod, offset_us in driver.pods.offsets.by_pod().items()}
    assert {pod: seconds for pod, seconds in offsets_s.items() if seconds} == {"app-0-0": 8 * 3600, "ds-worker-1": -25}
