"""Incidents: when requests went bad, in which phase, and because of whom.

Requests pass through these modules in this order:

| Module | Job |
|---|---|
| `symptoms` | Reduces a slow or failed request to the few facts that matter here |
| `second_counts` | Counts requests and symptoms for each pod and second; `counts_format` ships and stores that |
| `seconds` | Merges the pods' counts on one clock |
| `judge` | Slides a window over those seconds, and opens, updates and closes incidents |
| `search` | Finds the `episodes` in the `trouble` of one window, and whom each names |
| `cases` | Tests one party after another, with `evidence`, `shares` and `baseline` |
| `causes` | Says what kind of fault it is. `stats.lives` tells when a worker was not running |
| `totals`, `loads`, `resource_changes` | Gather the figures of an `incident`, which `sentences` puts into words |
| `nearby_changes` | Adds what the timeline has just before and during it |

`offline` feeds the judge from logs that were read to their end, and `live` from the `waiting` counts of a stream.
`live` also asks it `early`, keeps what it has told on a `board`, and gives the `verdicts` that alerts stand on.
"""
