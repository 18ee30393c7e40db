import base64
import json
import random
import re
import tarfile
import zlib

import pytest

from kvwatch.logs.parser import Parser
from kvwatch.query.redaction import Redactor
from support.message_examples import EXAMPLES
from support.offline import info, sdk_get, worker_get
from support.samples import DATA, FIELD_CASES, RECORDINGS, log_files, read

STALL = RECORDINGS / "stall"
PACKED = rb"(?<=id=\"packed\">)[\w+/]+"


def members(path):
    with tarfile.open(path) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive if each.isfile()}


def verdicts(incidents):
    return [(each["culprit"], each["suspects"], each["cause"], each["phase"]) for each in incidents]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "bundle.tar.gz"


def test_a_bundle_of_one_incident_gives_its_verdict_from_a_part_of_the_logs(cli, out):
    (made,) = cli.json("bundle", STALL, "-o", out, "--incident", "1")
    again = cli.json("incidents", out)

    assert cli.stderr == ""
    assert made["incidents"][0]["culprit"] == f"ds-worker-{json.loads((STALL / 'faults.json').read_text())[0]['node']}"
    assert verdicts(made["incidents"]) == verdicts(again[:1])
    files = members(out)
    assert json.loads(files["verdict.json"])["incidents"] == made["incidents"]
    assert made["incidents"][0]["summary"] in files["README.txt"].decode()
    assert files["report.html"].startswith(b"<!doctype html>")
    assert files["logs/ds-worker-0/resource.log"]
    bundled = b"".join(data for name, data in files.items() if name.startswith("logs/"))
    original = b"".join(map(read, log_files(STALL)))
    assert set(bundled.replace(b" ", b"").split()) < set(original.replace(b" ", b"").split())


def test_no_key_of_a_real_cluster_is_left_after_redaction(cli, out):
    root = RECORDINGS / "verbose" / "node-0"
    assert any(re.search(rb"kv-\d", read(path)) for path in log_files(root, "*INFO*"))

    cli.text("bundle", root, "-o", out, "--redact", "--since", "+20s", "--until", "+21s")

    assert not [name for name, data in members(out).items() if re.search(rb"kv-\d+-\d|never-written", data)]


def test_to_stay_small_it_thins_healthy_traffic_only_and_says_so(cli, log, out):
    path = log(*(sdk_get(at / 50, f"t{at}", 900 if at % 500 else 9000) for at in range(1500)))

    (made,) = cli.json("bundle", path, "-o", out, "--target-size", "10kB")

    assert made["thinning"] == 3 and "only 1 in 3" in cli.stderr
    (row,) = cli.json("stats", out)
    assert (row["slow"], row["count"]) == (3, pytest.approx(500, rel=0.15))


def test_traces_are_taken_whole_and_by_the_shared_clock(cli, log, out):
    calls = [worker_get(28_800 + at - 0.0001, f"t{at}") + sdk_get(at, f"t{at}") for at in range(0, 200, 2)]
    long_call = info(28_800 + 10, "long", "begun") + sdk_get(150, "long", 140 * 10**6)
    path = log(*calls, long_call, sdk_get(1, "other", pod="app-2"), worker_get(28_800.9999, "other"))

    cli.text(
        "bundle", path, "-o", out, "--since", "2026-05-10 02:01:40", "--until", "2026-05-10 02:01:50", "--slow", "1h"
    )

    listed = cli.json("traces", out)
    assert {each["trace_id"] for each in listed} == {"long", *(f"t{at}" for at in range(86, 121, 2))}
    assert all(each["node"] == "kvw" for each in listed if each["trace_id"] != "long")
    assert b"begun" in members(out)["logs/kvw/datasystem.INFO.log"]


def test_a_pods_name_cannot_choose_where_a_file_goes(cli, log, out):
    cli.text("bundle", log(sdk_get(1, "a", pod="../../x")), "-o", out)

    assert [name for name in members(out) if name.startswith("logs")] == ["logs/_x/ds_client_access.log"]


def test_only_an_earlier_bundle_is_overwritten(cli, log, out, tmp_path):
    path = log(sdk_get(1, "a"))
    with tarfile.open(tmp_path / "logs.tar.gz", "w:gz") as archive:
        archive.add(path, "log")

    cli.text("bundle", path, "-o", out)
    cli.text("bundle", path, "-o", out)
    assert "is no earlier bundle" in cli.refusal("bundle", path, "-o", tmp_path / "logs.tar.gz")
    assert "is also the input" in cli.refusal("bundle", out, "-o", out)
    assert "must end in .tar.gz" in cli.refusal("bundle", path, "-o", path)
    assert "nothing lies in that time" in cli.refusal("bundle", path, "-o", out, "--since", "2030-01-01", status=1)


@pytest.mark.parametrize("case", sorted(path.name for path in FIELD_CASES.iterdir()))
def test_redaction_changes_nothing_but_the_keys_and_keeps_equal_keys_equal(cli, out, case):
    cli.text("bundle", FIELD_CASES / case, "-o", out, "--redact", "--since", "2000-01-01")

    plain, redacted = cli.json("traces", FIELD_CASES / case), cli.json("traces", out)
    pairs = {(one.pop("key"), other.pop("key")) for one, other in zip(plain, redacted, strict=True)}
    lines = b"".join(data for name, data in members(out).items() if "logs/" in name)
    bodies = re.sub(rb"(?m)^(?:[^|\n]*\|){7}", b"", lines)  # a pod may have the name of a key
    assert redacted == plain
    assert len(pairs) == len(dict(pairs)) == len({alias for _, alias in pairs})
    assert not [key for key, _ in pairs if key and re.search(rb"\b%s\b" % re.escape(key.encode()), bodies)]


def unpacked(files):
    """Everything that the files hold, with the packed data of the page."""
    packed = [base64.b64decode(each + b"==") for each in re.findall(PACKED, files["report.html"])]
    return b"\n".join([*(re.sub(PACKED, b"", data) for data in files.values()), *map(zlib.decompress, packed)])


ODD_KEYS = [
    "{w}", "{n}", "{w}-{n}", "10.{n}.0.1:31501", "{w}:80", "{n}-129d-44f5-85d7-33845f4b91f2", "timeout:{n}",
    "{w} {w}", "{w},{w}", "{w}, {w}", "{w}|{w}", "{w} | {w}", '"{w}"', "{w}]{w}", "[{w}] {w}", "{w}}} | {w}",
    "{w}\n{w}", "\xd6{w}\xff", "/a/{w}/{n}", "{w}...({n})", "count={n}", "{w} cost {n}ms", "{w}\n--{w}={n}",
]  # fmt: skip


def test_nothing_of_an_odd_key_reaches_any_file(cli, out, tmp_path, monkeypatch):
    chance = random.Random(5)
    # With another secret, the hashes on the page may spell the three letters by chance.
    monkeypatch.setattr("kvwatch.query.redaction.secrets.token_bytes", random.Random(0).randbytes)

    def odd_key(_=None):
        word = "zqx" + "".join(chance.choices("abcdefgh", k=4))
        return chance.choice(ODD_KEYS).format(w=word, n=f"9876543{chance.randrange(10)}").encode("latin-1")

    records, shapes = [], set()
    for root in (RECORDINGS / "verbose" / "node-0", DATA / "0.9.2" / "batch" / "node-0", FIELD_CASES):
        for path in log_files(root):
            for record in re.split(rb"(?m)^(?=\d{4}-\d\d-\d\dT)", read(path)[:300_000]):
                shape = re.sub(rb"[\da-f]+", b"", record[:250])
                if re.search(rb"(?:kv-|blk[-_])\w", record) and shape not in shapes:
                    shapes.add(shape)
                    records.append(record[:2000].rstrip(b"\n") + b"\n")
    assert len(records) > 100
    planted = []
    for number in range(3000):
        record = re.sub(rb"(?:kv-|blk[-_])[\w-]+", odd_key, chance.choice(records))
        body = record.split(b" | ", 7)[-1]
        body = body[: chance.randrange(len(body))] + b"\n" if number % 5 == 0 else body
        planted.append(info(number / 100, f"t{number // 5}", "").encode()[:-2] + body)
        if number % 20 == 0:
            for wording in ("New wording about {} took 5ms", "New wording\n{}", "Publish failed: {}"):
                message = wording.format(odd_key().decode("latin-1"))
                planted.append(info(number / 100, f"t{number // 5}", message).encode("latin-1"))
    (tmp_path / "odd.log").write_bytes(b"".join(planted))

    cli.text("bundle", tmp_path / "odd.log", "-o", out, "--redact", "--since", "+0s", "--slow", "1us")

    everything = unpacked(members(out))
    assert re.search(PACKED, members(out)["report.html"])
    assert [everything[each.start() - 99 : each.end()] for each in re.finditer(rb"zqx|9876543", everything)][:9] == []
    assert everything.count(b"key-") > 1000


def test_a_redacted_bundle_gives_the_requests_incidents_and_changes_of_its_logs(cli, out):
    root = DATA / "faults" / "restarts"

    def answers(path):
        changes = [each for each in cli.json("check", path) if each["kind"] == "change"]
        return [each | {"key": None} for each in cli.json("traces", path)], cli.json("incidents", path), changes

    cli.text("bundle", root, "-o", out, "--redact", "--since", "2000-01-01")

    assert answers(out) == answers(root)


def test_flags_keep_only_harmless_values_and_their_change_stays(cli, log, out):
    flags = "Worker non-default flags:\n--rpc_thread_num={0}\n--secret_key=9876543{0}\n--log_dir=/zqx/{0} zqx"
    starts = [info(at, "", flags.format(at)) + info(at + 1, "", "Worker start success") for at in (8, 61)]
    calls = [sdk_get(at / 20, f"t{at}", 90_000 if 1260 < at < 1400 else 900) for at in range(1800)]

    (made,) = cli.json("bundle", log(*starts, *calls), "-o", out, "--redact", "--since", "+0s")

    assert "rpc_thread_num=61" in json.dumps(made["incidents"])
    assert not re.search(rb"zqx|9876543", unpacked(members(out)))
    (change,) = [each for each in cli.json("check", out) if "rpc_thread_num=61" in each.get("text", "")]
    assert re.fullmatch(r"log_dir=value-\w+ rpc_thread_num=61 secret_key=value-\w+", change["after"])


def test_a_thinned_bundle_has_a_true_report_and_every_reader_says_that_it_is_thinned(cli, log, out, tmp_path):
    calls = [sdk_get(at / 50, f"t{at}", 900 if at % 500 else 9000) for at in range(1543)]
    path = log(*calls, *(info(at / 50, f"t{at}", f"EvictionList size before evict: {at}") for at in range(1, 10)))

    (made,) = cli.json("bundle", path, "-o", out, "--target-size", "10kB", "--redact")

    assert made["over_target"] and "more than --target-size 10kB" in cli.stderr
    files = members(out)
    assert b"1,543" in files["report.html"] and b"thinned bundle" not in files["report.html"]
    assert files["logs/kvw/datasystem.INFO.log"].count(b"EvictionList") == 9
    for command in (["stats"], ["traces"], ["show", "t500"], ["compare", out]):
        printed = cli.json(*command, out)
        assert printed and all(each["thinned"] for each in printed) and "thinned bundle" in cli.stderr
    assert "thinned_bundle" in [each.get("code") for each in cli.json("check", out)]
    for command in (["report"], ["compare", out]):
        cli.text(*command, out, "-o", tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert "thinned bundle" in page and "are exact" not in page
    assert cli.json("bundle", out, "-o", tmp_path / "again.tgz")[0]["thinning"] == made["thinning"]
    assert "thinned" not in cli.json("stats", path)[0]


def test_the_readme_holds_no_control_bytes(cli, log, out):
    slow = [1200 < at < 1400 for at in range(1800)]
    calls = [
        worker_get(at / 20 - 0.0001, f"t{at}", 89_000 if each else 500, pod="a\x1b[2Jb")
        + sdk_get(at / 20, f"t{at}", 90_000 if each else 900)
        for at, each in enumerate(slow)
    ]

    cli.text("bundle", log(*calls), "-o", out)

    readme = members(out)["README.txt"].decode()
    assert "[2Jb" in readme and readme.replace("\n", "").isprintable()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_every_known_message_reads_the_same_after_redaction_and_loses_its_key(example):
    def read_as(event):
        names = {name for name in dir(event) if not name.startswith("_") and not callable(getattr(event, name))}
        return {name: getattr(event, name) for name in names - {"process", "length", "text"}}

    record = info(1, "t1", re.sub(r"\bk\d?\b", "9876543", example.line)).replace("| I |", "| W |")
    (event,) = Parser().parse(record, keep_text=True)

    redacted = Redactor().redact(event)

    assert "9876543" not in redacted
    assert read_as(Parser().parse(redacted)[0]) == read_as(event)
