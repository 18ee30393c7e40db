"""`kvwatch join`."""

import re
from typing import Any

from click import command

from kvwatch.base.errors import UsageError
from kvwatch.cli import cluster, options, serving
from kvwatch.cluster.protocol import SLOTS
from kvwatch.serve.settings import default_state_dir


@command(
    params=[
        options.text("--partition", "I/N", f"This is joiner I of N, counted from 0. N is at most {SLOTS}.", "0/1"),
        *cluster.OPTIONS,
        serving.LISTEN,
        serving.state_dir_option("kvwatch-join-I"),
        options.duration("--ttl", "How long a silent agent is waited for.", str(serving.TTL.default)),
        *serving.OPTIONS,
    ]
)
def join(partition: str, **given: Any) -> None:
    """Join the lines that agents ship into whole traces, and name the cluster's incidents."""
    index, count = _partition(partition)
    given["state_dir"] = given["state_dir"] or default_state_dir().with_name(f"kvwatch-join-{index}")
    settings, bus = serving.settings_from(given), cluster.nats_from(given)
    if bus is None:
        raise UsageError("join needs --nats URL, such as nats://127.0.0.1:4222")
    from kvwatch.cluster.joiner.service import run_joiner

    run_joiner(settings, bus, (index, count))


def _partition(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if found is None or not int(found[1]) < int(found[2]) <= SLOTS:
        raise UsageError(f"--partition: {text!r} is not I/N with I from 0 to N-1 and N up to {SLOTS}, such as 0/2")
    return int(found[1]), int(found[2])
