"""Turns logs as people hold them, in any form and order, into requests. Start reading at `analyse.open_logs`.

    first pass    inputs -> archives (on chunks) -> blocks -> splitter -> pieces -> spill
    for show      inputs -> id_search, and then as for a query
    for a query   pieces -> shelf -> narrowing (by scope, focus and keys) -> spill
    second pass   spill -> batches -> examiner -> the caller's reducer
    about logs    survey, second_pass, known_workers, releases, clock_traces, findings
    plumbing      forks, scratch, sorting, times

Here as everywhere, a *worker* is the datasystem's server. kvwatch's own forked processes are called *children*.
"""
