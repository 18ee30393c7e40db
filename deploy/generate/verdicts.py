"""The rules that pool every node's testimony into a verdict: a node at fault, a link at fault, or a worker gone.

docs/naming-a-node.md explains the method with an example. Each rule reads only those above it. A rule that reads its
own name sees its value from the evaluation before, which is how a verdict is remembered.

A query pays for every series that it selects, even for one that a join then drops or that ended minutes ago. So the
testimony by level and period is read only twice: once for sums, and once to copy the part that bears on a few nodes.
"""

from deploy.generate.promql import copy_label, worker_names
from deploy.generate.thresholds import scalar
from kvwatch.metrics.testimony import LEVELS, WINDOW_S

INTERVAL_S = 10
RECURS_WITHIN = "30m"
_FACTOR = scalar("fault_factor")
_HARM = scalar("fault_share")
_SECOND_OPINION = 2  # the evidence that must be left without a suspect's worst link
_LATE_HEARTBEATS = 1.2
_UNANSWERED_S = 10


def _fresh(metric: str, labels: str, join: str = "") -> str:
    """Testimony about old logs says nothing of the present. Two daemons on the same logs are one witness."""
    selected = f"kvwatch_testimony_{metric}" + (f"\n  {join}" if join else "")
    return f"max by (job, {labels}) (\n  {selected}\n  unless on (job, instance) kvwatch:witness:catching_up\n)"


def _evidence(suspected: str, calls: str, rest_suspected: str, rest_calls: str, on: str) -> str:
    """The log likelihood ratio for "these calls are slow more often than the rest", where they are by the factor.

    `on` are the labels that the rest has. An evidence of n arises by chance about once in e^n looks.
    """
    join = f"on ({on}) group_left ()"
    both = f"({suspected} + {join} {rest_suspected})"
    return (
        f"(\n  {suspected} * ln({suspected} / {calls})\n"
        f"  + {join} ({rest_suspected} * ln({rest_suspected} / {rest_calls}))\n"
        f"  - {both}\n    * ln({both} / ({calls} + {join} {rest_calls}))\n)"
    )


def _parts(**expressions: str) -> str:
    return "\nor ".join(f'label_replace({each}, "part", "{name}", "", "")' for name, each in expressions.items())


def _as_suspect(witness_series: str) -> str:
    return f"max without (witness) ({copy_label(witness_series, 'witness', 'peer')})"


def _as_witness(suspect_series: str) -> str:
    return copy_label(suspect_series, "peer", "witness")


def _pairs(first: str, second: str) -> str:
    return f'label_join(kvwatch:accusation:calls, "pair", " ", "{first}", "{second}")'


def _party(expression: str, label: str, kind: str) -> str:
    return f'label_replace(max by (job, party) ({copy_label(expression, label, "party")}), "kind", "{kind}", "", "")'


def _worker(expression: str) -> str:
    """A worker's own series, under `peer`: its address or, if it never printed one, its pod."""
    return f"max by (job, peer) ({copy_label(copy_label(expression, 'pod', 'peer'), 'address', 'peer')})"


_SUSPECT = "job, peer, level, period"
_SUSPECTED, _CALLS = "kvwatch:suspect:suspected", "kvwatch:suspect:calls"
_REST_SUSPECTED, _REST_CALLS = "kvwatch:suspect:rest_suspected", "kvwatch:suspect:rest_calls"
_REST_RATE = f"({_REST_SUSPECTED} / {_REST_CALLS})"
_ACCUSATION = "job, witness, peer, link, level, period"
_ACCUSED = 'kvwatch:suspect:evidence{part="accused"}'
_ACCUSING = 'kvwatch:suspect:evidence{part="accusing"}'
_BUT_ONE_PEER = "* on (job) group_left () (clamp_min(kvwatch:witnesses - 2, 1) / clamp_min(kvwatch:witnesses - 1, 2))"
_TOTAL = "kvwatch:suspect:total_evidence"
_LOUDEST = "kvwatch:suspect:loudest_accuser"
_IF_LISTED = f"and on (job, witness) {_as_witness('(kvwatch:suspect:listed_calls or kvwatch:link:ends)')}"

_TESTIMONY = {
    "kvwatch:worker_name": worker_names(),
    "kvwatch:level": "\nor ".join(f'label_replace(vector({each}), "level", "{each}", "", "")' for each in LEVELS),
    "kvwatch:witness:catching_up": f"max by (job, instance) (max_over_time(kvwatch_catching_up[{WINDOW_S}s])) > 0",
    "kvwatch:witness:calls": _fresh('all_calls{period="all"}', "witness"),
    "kvwatch:witnesses": "count by (job) (kvwatch:witness:calls)",
    "kvwatch:evidence_needed": f"ln(kvwatch:witnesses) + {scalar('fault_evidence')}",
    "kvwatch:calls": "sum by (job) (kvwatch:witness:calls) or 0 * count by (job) (kvwatch_build_info)",
    "kvwatch:period_calls": f"sum by (job, period) ({_fresh('all_calls', 'witness, period')})",
    "kvwatch:suspected": f"sum by (job, level, period) ({_fresh('all_suspected', 'witness, level, period')})",
    # An accusation is what one witness says about one peer.
    "kvwatch:accusation:calls": _fresh("calls", "witness, peer"),
    "kvwatch:accusation:unanswered_seconds": _fresh("unanswered_seconds", "witness, peer"),
    "kvwatch:accused": f"sum by ({_SUSPECT}) ({_fresh('suspected', 'witness, peer, level, period')})",
    "kvwatch:suspect:listed_by": "count by (job, peer) (kvwatch:accusation:calls)",
    # Only a node that several witnesses list can be named, or the link between two that list each other.
    "kvwatch:suspect:listed_calls": "sum by (job, peer) (kvwatch:accusation:calls) and kvwatch:suspect:listed_by >= 2",
    "kvwatch:link:ends": (
        f"group by (job, peer) (\n  {_pairs('witness', 'peer')}\n  and on (job, pair) {_pairs('peer', 'witness')}\n)"
    ),
    "kvwatch:witness:period_calls": _fresh("all_calls", "witness, period", _IF_LISTED),
    "kvwatch:witness:suspected": _fresh("all_suspected", "witness, level, period", _IF_LISTED),
}

_BY_SHORTLISTED = f"kvwatch:accusation:calls and on (job, witness) {_as_witness('kvwatch:shortlist')}"
_SHORTLISTED_COUNTS = _fresh(
    "suspected",
    "witness, peer, link, level, period, own",
    "* on (job, witness, peer) group_left (own) kvwatch:shortlist:pairs",
)
# In a large cluster, most witnesses do not list a suspect. They are taken to call it as often as those that do, and to
# find it no slower than the other peers that they do not list. So the holder of a hot key is not blamed for its load.
_SHORTLIST = {
    "kvwatch:suspect:listed_suspected": "kvwatch:accused and on (job, peer) kvwatch:suspect:listed_calls",
    "kvwatch:suspect:unlisted_calls": (
        "clamp_min(\n  kvwatch:suspect:listed_calls / kvwatch:suspect:listed_by\n"
        "  * on (job) group_left () (kvwatch:witnesses - 1) - kvwatch:suspect:listed_calls,\n0)"
    ),
    "kvwatch:unlisted_rate": (
        "(kvwatch:suspected - sum by (job, level, period) (kvwatch:accused))\n"
        "/ on (job) group_left () clamp_min(kvwatch:calls - sum by (job) (kvwatch:accusation:calls), 1)"
    ),
    "kvwatch:suspect:all_calls": (
        "0 * kvwatch:suspect:listed_suspected\n"
        "+ on (job, peer) group_left () (kvwatch:suspect:listed_calls + kvwatch:suspect:unlisted_calls)"
    ),
    "kvwatch:suspect:all_suspected": (
        "kvwatch:suspect:listed_suspected\n"
        "+ (kvwatch:suspect:all_calls - on (job, peer) group_left () kvwatch:suspect:listed_calls)\n"
        "* on (job, level, period) group_left () kvwatch:unlisted_rate"
    ),
    "kvwatch:suspect:own_suspected": (
        f"{_as_suspect('kvwatch:witness:suspected')} and kvwatch:suspect:all_suspected\n"
        "or 0 * kvwatch:suspect:all_suspected"
    ),
    "kvwatch:suspect:own_calls": (
        f"0 * kvwatch:suspect:all_calls + on (job, peer) group_left () {_as_suspect('kvwatch:witness:calls')}\n"
        "or 0 * kvwatch:suspect:all_calls"
    ),
    # The rest is the traffic that does not touch the suspect. Half a slow request stands for none.
    _REST_SUSPECTED: (
        "clamp_min(\n  -kvwatch:suspect:all_suspected - kvwatch:suspect:own_suspected\n"
        "  + on (job, level, period) group_left () kvwatch:suspected,\n0.5)"
    ),
    _REST_CALLS: "-kvwatch:suspect:all_calls - kvwatch:suspect:own_calls + on (job) group_left () kvwatch:calls >= 1",
    # Calls to it are slow more often by the factor, and the harm is real.
    "kvwatch:suspect:stands_out": (
        "kvwatch:suspect:listed_suspected / on (job, peer) group_left () kvwatch:suspect:listed_calls\n"
        f"  >= {_FACTOR} * {_REST_RATE}\n"
        f"and (kvwatch:suspect:all_suspected / kvwatch:suspect:all_calls - {_REST_RATE})\n"
        f"  * on (level) group_left () kvwatch:level >= {_HARM}"
    ),
    # No other node can be named, or stand in the way of a verdict on a link.
    "kvwatch:shortlist": "group by (job, peer) (kvwatch:suspect:stands_out) or kvwatch:link:ends",
    # The pairs with a shortlisted node at either end. If that is the witness, the label `own` repeats it.
    "kvwatch:shortlist:pairs": (
        f"group by (job, witness, peer, own) (\n  {copy_label(_BY_SHORTLISTED, 'witness', 'own')}\n"
        "  or on (job, witness, peer) kvwatch:accusation:calls and on (job, peer) kvwatch:shortlist\n)"
    ),
    # All that shortlisted nodes say. Of what the others say about them, the rules need only the two highest counts.
    "kvwatch:accusation:suspected": f"max without (own) (topk by ({_SUSPECT}, own) (2, {_SHORTLISTED_COUNTS}))",
}

_NODE = {
    # One accuser is never enough. The rules below judge only the suspects, levels and periods that are in this series.
    _LOUDEST: (
        f"max by ({_SUSPECT}) (kvwatch:accusation:suspected)\n"
        f"and count by ({_SUSPECT}) (kvwatch:accusation:suspected) >= 2\nand on (job, peer) kvwatch:shortlist"
    ),
    # Nodes write their logs out at different moments. One that has reported more of a period than the others would
    # seem to accuse more. So its calls are weighed by its share of those that have been reported for the period.
    "kvwatch:suspect:own_period_calls": _as_suspect("kvwatch:witness:period_calls"),
    "kvwatch:suspect:own_weight": (
        f"(-(kvwatch:suspect:own_calls and {_LOUDEST}) + on (job) group_left () kvwatch:calls)\n"
        "* on (job, peer, period) group_left () (\n  kvwatch:suspect:own_period_calls\n"
        "  / (-kvwatch:suspect:own_period_calls + on (job, period) group_left () kvwatch:period_calls)\n)\n"
        f"or 0 * {_LOUDEST}"
    ),
    # What its worst link could explain: its loudest accuser's count, and its own highest count.
    "kvwatch:suspect:worst_link": (
        f"{_LOUDEST} + (\n  {_as_suspect('max without (peer, link) (kvwatch:accusation:suspected)')}\n"
        f"  or 0 * {_LOUDEST}\n)"
    ),
    # The parts of the traffic that bear on a suspect: the calls to it, its own calls, the calls to it without its
    # loudest accuser, and both kinds without its worst link.
    _SUSPECTED: _parts(
        accused=f"kvwatch:suspect:all_suspected and {_LOUDEST}",
        accusing=f"kvwatch:suspect:own_suspected and {_LOUDEST}",
        other_accusers=f"kvwatch:suspect:all_suspected - {_LOUDEST}",
        other_links="kvwatch:suspect:all_suspected + kvwatch:suspect:own_suspected - kvwatch:suspect:worst_link",
    ),
    _CALLS: _parts(
        accused=f"kvwatch:suspect:all_calls and {_LOUDEST}",
        accusing="kvwatch:suspect:own_weight",
        other_accusers=f"(kvwatch:suspect:all_calls and {_LOUDEST})\n  {_BUT_ONE_PEER}",
        other_links=f"(kvwatch:suspect:all_calls + kvwatch:suspect:own_weight)\n  {_BUT_ONE_PEER}",
    ),
    "kvwatch:suspect:evidence": (
        _evidence(_SUSPECTED, _CALLS, _REST_SUSPECTED, _REST_CALLS, _SUSPECT)
        + f"\nand {_SUSPECTED} / {_CALLS} > on ({_SUSPECT}) group_left () {_REST_RATE} * {_FACTOR} / 2"
    ),
    # A node that accuses everyone counts against itself, but never for more than others say against it.
    "kvwatch:suspect:total_evidence": (
        f"(\n  ({_ACCUSED} + ignoring (part) {_ACCUSING}) < 2 * sum without (part) ({_ACCUSED})\n"
        f"  or 2 * sum without (part) ({_ACCUSED} and ignoring (part) {_ACCUSING})\n"
        f"  or sum without (part) ({_ACCUSED})\n)\nand kvwatch:suspect:stands_out"
    ),
    # A bad link shows between two nodes only. A bad node shows on all its links alike.
    "kvwatch:suspect:widely_accused": (
        f'max without (part) (kvwatch:suspect:evidence{{part=~"other_.*"}}) >= {_SECOND_OPINION}\n'
        "and kvwatch:suspect:worst_link * on (job) group_left () clamp_max(kvwatch:witnesses - 2, 2)\n"
        f'  <= 3 * sum without (part) ({_SUSPECTED}{{part="other_links"}})'
    ),
    "kvwatch:suspect:paused": (
        copy_label('kvwatch_worker_paused_seconds{period!="all"}', "address", "peer")
        + f" > {scalar('paused_seconds')}\n"
        '> on (job) group_left () 4 * quantile by (job) (0.25, kvwatch_worker_paused_seconds{period="all"})'
    ),
    "kvwatch:suspect:convicted": (
        f"{_TOTAL} >= on (job) group_left () kvwatch:evidence_needed\n"
        "  and kvwatch:suspect:widely_accused\n"
        f"  and {_TOTAL} >= on (job, period) group_left () max by (job, period) ({_TOTAL}) / 2\n"
        f'or {_TOTAL}{{level!="1"}} and on (job, peer, period) kvwatch:suspect:paused\n'
        # Once named, a node stays named on half the evidence.
        f"or {_TOTAL} >= on (job) group_left () kvwatch:evidence_needed / 2\n"
        "  and kvwatch:suspect:widely_accused and kvwatch:suspect:convicted"
    ),
    # The value is the number of slow and failed requests that suspect it, at the level with the most evidence.
    "kvwatch:node_at_fault": (
        'max by (job, peer) (\n  kvwatch:suspect:listed_suspected{period="all"}\n'
        "  and on (job, peer, level) topk by (job, peer) (1, kvwatch:suspect:convicted)\n)"
    ),
}

# Each end of a link is compared with its own other peers, so it does not matter whose logs were written out first.
_HITS, _TRIES = "kvwatch:link:suspected", "kvwatch:link:calls"
_OTHER_HITS, _OTHER_TRIES = "kvwatch:link:rest_suspected", "kvwatch:link:rest_calls"
_LINK = {
    _HITS: (
        "kvwatch:accusation:suspected\n"
        "and on (job, link, level, period) count by (job, link, level, period) (kvwatch:accusation:suspected) == 2"
    ),
    _TRIES: f"0 * {_HITS} + on (job, witness, peer) group_left () kvwatch:accusation:calls",
    _OTHER_HITS: (
        f"clamp_min(\n  -{_HITS} + on (job, witness, level, period) group_left () kvwatch:witness:suspected,\n0.5)"
    ),
    _OTHER_TRIES: f"-{_TRIES} + on (job, witness) group_left () kvwatch:witness:calls > 0",
    "kvwatch:link:evidence": (
        f"{_evidence(_HITS, _TRIES, _OTHER_HITS, _OTHER_TRIES, _ACCUSATION)} >= {_SECOND_OPINION}\n"
        f"and {_HITS} / {_TRIES} >= {_FACTOR} * {_OTHER_HITS} / {_OTHER_TRIES}\n"
        f"and {_HITS} / {_TRIES} * on (level) group_left () kvwatch:level >= {_HARM}\n"
        "unless on (job, peer, period) kvwatch:suspect:convicted\n"
        f"unless on ({_SUSPECT}) kvwatch:suspect:widely_accused\n"
        # Over the whole window, two nodes that were at fault in turn also accuse each other.
        f'unless ({_HITS}{{period="all"}} and on (job, peer) kvwatch:suspect:convicted)'
    ),
    # A paused node finds its own calls slow too. A second accuser, a third as loud, shows that it is not the link.
    "kvwatch:link:sole_evidence": (
        f"kvwatch:link:evidence and on ({_SUSPECT}) count by ({_SUSPECT}) (\n"
        f"  kvwatch:accusation:suspected > on ({_SUSPECT}) group_left ()\n"
        f"  max by ({_SUSPECT}) ({_HITS} and kvwatch:link:evidence) / 3\n) == 1"
    ),
    "kvwatch:link_at_fault": (
        f"max by (job, link) (\n  sum by (job, link, level, period) ({_HITS})\n"
        "  and count by (job, link, level, period) (kvwatch:link:sole_evidence) == 2\n"
        "  and (\n    sum by (job, link, level, period) (kvwatch:link:evidence)\n"
        "    >= on (job) group_left () (kvwatch:evidence_needed + ln(kvwatch:witnesses))\n"
        "    or sum by (job, link, level, period) (kvwatch:link:evidence)\n"
        "      and on (job, link) kvwatch:link_at_fault\n  )\n)"
    ),
}

_MISSED = "kvwatch_worker_missed_heartbeats"
_TOO_MANY = scalar("missed_heartbeats")
_BLIND = 'kvwatch_missing_paths > 0 or kvwatch_files{state="unreadable"} > 0 or kvwatch_stream_lag_seconds > 10'
_SILENT = f"{_MISSED} >= {_TOO_MANY} unless on (job, instance) ({_BLIND})"
_NOT_CRASHED = "last_over_time(kvwatch_worker_stopped[1h]) == 0"
_GONE = {
    "kvwatch:worker_out_of_sight": _worker(f"last_over_time({_MISSED}[1h]) unless on (job, instance) {_MISSED}"),
    # For nearly every witness, the latest request through it failed. The value is the longest time without an answer.
    "kvwatch:worker_answers_nobody": (
        "max by (job, peer) (kvwatch:accusation:unanswered_seconds)\n"
        "and count by (job, peer) (kvwatch:accusation:unanswered_seconds)\n"
        "  >= clamp_min(0.9 * kvwatch:suspect:listed_by, 2)"
    ),
    "kvwatch:worker_gone": (
        f"(\n  {_worker(_SILENT)}\n"
        f"  or kvwatch:worker_answers_nobody >= {_UNANSWERED_S}\n"
        # A node that has died altogether stays gone when the others give up on it.
        "  or kvwatch:worker_gone and kvwatch:worker_out_of_sight\n)\n"
        f"unless {_worker(f'{_MISSED} < {_TOO_MANY}')}\n"
        f"unless {_worker('kvwatch_worker_stopped == 1')}\n"
        f"unless (kvwatch:worker_out_of_sight unless {_worker(_NOT_CRASHED)})"
    ),
}

_FAILED_ON_IT = 'sum by (job, peer) (kvwatch:accused{level="16", period="all"}) and kvwatch:worker_gone'
_SILENT_AT_MOST_S = _worker(f"10 * {_MISSED} + time() - timestamp({_MISSED})")
_RECENT_WITNESSES = f"max_over_time(kvwatch:witnesses[{WINDOW_S}s])"
_VERDICT = {
    # Its heartbeat is late, or it has stopped answering and has not been heard from since. Soon it will be known
    # whether it is gone. Waiting for that makes a crash one notification and not two.
    "kvwatch:worker_may_be_gone": (
        _worker(f"{_MISSED} > {_LATE_HEARTBEATS} unless on (job, instance) ({_BLIND})")
        + f"\nor kvwatch:worker_answers_nobody unless {_SILENT_AT_MOST_S} < kvwatch:worker_answers_nobody"
    ),
    "kvwatch:verdict:now": "\nor ".join(
        (
            _party("kvwatch:node_at_fault unless kvwatch:worker_gone", "peer", "node")
            + f"\n  unless ({_party('kvwatch:worker_may_be_gone', 'peer', 'node')} unless kvwatch:verdict:now)",
            _party("kvwatch:link_at_fault", "link", "link"),
            _party(f"{_FAILED_ON_IT} or 0 * kvwatch:worker_gone", "peer", "gone"),
        )
    ),
    # Testimony also ends when the traffic does, or when a witness cannot be scraped. Neither is a sign of recovery.
    "kvwatch:verdict": (
        'kvwatch:verdict:now\nor kvwatch:verdict{kind!="gone"} and on (job) (\n'
        "  kvwatch:calls < avg_over_time(kvwatch:calls[1h]) / 5\n"
        f"  or {_RECENT_WITNESSES} unless kvwatch:witnesses >= {_RECENT_WITNESSES}\n)"
    ),
    "kvwatch:verdict:since": "kvwatch:verdict:since and kvwatch:verdict or floor(0 * kvwatch:verdict + time())",
    "kvwatch:verdict:paging": (
        "kvwatch:verdict and (\n"
        f"  count_over_time(kvwatch:verdict:now[{RECURS_WITHIN}:{INTERVAL_S}s]) * {INTERVAL_S}"
        f" >= {scalar('page_after_seconds')}\n"
        "  or kvwatch:verdict:now and on (job) kvwatch:budget_burning\n  or kvwatch:verdict:paging\n)"
    ),
}

RECORDS = _TESTIMONY | _SHORTLIST | _NODE | _LINK | _GONE | _VERDICT
