"""Turns logs as people hold them, in any form and order, into requests. Start reading at `analyse.open_logs`.

    first pass    inputs -> archives (on chunks) -> blocks -> splitter -> pieces -> buckets -> spill
    for a query   pieces -> shelf -> narrowing (by scope, focus and keys) -> buckets -> spill
    second pass   spill -> batches -> examiner -> the caller's reducer
    about logs    survey, known_workers, releases, clock_traces, findings
    plumbing      forks, scratch, sorting, times

Here as everywhere, a *worker* is the datasystem's server. kvwatch's own forked processes are called *children*.
"""
