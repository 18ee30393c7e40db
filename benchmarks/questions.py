"""What the offline commands cost for everyday questions, beside grep and DuckDB. Every answer is checked.

The right answers are worked out here, from the text of the logs. With --commands, it times every offline command once
instead, on a recording and on 100 MB made of it, and checks only their exit statuses.
"""

import argparse
import gzip
import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from typing import NamedTuple

from load import RECORDINGS, access_records, make_load
from measure import KVWATCH, in_another_process, run, show

WINDOW = timedelta(seconds=5)
LARGE_BYTES = 100_000_000
# It prints the same fields as `kvwatch stats --json`. Lines that continue a record have no operation.
DUCKDB = """
import duckdb, json, sys
rows = duckdb.sql('''
    SELECT lower(replace(trim(op), 'DS_KV_CLIENT_', '')) AS op, count(*) AS count, sum(us::BIGINT) AS total_us,
        max(us::BIGINT) AS max_us, quantile_disc(us::BIGINT, [0.5, 0.9, 0.99, 0.999]) AS percentiles_us
    FROM read_csv($files, delim='|', quote='', header=false, auto_detect=false, null_padding=true, strict_mode=false,
        columns={time: 'TEXT', level: 'TEXT', place: 'TEXT', pod: 'TEXT', thread: 'TEXT', trace_id: 'TEXT',
            cluster: 'TEXT', status: 'TEXT', op: 'TEXT', us: 'TEXT'})
    WHERE op LIKE ' DS_KV_CLIENT_%' GROUP BY 1
''', params={"files": sys.argv[1]})
for row in rows.fetchall():
    print(json.dumps(dict(zip(rows.columns, row))))
"""
# Each command, and those that it is set against.
BESIDE = {
    "start-up": [],
    "full read": [],
    "grep -r": [],
    "DuckDB": [],
    "show ID": ["full read", "grep -r"],
    "stats of 5 s": ["full read"],
    "stats by op": ["full read", "DuckDB"],
}


class Question(NamedTuple):
    """A command, the function that reads the answer out of its output, and the right answer."""

    command: list
    read: Callable[[str], object]
    answer: object


def by_op(rows):
    """The count, the sum and the maximum of the latencies for each operation. One may have several rows."""
    found = {}
    for row in rows:
        count, total_us, max_us = found.get(row["op"], (0, 0, 0))
        found[row["op"]] = count + row["count"], total_us + row["total_us"], max(max_us, row["max_us"])
    return found


def recorded_by_op(records):
    return by_op({"op": each.op, "count": 1, "total_us": each.took_us, "max_us": each.took_us} for each in records)


def read_stats(output):
    return by_op(row for row in map(json.loads, output.splitlines()) if row.get("side", "sdk") == "sdk")


def read_shown(output):
    request = json.loads(output)
    return request["total_us"], read_stamps("\n".join(line["text"] for line in request["lines"]))


def read_total(output):
    return json.loads(output)["total_us"]


def read_stamps(text):
    """The timestamps of the records in this text."""
    return Counter(line[:26] for line in text.splitlines() if line[26:29] == " | ")


def questions_about(logs):
    records = sorted(access_records(logs))
    whole, slowest = recorded_by_op(records), max(records, key=lambda each: each.took_us)
    lines = [line for path in logs.rglob("*.log") for line in path.read_text().splitlines() if slowest.trace_id in line]
    stamps = read_stamps("\n".join(lines))
    start = datetime.fromisoformat(records[len(records) // 2].stamp).replace(microsecond=0)
    since, until = start.isoformat(), (start + WINDOW).isoformat()
    within = recorded_by_op(each for each in records if since <= each.stamp < until)
    one_line = logs.with_name("one-line.log")
    one_line.write_text(next(line for line in lines if " | DS_KV_CLIENT_" in line))
    stats = [*KVWATCH, "stats", logs, "--json"]
    return {
        "start-up": Question([*KVWATCH, "show", slowest.trace_id, one_line, "--json"], read_total, slowest.took_us),
        # To group by the largest phase, kvwatch must parse every line and split every request.
        "full read": Question([*stats, "--by", "op,dominant"], read_stats, whole),
        "grep -r": Question(["grep", "-rhF", slowest.trace_id, logs], read_stamps, stamps),
        "DuckDB": Question([sys.executable, "-c", DUCKDB, logs / "*/sdk/*access*.log"], read_stats, whole),
        "show ID": Question(
            [*KVWATCH, "show", slowest.trace_id, logs, "--json"], read_shown, (slowest.took_us, stamps)
        ),
        "stats of 5 s": Question([*stats, "--since", since, "--until", until], read_stats, within),
        "stats by op": Question(stats, read_stats, whole),
    }


def ask(name, question, build):
    with tempfile.TemporaryFile("w+") as output:
        cost = run(question.command, build, output)
        output.seek(0)
        found = question.read(output.read())
    if found != question.answer:
        sys.exit(f"{name} answered {found}, but the logs say {question.answer}")
    return cost


def packed(recording, target):
    """The logs of a recording, each as a .gz like those of the bundled ones."""
    for path in recording.glob("*/*/*.log*"):
        copy = target / path.relative_to(recording).with_name(path.name.removesuffix(".gz") + ".gz")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes() if path.suffix == ".gz" else gzip.compress(path.read_bytes(), 1))
    return target


def commands_about(logs, output):
    records = sorted(access_records(logs))
    slowest, middle = max(records, key=lambda each: each.took_us), records[len(records) // 2].stamp
    with min(logs.glob("*/worker/access*.log")).open() as access_log:
        pod = access_log.readline().split(" | ")[3]
    return [
        ["--help"],
        *([name, logs] for name in ("traces", "top", "stats", "freq", "explain", "incidents", "check")),
        ["show", slowest.trace_id, logs],
        ["worker", pod, logs, "--at", middle],
        ["compare", logs, "--split", middle],
        ["report", logs, "-o", output / "report.html"],
        ["bundle", logs, "-o", output / "bundle.tar.gz"],
    ]


def time_commands(recording, scratch):
    recording = in_another_process(packed, RECORDINGS / recording, scratch / "packed")
    small = make_load(recording, scratch / "small", 1)
    large = make_load(recording, scratch / "large", max(2, round(LARGE_BYTES / small.size_bytes)))
    for load in (small, large):
        print(load._replace(recording=load.logs.name), flush=True)
        for command in in_another_process(commands_about, load.logs, scratch):
            show(command[0], [run([*KVWATCH, *command])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=BESIDE, help="run this command; repeatable; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="medians are printed")
    parser.add_argument("--copies", type=int, default=20, help="of the recording `stall`")
    parser.add_argument("--against", metavar="DIR", help="also run the build in DIR, such as an earlier release")
    parser.add_argument("--commands", metavar="RECORDING", help="a bundled one's name, or a directory's absolute path")
    arguments = parser.parse_args()
    if arguments.commands:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(arguments.commands, Path(scratch))
        return
    names = [name for name in BESIDE if name in (arguments.only or BESIDE)]
    costs, others = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        load = make_load("stall", Path(scratch) / "logs", arguments.copies)
        print(load, flush=True)
        questions = in_another_process(questions_about, load.logs)
        for name in names * arguments.rounds:
            costs[name].append(ask(name, questions[name], None))
            if arguments.against and "kvwatch" in questions[name].command:
                others[name].append(ask(name, questions[name], arguments.against))
    for name in names:
        beside = {peer: costs[peer] for peer in BESIDE[name] if peer in names}
        show(name, costs[name], beside | ({"the other build": others[name]} if name in others else {}))
    if {"start-up", "show ID", "full read"} <= costs.keys():
        start_up_s, shown_s, full_s = (
            median(cost.cpu_s for cost in costs[name]) for name in ("start-up", "show ID", "full read")
        )
        print(f"  start-up aside, show ID takes {(shown_s - start_up_s) / (full_s - start_up_s):.3f} of a full read")


if __name__ == "__main__":
    main()
