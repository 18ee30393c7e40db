"""`kvwatch demo`: a player beside a real daemon, in a directory that is removed at the end."""

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Final

from kvwatch.cluster.settings import NatsSettings
from kvwatch.demo.player import RECORDING, Player
from kvwatch.serve.companion import Companion
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.service import run_daemon
from kvwatch.serve.settings import Settings

_FLUSH_S: Final = 0.25
_SLOW_US: Final = 30_000  # its three nodes shared one small host, so healthy calls take milliseconds


async def _play(player: Player, logs: Path, url: str) -> None:
    print(f"kvwatch demo: open {url}/ (metrics: {url}/metrics). Ctrl-C stops it.", flush=True)
    print(f"The logs are in {logs}", flush=True)
    began_s = time.monotonic()
    while True:
        await asyncio.sleep(_FLUSH_S)
        player.play_until(time.monotonic() - began_s)


def _companion(node: Daemon, settings: Settings, nats: NatsSettings | None) -> Companion:
    logs = Path(settings.paths[0])
    player = Player(RECORDING, logs)

    class Playing(Companion):
        async def run(self) -> None:
            await asyncio.gather(_play(player, logs, self.url), super().run())

    if nats is None:
        return Playing()
    from kvwatch.cluster.agent.sink import Agent

    class PlayingAgent(Playing, Agent):
        pass

    return PlayingAgent(node, settings, nats)


def run_demo(host: str, port: int, lang: str, open_pages: bool, nats: NatsSettings | None = None) -> None:
    with tempfile.TemporaryDirectory(prefix="kvwatch-demo-") as directory:
        root = Path(directory)
        settings = Settings(
            paths=[str(root / "logs")],
            state_dir=root / "state",
            snapshot_dir=root / "state" / "snapshots",
            host=host,
            port=port,
            slow_us=_SLOW_US,
            ttl_s=5,  # the player holds nothing back, so verdicts need not wait for a flush
            snapshot_interval_s=5,
            snapshot_keep_bytes=20 * 10**6,
            keep_bytes=50 * 10**6,
            lang=lang,
            open_pages=open_pages,
        )
        run_daemon(settings, lambda node: _companion(node, settings, nats))
