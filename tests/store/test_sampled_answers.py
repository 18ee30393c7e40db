"""A real daemon thins a crowd, and the answers from its store say so."""

import json

from support.lines import sdk
from support.processes import Daemon, kvwatch


def test_answers_say_that_they_rest_on_a_sample(tmp_path):
    logs, count = tmp_path / "logs", 3000
    logs.mkdir()
    lines = [sdk(100_000 + 1000 * n, 9000 - n, trace=f"t{n}") for n in range(count)]
    (logs / "ds_client_access_1.log").write_text("".join(lines))
    with Daemon(tmp_path, logs, "--from-start", "--ttl", "1s") as daemon:
        scrape = daemon.wait_for("kvwatch_requests_total", count)
        daemon.stop()
    state, page = ("--state-dir", daemon.state_dir), tmp_path / "page.html"

    listed = kvwatch("traces", *state, "--json")

    held = {json.loads(line)["trace_id"] for line in listed.stdout.splitlines()}
    note = f"of 3,000 slow and failed requests in these minutes, the flight recorder holds {len(held):,}."
    assert "t0" in held and "t2999" not in held and scrape.total("kvwatch_dropped_total") == 0
    assert note in listed.stderr and note in kvwatch("show", "t2999", *state, status=1).stderr
    assert "sample" not in kvwatch("traces", *state, "--until", "2001-01-01 00:00").stderr
    kvwatch("report", *state, "--lang", "zh", "-o", page)
    assert f"记录器保留了其中 {len(held):,} 个" in page.read_text()
