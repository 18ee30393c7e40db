"""`kvwatch join`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from kvwatch.cli import cluster, serving
from kvwatch.cluster.settings import SLOTS
from kvwatch.daemon.settings import default_state_dir
from kvwatch.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command()(join)


def join(
    nats: cluster.Nats = None,
    partition: Annotated[
        str, typer.Option(metavar="I/N", help=f"This is joiner I of N, counted from 0. N is at most {SLOTS}.")
    ] = "0/1",
    listen: serving.Listen = serving.LISTEN,
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Checkpoint and flight recorder. Default: $XDG_STATE_HOME/kvwatch-join-I."),
    ] = None,
    snapshot_dir: serving.SnapshotDir = None,
    snapshot_interval: serving.SnapshotInterval = serving.SNAPSHOT_INTERVAL,
    snapshot_max_age: serving.SnapshotMaxAge = serving.SNAPSHOT_MAX_AGE,
    snapshot_max_size: serving.SnapshotMaxSize = serving.SNAPSHOT_MAX_SIZE,
    top_n: serving.TopN = serving.TOP_N,
    slow: serving.Slow = serving.SLOW,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="How long a silent agent is waited for.")] = serving.TTL,
    max_memory: serving.MaxMemory = serving.MAX_MEMORY,
    recorder_max_age: serving.RecorderMaxAge = serving.RECORDER_MAX_AGE,
    recorder_max_size: serving.RecorderMaxSize = serving.RECORDER_MAX_SIZE,
    password: serving.Password = None,
    password_file: serving.PasswordFile = None,
    open_pages: serving.OpenPages = False,
    lang: serving.Lang = serving.Language.en,
    log_level: serving.LogLevel = serving.Level.info,
    nats_user: cluster.User = None,
    nats_password: cluster.Password = None,
    nats_token: cluster.Token = None,
    nats_creds: cluster.Creds = None,
    nats_ca: cluster.Ca = None,
    nats_cert: cluster.Cert = None,
    nats_key: cluster.Key = None,
    nats_stream: cluster.Stream = cluster.STREAM,
    nats_max_age: cluster.MaxAge = cluster.MAX_AGE,
    nats_max_size: cluster.MaxSize = cluster.MAX_SIZE,
    node_name: cluster.NodeName = None,
) -> None:
    """Join the lines that agents ship into whole traces, and name the cluster's incidents."""
    index, count = _partition(partition)
    state_dir = state_dir or default_state_dir().with_name(f"kvwatch-join-{index}")
    settings, bus = serving.settings_from(locals()), cluster.nats_from(locals())
    if bus is None:
        raise UsageError("join needs --nats URL, such as nats://127.0.0.1:4222")
    serving.load_logger()
    from kvwatch.cluster.joiner import run_joiner

    run_joiner(settings, bus, (index, count))


def _partition(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if found is None or not int(found[1]) < int(found[2]) <= SLOTS:
        raise UsageError(f"--partition: {text!r} is not I/N with I from 0 to N-1 and N up to {SLOTS}, such as 0/2")
    return int(found[1]), int(found[2])
