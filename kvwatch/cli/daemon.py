"""`kvwatch run` and `kvwatch demo`."""

from copy import copy
from typing import Any, Final

from click import Argument, command

from kvwatch.cli import cluster, options, serving

_DEMO_SLOW: Final = copy(options.SLOW_LIMITS)
_DEMO_SLOW.help = "A request is slow from this latency upward. Repeat it for single ops, as in set=50ms. Default: 30ms."


@command(
    params=[
        Argument(["paths"], nargs=-1, required=True, metavar="PATH...", help="Log files, directories or globs."),
        serving.LISTEN,
        serving.state_dir_option("kvwatch"),
        serving.TTL,
        options.SLO,
        options.choice(
            "--metrics", ("full", "lean"), "lean exports far fewer series, with coarser histograms.", "full"
        ),
        options.switch("--from-start", "Without a checkpoint, read existing files from their start."),
        options.several(
            "--worker-address", "[POD=]IP:PORT", "A worker of this node, where its logs do not say. Repeatable."
        ),
        options.switch("--watch/--no-watch", "Let inotify wake the tailer. It polls in any case.", True),
        *serving.OPTIONS,
        *cluster.OPTIONS,
    ]
)
def run(**given: Any) -> None:
    """Follow logs, serve /metrics and pages, and keep slow requests."""
    settings, bus = serving.settings_from(given), cluster.nats_from(given)
    from kvwatch.serve.daemon import run_daemon

    if bus is None:
        run_daemon(settings)
    else:
        from kvwatch.cluster.agent.sink import Agent, left_for_daemon

        run_daemon(left_for_daemon(settings), lambda daemon: Agent(daemon, settings, bus))


@command(params=[serving.LISTEN, _DEMO_SLOW, options.SLO, options.LANG, serving.OPEN_PAGES, *cluster.OPTIONS])
def demo(listen: str, lang: str, open_pages: bool, **given: Any) -> None:
    """Run the daemon on a bundled recording, written live into rotating files."""
    host, port = serving.host_and_port(listen)
    bus = cluster.nats_from(given)
    from kvwatch.demo.run import run_demo

    slow, objectives = options.slow_limits(given), options.objectives(given)
    run_demo(slow, bus, host=host, port=port, objectives=objectives, lang=lang, open_pages=open_pages)
