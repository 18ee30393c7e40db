"""Each alert firing and not firing, in `promtool test rules`."""

import re

import pytest
import yaml

from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import BUCKETS_MS
from kvwatch.metrics.exposition import render
from kvwatch.metrics.histogram import Histogram
from kvwatch.metrics.lean import LeanMetrics
from kvwatch.metrics.readings import Readings
from support.alert_scenarios import (
    GET,
    PHASE_LIMITS_MS,
    SCENARIOS,
    SERVED_LIMITS_MS,
    SLOW_QUEUE,
    Scenario,
    alert,
    at_limits,
    named,
    objective,
    phase_alert,
    rollout,
    selector,
    series,
    verdict,
    worker,
)
from support.monitoring import DASHBOARDS, ROOT, RULES, alert_rules, load, tool
from support.processes import Scrape

RUNBOOKS = {panel["title"]: panel for panel in DASHBOARDS["kvwatch-runbooks"]["panels"]}
GROUPS = load(RULES)["groups"]


def unit_test(scenario):
    """Only verdicts have several severities, so only theirs are compared."""
    firing = (
        'max without (alertstate, about) (ALERTS{alertstate="firing", party!=""})'
        ' or max without (alertstate, severity, about) (ALERTS{alertstate="firing", party=""})'
    )
    expected = [{"labels": selector("", labels), "value": 1} for labels in scenario.firing]
    return {
        "name": scenario.name,
        "interval": "1m",
        "input_series": scenario.series + series("up", scenario.up),
        "promql_expr_test": [{"expr": firing, "eval_time": f"{scenario.minute}m", "exp_samples": expected}],
    }


def promtool_test(directory, tests, *more_rules):
    suite = {
        "rule_files": [str(path) for path in (*more_rules, RULES)],
        "evaluation_interval": "1m",
        "group_eval_order": ["kvwatch-overrides", *(group["name"] for group in GROUPS)],
        "tests": tests,
    }
    (directory / "tests.yaml").write_text(yaml.safe_dump(suite))
    tool("promtool", "test", "rules", directory / "tests.yaml")


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_exactly_the_expected_alerts_fire(tmp_path, scenario):
    overrides = [ROOT / "deploy/prometheus/overrides.example.yaml"] if scenario.overridden else []

    promtool_test(tmp_path, [unit_test(scenario)], *overrides)


def exported(metrics, over_us, trouble=0):
    """The daemon's own series in that set. In a twentieth of the requests, each duration is that far over its limit."""
    readings = Readings()

    def add_tail(metric, limit_ms, *labels):
        durations = Histogram()
        for _ in range(50):
            durations.observe(round(limit_ms * 1000) + over_us)
        readings.add_histogram(metric, durations.sums(1000), *labels)

    for phase, limits in PHASE_LIMITS_MS.items():
        for op, ms in zip(("get", "set"), limits, strict=True):
            if ms:
                add_tail(catalogue.PHASE_DURATION, ms, "sdk", op, phase)
    add_tail(catalogue.REQUEST_DURATION, 20, "sdk", "get")
    add_tail(catalogue.HOP_DURATION, 3, "sdk", "get", "meta")
    for work, ms in SERVED_LIMITS_MS.items():
        add_tail(catalogue.SERVED_DURATION, ms, work)
    readings.add(catalogue.REQUESTS, 1000, "sdk", "set", "ok", "0")
    readings.add(catalogue.REQUESTS, 1000 - trouble, "sdk", "get", "ok", "0")
    readings.add(catalogue.REQUESTS, trouble, "sdk", "get", "error", "1002")
    readings.add(catalogue.REQUEST_TAGS, trouble, "sdk", "get", "tcp_fallback")
    if metrics == "lean":
        LeanMetrics().thin_out(readings)
    samples = [each for each in Scrape(render(readings, "")[0].decode()).samples if each.name.startswith("kvwatch_")]
    return [found for each in samples for found in series(each.name, f"0+{each.value}x12", **each.labels)]


@pytest.mark.parametrize("metrics", ["full", "lean"])
def test_both_sets_of_metrics_fire_the_same_alerts_at_the_same_limits_except_for_hops(tmp_path, metrics):
    firing = at_limits(above=1)[1] + [alert("ServedWorkSlow", work=work) for work in SERVED_LIMITS_MS]
    firing += [alert("RequestsSlow", **GET), alert("RequestsFailing", **GET)]
    firing += [alert("HiddenTrouble", tag="tcp_fallback", **GET)]
    firing += [alert("HopSlow", hop="meta", **GET)] if metrics == "full" else []
    at, over = Scenario("at", exported(metrics, 0)), Scenario("over", exported(metrics, 1, trouble=50), firing)

    promtool_test(tmp_path, [unit_test(at), unit_test(over)])


def test_every_alert_rule_fires_in_some_scenario():
    fired = [labels for scenario in SCENARIOS for labels in scenario.firing]

    for rule in alert_rules():
        own = {key: value for key, value in rule["labels"].items() if key not in ("severity", "about")}
        assert any((own | {"alertname": rule["alert"]}).items() <= labels.items() for labels in fired), rule


def test_a_phase_alert_says_how_slow_and_what_to_look_at(tmp_path):
    labels = phase_alert("meta_queue") | {"severity": "warning", "about": "datasystem"}
    annotations = {  # four fifths into the bucket from 7.5 to 10 ms
        "summary": "a sdk get: P99 of meta_queue is 9.5ms (in the master's RPC queues). Look at: rpc_thread_num.",
        "summary_zh": "a sdk get：meta_queue 的 P99 为 9.5ms（master 的 RPC 队列）。请检查：rpc_thread_num 配置。",
        "runbook_url": f"http://localhost:3000/d/kvwatch-runbooks?viewPanel={RUNBOOKS['KvwatchPhaseSlow']['id']}#meta_queue",
    }
    expected = {"exp_labels": labels, "exp_annotations": annotations}
    check = {"eval_time": "12m", "alertname": labels.pop("alertname"), "exp_alerts": [expected]}

    promtool_test(tmp_path, [{"interval": "1m", "input_series": SLOW_QUEUE, "alert_rule_test": [check]}])


@pytest.mark.parametrize(
    ("exporters", "page"),
    [
        (verdict("gone", "a", rank=1, cause="stopped", key="own"), "a:9788/incidents/own"),
        (
            verdict("gone", "a", rank=1, cause="gone")
            + [each for at in (3, 1, 2) for each in verdict("gone", f"j{at}:80", cause="stopped", key=f"k{at}")],
            "j1:80/incidents/k1",
        ),
        (verdict("gone", minutes="Vx1 stale", cause="stopped"), "j0:9788/incidents/k1"),
        (
            verdict("gone", minutes="Vx1 stale", cause="gone") + verdict("gone", "j1", cause="stopped"),
            "j1:9788/incidents/k1",
        ),
    ],
    ids=["a daemon alone", "the first joiner", "a joiner that starts again", "the joiner that answers"],
)
def test_a_verdict_gives_its_cause_its_start_and_its_page(tmp_path, exporters, page):
    (labels,) = named("gone", "critical")
    runbook = f"viewPanel={RUNBOOKS['KvwatchWorkerGone']['id']}#kvwatchworkergone"
    annotations = {
        "summary": "kvw-8 has been gone since 2026-05-10 02:00:07. Cause: stopped (it was stopped in good order). "
        "It has delayed 67 slow or failed requests.",
        "summary_zh": "kvw-8 已失联，始于 2026-05-10 02:00:07。原因：stopped（已被正常停止）。"
        "已有 67 个慢请求或失败请求受其影响。",
        "cause": "stopped",
        "incident_url": f"http://{page}",
        "dashboard_url": "http://localhost:3000/d/kvwatch-overview?var-job=kvwatch",
        "runbook_url": f"http://localhost:3000/d/kvwatch-runbooks?{runbook}",
    }
    name = labels.pop("alertname")
    expected = {"exp_labels": labels | {"about": "datasystem"}, "exp_annotations": annotations}
    check = {"eval_time": "2m", "alertname": name, "exp_alerts": [expected]}

    promtool_test(tmp_path, [{"interval": "1m", "input_series": exporters, "alert_rule_test": [check]}])


@pytest.mark.parametrize(
    "exporters",
    [
        rollout(2, 1, 700) + rollout(2, 1, 700, node="j1") + rollout(1, 1, 300, node="a", scope="node"),
        rollout(1, 1, 300, node="a", scope="node") + rollout(1, 0, 400, node="b", scope="node", first=1),
    ],
    ids=["joiners", "daemons alone"],
)
def test_a_rollout_tells_its_progress_and_its_cost_and_a_page_tells_of_the_rollout(tmp_path, exporters):
    def check(name, labels, summary, summary_zh, **notes):
        notes |= {"summary": summary, "summary_zh": summary_zh}
        notes["dashboard_url"] = "http://localhost:3000/d/kvwatch-overview?var-job=kvwatch"
        notes["runbook_url"] = (
            f"http://localhost:3000/d/kvwatch-runbooks?viewPanel={RUNBOOKS[name]['id']}#{name.lower()}"
        )
        expected = {"exp_labels": labels | {"job": "kvwatch", "about": "datasystem"}, "exp_annotations": notes}
        return {"eval_time": "12m", "alertname": name, "exp_alerts": [expected]}

    notice = check(
        "KvwatchRollout",
        {"severity": "warning"},
        "A rolling restart is under way. Workers stopped so far: 2 of 3. Serving again: 1. "
        "Requests that have failed since it began: 700.",
        "滚动重启正在进行。已停止 2 个 worker（共 3 个），1 个已恢复服务。开始以来有 700 个请求失败。",
        cause="stopped",
    )
    page = check(
        "KvwatchBudgetBurn",
        {"severity": "critical", "slo": "get:p99<2ms", **GET},
        "15% of requests miss the objective get:p99<2ms on the sdk side. That is far more than it allows. "
        "A rollout is under way. Workers stopped in it so far: 2.",
        "sdk 侧有 15% 的请求未达到目标 get:p99<2ms，远超其允许的比例。滚动重启正在进行，已停止 2 个 worker。",
    )
    inputs = exporters + worker("a") + worker("b") + worker("c") + objective(150)

    promtool_test(tmp_path, [{"interval": "1m", "input_series": inputs, "alert_rule_test": [notice, page]}])


def test_groups_are_small_and_chains_of_rules_are_short():
    """Mimir refuses larger groups. Under vmalert, each step of a chain is half a minute late."""
    rules = [rule for group in GROUPS for rule in group["rules"]]

    def read_by(readers):
        names = {name for rule in readers for name in re.findall(r"kvwatch:[\w:]+", rule["expr"])}
        return [rule for rule in rules if rule.get("record") in names]

    assert max(len(group["rules"]) for group in GROUPS) <= 20
    assert read_by(read_by(rules))
    assert read_by(read_by(read_by(rules))) == []  # a rule that read itself would be here too
    assert "ALERTS" not in RULES.read_text()


def test_every_released_alert_keeps_its_name():
    """A site's routes and silences match them by name."""
    released = """
        Absent AlertsHeldOff Down Dropping HiddenTrouble HopSlow IncidentOpen Lagging LogsLost LogsNotUnderstood
        LogsUnreadable NatsDisconnected NatsDropping NoAccessLogs NoLogs OutputDown PartitionSilent
        BudgetBurn LinkAtFault NodeAtFault WorkerGone PhaseSlow RequestsFailing RequestsSlow ServedWorkSlow
    """

    assert {f"Kvwatch{name}" for name in released.split()} <= {rule["alert"] for rule in alert_rules()}


def test_promtool_finds_no_fault_in_the_rules():
    assert "SUCCESS" in tool("promtool", "check", "rules", "--lint=all", "--lint-fatal", RULES)


def test_every_alert_links_to_a_section_of_the_runbooks():
    sections = re.findall(r"^#+ (\w+)$", (ROOT / "docs/runbooks.md").read_text().lower(), re.MULTILINE)

    for rule in alert_rules():
        page, _, section = rule["annotations"]["runbook_url"].partition("#")
        assert page == f"http://localhost:3000/d/kvwatch-runbooks?viewPanel={RUNBOOKS[rule['alert']]['id']}"
        assert section in sections


def test_latency_thresholds_are_bucket_bounds():
    """Between two bounds a P99 is interpolated, and could cross a threshold that no request did."""
    by_op = [rule["expr"] for group in GROUPS for rule in group["rules"] if "op" in rule.get("labels", ())]
    latencies = re.findall(r"label_replace\(vector\((.*?)\)", "".join(by_op))

    assert set(latencies) <= {f"{bound / 1000:g}" for bound in BUCKETS_MS}
    assert len(latencies) > len(PHASE_LIMITS_MS)
