"""The alerts. Verdicts name who is at fault, and come at once. Symptoms say who suffers, and wait a few minutes.

Their words are in the catalogue, under `alert`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from deploy.generate.grafana import GRAFANA_URL
from deploy.generate.promql import named
from deploy.generate.records import NOT_HELD_OFF, OP, WINDOW, increase
from deploy.generate.thresholds import JUDGED_PHASES, scalar
from kvwatch.base.text import LANGUAGES, Text, phrase
from kvwatch.diagnose import phases

_JOBS = 'job=~".*kvwatch.*"'

_LABELS = "culprit", "end_a", "end_b", "hop", "name", "output", "phase", "reason", "side", "slo", "tag"
# The fields that any summary may have.
_FIELDS: dict[str, str | Text] = {
    **{label: f"{{{{ $labels.{label} }}}}" for label in _LABELS},
    "node": "{{ $labels.instance }}",
    "where": "{{ $labels.instance }} {{ $labels.side }} {{ $labels.op }}",
    "time": "{{ $value | humanizeDuration }}",
    "share": "{{ $value | humanizePercentage }}",
    "count": '{{ $value | printf "%.0f" }}',
    "window": WINDOW,
    "if_culprit": "{{ if $labels.culprit }}",
    "if_op": "{{ with $labels.op }}",
    "op": "{{ . }}",
    "otherwise": "{{ else }}",
    "end": "{{ end }}",
}
_OVERVIEW = f"{GRAFANA_URL}/d/kvwatch-overview?var-job={{{{ $labels.job | urlquery }}}}"


@dataclass(frozen=True)
class Alert:
    """One alerting rule. A `critical` alert pages somebody, and a `warning` is a notice that wakes nobody."""

    name: str
    expression: str
    severity: str = "warning"
    about: str = "kvwatch"
    lasts: str = "5m"
    labels: dict[str, str] = field(default_factory=dict)
    section: str = ""  # of the runbooks, if not the alert's name
    notes: dict[str, str] = field(default_factory=dict)  # annotations beside the summaries and the runbook
    fields: Mapping[str, str | Text] = field(default_factory=dict)  # those of its summary that are its own

    @property
    def summary(self) -> Text:
        return phrase(f"alert.summary.{self.name}", **_FIELDS, **self.fields)


# A joiner that starts again exports nothing for a while. Without this, its verdicts would end and page again.
_HELD_FOR = "2m"
_RECENT_VERDICT = "kvwatch:recent_verdict:lasted_seconds"
_BURNING = "last_over_time(kvwatch:slo_missed:over_limit[1h]) > 0"
_ROLLOUT = f"last_over_time(kvwatch_rollout_worker[{_HELD_FOR}])"


def _block(action: str, *parts: str | Text) -> Text:
    """Template text from `{{ action }}` to its end."""
    return _in_a_row(f"{{{{ {action} }}}}", *parts, "{{ end }}")


def _in_a_row(*parts: str | Text) -> Text:
    return Text(*("".join(each if isinstance(each, str) else each.say(lang) for each in parts) for lang in LANGUAGES))


def _standing(metric: str, kind: str) -> str:
    """Several processes can export the same verdict."""
    held = f'last_over_time(kvwatch_verdict_{metric}{{kind="{kind}"}}[{_HELD_FOR}])'
    return f"max by (job, party, culprit, end_a, end_b) ({held})"


def _from_info(kind: str, shown: str | Text) -> Text:
    """Template text in which `.` is the verdict's `kvwatch_verdict_info`.

    A process that answers now is preferred, then a joiner, and then the first by name: topk would take any.
    """
    info = f'kvwatch_verdict_info{{job=%[1]q, kind="{kind}", party=%[2]q}}'
    ranked = f"({info} + 2 or last_over_time({info}[{_HELD_FOR}]))"
    best = f"printf `{ranked} == scalar(max{ranked})` $labels.job $labels.party | query"
    first = '. | sortByLabel "key" | sortByLabel "instance" | first'
    return _block(f"with {best}", _block(f"with {first}", shown))


def _of_job(expression: str, shown: str | Text) -> Text:
    """Template text for the value of an expression in which `%[1]q` is the alert's job. Nothing if it has none."""
    return _block(f"with printf `{expression}` $labels.job | query", shown)


def _in_rollout(state: str, of_job: str = ", job=%[1]q") -> str:
    held = f'last_over_time(kvwatch_rollout_worker{{state="{state}"{of_job}}}[{_HELD_FOR}])'
    return f"count by (job) (group by (job, pod) ({held}))"


def _rollout_failures(of_job: str = ", job=%[1]q") -> str:
    """Without a joiner, each daemon tells of its own node."""
    cluster, nodes = (
        f'last_over_time(kvwatch_rollout_failed_requests{{scope="{scope}"{of_job}}}[{_HELD_FOR}])'
        for scope in ("cluster", "node")
    )
    return f"(max by (job) ({cluster}) or sum by (job) ({nodes}))"


_VALUE = '{{ . | first | value | printf "%.0f" }}'
_DURING_ROLLOUT = _of_job(_in_rollout("stopped"), phrase("alert.during_rollout", stopped=_VALUE))
_CAUSES = "gone", "stopped", "stalled", "network", "overloaded", "memory", "unknown"


def _rollout() -> Alert:
    """One restart is news only if requests fail."""
    stopped = _in_rollout("stopped", "")
    workers = f"count(group by (address) (last_over_time(kvwatch_worker_info{{job=%[1]q}}[{_HELD_FOR}])))"
    pod = _of_job('kvwatch_rollout_worker{state="stopped", job=%[1]q}', '{{ . | first | label "pod" }}')
    several, one = phrase("alert.rolling_restart"), phrase("alert.one_stopped", pod=pod)
    fields = {
        "what": _block("if gt $value 1.0", several, "{{ else }}", one),
        "of_workers": _of_job(workers, phrase("alert.of_workers", workers=_VALUE)),
        "serving": _of_job(f"{_in_rollout('serving')} or vector(0)", _VALUE),
        "failed": _of_job(_rollout_failures(), _VALUE),
    }
    expression = f"{stopped} > 1\nor {stopped} and {_rollout_failures('')} > 0"
    notes = {"cause": "stopped", "dashboard_url": _OVERVIEW}
    return Alert("KvwatchRollout", expression, about="datasystem", lasts="0s", notes=notes, fields=fields)


def _verdict(name: str, kind: str, severity: str, condition: str = "") -> Alert:
    """`party` is a worker's address, or the two addresses of a link. The other labels give their pods."""
    cause, since, instance, key = (f'{{{{ label "{each}" . }}}}' for each in ("cause", "since", "instance", "key"))
    meanings = [_block(f'if eq (label "cause" .) "{each}"', phrase(f"alert.cause.{each}")) for each in _CAUSES]
    since_and_cause = _from_info(kind, phrase("alert.since", since=since, cause=cause, meaning=_in_a_row(*meanings)))
    fields = {"delay": phrase("alert.delay", since=since_and_cause, count=_FIELDS["count"], rollout=_DURING_ROLLOUT)}
    # An `instance` that is a node's name has no port.
    port = '{{ if not (match ":[0-9]+$" (label "instance" .)) }}:9788{{ end }}'
    notes = {
        "cause": _from_info(kind, cause).en,
        "dashboard_url": _OVERVIEW,
        "incident_url": _from_info(kind, f"http://{instance}{port}/incidents/{key}").en,
    }
    expression = _standing("requests", kind) + condition
    return Alert(name, expression, severity, "datasystem", "0s", notes=notes, fields=fields)


def _page_and_notice(name: str, kind: str) -> list[Alert]:
    lasted = f"{_standing('lasted_seconds', kind)}\n  >= {scalar('page_after_seconds')}"
    grave = f"\nand (\n  {lasted}\n  or {_standing('requests', kind)} and on (job) {_BURNING}\n)"
    return [_verdict(name, kind, "critical", grave), _verdict(name, kind, "warning")]


def _muting(mutes: str, verdicts: str) -> Alert:
    """Symptoms outlast their verdict, and a gone worker outlasts its symptoms. So a verdict cannot mute them itself."""
    expression = f"group by (job) ({verdicts})"
    return Alert("KvwatchRecentVerdict", expression, "none", lasts="0s", labels={"mutes": mutes})


VERDICTS = [
    _verdict("KvwatchWorkerGone", "gone", "critical"),
    *_page_and_notice("KvwatchNodeAtFault", "node"),
    *_page_and_notice("KvwatchLinkAtFault", "link"),
    _rollout(),
    _muting("notices", f"{_RECENT_VERDICT} or {_ROLLOUT}"),
    _muting("pages", f'{_RECENT_VERDICT}{{kind="gone"}} or {_RECENT_VERDICT} >= {scalar("page_after_seconds")}'),
]


def _last_known(over_limit: str) -> str:
    """Silence is no sign of recovery, so an alert stays if the traffic dries up.

    That does not hold after a verdict or a rollout: the alert was muted, and would then come as news.
    """
    return (
        f"{over_limit} > 0\nor last_over_time({over_limit}[1h]) > 0\n  unless on ({OP}) kvwatch:judged\n"
        f"  unless on (job) last_over_time({_RECENT_VERDICT}[1h])\n"
        "  unless on (job) last_over_time(kvwatch_rollout_worker[1h])"
    )


_symptom = partial(Alert, about="datasystem", lasts="2m")


def _phase(phase: phases.Phase) -> Alert:
    return _symptom(
        "KvwatchPhaseSlow",
        _last_known(f'kvwatch:phase_duration_seconds:over_limit{{phase="{phase.name}"}}'),
        labels={"phase": phase.name} | ({"hop": phase.hop} if phase.hop in phases.HOPS else {}),
        section=phase.name,
        fields={"slow_phase": phase.name, "meaning": phase.meaning, "check": phase.check},
    )


def _served(work: str) -> Alert:
    return _symptom(
        "KvwatchServedWorkSlow",
        f'kvwatch:served_duration_seconds:p99_5m{{work="{work}"}} > {scalar(f"served_{work}")}\n'
        f"and on (job) kvwatch:busiest_node_requests:increase5m >= {scalar('min_requests')}\n{NOT_HELD_OFF}",
        labels={"work": work},
        fields={"work": work},
    )


SYMPTOMS = [
    _symptom(
        "KvwatchBudgetBurn",
        _BURNING,
        "critical",
        notes={"dashboard_url": _OVERVIEW},
        fields={"rollout": _DURING_ROLLOUT},
    ),
    Alert(
        "KvwatchRequestsFailing",
        f"({_last_known('kvwatch:errors:over_limit')})\nunless on (job) {_ROLLOUT}",
        "critical",
        "datasystem",
        notes={"dashboard_url": _OVERVIEW},
    ),
    _symptom("KvwatchRequestsSlow", _last_known("kvwatch:request_duration_seconds:over_limit")),
    *map(_phase, JUDGED_PHASES),
    _symptom("KvwatchHopSlow", _last_known("kvwatch:hop_duration_seconds:over_limit")),
    *map(_served, phases.SERVED_WORK),
    _symptom(
        "KvwatchHiddenTrouble",
        f"kvwatch:hidden_trouble:ratio5m > {scalar('hidden_trouble_ratio')}\n"
        "and on (job, instance, side, op) kvwatch:judged",
    ),
    # The judge has its own minimum of samples, and many incidents are over within a minute.
    # The incident of a gone worker stays open for as long as its own alert, and adds nothing to that.
    Alert(
        "KvwatchIncidentOpen",
        f"group by (job, phase, culprit) ({named('kvwatch:incidents_open', 'culprit')})\n"
        f"unless on (job, culprit) {_standing('requests', 'gone')}",
        about="datasystem",
        lasts="0s",
    ),
]


_NOT_UNDERSTOOD = increase('kvwatch_records_not_understood_total{reason!="changed"}', "reason")
_CHANGED = 'kvwatch_records_not_understood_total{reason="changed"}'
_OVERRIDE = "kvwatch:threshold:override"
_MONITOR_RECORDS = increase('kvwatch_records_total{log=~".*_access|resource"}')
_INFO_RECORDS = increase('kvwatch_records_total{log=~".*_info"}')

_KVWATCH = [
    Alert("KvwatchDown", f"up{{{_JOBS}}} == 0"),
    Alert("KvwatchAbsent", f"absent(up{{{_JOBS}}} == 1)", severity="critical"),
    # Catching up excuses a lag only while the backlog shrinks.
    Alert(
        "KvwatchLagging",
        f"max by (job, instance) (kvwatch_stream_lag_seconds) > {scalar('lag_seconds')}\n"
        f"unless (kvwatch:held_off and sum by (job, instance) (deriv(kvwatch_stream_lag_bytes[{WINDOW}])) < 0)",
        lasts="10m",
    ),
    Alert("KvwatchAlertsHeldOff", "kvwatch:held_off", lasts="1h"),
    Alert(
        "KvwatchDropping", f"{increase('kvwatch_dropped_total', 'reason')} >= {scalar('min_events')}\n{NOT_HELD_OFF}"
    ),
    Alert("KvwatchLogsLost", f"{increase('kvwatch_gaps_total')} > 0", lasts="0s"),
    Alert(
        "KvwatchNoLogs", f"time() - kvwatch_last_record_timestamp_seconds > {scalar('silence_seconds')}\n{NOT_HELD_OFF}"
    ),
    Alert(
        "KvwatchNoAccessLogs",
        f"{_INFO_RECORDS} >= {scalar('min_requests')}\nunless {_MONITOR_RECORDS} > 0\n{NOT_HELD_OFF}",
    ),
    Alert("KvwatchLogsUnreadable", 'kvwatch_files{state="unreadable"} > 0'),
    Alert("KvwatchLogsUnsupported", 'kvwatch_files{state="unsupported"} > 0'),
    # Timing lines are rare beside the rest, so a few count. An upgrade changes them on every node at once.
    Alert("KvwatchLogsChanged", f"sum by (job) (increase({_CHANGED}[1h])) >= {scalar('changed_lines')}"),
    Alert(
        "KvwatchUnknownOverride",
        f'{_OVERRIDE}{{op=""}} unless on (name) kvwatch:threshold\n'
        f'or {_OVERRIDE}{{op!=""}} unless on (name, op) kvwatch:threshold',
        lasts="2m",
    ),
    Alert(
        "KvwatchLogsNotUnderstood",
        f"{_NOT_UNDERSTOOD} >= {scalar('min_events')}\n> on (job, instance) group_left ()\n"
        f"({scalar('not_understood_ratio')} * {increase('kvwatch_records_total')})\n{NOT_HELD_OFF}",
    ),
    Alert("KvwatchOutputDown", "kvwatch_output_up == 0"),
]

# In a large cluster, agents ship only a share of their slow requests by design.
_NATS_DROPPED = increase('kvwatch_nats_dropped_total{reason!="cluster_share"}', "reason")

_CLUSTER = [
    Alert(
        "KvwatchNobodyCanBeNamed",
        "count by (job) (count by (job, address) (kvwatch_worker_info)) >= 2\n"
        "unless on (job) kvwatch_judged_workers >= 2",
    ),
    Alert("KvwatchNatsDisconnected", "kvwatch_nats_connected == 0"),
    Alert("KvwatchNatsDropping", f"{_NATS_DROPPED} >= {scalar('min_events')}\n{NOT_HELD_OFF}"),
    Alert("KvwatchPartitionSilent", 'max by (job) (kvwatch_cluster_partitions{state="silent"}) > 0'),
]

HEALTH = _KVWATCH + _CLUSTER
ALERTS = VERDICTS + SYMPTOMS + HEALTH
