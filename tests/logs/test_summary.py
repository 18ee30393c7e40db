import pytest

from kvwatch.logs.summary import known_key, summary_in

SENT, COPIED = known_key("client.rpc.sent"), known_key("client.process.copied")


def test_values_are_read_by_key_and_unknown_keys_count_in_the_sums():
    entries = "client.rpc.sent:2621,client.process.copied:35,client.rpc.new:400,worker.rpc.new:7,master.process.new:9"

    summary = summary_in(f"Object_key:k,latencySummary:{{{entries}}},logSampled:true")

    assert (summary.of(SENT), summary.sum_of([SENT, COPIED])) == (2621, 2656)
    assert (summary.client_us, summary.client_rpcs_us, summary.worker_rpcs_us) == (3056, 3021, 7)


@pytest.mark.parametrize(
    ("params", "sent_us"),
    [
        ("Object_key:{k},latencySummary:{client.rpc.sent:5}", 5),
        ("latencySummary:{a:1, client.rpc.sent:5}", 5),
        ("latencySummary:{,:,a,b:-1,c:x,é:1,client.rpc.sent:5", 5),
        ("latencySummary:{client.rpc.sent:}", 0),
        ("latencySummary:{},client.rpc.sent:5", 0),
        ("latencySummary:{", 0),
    ],
)
def test_an_entry_that_cannot_be_read_spoils_no_other(params, sent_us):
    assert summary_in(params).of(SENT) == sent_us


@pytest.mark.parametrize("params", ["", "Object_key:k,timeout:0", "Object_key:{latencySummary:}"])
def test_most_records_have_none(params):
    assert summary_in(params) is None
