"""What Prometheus adds up across restarts must be what the logs hold."""

from itertools import pairwise

import pytest
import yaml

from kvwatch.metrics import catalogue
from kvwatch.metrics.carry_over import ABSENT_S, REPLAY_S, CarryOver
from kvwatch.metrics.readings import Readings
from support.lines import append, sdk
from support.monitoring import Server
from support.processes import Daemon, eventually, free_port

PEERS = catalogue.PEER_SLOW_SECONDS


def test_a_real_prometheus_counts_each_request_once_across_sigkill_and_sigterm(tmp_path):
    logs, address = tmp_path / "logs", f"127.0.0.1:{free_port()}"
    logs.mkdir()
    job = {"job_name": "kvwatch", "static_configs": [{"targets": [address]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))

    def start():
        return Daemon(tmp_path, logs, "--ttl", "200ms", "--listen", address, "--slo", "get:p99<5ms").wait_until_ready()

    def write(first, last):
        append(logs, {"ds_client_access.log": "".join(sdk(n, 100, trace=f"r{n}") for n in range(first, last))})

    with Server(tmp_path, "prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb") as prometheus:

        def rise(series="kvwatch_requests_total"):
            """What `increase()` sees, without its extrapolation."""
            found = prometheus.api("v1/query", query=f"{series}[10m]")["data"]["result"]
            steps = [step for each in found for step in pairwise(float(value) for _, value in each["values"])]
            return sum(after - before if after >= before else after for before, after in steps)

        for first, last in ((0, 170), (170, 600)):
            with start():
                write(first, last)
                assert eventually(lambda: (seen := rise()) >= last and seen) == last  # noqa: B023
        with start() as daemon:
            write(600, 900)
            eventually(
                lambda: (
                    (each := daemon.scrape()).total("kvwatch_records_total") >= 300
                    and not each.total("kvwatch_open_traces")
                )
            )
            daemon.stop()
        with start():
            append(logs, {"ds_client_access.log": sdk(900, 100, trace="last", status=4242)})
            eventually(lambda: rise('kvwatch_requests_total{status="4242"}'))

        assert rise() == rise("kvwatch_request_duration_seconds_count") == rise("kvwatch_slo_requests_total") == 901
        assert rise("kvwatch_request_duration_seconds_sum") == pytest.approx(901 * 100e-6)


class Process:
    def __init__(self, home, checkpoint=None):
        self.carry_over = CarryOver([PEERS], home / "scraped", 0)
        self.carry_over.restore(checkpoint or {})

    def readings(self, peers):
        readings = Readings()
        readings.add_each(PEERS, peers)
        return readings

    def checkpoint(self, now_s=0, **peers):
        return self.carry_over.save(self.readings(peers), now_s)

    def scrape(self, audience=1, now_s=0, withheld=(), **peers):
        readings = self.readings(peers)
        self.carry_over.adjust(readings, audience, now_s)
        self.carry_over.note_shown(audience, {(PEERS.name, (peer,)) for peer in withheld})
        self.carry_over.write()
        return {peer: value for (peer,), value in readings.values[PEERS].items()}


def test_what_was_shown_is_left_out_even_after_a_second_crash_without_a_checkpoint(tmp_path):
    first = Process(tmp_path)
    saved = first.checkpoint(a=10)
    first.scrape(a=15)
    second = Process(tmp_path, saved)

    assert [second.scrape(a=3), second.scrape(a=7)] == [{"a": 0}, {"a": 2}]
    assert Process(tmp_path, saved).scrape(a=8) == {"a": 1}


def test_what_was_not_shown_is_added_whatever_curl_saw_and_however_many_restarts_come(tmp_path):
    first = Process(tmp_path)
    first.scrape(a=4, b=2, withheld="b")
    first.scrape(audience=0, a=9, b=2)
    third = Process(tmp_path, Process(tmp_path, first.checkpoint(a=10, b=2)).checkpoint(a=1))

    assert (third.scrape(), third.scrape(audience=0)) == ({"a": 7, "b": 2}, {"a": 2})
    assert Process(tmp_path, third.checkpoint()).scrape() == {}


@pytest.mark.parametrize("spoil", ["damaged", "unwritable", "foreign"])
def test_without_its_file_it_goes_by_the_checkpoint(tmp_path, spoil):
    if spoil == "unwritable":
        (tmp_path / "scraped").mkdir()
    first = Process(tmp_path)
    first.scrape(a=1000)
    saved = first.checkpoint(a=1001)
    if spoil == "damaged":
        (tmp_path / "scraped").write_bytes(b"junk")
    if spoil == "foreign":
        Process(tmp_path).scrape(a=5000)

    assert Process(tmp_path, saved).scrape(a=2) == {"a": 3}


def test_nothing_is_owed_or_saved_up_for_ever(tmp_path):
    first = Process(tmp_path)
    saved = first.checkpoint()
    first.scrape(a=5)
    second = Process(tmp_path, saved)

    assert [second.scrape(now_s=REPLAY_S + 1), second.scrape(now_s=REPLAY_S + 2, a=1)] == [{"a": 0}, {"a": 1}]
    assert Process(tmp_path, second.checkpoint(now_s=2 * ABSENT_S, a=50)).scrape() == {}
