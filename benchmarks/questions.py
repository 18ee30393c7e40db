"""What the offline commands cost for everyday questions, beside grep and DuckDB. Every answer is checked.

The right answers are worked out here, from the text of the logs.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from load import access_records, make_load
from measure import KVWATCH, in_another_process, run, show

WINDOW = timedelta(seconds=5)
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


def read_stamps(text):
    """The timestamps of the records in this text."""
    return Counter(line[:26] for line in text.splitlines() if line[26:29] == " | ")


def questions_about(logs):
    records = sorted(access_records(logs))
    whole, slowest = recorded_by_op(records), max(records, key=lambda each: each.took_us)
    lines = (line for path in logs.rglob("*.log") for line in path.read_text().splitlines())
    stamps = read_stamps("\n".join(line for line in lines if slowest.trace_id in line))
    start = datetime.fromisoformat(records[len(records) // 2].stamp).replace(microsecond=0)
    since, until = start.isoformat(), (start + WINDOW).isoformat()
    within = recorded_by_op(each for each in records if since <= each.stamp < until)
    stats = [*KVWATCH, "stats", logs, "--json"]
    return {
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=BESIDE, help="run this command; repeatable; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="medians are printed")
    parser.add_argument("--copies", type=int, default=20, help="of the recording `stall`")
    parser.add_argument("--against", metavar="DIR", help="also run the build in DIR, such as an earlier release")
    arguments = parser.parse_args()
    names = [name for name in BESIDE if name in (arguments.only or BESIDE)]
    costs, others = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        load = make_load("stall", Path(scratch), arguments.copies)
        print(load, flush=True)
        questions = in_another_process(questions_about, load.logs)
        for name in names * arguments.rounds:
            costs[name].append(ask(name, questions[name], None))
            if arguments.against and "kvwatch" in questions[name].command:
                others[name].append(ask(name, questions[name], arguments.against))
    for name in names:
        beside = {peer: costs[peer] for peer in BESIDE[name] if peer in names}
        show(name, costs[name], beside | ({"the other build": others[name]} if name in others else {}))


if __name__ == "__main__":
    main()
