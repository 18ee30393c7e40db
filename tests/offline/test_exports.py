"""What log stores export gives the same requests as the files that they were fed."""

import csv
import io
import json
import random
from itertools import zip_longest

import pytest

from kvwatch.offline import archives, blocks, chunks, exports, inputs, statuses
from kvwatch.offline.findings import warnings
from support.offline import RECORD, analysed, info, sdk_get, worker_get


def by_file(clean):
    return {name: data.decode().splitlines() for name, data in clean.items()}


def merged(clean):
    return [line for lines in by_file(clean).values() for line in lines]


def interleaved(clean):
    """One line of each file in turn. Each file is later than the one before, as if it was flushed later."""
    files = [[None] * 40 * at + lines for at, lines in enumerate(by_file(clean).values())]
    return [line for row in zip_longest(*files) for line in row if line is not None]


def whole_records(clean):
    return [record.decode().removesuffix("\n") for record in RECORD.split(b"".join(clean.values())) if record]


def redelivered(lines):
    return lines + lines[::3]


def each_twice(lines):
    return [line for line in lines for _ in range(2)]


def loki(clean, wrap=str, **options):
    """The answer of /loki/api/v1/query_range, which is newest first by default."""
    result = [
        {
            "stream": {"filename": name, "job": "ds"},
            "values": [[str(17 * 10**17 + at), wrap(line)] for at, line in enumerate(lines)][::-1],
        }
        for name, lines in by_file(clean).items()
    ]
    return json.dumps({"status": "success", "data": {"resultType": "streams", "result": result}}, **options)


def grafana(lines):
    return json.dumps([{"line": line, "timestamp": str(at), "fields": {"job": "ds"}} for at, line in enumerate(lines)])


def hits(lines):
    return [
        {
            "_source": {"@timestamp": "2026-12-25T05:58:14.500Z", "message": line, "event": {"original": line}},
            "highlight": {"message": [line.replace("DS_KV_CLIENT_GET", "DS_KV_CLIENT_<em>GET</em>")]},
            "_id": f"id{at}",
        }
        for at, line in enumerate(lines)
    ]


def ndjson(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def docker(line):
    return json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026-12-25T05:58:14.5Z"})


def table(lines, header=True, message_first=False, **options):
    rows = [["@timestamp", "message", "_id"]] * header
    rows += [["Dec 25, 2026 @ 05:58:14.500", line, f"id{at}"] for at, line in enumerate(lines)]
    text = io.StringIO()
    csv.writer(text, **options).writerows(row[message_first:] for row in rows)
    return text.getvalue()


def text(lines, lead_in=""):
    return "".join(f"{lead_in}{line}\n" for line in lines)


def in_parts(line):
    parts = [line[at : at + 200] for at in range(0, len(line), 200)] or [""]
    return text(parts[:-1], "2026-12-25T05:58:14.5Z stderr P ") + text(parts[-1:], "2026-12-25T05:58:14.5Z stderr F ")


EXPORTS = {
    "Loki": loki,
    "Loki, indented": lambda clean: loki(clean, indent=2),
    "Loki, of Docker's lines": lambda clean: loki(clean, docker),
    "Loki, behind curl's headers": lambda clean: "HTTP/1.1 200 OK\r\n\r\n" + loki(clean),
    "Loki, with Go's escapes": lambda clean: loki(clean).replace(">", "\\u003e").replace("/", "\\/"),
    "Grafana JSON": lambda clean: grafana(interleaved(clean)[::-1]),
    "Grafana JSON, of whole records": lambda clean: grafana(whole_records(clean)[::-1]),
    "Grafana text": lambda clean: 'Line limit: "1000"\n\n\n' + text(merged(clean)[::-1], "1798178294500\t05:58:14Z\t"),
    "Grafana text, of whole records": lambda clean: text(whole_records(clean)[::-1], "1798178294500\t"),
    "logcli": lambda clean: text(interleaved(clean)[::-1], '2026-12-25T05:58:14Z {job="ds", zone=""} '),
    "Elasticsearch": lambda clean: json.dumps({"took": 3, "hits": {"hits": hits(merged(clean)[::-1])}}),
    "NDJSON, redelivered later": lambda clean: ndjson(hits(redelivered(merged(clean)))),
    "NDJSON, redelivered at once": lambda clean: ndjson(hits(each_twice(merged(clean))[::-1])),
    "Docker": lambda clean: text(map(docker, merged(clean))),
    "containerd, long lines in parts": lambda clean: "".join(map(in_parts, merged(clean))),
    "JSON between plain logs": lambda clean: text(
        docker(record) if 50 < at < 99 else record for at, record in enumerate(whole_records(clean))
    ),
    "CSV": lambda clean: table(redelivered(merged(clean))),
    "CSV, newest first": lambda clean: table(interleaved(clean)[::-1], quoting=csv.QUOTE_ALL),
    "CSV, of whole records": lambda clean: table(redelivered(whole_records(clean))),
    "CSV, without a header": lambda clean: table(redelivered(merged(clean)), header=False),
    "CSV, message first": lambda clean: table(redelivered(merged(clean)), message_first=True),
    "CSV, by Excel": lambda clean: "\ufeffsep=;\r\n" + table(redelivered(merged(clean)), delimiter=";"),
    "TSV": lambda clean: table(redelivered(merged(clean)), delimiter="\t"),
    "tac": lambda clean: text(merged(clean)[::-1]),
    "pods mixed line by line": lambda clean: text(interleaved(clean)),
}  # fmt: skip


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_requests_of_the_clean_files(export, clean, expected, tmp_path):
    (tmp_path / "export").write_bytes(EXPORTS[export](clean).encode())

    requests, survey = analysed(tmp_path)

    assert requests == expected
    assert warnings(survey) == []
    assert survey.records - survey.duplicates == len(whole_records(clean))


@pytest.mark.parametrize("export", ["Loki", "Loki, indented", "Elasticsearch", "CSV, of whole records", "tac"])
def test_results_do_not_depend_on_where_an_export_is_cut(export, clean, expected, tmp_path, monkeypatch):
    for module in (archives, chunks):
        monkeypatch.setattr(module, "CHUNK_BYTES", 997)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 997)
    monkeypatch.setattr(inputs, "RANGE_BYTES", 40_000)
    monkeypatch.setattr(statuses, "MAX_HELD_BYTES", 80_000)
    (tmp_path / "export").write_bytes(EXPORTS[export](clean).encode())

    assert analysed(tmp_path)[0] == expected


def test_the_sample_would_show_a_status_that_lost_its_lines(clean, expected, tmp_path):
    (tmp_path / "log").write_text(text(record.partition("\n")[0] for record in whole_records(clean)))

    assert analysed(tmp_path)[0] != expected


def test_lines_in_no_order_at_all_keep_their_counts_and_are_warned_of(clean, expected, tmp_path):
    lines = merged(clean)
    random.Random(1).shuffle(lines)
    (tmp_path / "export").write_text(grafana(lines))

    requests, survey = analysed(tmp_path)

    assert [each["total_us"] for each in requests] == [each["total_us"] for each in expected]
    assert any("too far out of order" in warning.en for warning in warnings(survey))


def test_an_answer_that_breaks_off_gives_its_whole_lines_and_says_so(tmp_path):
    (tmp_path / "export").write_text(grafana([sdk_get(0, "whole"), sdk_get(1, "cut", 123_456)]).partition("456")[0])

    requests, survey = analysed(tmp_path)

    assert [each["trace_id"] for each in requests] == ["whole"]
    assert "is damaged or cut short" in warnings(survey)[0].en


def test_a_json_string_without_end_is_given_up_with_a_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(exports, "MAX_RECORD_BYTES", 100_000)
    (tmp_path / "export").write_text(grafana([sdk_get(0, "whole"), "x" * 900_000]))

    requests, survey = analysed(tmp_path)

    assert len(requests) == 1
    assert "has a JSON string of more than" in warnings(survey)[0].en


def test_a_line_that_docker_split_is_joined(tmp_path):
    line = sdk_get(0, "long", key="k" * 20_000, params=",transportType:SHM")
    (tmp_path / "plain").write_text(line)
    (tmp_path / "docker").write_text(ndjson({"log": part} for part in (line[:16_384], line[16_384:])))

    assert analysed(tmp_path / "docker")[0] == analysed(tmp_path / "plain")[0]
    assert analysed(tmp_path)[1].duplicates == 1


@pytest.mark.parametrize("lead_in", ["", "logs,old/access.log:", "a;b:", "12\t"])
@pytest.mark.parametrize("key", ["k", "a;b", 'say"hi"', "a\tb"])
def test_plain_logs_with_commas_and_quotes_are_not_taken_for_exports(lead_in, key, tmp_path):
    lines = [sdk_get(at, f"t{at}", key=key) for at in range(20)] + [info(21, "m", '{"event":"metrics_summary"}')]
    (tmp_path / "log").write_text("first, second\n" + "".join(lead_in + line for line in lines))

    assert [each["key"] for each in analysed(tmp_path)[0]] == [key] * 20


def test_a_status_made_under_another_trace_id_stays_with_its_record(tmp_path):
    pull = (
        "[Get] Remote done, count: 1, path: TCP, cost: 9.000ms, rc: Thread ID 1 x\n"
        "Line of code : 1\nFile         : a.cpp\ntraceId      : other, src=10.0.0.1:1, dst=10.0.0.2:1"
    )
    data = (info(0, "t", pull) + worker_get(0.0001, "t", 9500)).encode()

    assert b"".join(statuses.StatusMender().mended(iter([data]))) == data
