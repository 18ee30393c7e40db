"""Tags: trouble that a request met, whatever its status says. A tag's value counts occurrences."""

from typing import Final

SEVERAL_ATTEMPTS: Final = "several_attempts"
DEADLINE_PASSED: Final = "deadline_passed"
URMA_FAILURE: Final = "urma_failure"
TCP_FALLBACK_REFUSED: Final = "tcp_fallback_refused"
FAILED_TRANSFERS: Final = (URMA_FAILURE, TCP_FALLBACK_REFUSED)  # the key was there, and could not be brought
WAITED_FOR_KEY: Final = "waited_for_key"
WORKED_AFTER_CALLER_LEFT: Final = "worked_after_caller_left"
TIMED_BY_WORKER: Final = "timed_by_worker"
UNREAD_TIMING: Final = "unread_timing"
REFUSED: Final = "refused"
TRUNCATED: Final = "truncated"

# What each means stands in words/tag.toml.
TAGS: Final = (
    SEVERAL_ATTEMPTS, "rpc_retry", DEADLINE_PASSED, "pool_timeout", "master_request_failed", "remote_get_failed",
    "batch_get_failed", "remove_location_failed", "unacked_cleanup", "publish_failed", "object_not_found", URMA_FAILURE,
    "tcp_fallback", TCP_FALLBACK_REFUSED, "new_connection", "lock_wait", WAITED_FOR_KEY, WORKED_AFTER_CALLER_LEFT,
    TIMED_BY_WORKER, UNREAD_TIMING, REFUSED, TRUNCATED,
)  # fmt: skip
