"""The options of cluster mode, and their way into `NatsSettings`. No message here ever repeats a credential."""

import importlib
import re
import socket
import ssl
from pathlib import Path
from typing import Final
from urllib.parse import unquote

from kvwatch.base.errors import UsageError
from kvwatch.base.units import duration_us, size_bytes
from kvwatch.cli import options
from kvwatch.cluster.nats_settings import NatsSettings

_URL: Final = re.compile(
    r"(?P<scheme>(?:nats|tls)://)?(?:(?<=//)(?P<secret>.*)@)?(?P<host>[\w.-]+|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)
_STREAM_NAME: Final = re.compile(r"[\w-]{1,64}", re.ASCII)
_FROM_ENVIRONMENT: Final = "Best given in the environment."

OPTIONS: Final = (
    options.text("--nats", "URL", "NATS servers with JetStream, as nats://HOST:PORT or tls://, with commas."),
    options.text("--nats-user", "NAME", "The user at NATS."),
    options.text("--nats-password", "TEXT", f"That user's password. {_FROM_ENVIRONMENT}"),
    options.text("--nats-token", "TEXT", f"A token for NATS. {_FROM_ENVIRONMENT}"),
    options.path("--nats-creds", "FILE", "A NATS .creds file, with a JWT and its seed."),
    options.path("--nats-ca", "FILE", "Require TLS, and trust these certificates."),
    options.path("--nats-cert", "FILE", "Require TLS, and show this client certificate."),
    options.path("--nats-key", "FILE", "That certificate's key, if it is in a file of its own."),
    options.text("--nats-stream", "NAME", "The stream, and the first word of its subjects.", "kvwatch"),
    options.duration("--nats-max-age", "How long the stream keeps messages, if it is created.", "1h"),
    options.size("--nats-max-size", "The most that the stream may take, if it is created.", "1GB"),
    options.text("--node-name", "NAME", "What joiners call this process when it is silent. Default: the host name."),
)


def nats_from(given: options.Given) -> NatsSettings | None:
    """None without --nats."""
    if not given["nats"]:
        return None
    servers, secret = _servers(given["nats"])
    user, colon, password = map(unquote, secret.partition(":"))
    if not _STREAM_NAME.fullmatch(given["nats_stream"]):
        raise UsageError("--nats-stream: a name has up to 64 letters, digits, - and _")
    settings = NatsSettings(
        servers=servers,
        name=(given["node_name"] or socket.gethostname()).encode(errors="replace").decode()[:253],
        stream=given["nats_stream"],
        max_age_s=duration_us("--nats-max-age", given["nats_max_age"]) / 1e6,
        max_bytes=size_bytes("--nats-max-size", given["nats_max_size"]),
        user=given["nats_user"] or (user if colon else None),
        password=given["nats_password"] or password or None,
        token=given["nats_token"] or (None if colon else user or None),
        creds_path=_creds_path(given["nats_creds"]),
        tls=_tls(given, required=any(server.startswith("tls:") for server in servers)),
    )
    if settings.max_age_s < 1 or settings.max_bytes < 10**6:
        raise UsageError("--nats-max-age must be at least 1s, and --nats-max-size at least 1MB")
    if bool(settings.user) != bool(settings.password):
        raise UsageError("--nats-user and --nats-password go together")
    try:
        for module in ("nats", "nkeys") if settings.creds_path else ("nats",):
            importlib.import_module(module)
    except ImportError:
        raise UsageError("--nats needs the cluster extra: pip install 'kvwatch[cluster]'") from None
    return settings


def _servers(text: str) -> tuple[list[str], str]:
    """Also the credentials that stood in them. A comma that no scheme follows may be part of a password."""
    servers, secret = [], ""
    for url in re.split(r",\s*(?=\w+://)" if "@" in text else r",\s*", text.strip()):
        found = _URL.fullmatch(url)
        if found is None or not 0 < int(found["port"] or 4222) < 65536:
            raise UsageError("--nats: give nats://HOST:PORT or tls://HOST:PORT, such as nats://127.0.0.1:4222")
        servers.append(f"{found['scheme'] or 'nats://'}{found['host']}:{found['port'] or 4222}")
        secret = secret or found["secret"] or ""
    return servers, secret


def _creds_path(path: Path | None) -> str | None:
    if path is None:
        return None
    text = _read("--nats-creds", path)
    if b"BEGIN NATS USER JWT" not in text or b"BEGIN USER NKEY SEED" not in text:
        raise UsageError(f"--nats-creds: {path} does not hold a user's JWT and seed")
    return str(path)


def _tls(given: options.Given, required: bool) -> ssl.SSLContext | None:
    paths = {f"--nats-{name}": given[f"nats_{name}"] for name in ("ca", "cert", "key")}
    ca, cert, key = paths.values()
    if key and not cert:
        raise UsageError("--nats-key needs --nats-cert")
    if not (required or ca or cert):
        return None
    for option, path in paths.items():
        if path is not None:
            _read(option, path)
    try:
        context = ssl.create_default_context(cafile=ca)
    except ssl.SSLError:
        raise UsageError(f"--nats-ca: {ca} holds no PEM certificate") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise UsageError(f"--nats-cert: {cert} and its key are not a matching, unencrypted PEM pair") from None
    return context


def _read(option: str, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1 << 20)
    except OSError as error:
        raise UsageError(f"{option}: cannot read {path}: {error.strerror}") from None
