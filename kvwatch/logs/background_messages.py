"""Known messages that look like timings and add nothing to a request. They are not counted as drift.

They time start-up or background work, or they repeat what another line has timed.
"""

from typing import Final

# The first words of a message: seven characters or more.
BACKGROUND_LEADS: Final = (
    "Get from remote success, elapsed ",
    "Get start from client:",
    '{"event":"metrics_summary"',
    "DeleteAllCopy request: ",
    "Process CreateMultiCopyMeta cost: ",
    "[MASTER_RPC_WARMUP] ",
    "[URMA_ELAPSED_POLL_JFC]",
    "[URMA_ELAPSED_THREAD_SHED]",
    "[URMA_ELAPSED_NOTIFY]",
    "[UrmaWrite] ",
    "Async logging buffer duration: ",
    "RunTimerTask thread start with duration:",
    "OCMetadataManager init cost:",
    "Wait worker ready cost(ms): ",
    "ForceUnlockMemViemForPages ",
    "The operations of master ReportResource",
    "The operations of master CreateCopyMeta",
    "The operations of master CreateMultiCopyMeta",
)
# Words that stand anywhere in a message, for those that start with a value.
BACKGROUND_PHRASES: Final = (", ReserveGetAndLock elapsed ", ", Read object [")
