import gzip
import os
from pathlib import Path

import pytest

from kvwatch.live.rereading import fill_texts, without_text
from kvwatch.tail.tailer import DRAIN_DEADLINE_S
from support.driver import Driver, answers, offline_answers
from support.lines import append, plain_get, sdk, worker
from support.samples import RECORDINGS
from support.writer import Writer


@pytest.mark.parametrize("with_text", [True, False], ids=["stopped", "killed"])
def test_restarts_change_no_request_while_files_rotate_and_are_compressed(tmp_path, with_text):
    writer = iter(Writer("stall", tmp_path, rotate_bytes=150_000))
    driver, requests = Driver(tmp_path), []
    for second in writer:
        driver.poll(1)
        if second % 11 == 0:
            saved = driver.save(with_text)
            requests += driver.requests
            driver.tailer.close()
            for _ in range(6):
                next(writer, None)
            driver = Driver(tmp_path, saved=saved, from_start=False)

    assert answers(requests + driver.finish()) == offline_answers(RECORDINGS / "stall")
    assert driver.tailer.troubles["gaps"] == 0


@pytest.mark.parametrize(("with_text", "requests", "gaps"), [(True, 1, 0), (False, 0, 4)])
def test_open_traces_outlive_their_files_only_after_a_clean_stop(tmp_path, with_text, requests, gaps):
    append(tmp_path, plain_get(5000, "t1"))
    saved = Driver(tmp_path).poll().save(with_text)
    for path in tmp_path.rglob("*.log"):
        path.unlink()
    driver = Driver(tmp_path, saved=saved)

    assert (len(driver.finish()), driver.tailer.troubles["gaps"]) == (requests, gaps)


def test_a_worker_record_that_comes_after_a_restart_is_still_claimed(tmp_path):
    append(tmp_path, {"ds_client_access.log": sdk(1000, 1000)})
    first = Driver(tmp_path, ttl_s=1).wait(3)
    append(tmp_path, {"access.log": worker(900, 700)})

    assert (len(first.requests), Driver(tmp_path, saved=first.save()).finish()) == (1, [])


def remove_logs(directory, compressed):
    for path in list(directory.rglob("*.log")):
        if compressed:
            path.with_suffix(".log.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


def deleted_but_open(directory):
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [target for target in targets if target.startswith(str(directory)) and target.endswith("(deleted)")]


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("answered", [True, False], ids=["closes soon", "outlasts the deadline"])
def test_an_open_trace_keeps_its_lines_when_its_files_go(tmp_path, compressed, answered):
    records = plain_get(50_000, "t1", query_us=9000)
    if not answered:
        records = {name: text for name, text in records.items() if "client_access" not in name}
    append(tmp_path, records)
    driver = Driver(tmp_path).poll()
    remove_logs(tmp_path, compressed)

    waited_s = 0
    while not driver.poll(1).requests:
        waited_s += 1
        assert bool(deleted_but_open(tmp_path)) == (waited_s <= DRAIN_DEADLINE_S)
    (request,) = driver.requests
    fill_texts(without_text(request.events), driver.tailer)

    assert sorted(event.text + "\n" for event in request.events) == sorted(records.values())
    assert (waited_s < DRAIN_DEADLINE_S) == answered
    driver.poll(1)
    assert not deleted_but_open(tmp_path)


def test_a_crash_loses_no_lines_of_a_file_that_only_the_daemon_still_had_open(tmp_path):
    append(tmp_path, plain_get(5000, "t1"))
    before = Driver(tmp_path).poll()
    remove_logs(tmp_path, compressed=False)

    after = Driver(tmp_path, saved=before.poll(1).save(with_text=False))

    assert (len(after.finish()), after.tailer.troubles["gaps"]) == (1, 0)
