"""A status that answers the caller is no failure, wherever requests are counted. Any other status is one."""

import re
from collections import Counter

import pytest

from kvwatch.diagnose.limits import SlowLimits
from kvwatch.logs.statuses import STATUSES
from kvwatch.store.reader import decode_request
from kvwatch.store.upgrading import upgraded
from support import stored
from support.engine import requests_in
from support.lines import access, info, sdk, worker
from support.processes import Daemon, json_lines, kvwatch
from support.samples import access_records, log_files, unpack

ROLLED_BACK = "The object is being rolled back., traceId: t1"
NEVER_SLOW = ("--slow", "10s")


def only(*lines):
    (request,) = requests_in(["".join(lines)])
    return request


def read_back(**fields):
    row = stored.row(1, **fields)
    return decode_request(upgraded(SlowLimits(), row.request, row.evidence))


@pytest.mark.parametrize(
    ("op", "answers"),
    [
        ("KV_CLIENT_GET", {3: "miss"}),
        ("POSIX_QUERY_AND_GET", {3: "miss"}),
        ("KV_CLIENT_SET", {2004: "ok"}),
        ("KV_CLIENT_MSETNX", {2004: "ok"}),
        ("POSIX_MULTIPUBLISH", {2004: "ok"}),
        ("KV_CLIENT_EXPIRE", {3: "ok"}),
        ("STREAM_DELETE_STREAM", {3: "ok"}),
        ("POSIX_CREATE_PRODUCER", {1: "ok"}),
        ("POSIX_SUBSCRIBE", {1: "ok"}),
        ("POSIX_CLOSE_PRODUCER", {3001: "ok"}),
        ("POSIX_CLOSE_CONSUMER", {3002: "ok"}),
        ("KV_CLIENT_DELETE", {}),
        ("HETERO_CLIENT_GETMETAINFO", {}),
        ("KV_CLIENT_SOMETHING_NEW", {}),
    ],
)
def test_only_an_op_s_answers_are_not_failures_whether_read_from_logs_or_from_an_earlier_store(op, answers):
    codes = [row.code for row in STATUSES if row.code] + [-1, 4242]
    requests = requests_in([access(900, "app", f"DS_{op}", 100, trace=f"t{code}", status=code) for code in codes])
    expected = dict.fromkeys(codes, "error") | answers

    assert {each.status: each.outcome for each in requests} == expected
    assert {each.status for each in requests if not each.troubled} == set(answers)
    assert {code: read_back(op=requests[0].op, status=code, outcome="error").outcome for code in codes} == expected


@pytest.mark.parametrize(
    "lines",
    [
        [sdk(900, 900, "SET", status=2004, reply=ROLLED_BACK)],
        [worker(800, 500, "MULTIPUBLISH", status=2004, reply=ROLLED_BACK), sdk(900, 900, "MSETNX", status=2004)],
    ],
)
def test_a_write_that_met_a_rollback_failed_and_reads_back_so(lines):
    request = only(*lines)

    assert (request.outcome, read_back(**request.as_json()).outcome) == ("error", "error")


@pytest.mark.parametrize(("code", "tagged"), [("Object already exist error", False), ("Runtime error", True)])
def test_a_master_that_says_that_the_key_exists_did_not_fail(code, tagged):
    line = f"[ObjectKey k] RequestingToMaster failed, status: code: [{code}], msg: [object[k] already exist]"
    request = only(info(700, "kvw-a", line, level="E"), worker(800, 500, "PUBLISH"))

    assert ("master_request_failed" in request.tags) == tagged


@pytest.mark.parametrize(("total_us", "slow", "culprit"), [(300, False, None), (900_000, True, "kvw-a")])
def test_an_answer_that_was_stored_as_a_failure_is_blamed_only_if_it_was_slow(total_us, slow, culprit):
    request = read_back(op="set", status=2004, outcome="error", total_us=total_us, culprit="kvw-a", suspects=["kvw-a"])

    assert (request.troubled, request.culprit, bool(request.suspects)) == (slow, culprit, slow)


def test_a_stored_get_whose_transfer_failed_stays_a_failure():
    assert read_back(status=3, outcome="error", tags={"urma_failure": 1}).outcome == "error"


@pytest.mark.parametrize(("status", "outcome"), [(2004, "ok"), (5, "error")])
def test_every_output_agrees_on_real_sets_that_all_have_the_status(tmp_path, status, outcome):
    logs, failed = unpack("steady", tmp_path / "logs", "node-0/*/*"), outcome == "error"
    for path in log_files(logs, "*access*"):
        path.write_bytes(
            re.sub(rb"\| 0( \| DS_(KV_CLIENT_SET|POSIX_PUBLISH) )", rb"| %d\1" % status, path.read_bytes())
        )
    records = access_records(logs)
    sets = [each for each in records if each.op == "set"]
    assert len(sets) > 100

    listed = json_lines("traces", logs, "--op", "set", "--limit", len(records))
    assert Counter((each["outcome"], each["status"]) for each in listed) == {(outcome, status): len(sets)}
    assert bool(json_lines("incidents", logs, *NEVER_SLOW)) == failed
    kvwatch("stats", logs, "--slo", "set:p99<10s", status=3 if failed else 0)
    exported = kvwatch("show", sets[0].trace_id, logs, "--export", "otlp").stdout
    assert bool(re.search(r'"status": ?\{\s*"code": ?2', exported)) == failed

    with Daemon(tmp_path, logs, "--from-start", "--ttl", "1s", "--slo", "set:p99<10s", *NEVER_SLOW) as daemon:
        scrape = daemon.wait_for("kvwatch_requests_total", len(records), side="sdk")
        daemon.stop()
    labels = {"side": "sdk", "op": "set"}
    assert scrape.total("kvwatch_requests_total", outcome=outcome, status=str(status), **labels) == len(sets)
    assert scrape.total("kvwatch_slo_requests_total", **labels) == len(sets)
    assert scrape.total("kvwatch_slo_requests_total", result="bad", **labels) == (len(sets) if failed else 0)
    assert bool(kvwatch("traces", "--state-dir", daemon.state_dir, "--op", "set", "--json").stdout) == failed
