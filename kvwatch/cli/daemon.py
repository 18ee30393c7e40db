"""`kvwatch run` and `kvwatch demo`."""

from typing import Annotated

import typer

from kvwatch.cli import cluster, serving


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command()(demo)


def run(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Log files, directories or globs.")],
    listen: serving.Listen = serving.LISTEN,
    state_dir: serving.StateDir = None,
    snapshot_dir: serving.SnapshotDir = None,
    snapshot_interval: serving.SnapshotInterval = serving.SNAPSHOT_INTERVAL,
    snapshot_max_age: serving.SnapshotMaxAge = serving.SNAPSHOT_MAX_AGE,
    snapshot_max_size: serving.SnapshotMaxSize = serving.SNAPSHOT_MAX_SIZE,
    top_n: serving.TopN = serving.TOP_N,
    slow: serving.Slow = serving.SLOW,
    ttl: serving.Ttl = serving.TTL,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Without a checkpoint, read existing files from their start.")
    ] = False,
    max_memory: serving.MaxMemory = serving.MAX_MEMORY,
    recorder_max_age: serving.RecorderMaxAge = serving.RECORDER_MAX_AGE,
    recorder_max_size: serving.RecorderMaxSize = serving.RECORDER_MAX_SIZE,
    worker_address: Annotated[
        list[str] | None,
        typer.Option(metavar="[POD=]IP:PORT", help="A worker of this node, where its logs do not say. Repeatable."),
    ] = None,
    watch: Annotated[bool, typer.Option(help="Let inotify wake the tailer. It polls in any case.")] = True,
    password: serving.Password = None,
    password_file: serving.PasswordFile = None,
    open_pages: serving.OpenPages = False,
    lang: serving.Lang = serving.Language.en,
    log_level: serving.LogLevel = serving.Level.info,
    nats: cluster.Nats = None,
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
    """Follow logs, serve /metrics and pages, and keep slow requests."""
    settings, bus = serving.settings_from(locals()), cluster.nats_from(locals())
    serving.load_logger()
    from kvwatch.daemon.run import run_daemon

    if bus is None:
        run_daemon(settings)
    else:
        from kvwatch.cluster.agent import Agent, left_for_daemon

        run_daemon(left_for_daemon(settings), lambda node: Agent(node, settings, bus))


def demo(
    listen: serving.Listen = serving.LISTEN,
    lang: serving.Lang = serving.Language.en,
    open_pages: serving.OpenPages = False,
    nats: cluster.Nats = None,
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
    """Run the daemon on a bundled recording, written live into rotating files."""
    host, port = serving.host_and_port(listen)
    bus = cluster.nats_from(locals())
    from kvwatch.demo.run import run_demo

    run_demo(host, port, lang.value, open_pages, bus)
