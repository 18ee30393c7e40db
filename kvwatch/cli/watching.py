"""`kvwatch watch`."""

import sys
from typing import TYPE_CHECKING, Any

from click import Argument, command

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us
from kvwatch.cli import options, reading, serving
from kvwatch.cli.config import outranks
from kvwatch.cli.filters import PROPERTY_FILTERS, refuse_unknown_ops, selection_from
from kvwatch.cli.options import Given
from kvwatch.query.selection import Selection

if TYPE_CHECKING:
    from kvwatch.query.watch_feeds import Feed


@command(
    params=[
        Argument(["paths"], nargs=-1, metavar="[PATH]...", help="Log files, directories or globs to follow."),
        options.text("--url", "URL", "With no PATH, watch the daemon or joiner there.", f"http://{serving.LISTEN.default}"),
        options.text("--password", "TEXT", "That daemon's password. Best given in the environment."),
        reading.STATE_DIR,
        options.duration("--interval", "How often the screen is redrawn.", "1s"),
        options.number("--screens", "Print this many screens, one after another, and end.", None, 1),
        options.switch("--from-start", "Read the existing files from their start."),
        serving.TTL, options.SLOW_LIMITS, options.LANG, reading.JSON, *reading.ZONE_OPTIONS, *PROPERTY_FILTERS,
    ]
)  # fmt: skip
def watch(interval: str, screens: int | None, as_json: bool, **given: Any) -> None:
    """A live screen: rates, percentiles, where slow time goes, incidents, and the latest slow requests."""
    from kvwatch.base.own_log import configure_log
    from kvwatch.query import watch as screen

    interval_us = options.at_least("--interval", interval, "100ms", duration_us)
    refuse_unknown_ops(given)
    configure_log("error" if sys.stdout.isatty() else "warning")  # on a terminal, the screen has the warnings
    screen.watch(_feed(given), interval_us / 1e6, screens, bool(as_json), reading.time_zones(given))


def _feed(given: Given) -> "Feed":
    from kvwatch.query.watch_feeds import DaemonFeed, LogFeed, StoreFeed

    paths, selection, lang = list(given["paths"]), selection_from(given), given["lang"]
    if "-" in paths:
        raise UsageError("watch follows files, and cannot read standard input")
    if len(paths) == 1 and paths[0].startswith(("http://", "https://")):
        url = paths[0]
    elif all(not given[name] or outranks("url", name) for name in ("paths", "state_dir")):
        url = given["url"]
    elif state_dirs := reading.stores_to_read(given):
        return StoreFeed(state_dirs, options.given_slow_limits(given), selection, lang)
    else:
        ttl_s = duration_us("--ttl", given["ttl"]) / 1e6
        return LogFeed(paths, options.slow_limits(given), ttl_s, given["from_start"], selection, lang)
    if selection != Selection():
        raise UsageError("a daemon's figures cannot be filtered; give its PATHs or its --state-dir")
    return DaemonFeed(url, given["password"], lang)
