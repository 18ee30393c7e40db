"""What all commands share: --slow, --slo, configured messages, names of pods, and warnings about the input."""

import gzip
import os
import subprocess

import pytest

from support.offline import info, sdk_get, worker_get
from support.processes import KVWATCH

PULL = "[Get] Remote done, count: 1, path: TCP, cost: 8.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
SERVED = "[GetObjectRemote] finish, objectKey: k, payload size: 1, cost: 7.000ms, src=10.0.0.1:1, dst=10.0.0.2:1"
REWORDED = "Remote fetch ok, cost: 8.000ms, dst=10.0.0.2:1"
ROW = '[[message]]\nname = "fetch"\ntext = "Remote fetch ok, cost: {ms}ms, dst={peer}"\nlike = "pull_done"\n'


@pytest.fixture
def commands(tmp_path):
    """Every command that reads logs; the path comes last."""
    listed = "traces,top,stats,freq,explain,incidents,check,show t,worker kvw --at 02:00:01,compare --split 02:00:01"
    return [each.split() for each in listed.split(",")] + [
        ["report", "-o", tmp_path / "report.html"],
        ["bundle", "-o", tmp_path / "bundle.tgz"],
    ]


def test_every_command_warns_of_drift_and_of_a_damaged_file(cli, log, tmp_path, commands):
    (tmp_path / "logs").mkdir()
    log(info(1, "t", REWORDED), worker_get(1.0001, "t", 8500), name="logs/good")
    (tmp_path / "logs" / "cut.gz").write_bytes(gzip.compress(worker_get(2, "u").encode())[:-6])

    for command in commands:
        cli.text(*command, tmp_path / "logs")

        assert cli.stderr.count("cut.gz") == 1, command
        assert "Remote fetch ok" in cli.stderr, command


def test_a_configured_message_is_read_by_every_command_and_tried_by_check(cli, log, commands):
    path = log(info(1, "t", REWORDED), worker_get(1.0001, "t", 8500))
    config = "--config", log(ROW, ROW.replace("fetch", "other"), name="kvwatch.toml")

    for command in commands:
        cli.text(*command, path, *config)
        assert "Remote fetch" not in cli.stderr, command
    assert cli.json("traces", path, *config)[0]["phases"]["data_rpc"] == 8000
    summary, *others = cli.json("check", path, *config)
    assert (summary["understood"], summary["changed_messages"]) == (1, {})
    assert [(each["name"], each["records"]) for each in others if each["kind"] == "message"] == [
        ("fetch", 1),
        ("other", 0),
    ]
    summary, *_ = cli.json("check", path)
    assert (summary["understood"], list(summary["changed_messages"].values())) == (0.5, [1])
    assert REWORDED in str(summary["changed_samples"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROW.replace("pull_done", "pul"), "[[message]] number 1: like"),
        (ROW.replace("[[message]]", "[message]"), "double brackets"),
    ],
)
def test_a_bad_message_row_stops_the_start(cli, log, content, cause):
    assert cause in cli.refusal("check", "nowhere", "--config", log(content))


@pytest.fixture
def three_ops(log):
    """Each takes 10 ms."""
    names = "DS_KV_CLIENT_GET", "DS_KV_CLIENT_MSETNX", "DS_HETERO_CLIENT_MGETH2D"
    return log(*(sdk_get(at, f"t{at}", 10_000).replace(names[0], name) for at, name in enumerate(names)))


@pytest.mark.parametrize(
    ("typed", "environment", "file", "slow"),
    [
        ("", "", "", "get"),
        ("--slow 5ms", "", "", "get hetero_mgeth2d msetnx"),
        ("--slow 5ms --slow hetero_mgeth2d=200ms", "", "", "get msetnx"),
        ("--slow get=11ms,DS_KV_CLIENT_MSETNX=10ms", "", "", "msetnx"),
        ("", "5 ms get = 1s", "", "hetero_mgeth2d msetnx"),
        ("", "", 'slow = ["5ms", "get=1s"]', "hetero_mgeth2d msetnx"),
        ("", "", '[stats.slow]\nmsetnx = "1ms"', "get msetnx"),
        ("--slow 1s", "get=1ms", 'slow = "1ms"', ""),
    ],
)
def test_slow_for_each_op(cli, log, three_ops, monkeypatch, typed, environment, file, slow):
    monkeypatch.setenv("KVWATCH_SLOW", environment)

    rows = cli.json("stats", three_ops, *typed.split(), "--config", log(file, name="kvwatch.toml"))

    assert [row["op"] for row in rows if row["slow_share"]] == slow.split()


@pytest.fixture
def hundred(log):
    """97 quick Gets, one of exactly 2 ms, and two quick ones that failed."""
    return log(*(sdk_get(at, f"t{at}", 2000 if at == 50 else 900, status=1002 * (at < 2)) for at in range(100)))


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ("--slo get:p97<2ms", 0, "get:p97<2ms holds: 3 of 100"),
        ("--slo get:p98<2ms", 3, "does not hold: 3 of 100 sdk requests failed or took 2ms or more, and 2 may"),
        ("--slo get:p98<2.001ms", 0, "holds"),
        ("--slo get:p99<1s", 3, "does not hold"),
        ("--slo get:p99<1s --since 02:00:02", 0, "0 of 98"),
        ("--slo get:p50<2ms --slo set:p50<2ms", 3, "set:p50<2ms has no data"),
        ("--slo get:p50<2ms --since 2030-01-01", 3, "has no data"),
        ("--slo get:p99", 2, "is not an objective"),
        ("--slo get:p100<2ms", 2, "between 0 and 100"),
        ("--slo gett:p99<2ms", 2, "did you mean get?"),
        ("--slow gett=2ms", 2, "did you mean get?"),
    ],
)
def test_an_objective_is_a_gate(cli, hundred, options, status, said):
    cli.text("stats", hundred, *options.split(), status=status)

    assert said in cli.stderr


def test_a_closed_pipe_does_not_open_the_gate(hundred):
    near_end, far_end = os.pipe()
    os.close(near_end)

    done = subprocess.run(
        [*KVWATCH, "stats", hundred, "--slo", "get:p99<1ms"], stdout=far_end, stderr=subprocess.PIPE, timeout=60
    )

    os.close(far_end)
    assert (done.returncode, done.stderr.count(b"\n")) == (3, 1)


@pytest.fixture
def pulled(log):
    return log(
        info(0.9995, "t", SERVED, pod="far"),
        info(1, "t", PULL),
        worker_get(1.0001, "t", 8500),
        worker_get(2, "u", pod="other"),
    )


@pytest.mark.parametrize(
    "options", ["--peer far", "--peer 10.0.0.2", "--peer f*", "--culprit 10.0.0.2:1", "--node 10.0.0.1:1"]
)
def test_a_pods_name_and_its_address_stand_for_each_other(cli, pulled, options):
    assert [each["trace_id"] for each in cli.json("traces", pulled, *options.split())] == ["t"]


def test_a_worker_has_one_name_in_every_table(cli, pulled):
    waterfall = cli.text("show", "t", pulled).partition("Lines:")[0]

    for printed in (waterfall, cli.text("stats", pulled, "--by", "peer,culprit"), cli.text("traces", pulled)):
        assert "far" in printed and "10.0.0." not in printed
    called, _ = cli.json("stats", pulled, "--by", "peer")
    assert (called["peer"], called["peer_pod"]) == ("10.0.0.2:1", "far")


def test_suspects_without_evidence_are_not_shown_as_a_link(cli, log):
    begun = info(0.992, "t", "Query metadata from master: 10.0.0.2:1, objects: k, request id: 1")
    path = log(info(0, "", "up"), begun, info(1, "t", REWORDED), worker_get(1.0001, "t", 8500))

    assert "no culprit: the lines do not show where the time went" in cli.text("show", "t", path)
    assert "kvw?" in cli.text("traces", path)


def test_a_filter_that_cannot_match_is_an_error_and_one_that_does_not_says_what_occurs(cli, log, pulled):
    for options in ("--op gett", "--op get,gett"):
        assert "'gett' is not known; did you mean get?" in cli.refusal("stats", pulled, *options.split())
    assert "is not known" in cli.refusal("stats", pulled, "--tag", "zz*")
    assert cli.text("stats", pulled, "--op", "set", "--node", "kvw") == ""
    assert cli.stderr.endswith("--op matches nothing; the values that occur are get\n")
    future = log(sdk_get(1, "t").replace("_GET", "_TELEPORT"), name="future")
    assert len(cli.json("traces", future, "--op", "teleport")) == 1


def test_keys_in_another_encoding_stay_apart_and_can_be_found(cli, tmp_path):
    keys = ["模型", "缓存", "数据", "参数", "权重"]
    path = tmp_path / "log"
    path.write_bytes("".join(sdk_get(at, f"t{at}", key=key) for at, key in enumerate(keys)).encode("gbk"))

    shown = [each["key"] for each in cli.json("traces", path)]

    assert len(cli.json("stats", path, "--by", "key")) == 5
    for at, key in enumerate(keys):
        for typed in (key, shown[at], os.fsdecode(key.encode("gbk"))):
            assert [each["trace_id"] for each in cli.json("traces", path, "--key", typed)] == [f"t{at}"]


def test_a_key_with_a_no_break_space_can_be_found(cli, log):
    assert len(cli.json("traces", log(sdk_get(1, "t", key="a\xa0b\xa0")), "--key", "a\xa0b\xa0")) == 1
