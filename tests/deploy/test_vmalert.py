"""The shipped rules under VictoriaMetrics and vmalert, whose PromQL and templates differ from those of Prometheus.

Each scenario whose series are steady runs here too, as a job. Only the waits are shortened.
"""

import re
import time
import urllib.request

import pytest
import yaml

from support.alert_scenarios import JOB, SCENARIOS, Scenario, muting, named, verdict
from support.bus import assert_becomes
from support.monitoring import RULES, Alertmanager, Victoria, load
from support.processes import eventually

STEADY = re.compile(r"([\d.]+)(?:\+([\d.]+))?x99")


def is_steady(scenario):
    """Overrides hold for all jobs, and promtool's clock starts in 1970."""
    return (
        9 <= scenario.minute <= 12
        and scenario.series
        and not scenario.overridden
        and all(STEADY.fullmatch(each["values"]) for each in scenario.series)
        and not any(re.search("override|timestamp", each["series"]) for each in scenario.series)
    )


SEVERAL_EXPORTERS = Scenario(
    "the first joiner's page is linked",
    verdict("gone", "a", rank=1, cause="gone")
    + [each for at in (3, 1, 2) for each in verdict("gone", f"j{at}", cause="stopped", key=f"k{at}")],
    named("gone", "critical") + muting("notices", "pages"),
    minute=1,
)
JOBS = {f"{JOB}-{at}": each for at, each in enumerate([SEVERAL_EXPORTERS, *filter(is_steady, SCENARIOS)])}


def samples(job, scenario, now_s):
    """They go on for some minutes after now, so that the test may take its time."""
    for each in [*scenario.series, {"series": f'up{{job="{JOB}",instance="a"}}', "values": "1x99"}]:
        name = each["series"].replace(f'job="{JOB}"', f'job="{job}"')
        first, a_minute = map(float, STEADY.fullmatch(each["values"]).groups("0"))
        for second in range(0, (scenario.minute + 5) * 60, 30):
            yield f"{name} {first + a_minute * second / 60} {(now_s - scenario.minute * 60 + second) * 1000}\n"


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    home = tmp_path_factory.mktemp("vmalert")
    rules = load(RULES)
    for group in rules["groups"]:
        group["interval"] = "2s"
        for rule in group["rules"]:
            if rule.get("for") in ("2m", "5m", "10m"):
                rule["for"] = "2s"
    (home / "rules.yaml").write_text(yaml.safe_dump(rules))
    storage = ["-storageDataPath=data", "-search.latencyOffset=1s", "-search.disableCache"]
    with Victoria(home, "victoria-metrics", *storage) as database, Alertmanager(home) as found:
        url, now_s = f"http://{database.address}", int(time.time())
        lines = "".join(line for job, scenario in JOBS.items() for line in samples(job, scenario, now_s))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{url}/api/v1/import/prometheus", lines.encode(), timeout=30).close()
        eventually(lambda: len(database.api("v1/query", query="up == 1")["data"]["result"]) == len(JOBS))
        options = [f"-datasource.url={url}", f"-remoteWrite.url={url}", "-remoteWrite.flushInterval=1s"]
        with Victoria(home, "vmalert", "-rule=rules.yaml", f"-notifier.url=http://{found.address}", *options):
            yield found


def test_exactly_the_same_alerts_fire_as_under_prometheus(alertmanager):
    def firing():
        found = set()
        for labels in (each["labels"] for each in alertmanager.api("v2/alerts")):
            ignored = {"about", "alertgroup"} | (set() if "party" in labels else {"severity"})
            found.add(frozenset(each for each in labels.items() if each[0] not in ignored))
        return found

    expected = {frozenset((labels | {"job": job}).items()) for job, each in JOBS.items() for labels in each.firing}

    assert len(expected) > 60
    assert_becomes(lambda: firing() ^ expected, set())


def test_a_verdict_gives_its_cause_its_start_and_its_page(alertmanager):
    (page,) = eventually(lambda: alertmanager.sent(f"{JOB}-0", "pager"))
    notes = page["commonAnnotations"]

    assert (notes["cause"], notes["incident_url"]) == ("stopped", "http://j1:9788/incidents/k1")
    assert notes["summary"] == (
        "kvw-8 has been gone since 2026-05-10 02:00:07. Cause: stopped (it was stopped in good order). "
        "It has delayed 67 slow or failed requests."
    )
    assert "始于 2026-05-10 02:00:07。原因：stopped（已被正常停止" in notes["summary_zh"]
