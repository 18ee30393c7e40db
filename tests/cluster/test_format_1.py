"""What the first release shipped and stored is still read whole.

`format-1.msgpack.gz` was written by that release (e48c80d). It holds the whole NATS stream of two agents and a joiner
that saw three slow Gets, their checkpoints, a lookup with its answer, and the state of a detector in mid-incident.
The expected values are that release's own results.
"""

import gzip
import zlib
from pathlib import Path

import msgspec
import pytest

from kvwatch.base.envelope import unseal
from kvwatch.cluster import protocol
from kvwatch.cluster.agent.sink import _SavedAgent
from kvwatch.cluster.joiner.service import _SavedJoiner
from kvwatch.incidents.counts_format import decode_counts, encode_counts
from kvwatch.incidents.live import LiveIncidents
from support.bus import Deployment, assert_becomes, kept
from support.traffic import START_US, Fault, directory_of, span_s, traffic

OLD = msgspec.msgpack.decode(gzip.decompress(Path(__file__).with_name("format-1.msgpack.gz").read_bytes()))
MESSAGES = [data for _, data in OLD["stream"]] + [OLD["lookup"], OLD["kept"]]
KINDS = protocol.Announcement, protocol.LinesMessage, protocol.CountsMessage, protocol.Heartbeat
KINDS += protocol.Lookup, protocol.LookupAnswer


def assert_keeps_all(old, new):
    """`new` may have more fields and longer arrays, which an old reader ignores."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_keeps_all(value, new[key])
    elif isinstance(old, list) and not all(isinstance(each, str) for each in old):
        assert len(new) >= len(old)
        for pair in zip(old, new, strict=False):
            assert_keeps_all(*pair)
    else:
        assert sorted(new) == sorted(old) if isinstance(old, list) else new == old


def test_every_kind_of_message_decodes_and_is_still_written_with_the_same_fields():
    seen = set()
    for data in MESSAGES:
        message = protocol.decode(data, *KINDS)
        seen.add(type(message))
        again = protocol.encode(message)
        assert again[:4] == data[:4]
        assert_keeps_all(*(msgspec.msgpack.decode(zlib.decompress(each[4:])) for each in (data, again)))
        if isinstance(message, protocol.CountsMessage):
            counts = message.counts, encode_counts(decode_counts(message.counts))
            assert_keeps_all(*map(msgspec.msgpack.decode, counts))
    assert seen == set(KINDS)


@pytest.mark.parametrize(
    ("data", "body_type"),
    [(OLD["agent"], _SavedAgent), (zlib.decompress(OLD["joiner"][-1]), _SavedJoiner)],
    ids=["agent", "joiner"],
)
def test_no_field_of_a_checkpoint_is_lost(data, body_type):
    again = msgspec.msgpack.encode(unseal(1, data, body_type))

    assert_keeps_all(msgspec.msgpack.decode(data)[1], msgspec.msgpack.decode(again))


def test_an_open_incident_goes_on_with_its_key_and_its_counts():
    live = LiveIncidents()
    live.load(OLD["incidents"])
    for request in traffic(330, 10, faults=[Fault((1,), 100, 115, 0.6), Fault((2,), 200, 320, 0.4)]):
        if request.end_us >= START_US + 300_000_000:
            live.waiting.observe(request)

    live.finish({}, directory_of(range(3)))

    assert [(each.key, each.culprit, span_s(each), each.requests, each.slow_requests) for each in live.recent] == [
        ("75d8e711c5df1f98", "kvw-1", (100, 115), 150, 59),
        ("cd625e2fbd53f32a", "kvw-2", (200, 320), 1200, 284),
    ]


def test_a_joiner_makes_the_same_traces_of_what_old_agents_sent(tmp_path):
    async def replay(jetstream):
        await jetstream.add_stream(name="kvwatch", subjects=["kvwatch.*", "kvwatch.*.*"])
        for subject, data in OLD["stream"]:
            await jetstream.publish(subject, data)

    with Deployment(tmp_path, "--ttl", "2s") as cluster:
        cluster.server.call(replay)
        joiner = cluster.joiner("joiner")

        assert_becomes(
            lambda: [(each["trace_id"][:8], each["culprit"], each["total_us"]) for each in kept(joiner)],
            [("e3e70682", "kvw-1", 9400), ("eb1167b3", "kvw-1", 9400), ("f728b4fa", "kvw-1", 9400)],
        )
        assert joiner.scrape().total("kvwatch_nats_skipped_messages_total") == 0
