"""Options, credentials and TLS, each against a real server that demands them."""

import asyncio
import base64
import json
import os
import subprocess
import sys

import nkeys
import pytest
from structlog.testing import capture_logs

from kvwatch.cli.cluster import nats_from
from kvwatch.cli.main import run
from kvwatch.cluster.protocol import Heartbeat
from kvwatch.cluster.session import NatsSession
from support.bus import NatsServer
from support.processes import Daemon, eventually

SECRET = "s3cr3t/with,odd@signs"
DEFAULTS = dict.fromkeys(["nats_user", "nats_password", "nats_token", "nats_creds", "nats_ca", "nats_cert", "nats_key"])
DEFAULTS |= {"nats_stream": "kvwatch", "nats_max_age": "1h", "nats_max_size": "10MB", "node_name": None}


def first_word(url, **options):
    """The first thing that a link logs about its server."""

    async def connect(logged):
        idle, status = (lambda bus: asyncio.Event().wait()), (lambda: Heartbeat("a", "a", 0, 0, 0))
        link = NatsSession(nats_from(DEFAULTS | {"nats": url} | options), "agent", 16, 1000, status)
        linked = asyncio.create_task(link.run(idle, lambda: None))
        async with asyncio.timeout(60):
            while not logged:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        linked.cancel()
        await asyncio.gather(linked, return_exceptions=True)

    with capture_logs() as logged:
        asyncio.run(connect(logged))
    assert "s3cr3t" not in str(logged)
    return logged[0].get("error", logged[0]["event"])


def server_with(home, *arguments):
    return NatsServer(home, "-js", "-sd", home / "store", *arguments)


def test_a_password_works_as_an_option_or_in_the_url_and_a_wrong_one_is_named_as_the_cause(tmp_path):
    with server_with(tmp_path, "--user", "kv", "--pass", SECRET) as server:
        assert first_word(server.url, nats_user="kv", nats_password=SECRET) == "nats_connected"
        assert first_word(f"nats://kv:{SECRET}@127.0.0.1:{server.port}") == "nats_connected"
        assert "Authorization" in first_word(server.url, nats_user="kv", nats_password="s3cr3t")


def test_a_token_from_the_environment_reaches_the_server_and_neither_the_log_nor_the_metrics(tmp_path):
    with server_with(tmp_path, "--auth", SECRET) as server:
        options = "--nats", server.url, "--log-level", "debug"
        with Daemon(tmp_path, *options, command="join", env={"KVWATCH_NATS_TOKEN": SECRET}) as joiner:
            scrape = joiner.wait_for("kvwatch_nats_connected", 1)
            server.kill()
            eventually(lambda: joiner.events("nats_down"))
            joiner.stop()

    assert "s3cr3t" not in joiner.output() + scrape.text


def certificate(path):
    subject = "-subj", "/CN=kvwatch", "-addext", "subjectAltName=IP:127.0.0.1"
    command = "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *subject
    subprocess.run([*command, "-out", path, "-keyout", path.with_suffix(".key")], check=True, capture_output=True)
    return path, path.with_suffix(".key")


def test_tls_checks_the_server_and_shows_a_client_certificate(tmp_path):
    (ours, our_key), (theirs, their_key) = certificate(tmp_path / "client.pem"), certificate(tmp_path / "server.pem")
    with server_with(
        tmp_path, "--tlsverify", "--tlscert", theirs, "--tlskey", their_key, "--tlscacert", ours
    ) as server:
        client = {"nats_cert": ours, "nats_key": our_key}

        assert first_word(server.url, nats_ca=theirs, **client) == "nats_connected"
        assert "CERTIFICATE_VERIFY_FAILED" in first_word(server.url, nats_ca=ours, **client)
        assert first_word(server.url, nats_ca=theirs) != "nats_connected"


def test_tls_never_falls_back_to_plain_text(tmp_path):
    with server_with(tmp_path) as server:
        assert "secure connection" in first_word(f"tls://127.0.0.1:{server.port}")
        assert "secure connection" in first_word(server.url, nats_ca=certificate(tmp_path / "ca.pem")[0])


def test_a_creds_file_gets_into_a_server_that_trusts_an_operator(tmp_path):
    prefixes = nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER
    operator, system, account, user = (nkeys.from_seed(nkeys.encode_seed(os.urandom(32), each)) for each in prefixes)

    def jwt(issuer, subject, **claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
        parts = {"typ": "JWT", "alg": "ed25519-nkey"}, names | {"nats": claims | {"version": 2}}
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encoded(issuer.sign(signed))).decode()

    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "mem_storage", "streams", "consumer"], -1)
    accounts = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    settings = {"operator": jwt(operator, operator, type="operator"), "system_account": system.public_key.decode()}
    (tmp_path / "nats.conf").write_text(json.dumps(settings | {"resolver": "MEMORY", "resolver_preload": accounts}))
    blocks = {"NATS USER JWT": jwt(account, user, type="user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    creds = tmp_path / "user.creds"
    creds.write_text("".join(f"-----BEGIN {k}-----\n{text}\n------END {k}------\n\n" for k, text in blocks.items()))

    with server_with(tmp_path, "-c", tmp_path / "nats.conf") as server:
        assert first_word(server.url, nats_creds=creds) == "nats_connected"
        assert "Authorization" in first_word(server.url)


def test_a_server_without_jetstream_is_named_as_the_cause(tmp_path):
    with NatsServer(tmp_path, "-n", "plain") as server:
        assert "-js" in first_word(server.url)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--partition 0/2", "give it with --nats URL"),
        ("--nats http://kv:s3cr3t@127.0.0.1", "--nats: give nats://"),
        ("--nats nats://kv:s3cr3t@127.0.0.1:99999", "--nats: give nats://"),
        ("--nats 127.0.0.1 --partition 2/2", "--partition"),
        ("--nats 127.0.0.1 --partition 0/33", "up to 32"),
        ("--nats 127.0.0.1 --nats-stream a.b", "--nats-stream"),
        ("--nats 127.0.0.1 --nats-password s3cr3t", "go together"),
        ("--nats 127.0.0.1 --nats-ca missing.pem", "--nats-ca: cannot read"),
        (f"--nats 127.0.0.1 --nats-ca {__file__}", "no PEM certificate"),
        (f"--nats 127.0.0.1 --nats-cert {__file__}", "--nats-cert"),
        ("--nats 127.0.0.1 --nats-key key.pem", "needs --nats-cert"),
        (f"--nats 127.0.0.1 --nats-creds {os.devnull}", "JWT and seed"),
    ],
)
def test_a_wrong_option_stops_start_up_with_one_line_and_no_secret(arguments, cause, capsys):
    assert run(["join", *arguments.split()]) == 2

    said = capsys.readouterr().err
    assert cause in said and said.count("\n") == 1 and "s3cr3t" not in said


@pytest.mark.parametrize("command", [["run", "logs"], ["demo"], ["join"]])
def test_without_the_extra_nats_gives_one_line(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "nats", None)

    assert run([*command, "--nats", "nats://127.0.0.1:4222"]) == 2

    assert capsys.readouterr().err == "kvwatch: --nats needs the cluster extra: pip install 'kvwatch[cluster]'\n"


def test_a_single_node_runs_where_the_client_cannot_be_imported(tmp_path):
    (tmp_path / "nats.py").write_text("raise SystemExit('a single node must not import nats')")

    with Daemon(tmp_path, command="demo", env={"PYTHONPATH": str(tmp_path)}) as alone:
        assert not alone.wait_until_ready().scrape().select("kvwatch_nats_connected")
        alone.stop()
