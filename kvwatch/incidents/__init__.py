"""Incidents: when requests went bad, in which phase, and because of whom.

Requests pass through these modules in this order:

| Module | Job |
|---|---|
| `symptoms` | Reduces a slow or failed request to the few facts that matter here |
| `second_counts` | Counts requests and symptoms for each pod and second; `counts_format` ships and stores that |
| `seconds` | Merges the pods' counts on one clock |
| `detector` | Slides a window over those seconds, and opens, updates and closes incidents |
| `search` | Finds the `episodes` of trouble in one window, with `baseline` and `significance` |
| `verdict`, `failed_transfers`, `few_requests` | Decide whom an episode names |
| `causes` | Says what kind of fault it is. `liveness` tells from resource.log when a worker was not running |
| `totals`, `resource_changes` | Gather the figures of an `incident`, which `sentences` puts into words |

`live` and `offline` feed the detector: the first from a stream, the second from logs that were read to their end.
"""
