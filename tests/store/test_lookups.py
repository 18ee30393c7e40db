"""Each lookup against a plain filter over what was written."""

import random
import sqlite3
from contextlib import closing

import msgspec
import pytest

from kvwatch.base.stamps import format_stamp
from kvwatch.store import reader as reader_module
from kvwatch.store import search_index
from kvwatch.store.database import PendingWrites
from kvwatch.store.row_ids import Search
from support.stored import DAY_S, START_US, row

PODS = ["app-1", "worker-1", "worker-2", "节点"]


def written():
    choose = random.Random(1).choice
    return [
        {
            "number": number,
            "trace_id": "".join(choose("aAbB1") for _ in range(4)) + f"-{number}",
            "end_us": START_US + 1000 * (number * 37 % 600),
            "key": choose([None, "k", "K", "worker-1", 'a "quoted" key']),
            "client": choose(PODS),
            "node": choose([None, *PODS]),
            "suspects": choose([[], ["10.0.0.1:1"], ["worker-2", "10.0.0.1:1"]]),
        }
        for number in range(600)
    ]


def insert_unindexed(directory, some_rows):
    with closing(sqlite3.connect(directory / "kvwatch.db")) as connection, connection:
        connection.executemany("INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?)", some_rows)


@pytest.fixture(params=["indexed", "half indexed", "no index"])
def filled(request, database, reader, tmp_path, monkeypatch):
    monkeypatch.setattr(search_index, "BLOCK_BITS", 6)
    all_rows = [row(**fields) for fields in written()]
    indexed = {"indexed": 600, "half indexed": 300, "no index": 0}[request.param]
    database.commit(PendingWrites(all_rows[:indexed]), 5)
    database.close()
    insert_unindexed(tmp_path, all_rows[indexed:])
    return reader


def ids_where(test):
    found = [each["trace_id"] for each in written() if test(each)]
    assert found
    return found


def ids_of(requests):
    return sorted(request.trace_id for request in requests)


SINCE_US, UNTIL_US = START_US + 100_000, START_US + 300_000


def in_range(fields):
    return SINCE_US <= fields["end_us"] < UNTIL_US


def test_rows_by_time_and_by_the_start_of_an_id_come_in_the_order_in_which_they_were_kept(filled):
    def found(**filters):
        return [request.trace_id for _, request in filled.rows(**filters)]

    assert found(since_us=SINCE_US, until_us=UNTIL_US) == ids_where(in_range)
    assert found(trace_prefixes=["aB", "a", "1"]) == ids_where(lambda each: each["trace_id"][0] in "a1")
    assert found(after_id=50, trace_prefixes=["b"], since_us=SINCE_US, until_us=UNTIL_US) == ids_where(
        lambda each: each["number"] >= 50 and each["trace_id"][0] == "b" and in_range(each)
    )
    assert filled.span_us() == (START_US, START_US + 599_000)
    assert (filled.span_us(SINCE_US, UNTIL_US), filled.span_us(-5, 7)) == ((SINCE_US, UNTIL_US - 1000), (0, 0))


def test_the_start_of_an_id_is_found_in_any_case(filled):
    expected = sorted(ids_where(lambda each: each["trace_id"].lower().startswith("a1b")))

    assert ids_of(filled.find(Search(id_prefix="A1b"))) == filled.trace_ids("A1b", 99, any_case=True) == expected
    assert filled.find(Search(id_prefix="%")) == []
    assert filled.trace_ids("\udcff", 9) == filled.find(Search(key="\udcff")) == []


@pytest.mark.parametrize("pod", [*PODS, "10.0.0.1:1"])
def test_a_pod_is_found_as_client_node_or_suspect(filled, pod):
    def has_pod(each):
        return pod in (each["client"], each["node"], *each["suspects"])

    assert ids_of(filled.find(Search(pod=pod, limit=999))) == sorted(ids_where(has_pod))
    assert ids_of(filled.find(Search(pod=pod, limit=7))) == sorted(ids_where(has_pod)[-7:])
    assert ids_of(filled.find(Search(pod=pod, key="k", since_us=SINCE_US, until_us=UNTIL_US, limit=999))) == sorted(
        ids_where(lambda each: has_pod(each) and each["key"] == "k" and in_range(each))
    )


@pytest.mark.parametrize("key", ["k", "worker-1", 'a "quoted" key'])
def test_a_key_is_found_and_the_newest_comes_first(filled, key):
    found = filled.find(Search(key=key, limit=999))

    assert ids_of(found) == sorted(ids_where(lambda each: each["key"] == key))
    assert [each.end_us for each in found] == sorted((each.end_us for each in found), reverse=True)
    assert (filled.resources(), filled.clock_offsets_us()) == ([], {})


@pytest.fixture
def decoded(monkeypatch):
    bodies, decode = [], reader_module.decode_request
    monkeypatch.setattr(reader_module, "decode_request", lambda body, *rest: bodies.append(body) or decode(body, *rest))
    return bodies


def test_a_lookup_decodes_only_what_it_returns(database, reader, decoded):
    database.commit(PendingWrites([row(n, key=f"k{n}", node=f"w{n}") for n in range(500)]), 5)

    found = reader.find(Search(key="k7")) + reader.find(Search(pod="w8")) + reader.find(Search(id_prefix="T499"))
    found += [request for _, request in reader.rows(since_us=START_US, until_us=START_US + 1)]

    assert (ids_of(found), len(decoded)) == (["t0", "t499", "t7", "t8"], 4)


def test_looking_for_a_pods_name_among_keys_decodes_none_of_that_pods_requests(filled, decoded):
    """The search box tries its text as a key and as a pod. Nearly all of a store may belong to one pod."""
    assert (filled.find(Search(key="worker-2")), decoded) == ([], [])


def test_looking_for_a_hot_key_among_pods_decodes_none_of_its_requests(database, reader, decoded):
    database.commit(PendingWrites([row(n, key="hot") for n in range(500)]), 5)

    assert (reader.find(Search(pod="hot")), decoded) == ([], [])


def test_a_row_id_that_is_given_out_again_is_indexed_again(open_database, reader):
    database = open_database()
    database.commit(PendingWrites([row(0, key="a"), row(1, key="b")]), 5)
    database.commit(PendingWrites([row(1, key="c")], withdrawn=[row(1).identity]), 5)
    assert (reader.find(Search(key="b")), ids_of(reader.find(Search(key="c")))) == ([], ["t1"])

    database.commit(PendingWrites(), 8 * DAY_S)
    database.commit(PendingWrites([row(n, 8 * DAY_S, key="d") for n in (5, 6, 7)]), 8 * DAY_S)
    assert ids_of(reader.find(Search(key="d"))) == ["t5", "t6", "t7"]


def test_incidents_are_found_by_key_and_by_overlap(database, reader):
    spans = {"a": (10, 20), "b": (20, 30), "c": (30, 40)}
    fields = {key: {"start": format_stamp(start), "end": format_stamp(end)} for key, (start, end) in spans.items()}
    database.commit(PendingWrites(incidents={key: msgspec.json.encode(each) for key, each in fields.items()}), 5)

    a, b, c = fields.values()
    assert [reader.incidents(*each) for each in [(20, 30), (19, None), (None, 21)]] == [[b], [a, b, c], [a, b]]
    assert (reader.incident("b"), reader.incident("d")) == (fields["b"], None)
