"""`kvwatch demo`: a player beside a real daemon, in a directory that is removed at the end."""

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Final

from kvwatch.daemon.companion import Companion
from kvwatch.daemon.run import run_daemon
from kvwatch.daemon.settings import Settings
from kvwatch.demo.player import Player

RECORDING: Final = Path(__file__).parent / "recording"
_FLUSH_S: Final = 0.25
_SLOW_US: Final = 30_000  # its three nodes shared one small host, so healthy calls take milliseconds


class _Playing(Companion):
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._player = Player(RECORDING, logs)

    async def run(self) -> None:
        print(f"kvwatch demo: open {self.url}/ (metrics: {self.url}/metrics). Ctrl-C stops it.", flush=True)
        print(f"The logs are in {self._logs}", flush=True)
        began_s = time.monotonic()
        while True:
            await asyncio.sleep(_FLUSH_S)
            self._player.play_until(time.monotonic() - began_s)


def run_demo(host: str, port: int, lang: str, open_pages: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="kvwatch-demo-") as directory:
        root = Path(directory)
        settings = Settings(
            paths=[str(root / "logs")],
            state_dir=root / "state",
            snapshot_dir=root / "state" / "snapshots",
            host=host,
            port=port,
            slow_us=_SLOW_US,
            snapshot_interval_s=5,
            snapshot_keep_bytes=20 * 10**6,
            keep_bytes=50 * 10**6,
            lang=lang,
            open_pages=open_pages,
        )
        run_daemon(settings, lambda node: _Playing(root / "logs"))
