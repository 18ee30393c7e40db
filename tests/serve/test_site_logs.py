"""The real process on logs that sites have: other wordings, and other ops than get and set."""

from support.lines import access, append, info, plain_get, sdk
from support.processes import Daemon, eventually, json_lines

QUICK = "--from-start", "--ttl", "200ms", "--snapshot-interval", "500ms"
CONFIG = """
[[message]]
name = "query_reworded"
text = "Asked the master, {*}took {ms}ms"
like = "query_done"
"""


def reworded_get(at_us, trace, message):
    return plain_get(at_us, trace, query_us=9000) | {
        "worker/datasystem_worker.INFO.log": info(at_us - 20_000, "kvw-a", "Idle", trace="")
        + info(at_us - 300, "kvw-a", message, trace=trace)
    }


def test_a_configured_wording_is_read_and_an_unknown_one_is_reported_and_names_no_culprit(tmp_path):
    (tmp_path / "kvwatch.toml").write_text(CONFIG)
    append(tmp_path / "logs", reworded_get(100_000, "taught", "Asked the master, keys: 1, took 9.000ms"))
    append(tmp_path / "logs", reworded_get(200_000, "unknown", "Fetched <b>remotely</b>, cost: 9.000ms"))

    with Daemon(tmp_path, tmp_path / "logs", *QUICK, "--config", tmp_path / "kvwatch.toml") as daemon:
        scrape = daemon.wait_for("kvwatch_recorder_kept_total", 2)
        eventually(lambda: "Fetched &lt;b&gt;remotely&lt;/b&gt;, cost: 9.000ms" in daemon.get("/"))
        daemon.stop()

    taught, unknown = json_lines("traces", "--state-dir", daemon.state_dir)
    assert (taught["phases"]["meta_rpc"], unknown["culprit"], unknown["suspects"]) == (9000, None, ["kvw-a"])
    assert scrape.total("kvwatch_records_not_understood_total", reason="changed") == 1
    assert [each["sample"] for each in daemon.events("message_changed")] == ["Fetched <b>remotely</b>, cost: 9.000ms"]


def test_each_op_is_slow_from_its_own_limit(tmp_path):
    records = [
        sdk(1000, 6000, trace="slow get"),
        sdk(2000, 6000, "SET", trace="quick set"),
        sdk(3000, 50_000, "SET", trace="slow set"),
        access(4000, "app", "DS_HETERO_CLIENT_MGETH2D", 50_000, trace="quick copy"),
        access(5000, "app", "DS_HETERO_CLIENT_MGETH2D", 300_000, trace="slow copy"),
    ]
    append(tmp_path / "logs", {"ds_client_access.log": "".join(records)})

    with Daemon(tmp_path, tmp_path / "logs", *QUICK, "--slow", "set=30ms") as daemon:
        daemon.wait_for("kvwatch_requests_total", 5)
        daemon.stop()

    kept = json_lines("traces", "--state-dir", daemon.state_dir)
    assert [each["trace_id"] for each in kept] == ["slow get", "slow set", "slow copy"]
