import random

import pytest

from kvwatch.diagnose.blame import blame
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.trace import diagnose
from kvwatch.logs.parser import Parser
from support.engine import ALL_SLOW, requests_in, texts_under, traces_in
from support.lines import access, info, sdk, worker
from support.samples import FIELD_CASES, RECORDING_NAMES, RECORDINGS

STATUS = "Thread ID 14 Key not found. k\nLine of code : 1\nFile         : a.cpp\ntraceId      : t1"


def test_an_access_record_gives_its_fields():
    (event,) = Parser().parse(sdk(5, 8697, status=3, size=4096, params="Object_key:a:b;c=(d)", reply="gone | really"))

    assert (event.trace_id, event.process.pod, event.process.pid, event.thread) == ("t1", "app", 9, 7)
    assert (event.operation.side, event.operation.name) == ("sdk", "get")
    assert (event.status, event.took_us, event.size) == (3, 8697, 4096)
    assert (event.params, event.reply) == ("Object_key:a:b;c=(d)", "gone | really")


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        ("DS_KV_CLIENT_MSETNX", "msetnx"),
        ("DS_OBJECT_CLIENT_GET", "object_get"),
        ("DS_HETERO_CLIENT_MGETH2D", "hetero_mgeth2d"),
        ("DS_STREAM_SUBSCRIBE", "stream_subscribe"),
        ("DS_POSIX_PUBLISH", "publish"),
    ],
)
def test_each_family_of_operations_has_its_name(logged, name):
    assert Parser().parse(access(0, "pod", logged, 1))[0].operation.name == name


def test_a_record_of_several_lines_stays_whole_and_knows_its_place():
    first, second = worker(1, 10, status=3, reply=STATUS), sdk(2, 20)

    events = Parser().parse(first + second, offset=100, keep_text=True)

    assert [event.text + "\n" for event in events] == [first, second]
    assert [(event.offset, event.length + 1) for event in events] == [
        (100, len(first)),
        (100 + len(first), len(second)),
    ]


@pytest.mark.parametrize("kept_chars", [10, 30, 70, 100, 125])
def test_a_record_that_tears_another_still_counts(kept_chars):
    parser = Parser()

    events = parser.parse(sdk(1, 111, trace="torn")[:kept_chars] + sdk(2, 222, trace="whole"))

    assert [(event.trace_id, event.took_us) for event in events] == [("whole", 222)]
    assert parser.torn + parser.stray_lines == 1


@pytest.mark.parametrize(
    "stamp",
    ["2026-05-10T02:00:60", "2026-05-10T02:60:00", "2026-05-10T02:00-59", "2026-05-10T02:00: 1", "2026-02-30T02:00:00"],
)
def test_a_time_that_does_not_exist_is_malformed_also_within_a_known_minute(stamp):
    parser, rest = Parser(), sdk(1, 111)[19:]

    events = parser.parse(f"2026-05-10T02:00:59{rest}{stamp}{rest}2026-05-10T02:00:07{rest}")

    assert (events[0].at_us - events[1].at_us, len(events), parser.malformed) == (52_000_000, 2, 1)


def test_a_timing_message_that_no_longer_parses_is_counted_and_sampled():
    parser = Parser()

    parser.parse(info(0, "kvw-a", "[Get] Master query done, targets: 1, took five parsecs") * 2)

    assert parser.changed == {"query_done": 2}
    assert "five parsecs" in parser.changed_samples["query_done"]


def test_the_sample_of_a_changed_message_does_not_depend_on_the_order_of_lines():
    lines = [info(0, "kvw-a", f"[Get] Master query done, took {count} parsecs") for count in ("six", "five", "ten")]
    forwards, backwards = Parser(), Parser()

    forwards.parse("".join(lines))
    backwards.parse("".join(reversed(lines)))

    assert forwards.changed_samples == backwards.changed_samples != {}


def test_sampling_shows_as_a_mark_on_some_access_records_only():
    parser = Parser()
    marked = sdk(0, 1, params="Object_key:k,logSampled:true")

    process = parser.parse(marked * 2)[0].process
    assert not process.is_sampling()
    parser.parse(sdk(1, 1))
    assert process.is_sampling()


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_every_record_of_a_recording_is_understood(name):
    parser = Parser()
    texts = texts_under(RECORDINGS / name)

    events = sum(len(parser.parse(text)) for text in texts)

    assert events == sum(("\n" + text).count("\n2026-") for text in texts)
    assert (parser.malformed, parser.torn, parser.changed) == (0, 0, {})


def mutated(text, chance):
    junk = ["|", " | ", "\n", "\0", "\xff", "-", "9" * 30, "1e99", ".", "{", "]", "Thread ID ", "", "\xb2", text[:40]]
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(junk) + text[at + chance.choice([0, 0, 1, 3, 20]) :]
    return text


def test_damaged_records_never_crash_the_parser_or_unbalance_a_request():
    chance = random.Random(1)
    traces = list(traces_in(texts_under(FIELD_CASES))[0].values()) * 60
    traces += list(traces_in(texts_under(RECORDINGS / "stall"))[0].values())[::2]
    requests = 0
    for trace in traces:
        lines = [mutated(event.text, chance) if chance.random() < 0.3 else event.text for event in trace[:100]]
        for request in diagnose(Parser().parse("\n".join(lines)), ALL_SLOW).requests:
            blame(request, Directory())
            assert sum(request.phases.values()) == request.total_us, lines
            assert request.as_json()["end"]
            requests += 1
    assert requests > 2000


def test_an_access_record_that_lost_a_space_in_pasting_still_counts():
    pasted = sdk(1, 111).replace("| 0 | DS_", "|0 | DS_")

    assert [event.took_us for event in Parser().parse(sdk(0, 5) + pasted + pasted + sdk(2, 7))] == [5, 111, 111, 7]


def test_keys_that_are_not_utf_8_stay_different():
    keys = [word.encode("gbk").decode("latin-1") for word in ("中文", "英文")]

    requests = requests_in([sdk(1, 1, trace=key, params=f"Object_key:{key}") for key in keys])

    assert [request.key for request in requests] == ["\\xd6\\xd0\\xce\\xc4", "Ӣ\\xce\\xc4"]
