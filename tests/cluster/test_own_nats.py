"""`kvwatch join` without `--nats`, with the real nats-server that it starts."""

import json
import os
import signal
import socket
import stat
from pathlib import Path

import pytest

from kvwatch.cli.main import run
from kvwatch.cluster import own_nats
from kvwatch.store.reader import StoreReader
from support.bus import assert_becomes, kept, troubled_offline
from support.processes import Daemon, eventually, free_port, json_lines, kvwatch
from support.samples import unpack

TOKEN = 's3cr3t "$HOME" \\ } 令牌'
WITH_TOKEN = {"KVWATCH_NATS_TOKEN": TOKEN}
SLOW = "--slow", "20ms"


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def start(tmp_path, port):
    """Starts a joiner or an agent. One that is started again under its name finds its state."""
    started = []

    def start(name, *arguments, **options):
        if name == "joiner":
            arguments, options["command"] = ["--nats-listen", f"127.0.0.1:{port}", *arguments], "join"
        else:
            arguments = ["--nats", f"nats://127.0.0.1:{port}", "--from-start", "--node-name", name, *arguments]
        started.append(Daemon(tmp_path / name, *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


def server_pid(joiner):
    return joiner.events("nats_server_started")[-1]["pid"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def refusal(tmp_path, port, status, **options):
    arguments = "--state-dir", tmp_path / "state", "--listen", "127.0.0.1:0", "--nats-listen", f"127.0.0.1:{port}"
    return kvwatch("join", *arguments, status=status, **options).stderr.splitlines()[-1]


def test_only_agents_with_the_token_get_in_and_it_shows_nowhere(start, tmp_path):
    joiner = start("joiner", "--log-level", "debug", env=WITH_TOKEN)
    stranger = start("stranger", tmp_path / "logs")
    start("agent", tmp_path / "logs", env=WITH_TOKEN)

    joiner.wait_for("kvwatch_cluster_agents", 1, state="heard")
    eventually(lambda: any("Authorization" in each["error"] for each in stranger.events("nats_down")))

    assert "authentication error" in eventually(lambda: joiner.events("nats_server_complains"))[0]["text"]
    assert "s3cr3t" not in joiner.output() + Path(f"/proc/{server_pid(joiner)}/cmdline").read_text()
    assert stat.S_IMODE((joiner.state_dir / "nats/server.conf").stat().st_mode) == 0o600
    assert list(joiner.state_dir.glob("nats/jetstream/*/streams/kvwatch"))


def test_ctrl_c_stops_the_server_after_the_joiner_s_last_heartbeat(start):
    joiner = start("joiner", start_new_session=True)
    joiner.wait_for("kvwatch_nats_connected", 1)

    assert os.getpgid(server_pid(joiner)) != joiner.process.pid
    os.killpg(joiner.process.pid, signal.SIGINT)

    assert joiner.process.wait(60) == 0
    assert [json.loads(line)["event"] for line in joiner.output().splitlines()[-2:]] == [
        "stopped",
        "nats_server_stopped",
    ]
    assert joiner.events("nats_server_stopped")[0]["status"] == 0
    assert not is_running(server_pid(joiner))
    assert joiner.events("nats_down") == joiner.events("nats_server_ended") == []


def test_a_server_that_hangs_does_not_hold_up_a_stop(start):
    joiner = start("joiner").wait_until_ready()
    os.kill(server_pid(joiner), signal.SIGSTOP)

    joiner.stop()

    assert not is_running(server_pid(joiner))


def test_a_server_that_cannot_start_again_is_tried_until_it_can(start):
    joiner = start("joiner").wait_until_ready()
    store = joiner.state_dir / "nats"
    store.rename(store.with_name("moved"))
    store.touch()

    os.kill(server_pid(joiner), signal.SIGKILL)
    assert str(store) in eventually(lambda: joiner.events("nats_server_down"))[0]["error"]
    store.unlink()

    eventually(lambda: len(joiner.events("nats_server_started")) == 2)
    joiner.wait_for("kvwatch_nats_connected", 1)


def test_the_stream_s_limit_may_be_above_the_free_disk(start):
    start("joiner", "--nats-max-size", "900000GB").wait_for("kvwatch_nats_connected", 1)


@pytest.mark.parametrize("victim", ["server", "joiner"])
def test_a_kill_in_a_recorded_fault_loses_no_incident(start, tmp_path, victim):
    def verdicts(incidents):
        fields = "start", "end", "culprit", "slow_requests", "failed_requests"
        return sorted([each[name] for name in fields] for each in incidents)

    logs, patient = tmp_path / "logs", (*SLOW, "--ttl", "1h")
    joiner = start("joiner", *patient)
    for node in ("node-0", "node-1", "node-2"):
        start(node, logs / node, *SLOW, "--ttl", "6s")
    joiner.wait_for("kvwatch_cluster_agents", 3, state="heard")
    unpack("stall", tmp_path / "unpacked").rename(logs)
    joiner.wait_for("kvwatch_cluster_open_traces", 1)
    first_pid = server_pid(joiner)

    if victim == "server":
        os.kill(first_pid, signal.SIGKILL)
    else:
        joiner.kill()
        eventually(lambda: not is_running(first_pid))
        joiner = start("joiner", *patient)

    expected = verdicts(json_lines("incidents", logs, *SLOW))
    assert any(culprit for _, _, culprit, *_ in expected)
    assert_becomes(lambda: verdicts(StoreReader(joiner.state_dir).incidents()), expected)
    assert_becomes(lambda: kept(joiner), troubled_offline(logs, 20_000))
    assert server_pid(joiner) != first_pid and not joiner.events("nats_stream_replaced")


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]

        said = refusal(tmp_path, port, status=1)

    assert f"--nats-listen: cannot listen on 127.0.0.1 port {port}: Address already in use" in said


def test_a_busy_port_for_pages_is_named_too(tmp_path, port):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        addresses = "--listen", f"127.0.0.1:{busy.getsockname()[1]}", "--nats-listen", f"127.0.0.1:{port}"

        said = kvwatch("join", "--state-dir", tmp_path, *addresses, status=1).stderr

    assert "in use" in said.splitlines()[-1] and "nats_server_ended" not in said


def test_a_second_joiner_starts_no_server_on_the_same_store(start, tmp_path):
    joiner = start("joiner").wait_until_ready()
    written_ns = (joiner.state_dir / "nats/server.conf").stat().st_mtime_ns

    assert "another kvwatch is using" in refusal(tmp_path / "joiner", free_port(), status=1)
    assert (joiner.state_dir / "nats/server.conf").stat().st_mtime_ns == written_ns


def test_a_server_that_fails_at_once_is_quoted(tmp_path, port):
    (tmp_path / "state/nats").mkdir(parents=True)
    (tmp_path / "state/nats/jetstream").touch()

    assert "nats-server did not start: Can't start JetStream" in refusal(tmp_path, port, status=1)


def test_debian_s_server_is_found_without_its_directory_on_the_path(start, tmp_path):
    start("joiner", env={"PATH": str(tmp_path)}).wait_for("kvwatch_nats_connected", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "install it (apt install nats-server)"),
        ("--nats-listen localhost:4222", "install it"),
        ("--nats-listen 0.0.0.0:4222 --nats-token s3cr3t", "install it"),
        ("--nats-listen 0.0.0.0:4222", "needs a token"),
        ("--nats-listen :4222 --nats-token=", "needs a token"),
        ("--nats-listen [::]:4222", "needs a token"),
        ("--nats-listen 4222", "is not HOST:PORT"),
        ("--nats-listen 127.0.0.1:0", "a fixed port"),
        ("--nats-listen a..b:4222", "cannot find the address"),
        ("--nats-listen 127.0.0.1:4222 --nats 127.0.0.1:{port}", "give only one"),
        ("--partition 1/2", "several joiners"),
        ("--nats-user kv --nats-password s3cr3t", "takes only --nats-token"),
        ("--nats-ca ca.pem", "takes only --nats-token"),
    ],
)
def test_with_no_server_installed_each_mistake_gives_one_line(arguments, cause, tmp_path, port, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(own_nats, "_DEBIAN_DIRECTORY", str(tmp_path))

    assert run(["join", "--state-dir", str(tmp_path), *arguments.format(port=port).split()]) == 2

    said = capsys.readouterr().err
    assert cause in said and said.count("\n") == 1 and "s3cr3t" not in said
