"""`kvwatch demo`: a player beside a real daemon, in a directory that is removed at the end."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.demo.player import RECORDING, Player
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.serve.daemon import Daemon, run_daemon
from kvwatch.serve.settings import Settings
from kvwatch.serve.sink import Context, Sink

_FLUSH_S: Final = 0.25
_SLOW_US: Final = 30_000  # its three nodes shared one small host, so healthy calls take milliseconds


class _PlayerSink(Sink):
    """Takes nothing from the daemon. It writes the recording into the daemon's log directory while the daemon runs."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._logs = Path(context.settings.paths[0])
        self._player = Player(RECORDING, self._logs)

    async def run(self) -> None:
        url = self.context.url
        print(f"kvwatch demo: open {url}/ (metrics: {url}/metrics). Ctrl-C stops it.", flush=True)
        print("Every 70 s, ds-worker-2 stalls at second 5, and ds-worker-1 is restarted at second 33.", flush=True)
        print(f"The logs are in {self._logs}", flush=True)
        began_s = time.monotonic()
        while True:
            await asyncio.sleep(_FLUSH_S)
            self._player.play_until(time.monotonic() - began_s)


def run_demo(slow: SlowLimits, nats: NatsSettings | None, **chosen: Any) -> None:
    """`chosen` are further fields of `Settings`."""
    with tempfile.TemporaryDirectory(prefix="kvwatch-demo-") as directory:
        root = Path(directory)
        settings = Settings(
            paths=[str(root / "logs")],
            state_dir=root / "state",
            snapshot_dir=root / "state" / "snapshots",
            slow=SlowLimits(_SLOW_US if slow.given_us is None else slow.given_us, slow.by_op),
            ttl_s=5,  # the player holds nothing back, so verdicts need not wait for a flush
            snapshot_interval_s=5,
            snapshot_keep_bytes=20 * 10**6,
            keep_bytes=50 * 10**6,
            **chosen,
        )
        sinks: list[Callable[[Daemon], Sink]] = [lambda daemon: _PlayerSink(daemon.context)]
        if nats is not None:
            from kvwatch.cluster.agent.sink import Agent

            sinks.append(lambda daemon: Agent(daemon, settings, nats))
        run_daemon(settings, *sinks, is_demo=True)
