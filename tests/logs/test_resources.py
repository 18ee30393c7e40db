import pytest

from kvwatch.logs.event import Process
from kvwatch.logs.parser import Parser
from kvwatch.logs.resources import Pool, resource_sample, resource_samples
from support.samples import RECORDINGS, read

WORKER = Process("kvw-a", 9)
# The 22 fields that every release has.
FIELDS = [
    "600/700/1000/0.600/0/400",
    "0/0/0/0",
    "3",
    "10",
    "500",
    "1/16/2/5/0.250",
    "2/8/2/0/0.000",
    "",
    "0/4/4/90/1.000",
]
FIELDS += ["0/80000/0.000", "1.000", "", "0/2/0/0/0.000", "0", *[""] * 7, "5/4/3/2/1"]


def sample_of(fields):
    return resource_sample(WORKER, 0, " | ".join(fields) + " |")


@pytest.mark.parametrize(
    ("recording", "number", "used_bytes", "client_pool"),
    [("stall/node-1", 1, 23235136, Pool(16, 1, 0.006)), ("release-0.8.0/node-0", 2, 24367872, Pool(8, 0, 0.0))],
)
def test_every_record_of_a_real_log_is_read(recording, number, used_bytes, client_pool):
    text, parser = read(RECORDINGS / recording / "worker/resource.log.gz").decode(), Parser()
    parser.parse(text)
    samples = resource_samples(parser.resources)
    assert len(samples) == text.count("\n")
    assert (samples[number].memory_used_bytes, samples[number].memory_limit_bytes) == (used_bytes, 1 << 30)
    assert samples[number].pools["client"] == client_pool
    assert list(samples[number].gets.values()) == [
        int(each) for each in text.split("\n")[number].split("|")[-2].split("/")
    ]


@pytest.mark.parametrize("appended", [[], ["0", "0"], ["0", "0", "/".join("1" * 14)]], ids=["0.8", "0.9.0", "0.9.1"])
def test_the_fields_that_later_releases_append_change_nothing(appended):
    sample = sample_of(FIELDS + appended)
    assert sample.memory_ratio == 0.6
    assert sample.gets == {"memory": 5, "disk": 4, "l2": 3, "remote": 2, "miss": 1}
    assert sample.pools == {
        "client": Pool(16, 5, 0.25),
        "worker": Pool(8, 0, 0),
        "master": Pool(4, 90, 1),
        "master_async": Pool(2, 0, 0),
    }


def test_a_record_cut_anywhere_gives_no_wrong_value():
    text, whole = " | ".join([*FIELDS[:-1], "5/4/3/2/1234"]) + " |", sample_of([*FIELDS[:-1], "5/4/3/2/1234"])
    for cut in range(len(text)):
        part = resource_sample(WORKER, 0, text[:cut])
        assert not part.has_values or (part.memory_ratio, part.gets) == (0.6, {})
        assert part.pools.items() <= whole.pools.items()


@pytest.mark.parametrize("junk", ["", "x", "-1/-1/-1/-1/-1", "1/2", "²/²/²/²/²", "9" * 5000 + "/1/1/1/1"])
def test_junk_gives_no_value(junk):
    assert not sample_of([junk] * 22).has_values


def test_a_busy_ratio_that_is_no_number_leaves_its_pool_out():
    assert "client" not in sample_of([*FIELDS[:5], "1/16/2/5/nan", *FIELDS[6:]]).pools
