"""`kvwatch join`."""

import ipaddress
import re
import socket
from typing import Any, Final

from click import command, get_current_context
from click.core import ParameterSource

from kvwatch.base.errors import UsageError
from kvwatch.cli import cluster, options, serving
from kvwatch.cluster.protocol import SLOTS
from kvwatch.serve.settings import Settings, default_state_dir

_NATS_LISTEN: Final = options.text(
    "--nats-listen",
    "HOST:PORT",
    "Without --nats, the joiner runs its own nats-server there. Beyond loopback, that needs --nats-token.",
    "127.0.0.1:4222",
)
_ONLY_WITH_NATS: Final = ("user", "password", "creds", "ca", "cert", "key")
_LOOPBACK_OF_WILDCARD: Final = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@command(
    params=[
        options.text("--partition", "I/N", f"This is joiner I of N, counted from 0. N is at most {SLOTS}.", "0/1"),
        _NATS_LISTEN,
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
        if count > 1:
            raise UsageError("--partition: several joiners need a NATS that they share; give it with --nats URL")
        _join_with_own_nats(settings, given)
        return
    if get_current_context().get_parameter_source("nats_listen") is not ParameterSource.DEFAULT:
        raise UsageError("--nats-listen: it is for the joiner's own NATS, and --nats names another; give only one")
    from kvwatch.cluster.joiner.service import run_joiner

    run_joiner(settings, bus, (index, count))


def _join_with_own_nats(settings: Settings, given: options.Given) -> None:
    for name in _ONLY_WITH_NATS:
        if given[f"nats_{name}"]:
            raise UsageError(f"--nats-{name}: it needs --nats URL; the joiner's own NATS takes only --nats-token")
    host, port = _nats_address(given["nats_listen"])
    if not ipaddress.ip_address(host).is_loopback and not (given["nats_token"] or "").strip():
        raise UsageError(
            "--nats-listen: beyond loopback, NATS needs a token, because it carries keys from the logs. "
            "Set KVWATCH_NATS_TOKEN here and for every agent"
        )
    reached_at = _LOOPBACK_OF_WILDCARD.get(host, host)
    bus = cluster.nats_from({**given, "nats": f"[{reached_at}]:{port}" if ":" in host else f"{reached_at}:{port}"})
    assert bus is not None
    from kvwatch.cluster.own_nats import run_joiner_with_nats

    run_joiner_with_nats(settings, bus, (host, port))


def _nats_address(text: str) -> tuple[str, int]:
    """A name is resolved here, so that the server listens on the very address that was checked."""
    try:
        host, port = serving.host_and_port(text)
    except UsageError:
        host, port = "", 0
    if not port:
        raise UsageError(f"--nats-listen: {text!r} is not HOST:PORT with a fixed port, such as {_NATS_LISTEN.default}")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UsageError(f"--nats-listen: cannot find the address of {host!r}") from None
    ipv4_first = sorted(found, key=lambda each: each[0] != socket.AF_INET)
    return str(ipv4_first[0][4][0]), port


def _partition(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if found is None or not int(found[1]) < int(found[2]) <= SLOTS:
        raise UsageError(f"--partition: {text!r} is not I/N with I from 0 to N-1 and N up to {SLOTS}, such as 0/2")
    return int(found[1]), int(found[2])
