"""A start without a checkpoint, while requests are half written."""

import asyncio
from collections import Counter

import pytest

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.live.follow import follow, terminal_pipeline
from support.driver import Driver, answers, offline_answers
from support.lines import append, info, many_gets, plain_get, sdk
from support.samples import access_records
from support.writer import Writer

SLOW_GET = plain_get(50_000, "t1", query_us=9000)
SDK_ACCESS, WORKER_ACCESS, WORKER_INFO = (
    "sdk/ds_client_access.log",
    "worker/access.log",
    "worker/datasystem_worker.INFO.log",
)


def only(records, *names):
    return {name: records[name] for name in names}


def without(records, *names):
    return {name: text for name, text in records.items() if name not in names}


@pytest.mark.parametrize(("side", "pattern"), [("sdk", "*"), ("worker", "worker/*")])
def test_records_after_the_start_are_counted_and_get_the_offline_answer(tmp_path, side, pattern):
    writer = iter(Writer("stall", tmp_path, pattern, rotate_bytes=150_000))
    for _ in range(24):
        next(writer)
    before = len(access_records(tmp_path, side))
    driver = Driver(tmp_path, from_start=False)
    for _ in writer:
        driver.poll(1)

    found = answers(driver.finish())

    assert before and found.total() == len(access_records(tmp_path, side)) - before
    assert found - offline_answers(tmp_path) == Counter()


@pytest.mark.parametrize("restart", [None, "before the record", "after the record"])
def test_a_request_whose_record_alone_comes_after_the_start_is_whole_even_across_a_restart(tmp_path, restart):
    append(tmp_path, without(SLOW_GET, SDK_ACCESS))
    driver = Driver(tmp_path, from_start=False).poll()
    if restart == "before the record":
        driver = Driver(tmp_path, saved=driver.save(with_text=False))
    append(tmp_path, only(SLOW_GET, SDK_ACCESS))
    if restart == "after the record":
        driver = Driver(tmp_path, saved=driver.poll().save(with_text=False))

    (request,) = driver.finish()

    assert (request.side, request.phases["meta_rpc"], len(request.events), request.tags) == ("sdk", 9000, 4, {})


@pytest.mark.parametrize("later", [WORKER_ACCESS, WORKER_INFO])
def test_a_request_that_was_logged_before_the_start_is_not_counted_through_its_later_lines(tmp_path, later):
    append(tmp_path, without(SLOW_GET, later))
    driver = Driver(tmp_path, from_start=False)
    append(tmp_path, only(SLOW_GET, later))

    assert driver.finish() == []


def test_where_too_much_was_logged_to_read_back_nobody_is_blamed_for_a_while(tmp_path):
    append(tmp_path, without(SLOW_GET, SDK_ACCESS))
    append(tmp_path, {WORKER_INFO: "".join(info(60_000 + n, "kvw-a", "noise", trace="") for n in range(5000))})
    driver = Driver(tmp_path, from_start=False, window_bytes=600_000)
    append(tmp_path, only(SLOW_GET, SDK_ACCESS))
    driver.poll().wait(40)
    append(tmp_path, many_gets(1, first=40_000, query_us=9000))

    early, later = driver.finish()

    assert (early.tags, early.suspects) == ({"truncated": 1}, [])
    assert (later.tags, later.phases["meta_rpc"]) == ({}, 9000)


def test_a_request_that_began_before_what_was_read_back_is_truncated(tmp_path):
    append(tmp_path, {WORKER_INFO: "".join(info(n * 100_000, "kvw-a", "noise", trace="") for n in range(6000))})
    driver = Driver(tmp_path, from_start=False)
    append(tmp_path, {SDK_ACCESS: sdk(600_000_000, 400_000_000, trace="long") + sdk(600_000_001, 9000, trace="short")})

    assert {each.trace_id: "truncated" in each.tags for each in driver.finish()} == {"long": True, "short": False}


async def test_following_from_a_terminal_reads_back_too(tmp_path):
    append(tmp_path, without(SLOW_GET, SDK_ACCESS))
    arrived = asyncio.Queue()
    pipeline = terminal_pipeline([str(tmp_path)], Diagnoser(SlowLimits(), Directory()), 0.2)
    following = asyncio.create_task(follow(pipeline, lambda requests: list(map(arrived.put_nowait, requests))))
    await asyncio.sleep(0)
    append(tmp_path, only(SLOW_GET, SDK_ACCESS))

    request = await asyncio.wait_for(arrived.get(), 90)
    following.cancel()

    assert request.phases["meta_rpc"] == 9000
