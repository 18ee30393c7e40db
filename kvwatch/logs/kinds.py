"""The kinds of log that the datasystem writes, and how long each may sit in its writer's memory."""

from typing import Final

SDK_ACCESS: Final = "sdk_access"
SDK_INFO: Final = "sdk_info"
WORKER_ACCESS: Final = "worker_access"
WORKER_INFO: Final = "worker_info"
RESOURCE: Final = "resource"

FLUSH_DELAY_S: Final = {SDK_ACCESS: 30, SDK_INFO: 10, WORKER_ACCESS: 30, WORKER_INFO: 10, RESOURCE: 0}
