"""Starts a daemon, and stops it on a signal."""

import asyncio
import signal
from collections.abc import Callable

import structlog

from kvwatch import __version__
from kvwatch.base.own_log import configure_log
from kvwatch.serve.companion import Companion
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.garbage import collect_garbage
from kvwatch.serve.http import serving
from kvwatch.serve.routes import Routes
from kvwatch.serve.settings import Settings
from kvwatch.store.database import Database

log = structlog.get_logger()


def run_daemon(settings: Settings, make_companion: Callable[[Daemon], Companion] | None = None) -> None:
    configure_log(settings.log_level)
    asyncio.run(_run(settings, make_companion))


def on_stop_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop)


async def _run(settings: Settings, make_companion: Callable[[Daemon], Companion] | None) -> None:
    collector = asyncio.create_task(collect_garbage())
    await asyncio.sleep(0)  # it freezes what exists, which must not include a checkpoint
    node = Daemon(settings, Database(settings.state_dir, settings.keep_s, settings.keep_bytes))
    on_stop_signals(node.pump.stop)
    if make_companion is not None:
        node.companion = make_companion(node)
    routes = Routes(settings, node.outputs, node.readings)
    async with serving(settings, routes.table()) as url:
        node.companion.url = url
        await node.start()
        routes.ready = True
        files = node.intake.tailer.file_counts()["followed"]
        log.info("ready", version=__version__, files=files, state_dir=str(settings.state_dir))
        await node.run()
    collector.cancel()
    log.info("stopped", requests=node.counts.requests(), open_traces=len(node.intake.window.traces))
