"""A whole scrape against a checked-in file, so that every change of the public metrics shows up in a diff.

After a change that is meant, run this test with UPDATE_GOLDEN=1 and read the diff of `golden.prom`.
"""

import os
import re
from pathlib import Path

from kvwatch.serve.daemon import Daemon
from support.lines import append, asks, many_gets, plain_get, sdk, worker
from support.services import quick_settings, running

GOLDEN = Path(__file__).with_name("golden.prom")
VARYING = re.compile(r"^(kvwatch_(?:last_record_timestamp_seconds|recorder_bytes|build_info))\b.*")


def shortened(text):
    """Leaves out buckets that add nothing to the one before, and the zeros that an op or a tag starts with."""
    lines, in_last_bucket = [], "0.0"
    for line in text.splitlines():
        series, _, value = line.rpartition(" ")
        adds_nothing = value == "0.0" and re.search(r'[{,](op|tag)="', series)
        if "_bucket{" in series:
            adds_nothing, in_last_bucket = value == in_last_bucket, "0.0" if 'le="+Inf"' in series else value
        if not adds_nothing and not re.match(r"(# \w+ )?process_", line):
            lines.append(VARYING.sub(r"\1 (varies)", line))
    return "\n".join(lines) + "\n"


async def test_a_scrape_equals_the_golden_file(tmp_path):
    """Two quick Gets of 1 ms, a slow one of 9.6 ms, a Set that timed out, and a Get that only the worker logged."""
    logs = tmp_path / "logs"
    append(logs, many_gets(2))
    append(logs, {"worker/datasystem_worker.INFO.log": asks(90_710, "kvw-b", trace="slow")})
    append(logs, plain_get(100_000, "slow", query_us=9000))
    append(logs, {"sdk/ds_client_access.log": sdk(200_000, 20_000, "SET", trace="failed", status=1001)})
    append(logs, {"worker/access.log": worker(300_000, 700, trace="alone")})

    async with running(Daemon(quick_settings(tmp_path, worker_addresses=["kvw-a=10.0.0.1:31501"]))) as client:
        await client.wait_for("kvwatch_requests_total", 5)
        scrape = await client.wait_for("kvwatch_recorder_kept_total", 2)

    found = shortened(scrape.text.replace(str(logs), "LOGS"))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(found)
    assert found == GOLDEN.read_text()
    assert scrape.total("process_resident_memory_bytes") > 0
