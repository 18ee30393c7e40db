import json
import re
import tarfile

import pytest

from kvwatch.query.redaction import Redactor
from support.offline import info, sdk_get, worker_get
from support.samples import FIELD_CASES, RECORDINGS, log_files, read

STALL = RECORDINGS / "stall"


def members(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive if each.isfile()}


def verdicts(incidents):
    return [(each["culprit"], each["suspects"], each["cause"], each["phase"]) for each in incidents]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "bundle.tar.gz"


def test_a_bundle_of_one_incident_gives_its_verdict_from_a_part_of_the_logs(cli, out):
    (made,) = cli.json("bundle", STALL, "-o", out, "--incident", "1")
    again = cli.json("incidents", out)

    assert cli.stderr == ""
    assert made["incidents"][0]["culprit"] == f"ds-worker-{json.loads((STALL / 'faults.json').read_text())[0]['node']}"
    assert verdicts(made["incidents"]) == verdicts(again[:1])
    files = members(out)
    assert json.loads(files["verdict.json"])["incidents"] == made["incidents"]
    assert made["incidents"][0]["summary"] in files["README.txt"].decode()
    assert files["report.html"].startswith(b"<!doctype html>")
    assert files["logs/ds-worker-0/resource.log"]
    bundled = b"".join(data for name, data in files.items() if name.startswith("logs/"))
    original = b"".join(map(read, log_files(STALL)))
    assert set(bundled.replace(b" ", b"").split()) < set(original.replace(b" ", b"").split())


def test_no_key_of_a_real_cluster_is_left_after_redaction(cli, out):
    root = RECORDINGS / "verbose" / "node-0"
    assert any(re.search(rb"kv-\d", read(path)) for path in log_files(root, "*INFO*"))

    cli.text("bundle", root, "-o", out, "--redact", "--since", "+20s", "--until", "+21s")

    assert not [name for name, data in members(out).items() if re.search(rb"kv-\d+-\d|never-written", data)]


def test_to_stay_small_it_thins_healthy_traffic_only_and_says_so(cli, log, out):
    path = log(*(sdk_get(at / 50, f"t{at}", 900 if at % 500 else 9000) for at in range(1500)))

    (made,) = cli.json("bundle", path, "-o", out, "--target-size", "10kB")

    assert made["thinning"] == 3 and "only 1 in 3" in cli.stderr
    (row,) = cli.json("stats", out)
    assert (row["slow"], row["count"]) == (3, pytest.approx(500, rel=0.15))


def test_traces_are_taken_whole_and_by_the_shared_clock(cli, log, out):
    calls = [worker_get(28_800 + at - 0.0001, f"t{at}") + sdk_get(at, f"t{at}") for at in range(0, 200, 2)]
    long_call = info(28_800 + 10, "long", "begun") + sdk_get(150, "long", 140 * 10**6)
    path = log(*calls, long_call, sdk_get(1, "other", pod="app-2"), worker_get(28_800.9999, "other"))

    cli.text(
        "bundle", path, "-o", out, "--since", "2026-05-10 02:01:40", "--until", "2026-05-10 02:01:50", "--slow", "1h"
    )

    listed = cli.json("traces", out)
    assert {each["trace_id"] for each in listed} == {"long", *(f"t{at}" for at in range(86, 121, 2))}
    assert all(each["node"] == "kvw" for each in listed if each["trace_id"] != "long")
    assert b"begun" in members(out)["logs/kvw/datasystem.INFO.log"]


def test_a_pods_name_cannot_choose_where_a_file_goes(cli, log, out):
    cli.text("bundle", log(sdk_get(1, "a", pod="../../x")), "-o", out)

    assert [name for name in members(out) if name.startswith("logs")] == ["logs/_x/ds_client_access.log"]


def test_only_an_earlier_bundle_is_overwritten(cli, log, out, tmp_path):
    path = log(sdk_get(1, "a"))
    with tarfile.open(tmp_path / "logs.tar.gz", "w:gz") as archive:
        archive.add(path, "log")

    cli.text("bundle", path, "-o", out)
    cli.text("bundle", path, "-o", out)
    assert "is no earlier bundle" in cli.refusal("bundle", path, "-o", tmp_path / "logs.tar.gz")
    assert "is also the input" in cli.refusal("bundle", out, "-o", out)
    assert "must end in .tar.gz" in cli.refusal("bundle", path, "-o", path)
    assert "nothing lies in that time" in cli.refusal("bundle", path, "-o", out, "--since", "2030-01-01", status=1)


@pytest.mark.parametrize(
    "case", ["get-rpc-timeout-retry", "direct-read-rc12", "key-like-a-parameter", "may-2026-shapes"]
)
def test_redaction_changes_nothing_but_the_keys_and_keeps_equal_keys_equal(cli, out, case):
    cli.text("bundle", FIELD_CASES / case, "-o", out, "--redact", "--since", "2000-01-01")

    plain, redacted = cli.json("traces", FIELD_CASES / case), cli.json("traces", out)
    pairs = {(one.pop("key"), other.pop("key")) for one, other in zip(plain, redacted, strict=True)}
    assert redacted == plain
    assert len(pairs) == len(dict(pairs)) == len({alias for _, alias in pairs})
    assert not [
        key
        for key, _ in pairs
        if key and any(key.encode() in data for name, data in members(out).items() if "logs/" in name)
    ]


@pytest.mark.parametrize(
    "message",
    [
        "Query metadata from master: 10.0.0.1:1, objects: secret_1,secret_2, request id: 7",
        "[ObjectKey secret] Get from remote failed",
        "object(secret(1)) get from remote finish, size:1, use 1.5 millisecond.",
        "Remote get request:[7] object:[secret], offset[0] size[1]",
        "[Get/RemotePull] finish, count: 2, firstObjectKey: secret, payload size: 1",
        'RemoveMeta finished cost 1 ms, req: object_key: "secret"',
        "code: [Key not found], msg: [Can't find object secret, clientId 7]",
        "[Get] Receive, clientId: 7, objects: secret_1, secret_2, secret, threadPool: idle(31)",
        "[Get] Done, clientId: 7, objects: 2, transferPath: UB, totalCost: 2.869ms",
        'RemoveMeta finished cost 1 ms, req: address: "10.0.0.1:1" ids: "secret_1" ids: "secret_2" cause: EVICTION',
        "BatchGetObjectRemote request (objectKey, requestId, readOffset, readSize): (secret_1,,0,9), (secret,,0,9)",
        "TryWLock timeout after 3 retries for object key secret, cost 5ms",
        "Some new wording about secret_7, which is in no access record",
        "Some new wording about tenant$secret-listed.",
    ],
)
def test_a_key_is_replaced_however_a_message_brings_it(message):
    redactor, records = Redactor(), [sdk_get(1, "t", key="[a,secret-listed,secret_9]"), info(1, "t", message)]
    for record in records:
        redactor.learn(record)

    redacted = redactor.redact(records[1])

    assert "secret" not in redacted
    assert re.sub(r"key-[\da-f]{12}", "K", redacted) == re.sub(r"secret(_\d|\(1\)|-listed)?", "K", records[1])
