"""`watch`: a screen that is redrawn in place on a terminal. Elsewhere, the screens are printed one after another."""

import asyncio
import os
import shutil
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice, zip_longest
from typing import Any, Final

import msgspec
from rich.console import Console
from rich.control import Control
from rich.screen import Screen as Page
from rich.text import Text

from kvwatch.base import formats
from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.request import request_from_json
from kvwatch.live.screen import Screen, SlowTime
from kvwatch.offline.times import TimeZones
from kvwatch.query import columns, listing
from kvwatch.query.columns import Column, table_lines
from kvwatch.query.output import write_json
from kvwatch.query.terminal import Styled, bar, paragraph
from kvwatch.query.watch_feeds import Feed

_PIPED_HEIGHT: Final = 40
_BAR_CELLS: Final = 10
_OP_COLUMNS: Final = (
    Column("OP", least=14, keep_end=True), columns.number("REQ/S"), columns.number("COUNT", spare=2),
    *map(columns.number, ("ERRORS", "SLOW", "P50 MS")), columns.number("P90", spare=1),
    *map(columns.number, ("P99", "MAX")),
)  # fmt: skip
_TROUBLE_COLUMNS: Final = (
    Column("SLOW TIME IN"), columns.number("SHARE"), Column("", spare=3),
    columns.name("SUSPECT"), columns.number("SLOW"), columns.number("SECONDS", spare=1),
    columns.name("CLIENT"), columns.number("SLOW"), columns.number("SECONDS", spare=2),
)  # fmt: skip


def watch(feed: Feed, interval_s: float, screens: int | None, as_json: bool, zones: TimeZones) -> None:
    """Shows that many screens, or goes on until `q` is pressed."""

    def print_next(screen: Screen) -> None:
        if as_json:
            write_json([msgspec.to_builtins(screen)])
        else:
            print(*lines_of(screen, feed.title, zones, _PIPED_HEIGHT), "", sep="\n")
        sys.stdout.flush()

    async def main() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        in_place = sys.stdout.isatty() and not as_json and screens is None
        with ExitStack() as stack:
            show = stack.enter_context(_full_screen(feed.title, zones, stop)) if in_place else print_next
            await _show_screens(feed, show, interval_s, screens, stop)

    asyncio.run(main())


async def _show_screens(
    feed: Feed, show: Callable[[Screen], None], interval_s: float, screens: int | None, stop: asyncio.Event
) -> None:
    """A feed that fails at the start ends the command. Later, its last screen stays up with the reason."""
    background = asyncio.create_task(feed.run())
    await asyncio.sleep(0)
    screen: Screen | None = None
    for number in islice(count(), screens):
        # Logs that have only just been opened have nothing to show, which matters if this screen is the only one.
        if number or (screens is not None and not background.done()):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval_s)
        if stop.is_set():
            return
        if background.done():
            background.result()
        try:
            screen = await feed.screen()
        except KvwatchError as error:
            if screen is None:
                raise
            screen.notes = [f"These figures are old: {error}"]
        show(screen)


@contextmanager
def _full_screen(title: str, zones: TimeZones, stop: asyncio.Event) -> Iterator[Callable[[Screen], None]]:
    """Holds the terminal only while in the foreground, and gives it back for Ctrl-Z and at any end."""
    loop, console, held = asyncio.get_running_loop(), Console(), ExitStack()
    latest: Screen | None = None

    def show(screen: Screen | None = None) -> None:
        nonlocal latest
        latest = screen or latest
        if not _in_foreground():
            return
        if not console.is_alt_screen:
            held.enter_context(_quitting_on_q(stop))
            held.enter_context(console.screen())
        if latest is not None:
            lines = lines_of(latest, f"{title}  (q quits)", zones, shutil.get_terminal_size().lines)
            console.control(Control.home())
            console.print(Page(Text.from_ansi("\n".join(lines), no_wrap=True, overflow="crop")), end="")

    def suspend() -> None:
        held.close()
        loop.remove_signal_handler(signal.SIGTSTP)
        signal.raise_signal(signal.SIGTSTP)
        loop.add_signal_handler(signal.SIGTSTP, suspend)

    def resume() -> None:
        held.close()  # after a SIGSTOP, which cannot be caught, the shell has changed the terminal
        show()

    handlers = {signal.SIGTSTP: suspend, signal.SIGCONT: resume, signal.SIGWINCH: show}
    for number, handler in (handlers | {signal.SIGHUP: stop.set, signal.SIGQUIT: stop.set}).items():
        loop.add_signal_handler(number, handler)
    try:
        show()
        yield show
    finally:
        for number in handlers:
            loop.remove_signal_handler(number)
        with suppress(OSError):  # the terminal may have gone
            held.close()


def _in_foreground() -> bool:
    with suppress(OSError):  # a terminal that does not control this process has no foreground
        return os.tcgetpgrp(1) == os.getpgrp()
    return True


@contextmanager
def _quitting_on_q(stop: asyncio.Event) -> Iterator[None]:
    if not os.isatty(0):
        yield
        return

    def read_keys() -> None:
        try:
            keys = os.read(0, 64)
        except OSError:
            keys = b""
        if not keys or b"q" in keys.lower():  # nothing means that the terminal has gone
            stop.set()

    loop, modes = asyncio.get_running_loop(), termios.tcgetattr(0)
    tty.setcbreak(0)
    loop.add_reader(0, read_keys)
    try:
        yield
    finally:
        loop.remove_reader(0)
        with suppress(termios.error):
            if _in_foreground():
                termios.tcsetattr(0, termios.TCSADRAIN, modes)


def lines_of(screen: Screen, title: str, zones: TimeZones, height: int) -> list[str]:
    """At most `height` lines. The latest requests get what the other parts leave."""
    rows = max(height // 6, 2)
    lines = paragraph(title, lead=Styled("kvwatch watch  ", "bold"))[:1] + paragraph(_status(screen), "dim")
    for marker, style, texts in (("! ", "yellow", screen.notes), ("Incident  ", "red", screen.incidents)):
        lines += [line for text in texts for line in paragraph(text, style, Styled(marker, style))][:rows]
    if not screen.incidents:
        lines += paragraph("No open incident.", "green")
    parts = (
        (_OP_COLUMNS, list(_op_rows(screen))[: rows + 1]),
        (_TROUBLE_COLUMNS, list(_trouble_rows(screen))[:rows]),
        (listing.COLUMNS, [listing.row_of(request_from_json(fields), zones) for fields in screen.latest[:height]]),
    )
    for table, table_rows in parts:
        if table_rows:
            lines += ["", *table_lines(table, table_rows, note_hidden=False)]
    return lines[:height]


def _status(screen: Screen) -> str:
    what = "slow or failed request" if screen.kept_only else "request"
    if screen.last is None:
        return f"No {what} in the last {screen.window_s} s. Lines can take 30 s to reach the disk."
    return f"The {what}s counted in the last {screen.window_s} s; the latest ended at {screen.last[11:19]}."


def _op_rows(screen: Screen) -> Iterator[list[Any]]:
    for each in screen.ops:
        yield [
            listing.op_text(each.side, each.op),
            formats.rate(each.requests_per_s),
            each.count,
            Styled(formats.percent(each.errors / each.count), "red" if each.errors else ""),
            formats.percent(each.slow / each.count),
            *map(formats.ms, (each.p50_us, each.p90_us, each.p99_us, each.max_us)),
        ]


def _trouble_rows(screen: Screen) -> Iterator[list[Any]]:
    """Three lists side by side."""

    def pod_cells(pod: SlowTime | None) -> Sequence[Any]:
        return [""] * 3 if pod is None else [pod.name, pod.requests, f"{pod.total_us / 1e6:.2f}"]

    whole_us = sum(phase.total_us for phase in screen.phases) or 1
    for phase, suspect, client in zip_longest(screen.phases, screen.suspects, screen.clients):
        share = phase.total_us / whole_us if phase else 0
        phase_cells = [phase.name, formats.percent(share), bar(share, _BAR_CELLS)] if phase else [""] * 3
        yield [*phase_cells, *pod_cells(suspect), *pod_cells(client)]
