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
    snapshot_interval: serving.SnapshotInterval = "60s",
    snapshot_max_age: serving.SnapshotMaxAge = "24h",
    snapshot_max_size: serving.SnapshotMaxSize = "200MB",
    top_n: serving.TopN = 50,
    slow: serving.Slow = "5ms",
    ttl: serving.Ttl = "60s",
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Without a checkpoint, read existing files from their start.")
    ] = False,
    max_memory: serving.MaxMemory = "400MiB",
    recorder_max_age: serving.RecorderMaxAge = "7d",
    recorder_max_size: serving.RecorderMaxSize = "1GB",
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
