"""`increase()` must see the first burst of any series."""

import yaml

from kvwatch.metrics import catalogue
from kvwatch.metrics.new_series import STARTING_S, NewSeries
from kvwatch.metrics.readings import Readings
from support.lines import append, asks, plain_get, sdk
from support.monitoring import Server
from support.processes import Daemon, eventually


def test_a_real_prometheus_sees_the_whole_first_burst_of_a_new_status_op_and_peer(tmp_path):
    logs = tmp_path / "logs"
    append(logs, plain_get(0, "first"))
    arguments = "--from-start", "--ttl", "200ms", "--worker-address", "kvw-a=10.0.0.1:31501"
    with Daemon(tmp_path, logs, *arguments).wait_until_ready() as daemon:
        job = {"job_name": "kvwatch", "static_configs": [{"targets": [daemon.url.removeprefix("http://")]}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        with Server(tmp_path, "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb") as prometheus:

            def total(expression):
                result = prometheus.api("v1/query", query=f"sum({expression})")["data"]["result"]
                return float(result[0]["value"][1]) if result else 0

            def rise(series):
                """What `increase()` sees, without its extrapolation."""
                eventually(lambda: total(series))
                return total(f"max_over_time({series}[10m])") - total(f"min_over_time({series}[10m])")

            eventually(lambda: total("kvwatch_requests_total"))
            burst = [sdk(n, 100, trace=f"a{n}", status=4242) for n in range(400)]
            burst += [sdk(n, 100, "BRAND_NEW", trace=f"b{n}") for n in range(30)]
            append(logs, {"sdk/ds_client_access.log": "".join(burst)})
            append(logs, {"worker/datasystem_worker.INFO.log": asks(40_710, "kvw-b", trace="slow")})
            append(logs, plain_get(50_000, "slow", query_us=9000))

            assert rise('kvwatch_requests_total{status="4242"}') == 400
            assert rise('kvwatch_request_duration_seconds_count{op="brand_new"}') == 30
            assert rise('kvwatch_peer_slow_seconds_total{peer="10.0.0.2:31501"}') >= 0.009


def shown(new_series, scraper, now_s, **peers):
    readings = Readings()
    readings.add_each(catalogue.PEER_SLOW_SECONDS, peers)
    readings.add(catalogue.WORKER_GETS, 7, "pod", "memory")
    readings.add(catalogue.OPEN_TRACES, 3)
    new_series.show_at_zero(readings, scraper, now_s)
    assert readings.values[catalogue.WORKER_GETS] == {("pod", "memory"): 7}
    assert readings.values[catalogue.OPEN_TRACES] == {(): 3}
    return {peer: value for (peer,), value in readings.values[catalogue.PEER_SLOW_SECONDS].items()}


def test_each_scraper_gets_its_own_zero_and_a_series_that_returns_gets_another():
    series = NewSeries(0)

    assert [shown(series, "one", 1, a=5), shown(series, "one", 2, a=6, b=1)] == [{"a": 0}, {"a": 6, "b": 0}]
    assert [shown(series, "two", 3, a=6), shown(series, "two", 4, a=6)] == [{"a": 0}, {"a": 6}]
    assert [shown(series, "one", 5, b=1), shown(series, "one", 6, a=2, b=1)] == [{"b": 1}, {"a": 0, "b": 1}]


def test_a_scraper_that_turns_up_late_is_not_shown_a_restart_that_never_was():
    series = NewSeries(0)

    assert shown(series, "moved", STARTING_S + 1, a=5) == {"a": 5}
    assert shown(series, "moved", STARTING_S + 2, a=5, b=1) == {"a": 5, "b": 0}
