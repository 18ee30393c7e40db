import asyncio
import time

from kvwatch.logs.resources import ResourceSample
from kvwatch.store.database import PendingWrites
from kvwatch.store.rate_limit import RateLimit
from kvwatch.store.recorder import Recorder
from support.engine import requests_in
from support.lines import many_gets, sdk
from support.stored import DAY_S, rows, size_of


async def test_after_a_limit_is_lowered_commits_go_on_while_the_store_shrinks(open_database, reader, tmp_path):
    open_database(keep_bytes=10**9).commit(PendingWrites(rows(0, 4000, int(time.time()), 1500)), time.time())
    recorder = Recorder(open_database(keep_bytes=1_000_000), int.bit_length)
    recorder.keep(requests_in(many_gets(1, query_us=9000).values())[0], b"its lines")

    recorder.flush()
    assert await recorder.settle() and recorder.size_bytes > 5_000_000 and reader.trace_ids("get", 9) == ["get-0"]
    async with asyncio.timeout(90):
        while recorder.size_bytes > 1_000_000:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    await recorder.close(None)

    assert size_of(tmp_path) <= 1_000_000


async def test_resources_and_facts_about_pods_are_kept_once(database, reader):
    recorder, sample = Recorder(database, int.bit_length), ResourceSample("w", 7, None, None, {}, {"miss": 1}, 42)
    recorder.keep_resources([sample, sample])
    recorder.keep_pods({"w": -25}, {"10.0.0.1:1": "w"})

    await recorder.close([b"checkpoint"])

    assert (reader.resources(7, 8), reader.resources(8)) == ([sample], [])
    assert (reader.clock_offsets_us(), reader.pods_by_address()) == ({"w": -25}, {"10.0.0.1:1": "w"})


async def test_the_clock_of_a_pod_that_has_gone_is_still_known(database, reader):
    for offsets_us in ({"gone": 25_000_000, "w": 9_000_000}, {"w": 3}):
        recorder = Recorder(database, int.bit_length)
        recorder.keep_pods(offsets_us, {})
        await recorder.close([b"checkpoint"])

    assert reader.clock_offsets_us() == {"gone": 25_000_000, "w": 3}


async def test_a_request_comes_back_whole(database, reader):
    recorder, (request,) = Recorder(database, int.bit_length), requests_in(many_gets(1, query_us=9000).values())
    request.params += ",name:\xd6"
    request.may_wait, request.refusers = True, ["kvw-b"]
    recorder.keep(request, b"")
    await recorder.close(None)

    ((_, kept),) = reader.rows()

    for name in ("slow", "blamed_us", "blamed_phase", "may_wait", "refusers", "params"):
        assert getattr(kept, name) == getattr(request, name) and getattr(kept, name)
    assert kept.as_json() == request.as_json()


async def test_old_exemplars_do_not_crowd_out_new_ones(database):
    recorder = Recorder(database, lambda total_us: total_us)
    for turn in range(3):
        for request in requests_in(["".join(sdk(n, 500 * turn + n, trace=f"t{turn}") for n in range(1, 500))]):
            recorder.keep(request, b"")
        recorder.flush()
        await recorder.settle()
    await recorder.close(None)

    assert {each.trace_id for each in recorder.exemplars.values()} == {"t2"}


async def test_exemplars_point_only_at_requests_that_are_in_the_store(database, monkeypatch):
    recorder = Recorder(database, int.bit_length)
    recorder.keep(requests_in(many_gets(1, query_us=9000).values())[0], b"its lines")
    assert recorder.exemplars == {}

    recorder.flush()
    await recorder.settle()
    assert [each.trace_id for each in recorder.exemplars.values()] == ["get-0"]

    later_s = time.time() + 8 * DAY_S
    monkeypatch.setattr(time, "time", lambda: later_s)
    await recorder.close([b"checkpoint"])
    assert recorder.exemplars == {}


def test_a_burst_is_kept_whole_and_a_flood_as_its_slowest_and_a_spread():
    lines = [sdk(n, 10_000 + n * 7 % 6000, trace=f"t{n}", status=1001 if n % 500 == 0 else 0) for n in range(6000)]
    requests = requests_in(["".join(lines)])
    assert RateLimit().choose(requests, 0) == requests
    admission = RateLimit(burst=200, per_s=50)

    chosen = admission.choose(requests, 0)

    assert len(set(chosen)) == len(chosen) == 200
    assert {each.total_us for each in chosen} >= set(range(15_900, 16_000))
    assert {each for each in requests if each.status} <= set(chosen)
    assert {each.end_us % 6000 // 600 for each in chosen if each.total_us < 15_900} == set(range(10))
    assert (len(admission.choose(requests, 0)), len(admission.choose(requests, 2))) == (0, 100)


async def test_what_is_left_out_is_counted_with_the_checkpoint_so_that_a_crash_counts_none_twice(database, reader):
    recorder, requests = Recorder(database, int.bit_length), requests_in(many_gets(5, query_us=9000).values())
    recorder.keep(requests[0], b"")
    recorder.leave_out(requests[1:])
    recorder.flush()
    await recorder.settle()
    assert reader.sample() == (1, 1)

    await recorder.close([b"checkpoint"])

    assert (reader.sample(), reader.sample(requests[0].end_us + 60_000_000)) == ((1, 5), (0, 0))
