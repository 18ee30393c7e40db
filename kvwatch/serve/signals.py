"""Stops a service on SIGTERM, SIGINT or SIGHUP, even if its event loop is stuck."""

import asyncio
import os
import signal
import threading
from types import FrameType
from typing import Final

import structlog

from kvwatch.base.own_log import flush_log

STUCK_AFTER_S: Final = 10


def stop_on_signals(stopping: asyncio.Event) -> None:
    """Sets `stopping` when a signal comes.

    Only the event loop can do that, and a scan of a huge or slow file system can hold it up. If it has not reacted
    after `STUCK_AFTER_S`, the process ends at once. That is as safe as a crash: the last checkpoint is whole.
    """
    loop = asyncio.get_running_loop()
    reacted = threading.Event()

    def react() -> None:
        reacted.set()
        stopping.set()

    def end_if_stuck(where: str) -> None:
        if not reacted.wait(STUCK_AFTER_S):
            effect = "the next start resumes from the last checkpoint"
            structlog.get_logger().error("stop_forced", stuck_in=where, effect=effect)
            flush_log()
            os._exit(1)

    def on_signal(number: int, frame: FrameType | None) -> None:
        if not reacted.is_set() and not loop.is_closed():
            loop.call_soon_threadsafe(react)
            where = frame.f_code.co_qualname if frame else ""
            threading.Thread(target=end_if_stuck, args=(where,), name="stop", daemon=True).start()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup asks to ignore SIGHUP
            signal.signal(number, on_signal)
