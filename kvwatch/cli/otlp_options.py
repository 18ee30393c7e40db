"""The options that send kept traces to an OpenTelemetry receiver. No message here repeats a value: it may be secret."""

import os
import re
import ssl
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Final
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from kvwatch.base.errors import UsageError
from kvwatch.cli import options
from kvwatch.offline.times import TimeZones
from kvwatch.serve.settings import OtlpTarget

_TRACES_PATH: Final = "/v1/traces"
_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
_HEADER: Final = re.compile(r" *([\w.-]+) *[=:] *([ -~]*)", re.ASCII)

OPTIONS: Final = (
    options.text(
        "--otlp",
        "URL",
        "Send the kept traces to this OTLP/HTTP receiver, such as http://tempo:4318. "
        "With `env`, to the one that the OTEL_EXPORTER_OTLP_* variables name.",
    ),
    options.comma_list("--otlp-header", "NAME=VALUE", "An HTTP header for that receiver. Repeatable."),
    options.LOG_TIMEZONE,
)


def target_from(given: options.Given) -> OtlpTarget | None:
    """None without --otlp: spans hold keys, and a platform may set OpenTelemetry's variables in every pod."""
    zones, typed = TimeZones(options.log_zone(given)), (given["otlp"] or "").strip()
    if not typed:
        return None
    variables = {name: value.strip() for name, value in os.environ.items() if value.strip()}

    def setting(name: str, default: str = "", form: str = "", wanted: str = "") -> str:
        name = _PREFIX + (f"TRACES_{name}" if f"{_PREFIX}TRACES_{name}" in variables else name)
        value = variables.get(name, default)
        if form and not re.fullmatch(form, value, re.IGNORECASE):
            raise UsageError(f"{name}: it must be {wanted}")
        return value.lower() if form else value

    resource = dict(_pairs("OTEL_RESOURCE_ATTRIBUTES", variables.get("OTEL_RESOURCE_ATTRIBUTES", "")))
    if typed == "env":
        protocol = setting("PROTOCOL", "http/json", "http/(json|protobuf)", "http/json or http/protobuf")
        url = _url(f"{_PREFIX}ENDPOINT or {_PREFIX}TRACES_ENDPOINT", setting("ENDPOINT", "http://localhost:4318"))
        path = url.path if f"{_PREFIX}TRACES_ENDPOINT" in variables else url.path.removesuffix("/") + _TRACES_PATH
        resource |= {"service.name": variables["OTEL_SERVICE_NAME"]} if "OTEL_SERVICE_NAME" in variables else {}
    else:
        url = _url("--otlp", typed)
        path = url.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
        if not f"{setting('ENDPOINT', typed)}/".startswith((f"{typed}/", f"{url.scheme}://{url.netloc}/")):
            variables.clear()  # they are for another receiver, and may hold its password
        protocol = setting("PROTOCOL").lower()
        resource.pop("service.name", None)
    user, _, host = url.netloc.rpartition("@")
    headers = _headers(f"{_PREFIX}HEADERS", map("=".join, _pairs(f"{_PREFIX}HEADERS", setting("HEADERS"))))
    headers |= {"authorization": f"Basic {b64encode(unquote_to_bytes(user)).decode()}"} if user else {}
    return OtlpTarget(
        url._replace(netloc=host, path=path or "/").geturl(),
        headers | _headers("--otlp-header", given["otlp_header"]),
        zones,
        timeout_s=int(setting("TIMEOUT", "10000", r"\d{1,10}", "a whole number of milliseconds")) / 1000,
        gzip=setting("COMPRESSION", "none", "gzip|none", "gzip or none") == "gzip",
        protobuf=protocol == "http/protobuf",
        tls=_tls(*map(setting, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"))) if url.scheme == "https" else None,
        resource=resource,
    )


def _url(source: str, text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.hostname.encode("idna") and url.port != 0:
            return url
    raise UsageError(f"{source}: write it like http://tempo:4318; kvwatch speaks OTLP over HTTP, and not gRPC")


def _pairs(source: str, text: str) -> list[tuple[str, str]]:
    parts = [each.partition("=") for each in text.split(",") if each.strip()]
    if not all(name.strip() and equals for name, equals, _ in parts):
        raise UsageError(f"{source}: write it like name=value,other=value")
    return [(unquote(name.strip()), unquote(value.strip())) for name, _, value in parts]


def _headers(source: str, texts: Iterable[str]) -> dict[str, str]:
    found = list(map(_HEADER.fullmatch, texts))
    if None in found:
        raise UsageError(f"{source}: write it like X-Scope-OrgID=team-a, in ASCII")
    return {each[1].lower(): each[2] for each in found if each}


def _tls(authority: str, certificate: str, key: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if certificate or key:
            context.load_cert_chain(certificate, key or None, password="")  # or OpenSSL would ask for one
    except OSError as error:
        raise UsageError(f"{_PREFIX}CERTIFICATE, _CLIENT_CERTIFICATE or _CLIENT_KEY: {error.strerror}") from None
    return context
