"""The rules that pool every node's testimony into a verdict: a node at fault, a link at fault, or a worker gone.

docs/naming-a-node.md explains the method with an example. Each rule reads only those above it. A rule that reads its
own name sees its value from the evaluation before, which is how a verdict is remembered.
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


def _fresh(metric: str, labels: str) -> str:
    """Testimony about old logs says nothing of the present. Two daemons on the same logs are one witness."""
    return f"max by (job, {labels}) (kvwatch_testimony_{metric} unless on (job, instance) kvwatch:witness:catching_up)"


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


def _party(expression: str, label: str, kind: str) -> str:
    return f'label_replace(max by (job, party) ({copy_label(expression, label, "party")}), "kind", "{kind}", "", "")'


def _worker(expression: str) -> str:
    """A worker's own series, under `peer`: its address or, if it never printed one, its pod."""
    return f"max by (job, peer) ({copy_label(copy_label(expression, 'pod', 'peer'), 'address', 'peer')})"


_SUSPECT = "job, peer, level, period"
_SUSPECTED, _CALLS = "kvwatch:suspect:suspected", "kvwatch:suspect:calls"
_REST_SUSPECTED, _REST_CALLS = "kvwatch:suspect:rest_suspected", "kvwatch:suspect:rest_calls"
_REST_RATE = f"({_REST_SUSPECTED} / {_REST_CALLS})"
_ACCUSED = 'kvwatch:suspect:evidence{part="accused"}'
_ACCUSING = 'kvwatch:suspect:evidence{part="accusing"}'
_BUT_ONE_PEER = "* on (job) group_left () (clamp_min(kvwatch:witnesses - 2, 1) / clamp_min(kvwatch:witnesses - 1, 2))"
_TOTAL = "kvwatch:suspect:total_evidence"
_LOUDEST = f"max by ({_SUSPECT}) (kvwatch:accusation:suspected)"

_TESTIMONY = {
    "kvwatch:worker_name": worker_names(),
    "kvwatch:level": "\nor ".join(f'label_replace(vector({each}), "level", "{each}", "", "")' for each in LEVELS),
    "kvwatch:witness:catching_up": f"max by (job, instance) (max_over_time(kvwatch_catching_up[{WINDOW_S}s])) > 0",
    "kvwatch:witness:period_calls": _fresh("all_calls", "witness, period"),
    "kvwatch:witness:calls": 'max by (job, witness) (kvwatch:witness:period_calls{period="all"})',
    "kvwatch:witness:suspected": _fresh("all_suspected", "witness, level, period"),
    "kvwatch:witnesses": "count by (job) (kvwatch:witness:calls)",
    # An accusation is what one witness says about one peer.
    "kvwatch:accusation:calls": _fresh("calls", "witness, peer"),
    "kvwatch:accusation:suspected": _fresh("suspected", "witness, peer, link, level, period"),
    "kvwatch:accusation:unanswered_seconds": _fresh("unanswered_seconds", "witness, peer"),
    "kvwatch:evidence_needed": f"ln(kvwatch:witnesses) + {scalar('fault_evidence')}",
}

# In a large cluster, most witnesses do not list a suspect. They are taken to call it as often as those that do, and to
# find it no slower than the other peers that they do not list. So the holder of a hot key is not blamed for its load.
_NODE = {
    "kvwatch:suspect:listed_calls": "sum by (job, peer) (kvwatch:accusation:calls)",
    # One accuser is never enough. Leaving such suspects out here spares most of the work below.
    "kvwatch:suspect:listed_suspected": (
        f"sum by ({_SUSPECT}) (kvwatch:accusation:suspected)\n"
        f"and count by ({_SUSPECT}) (kvwatch:accusation:suspected) >= 2"
    ),
    "kvwatch:suspect:unlisted_calls": (
        "clamp_min(\n  avg by (job, peer) (kvwatch:accusation:calls) * on (job) group_left () (kvwatch:witnesses - 1)\n"
        "  - kvwatch:suspect:listed_calls,\n0)"
    ),
    "kvwatch:unlisted_rate": (
        "(sum by (job, level, period) (kvwatch:witness:suspected)\n"
        "  - sum by (job, level, period) (kvwatch:accusation:suspected))\n"
        "/ on (job) group_left ()\n"
        "clamp_min(sum by (job) (kvwatch:witness:calls) - sum by (job) (kvwatch:accusation:calls), 1)"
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
    # Nodes write their logs out at different moments. One that has reported more of a period than the others would
    # seem to accuse more. So its calls are weighed by its share of those that have been reported for the period.
    "kvwatch:suspect:own_period_calls": _as_suspect("kvwatch:witness:period_calls"),
    "kvwatch:suspect:own_weight": (
        "(-kvwatch:suspect:own_calls + on (job) group_left () sum by (job) (kvwatch:witness:calls))\n"
        "* on (job, peer, period) group_left () (\n  kvwatch:suspect:own_period_calls / (\n"
        "    -kvwatch:suspect:own_period_calls\n"
        "    + on (job, period) group_left () sum by (job, period) (kvwatch:witness:period_calls)\n  )\n)\n"
        "or 0 * kvwatch:suspect:all_calls"
    ),
    # What its worst link could explain: its loudest accuser's count, and its own highest count.
    "kvwatch:suspect:worst_link": (
        f"({_LOUDEST} and kvwatch:suspect:all_suspected)\n"
        f"+ (\n  {_as_suspect('max without (peer, link) (kvwatch:accusation:suspected)')}\n"
        "  or 0 * kvwatch:suspect:all_suspected\n)"
    ),
    # The parts of the traffic that bear on a suspect: the calls to it, its own calls, the calls to it without its
    # loudest accuser, and both kinds without its worst link.
    _SUSPECTED: _parts(
        accused="kvwatch:suspect:all_suspected",
        accusing="kvwatch:suspect:own_suspected",
        other_accusers=f"kvwatch:suspect:all_suspected - {_LOUDEST}",
        other_links="kvwatch:suspect:all_suspected + kvwatch:suspect:own_suspected - kvwatch:suspect:worst_link",
    ),
    _CALLS: _parts(
        accused="kvwatch:suspect:all_calls",
        accusing="kvwatch:suspect:own_weight",
        other_accusers=f"kvwatch:suspect:all_calls\n  {_BUT_ONE_PEER}",
        other_links=f"(kvwatch:suspect:all_calls + kvwatch:suspect:own_weight)\n  {_BUT_ONE_PEER}",
    ),
    # The rest is the traffic that does not touch the suspect. Half a slow request stands for none.
    _REST_SUSPECTED: (
        f'clamp_min(\n  -sum by ({_SUSPECT}) ({_SUSPECTED}{{part=~"accused|accusing"}})\n'
        "  + on (job, level, period) group_left () sum by (job, level, period) (kvwatch:witness:suspected),\n0.5)"
    ),
    _REST_CALLS: (
        "-kvwatch:suspect:all_calls - kvwatch:suspect:own_calls\n"
        "+ on (job) group_left () sum by (job) (kvwatch:witness:calls) >= 1"
    ),
    "kvwatch:suspect:evidence": (
        _evidence(_SUSPECTED, _CALLS, _REST_SUSPECTED, _REST_CALLS, _SUSPECT)
        + f"\nand {_SUSPECTED} / {_CALLS} > on ({_SUSPECT}) group_left () {_REST_RATE} * {_FACTOR} / 2"
    ),
    # A node that accuses everyone counts against itself, but never for more than others say against it.
    "kvwatch:suspect:total_evidence": (
        f"(\n  ({_ACCUSED} + ignoring (part) {_ACCUSING}) < 2 * sum without (part) ({_ACCUSED})\n"
        f"  or 2 * sum without (part) ({_ACCUSED} and ignoring (part) {_ACCUSING})\n"
        f"  or sum without (part) ({_ACCUSED})\n)\n"
        "and kvwatch:suspect:listed_suspected / on (job, peer) group_left () kvwatch:suspect:listed_calls\n"
        f"  >= {_FACTOR} * {_REST_RATE}\n"
        f"and (kvwatch:suspect:all_suspected / kvwatch:suspect:all_calls - {_REST_RATE})\n"
        f"  * on (level) group_left () kvwatch:level >= {_HARM}"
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
_ACCUSATION = "job, witness, peer, link, level, period"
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
_OUT_OF_SIGHT = f"last_over_time({_MISSED}[1h]) unless on (job, instance) {_MISSED}"
_NOT_CRASHED = "last_over_time(kvwatch_worker_stopped[1h]) == 0"
_GONE = {
    # For nearly every witness, the latest request through it failed. The value is the longest time without an answer.
    "kvwatch:worker_answers_nobody": (
        "max by (job, peer) (kvwatch:accusation:unanswered_seconds)\n"
        "and count by (job, peer) (kvwatch:accusation:unanswered_seconds)\n"
        "  >= clamp_min(0.9 * count by (job, peer) (kvwatch:accusation:calls), 2)"
    ),
    "kvwatch:worker_gone": (
        f"(\n  {_worker(_SILENT)}\n"
        f"  or kvwatch:worker_answers_nobody >= {_UNANSWERED_S}\n"
        # A node that has died altogether stays gone when the others give up on it.
        f"  or kvwatch:worker_gone and {_worker(_OUT_OF_SIGHT)}\n)\n"
        f"unless {_worker(f'{_MISSED} < {_TOO_MANY}')}\n"
        f"unless {_worker('kvwatch_worker_stopped == 1')}\n"
        f"unless ({_worker(_OUT_OF_SIGHT)} unless {_worker(_NOT_CRASHED)})"
    ),
}

_FAILED_ON_IT = 'sum by (job, peer) (kvwatch:accusation:suspected{level="16", period="all"}) and kvwatch:worker_gone'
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
    "kvwatch:calls": "sum by (job) (kvwatch:witness:calls) or 0 * count by (job) (kvwatch_build_info)",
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

RECORDS = _TESTIMONY | _NODE | _LINK | _GONE | _VERDICT
