"""Streams of requests that are built from the field cases, and logs of batch and device calls."""

import json
from datetime import datetime, timedelta

import pytest

from support.offline import Cli
from support.samples import DATA, FIELD_CASES, RECORDINGS

START = datetime(2026, 9, 1, 8)
HEALTHY = "{} | I | a.cpp:1 | app-{} | 70:11 | quick-{} |  | 0 | DS_KV_CLIENT_GET | 400 | 4096 | {{Object_key:k}} | "


def lines_of(case, trace_id):
    lines = [line for path in (FIELD_CASES / case).rglob("*.log") for line in path.read_text().splitlines()]
    return [line for line in lines if line.split("|")[5:6] == [f" {trace_id} "]]


def copied(lines, trace_id, at_s):
    shift = START + timedelta(seconds=at_s) - min(datetime.fromisoformat(line[:26]) for line in lines)
    stamps = [(datetime.fromisoformat(line[:26]) + shift).isoformat(timespec="microseconds") for line in lines]
    return [
        stamp + line[26:].replace(trace_id, f"{trace_id}-{at_s}") for stamp, line in zip(stamps, lines, strict=True)
    ]


def incidents_of(stream, tmp_path, capsys):
    """Among a minute of quick direct reads, which leave no line but the SDK's record."""
    stamps = [(START + timedelta(seconds=at / 20)).isoformat(timespec="microseconds") for at in range(1200)]
    stream += [HEALTHY.format(stamp, at % 2, at) for at, stamp in enumerate(stamps)]
    (tmp_path / "all.log").write_text("\n".join(sorted(stream)) + "\n")
    return Cli(capsys).json("incidents", tmp_path / "all.log")


@pytest.mark.parametrize(
    ("case", "trace_id"),
    [
        ("direct-read-rc12", "slow-master"),
        ("direct-read-rc12", "slow-pull"),
        ("direct-read-rc19", "slow-worker"),
        ("direct-read-rc19", "slow-urma"),
        ("direct-read-rc19", "then-pull"),
    ],
)
def test_a_run_of_slow_direct_reads_names_the_worker(case, trace_id, tmp_path, capsys):
    calls = json.loads((FIELD_CASES / case / "case.json").read_text())["traces"]
    (expected,) = [call["blamed_node"] for call in calls if call["trace_id"] == trace_id]
    stream = lines_of(case, "")
    for number in range(40):
        stream += copied(lines_of(case, trace_id), trace_id, 40 + number / 4)

    (incident,) = incidents_of(stream, tmp_path, capsys)

    assert (incident["culprit"], incident["slow_requests"]) == (expected, 40)


@pytest.mark.parametrize(("senders", "suspects"), [(3, ["w-entry"]), (1, ["w-data0", "w-entry"])])
def test_urma_timeouts_name_their_target_if_several_senders_have_them_or_else_the_link(
    senders, suspects, tmp_path, capsys
):
    trace_id, stream = "00000000-0000-4000-8000-000000000005", []
    for number in range(6):
        sender = number % senders
        lines = copied(lines_of("urma-wait-timeout", trace_id), trace_id, 40 + number)
        stream += [line.replace("w-data", f"w-data{sender}").replace("10.9.0.2", f"10.9.{sender}.2") for line in lines]

    (incident,) = incidents_of(stream, tmp_path, capsys)

    assert (incident["suspects"], incident["phase"], incident["cause"]) == (suspects, "data_urma", "network")


def test_a_starved_worker_is_named_among_batch_calls(capsys):
    named = [each for each in Cli(capsys).json("incidents", RECORDINGS / "batches") if each["suspects"]]

    assert [(each["culprit"], each["cause"]) for each in named] == [("ds-worker-3", "stalled")]


def test_device_calls_are_an_incident_only_while_their_handler_is_slow(capsys):
    (incident,) = Cli(capsys).json("incidents", DATA / "hetero-synthetic")

    lasted = datetime.fromisoformat(incident["end"]) - datetime.fromisoformat(incident["start"])
    assert lasted.total_seconds() == pytest.approx(40, abs=3)
