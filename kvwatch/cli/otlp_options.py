"""The options that send kept traces to an OpenTelemetry receiver. No message here repeats a value: it may be secret."""

import re
from base64 import b64encode
from typing import Final
from urllib.parse import unquote_to_bytes, urlsplit

from kvwatch.base.errors import UsageError
from kvwatch.cli import options
from kvwatch.offline.times import TimeZones
from kvwatch.serve.settings import OtlpTarget

_TRACES_PATH: Final = "/v1/traces"
_HEADER: Final = re.compile(r" *([\w-]+) *[=:] *([ -~]*)", re.ASCII)

OPTIONS: Final = (
    options.text("--otlp", "URL", "Send the kept traces to this OTLP/HTTP receiver, such as http://tempo:4318."),
    options.comma_list("--otlp-header", "NAME=VALUE", "An HTTP header for that receiver. Repeatable."),
    options.LOG_TIMEZONE,
)


def target_from(given: options.Given) -> OtlpTarget | None:
    """None without --otlp."""
    zones = TimeZones(options.log_zone(given))
    if not given["otlp"]:
        return None
    try:
        url = urlsplit(given["otlp"].strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.hostname.encode("idna") and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError("--otlp: write it like http://tempo:4318; kvwatch speaks OTLP over HTTP, and not gRPC")
    user, _, host = url.netloc.rpartition("@")
    headers = {"Authorization": f"Basic {b64encode(unquote_to_bytes(user)).decode()}"} if user else {}
    for typed in given["otlp_header"]:
        found = _HEADER.fullmatch(typed)
        if found is None:
            raise UsageError("--otlp-header: write it like X-Scope-OrgID=team-a, in ASCII")
        headers[found[1]] = found[2]
    path = url.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
    return OtlpTarget(url._replace(netloc=host, path=path).geturl(), headers, zones)
