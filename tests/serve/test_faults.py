"""The real process, with something wrong around it."""

import gzip
import json
import os
import resource
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from support.lines import append, info, many_gets, plain_get, sdk
from support.processes import KVWATCH, Daemon, Scrape, eventually, fetch, free_port, json_lines, kvwatch
from support.samples import DATA

REQUESTS = "kvwatch_requests_total"
QUICK = "--from-start", "--ttl", "1s"
WORKER_INFO = "worker/datasystem_worker.INFO.log"


@pytest.fixture
def logs(tmp_path):
    append(tmp_path / "logs", many_gets(10, query_us=9000))
    return tmp_path / "logs"


def run_once(home, logs):
    with Daemon(home, logs, *QUICK) as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 10)
        daemon.stop()
    return daemon.state_dir / "kvwatch.db"


def refused(*arguments, status):
    (line,) = kvwatch("run", *arguments, status=status).stderr.splitlines()
    return line


def cut_short(database):
    os.truncate(database, 6000)


def zeroed(database):
    database.write_bytes(bytes(database.stat().st_size))


def with_a_changed_checkpoint(database):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE checkpoint SET body = x'00'")


@pytest.mark.parametrize("damage", [cut_short, zeroed, with_a_changed_checkpoint])
def test_a_damaged_state_is_set_aside_and_the_daemon_starts(tmp_path, logs, damage):
    """grafana/loki#1460, grafana/loki#6268"""
    database = run_once(tmp_path, logs)
    damage(database)

    with Daemon(tmp_path, logs, *QUICK) as daemon:
        scrape = daemon.wait_for("kvwatch_recorder_kept_total", 10)

    assert scrape.total("kvwatch_state_resets_total") == 1
    assert (daemon.state_dir / "damaged" / "kvwatch.db").exists()


def test_state_from_a_newer_version_is_refused_untouched(tmp_path, logs):
    database = run_once(tmp_path, logs)
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")

    def contents():
        return {path: path.read_bytes() for path in database.parent.rglob("*") if path.is_file()}

    before = contents()

    assert "state format 99" in refused(logs, "--state-dir", database.parent, "--listen", "127.0.0.1:0", status=1)
    assert contents() == before


def test_state_of_format_1_opens_whole(tmp_path):
    """Written by the first release, stopped with one request kept and one trace open, whose logs are gone."""
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "kvwatch.db").write_bytes(gzip.decompress((DATA / "state-format-1.db.gz").read_bytes()))

    with Daemon(tmp_path, tmp_path / "logs", "--ttl", "1s", "--recorder-max-age", "36500d") as daemon:
        scrape = daemon.wait_for("kvwatch_recorder_kept_total", 1)
        lines = daemon.get("/trace/kept?format=log")

    found = json_lines("traces", "--state-dir", daemon.state_dir)
    assert [(each["trace_id"], each["phases"]["meta_rpc"]) for each in found] == [("kept", 9000), ("open", 8000)]
    assert (scrape.total("kvwatch_state_resets_total"), len(lines.splitlines())) == (0, 4)


def test_a_second_daemon_and_a_port_in_use_are_each_one_line_and_state_is_private(tmp_path, logs):
    with Daemon(tmp_path, logs, *QUICK) as daemon:
        eventually(lambda: (daemon.state_dir / "snapshots" / "latest.html").exists())
        listen = daemon.url.removeprefix("http://")

        assert "another kvwatch" in refused(logs, "--state-dir", daemon.state_dir, status=1)
        assert "port is in use" in refused(logs, "--state-dir", tmp_path / "other", "--listen", listen, status=1)
        assert {path.stat().st_mode & 0o077 for path in [daemon.state_dir, *daemon.state_dir.rglob("*")]} == {0}


def test_a_disk_that_refuses_writes_stops_the_outputs_only_and_they_recover(tmp_path, logs):
    """A limit on file sizes fails writes as a full disk does, and can be lifted again without privileges."""
    with Daemon(tmp_path, logs, *QUICK, "--snapshot-interval", "1s") as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 10)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        append(logs, many_gets(5, first=10, query_us=9000))
        daemon.wait_for("kvwatch_dropped_total", 5, reason="recorder_down")
        down = eventually(lambda: (scrape := daemon.scrape()).total("kvwatch_output_up") == 0 and scrape)

        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        daemon.wait_for("kvwatch_output_up", 2)
        append(logs, many_gets(3, first=20, query_us=9000))
        daemon.wait_for("kvwatch_recorder_kept_total", 13)
        daemon.stop()

    assert down.total(REQUESTS) == 15
    assert len(json_lines("traces", "--state-dir", daemon.state_dir)) == 13


def test_a_missing_path_is_reported_and_waited_for(tmp_path):
    with Daemon(tmp_path, tmp_path / "logs", "--ttl", "1s").wait_until_ready() as daemon:
        assert (daemon.get("/readyz"), daemon.scrape().total("kvwatch_missing_paths")) == ("ready\n", 1)
        append(tmp_path / "logs", many_gets(3))

        assert daemon.wait_for(REQUESTS, 3).total("kvwatch_missing_paths") == 0
        assert daemon.events("path_missing")[0]["path"] == str(tmp_path / "logs")


def test_an_unreadable_path_names_the_uid_that_is_needed(tmp_path, logs):
    (logs / "worker").chmod(0)
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []

    with Daemon(tmp_path, logs, *QUICK, prefix=unprivileged).wait_until_ready() as daemon:
        assert daemon.scrape().total("kvwatch_files", state="unreadable") == 1
        (logs / "worker").chmod(0o700)
        daemon.wait_for("kvwatch_files", 4, state="followed")

    assert f"run as uid {os.geteuid()}: it owns {logs / 'worker'}" in daemon.events("path_unreadable")[0]["advice"]


def test_a_watcher_that_fails_is_reported_and_polling_goes_on(tmp_path, logs):
    """grafana/loki#4740, fluent/fluent-bit#1018. A name that is not UTF-8 ends watchfiles as a limit does."""
    with Daemon(tmp_path, logs, *QUICK) as daemon:
        daemon.wait_for("kvwatch_watcher_up", 1)
        eventually(lambda: append(logs, {os.fsdecode(b"\xff.txt"): "x"}) or daemon.events("watcher_down"))
        append(logs, many_gets(5, first=10))

        assert daemon.wait_for(REQUESTS, 15).total("kvwatch_watcher_up") == 0
        assert "fs.inotify.max_user_watches" in daemon.events("watcher_down")[0]["advice"]


def test_a_changed_message_is_counted_and_sampled_once_and_a_worker_can_be_named(tmp_path, logs):
    append(logs, {WORKER_INFO: info(0, "kvw-a", "[Get] Master query done, in a new way") * 3})

    with Daemon(tmp_path, logs, *QUICK, "--worker-address", "10.0.0.9:31501") as daemon:
        scrape = daemon.wait_for(REQUESTS, 10)

    assert scrape.total("kvwatch_records_not_understood_total", reason="changed") == 3
    assert [each["sample"] for each in daemon.events("message_changed")] == ["[Get] Master query done, in a new way"]
    assert scrape.total("kvwatch_worker_info", address="10.0.0.9:31501", pod="kvw-a") == 1


def test_old_logs_are_marked_as_catching_up_and_fresh_ones_are_not(tmp_path, logs):
    with Daemon(tmp_path, logs, "--from-start") as daemon:
        assert daemon.wait_for("kvwatch_records_total", 40).total("kvwatch_catching_up") == 0
        append(tmp_path, {"old.log": plain_get(0, "old")["worker/access.log"]})
        os.utime(tmp_path / "old.log", (0, 0))
        (tmp_path / "old.log").rename(logs / "old.log")

        daemon.wait_for("kvwatch_catching_up", 1)


def test_floods_leave_real_requests_counted(tmp_path):
    """What they cost in memory is measured in benchmarks/live.py."""
    logs = tmp_path / "logs"
    floods = [
        b"x" * 20_000_000 + b"\n",
        bytes(5_000_000),
        info(0, "kvw-a", "again", trace="storm").encode() * 210_000,
        "".join(info(0, "kvw-a", "lost", trace=f"orphan-{n}") for n in range(100_000)).encode(),
        b"\xff\xfe\x80 | \n" * 1000,
    ]
    for turn, flood in enumerate(floods):
        append(logs, many_gets(10, first=10 * turn))
        append(logs, {WORKER_INFO: flood})
    append(logs, {"bomb/access.log.gz": gzip.compress(plain_get(0, "z")["worker/access.log"].encode() + b" " * 10**8)})

    with Daemon(tmp_path, logs, "--from-start", "--ttl", "8s", "--max-memory", "200MiB") as daemon:
        scrape = daemon.wait_for(REQUESTS, 51)
        scrape = daemon.wait_for("kvwatch_dropped_total", 1, reason="memory_trace")
        daemon.stop()

    assert (scrape.total(REQUESTS, side="sdk"), scrape.total(REQUESTS, side="worker")) == (50, 1)
    assert scrape.total("kvwatch_hole_bytes_total") == 5_000_000
    assert scrape.total("kvwatch_dropped_total", reason="oversize_record") == 2
    assert scrape.total("kvwatch_dropped_total", reason="trace_events") == 10_000


def test_absurd_values_reach_every_output_and_stop_nothing(tmp_path):
    absurd = [
        sdk(0, 10**15 - 1, trace="long", size=10**19, status=-5),
        sdk(0, 0, trace="instant", size=-1),
        sdk(0, 9000, trace="\x1b[2J\xff\0", params="Object_key:\xfe</script>"),
        sdk(0, 9000, trace="past").replace("2026", "1970", 1),
        sdk(0, 9000, trace="future").replace("2026", "8999", 1),
        sdk(0, 9000, "A" * 50, trace="", thread=10**19 - 1, pid=10**10 - 1).replace("app", '\xff"\\ ' * 60),
    ]
    append(tmp_path / "logs", {"ds_client_access.log": "".join(absurd)})
    os.utime(tmp_path / "logs/ds_client_access.log", (0, 0))

    with Daemon(tmp_path, tmp_path / "logs", *QUICK, "--snapshot-interval", "1s") as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 5)
        eventually(lambda: "future" in daemon.get("/"))
        scrape = daemon.scrape()
        exposition = daemon.get("/metrics", {"Accept": "application/openmetrics-text; version=1.0.0"})
        assert "long" in daemon.get("/trace/long")
        daemon.stop()

    dropped = {each.labels["reason"]: each.value for each in scrape.select("kvwatch_dropped_total") if each.value}
    assert dropped == {"incident_late": 2}  # the two stray dates are kept out of incident detection
    assert (scrape.total(REQUESTS), scrape.total("kvwatch_output_up")) == (6, 2)
    assert list(text_string_to_metric_families(exposition)) and "\0" not in exposition


def test_a_log_that_nobody_reads_holds_up_neither_the_server_nor_the_stop(tmp_path, logs):
    url = f"http://127.0.0.1:{free_port()}"
    options = ["--listen", url.removeprefix("http://"), "--state-dir", tmp_path / "state", "--log-level", "debug"]
    options += [f"missing-{number}" for number in range(3000)]  # each is a line in the log
    with subprocess.Popen([*KVWATCH, "run", logs, *QUICK, *options], stderr=subprocess.PIPE, cwd=tmp_path) as process:
        try:
            next(line for line in process.stderr if b'"listening"' in line)
            scrape = eventually(lambda: (found := Scrape(fetch(url + "/metrics"))).total(REQUESTS) == 10 and found)
            assert fetch(url + "/healthz") == "ok\n"
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()

    assert scrape.total("kvwatch_dropped_total", reason="own_log") > 0


ENDLESS_SCAN = """
import sys, time
from kvwatch.cli.main import run
from kvwatch.live.reader import LiveReader
from kvwatch.serve import signals

def endless_scan(*arguments):
    print("scanning", flush=True)
    time.sleep(1000)

LiveReader.scan, signals.STUCK_AFTER_S = endless_scan, 0.1
run(sys.argv[1:])
"""


def test_a_signal_ends_a_scan_that_never_would(tmp_path, logs):
    arguments = "run", logs, "--listen", "127.0.0.1:0", "--state-dir", tmp_path / "state"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", ENDLESS_SCAN, *arguments], **pipes) as process:
        try:
            assert process.stdout.readline() == "scanning\n"
            process.terminate()
            last = json.loads(process.communicate(timeout=60)[1].splitlines()[-1])
        finally:
            process.kill()

    assert (process.returncode, last["event"], last["stuck_in"]) == (1, "stop_forced", "endless_scan")


def test_accepts_that_fail_are_one_warning_and_the_server_recovers(tmp_path, logs):
    with Daemon(tmp_path, logs, *QUICK) as daemon:
        daemon.wait_for("kvwatch_recorder_kept_total", 10)
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2]))):
            eventually(lambda: daemon.events("accept_failed"))
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)

        assert daemon.scrape().total(REQUESTS) == 10
        assert len(daemon.events("accept_failed")) == 1 and not daemon.events("internal_error")


def test_with_few_descriptors_and_many_logs_all_are_counted_and_scrapes_get_through(tmp_path):
    append(tmp_path / "logs", {f"ds_client_access_{n}.log": sdk(n, 900, trace=f"t{n}", pid=n) for n in range(600)})

    with (
        Daemon(tmp_path, tmp_path / "logs", *QUICK, prefix=["prlimit", "--nofile=128:128"]) as daemon,
        ExitStack() as idle,
    ):
        daemon.wait_until_ready()
        for _ in range(60):
            idle.enter_context(socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2]))))
        scrape = daemon.wait_for(REQUESTS, 600)

    assert (scrape.total(REQUESTS), scrape.total("kvwatch_files", state="followed")) == (600, 600)


def test_open_traces_survive_a_crash_after_which_the_log_volume_comes_late(tmp_path, logs):
    with Daemon(tmp_path, logs, "--from-start").wait_until_ready() as first:
        eventually(lambda: checkpoint_parts(first.state_dir) > 1)
    logs.rename(tmp_path / "away")

    with Daemon(tmp_path, logs, "--ttl", "1s") as second:
        eventually(lambda: second.events("path_missing"), every_s=0.05)
        (tmp_path / "away").rename(logs)
        second.wait_until_ready()

        assert second.events("resumed")[0]["open_traces"] == 10
        assert second.wait_for(REQUESTS, 10).total("kvwatch_gaps_total") == 0


def checkpoint_parts(state_dir):
    with closing(sqlite3.connect(state_dir / "kvwatch.db")) as connection:
        return connection.execute("SELECT count(*) FROM checkpoint").fetchone()[0]
