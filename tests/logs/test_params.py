import pytest

from kvwatch.logs import params


@pytest.mark.parametrize(
    ("text", "count", "keys"),
    [
        ("Object_key:k,timeout:0", 1, ["k"]),
        ("Object_key:discount:30,timeout:0", 1, ["discount:30"]),
        ("Object_key:k,count:64,sub_timeout:0", 64, ["k"]),
        ("Object_key:[a,count:9,c],timeout:0", 3, ["a", "count:9", "c"]),
        ("Object_key:[a,b,***,total:200]", 200, ["a", "b"]),
        ("Object_key:[[a, off:0, size:9],[b, off:1, size:9]]", 2, ["a", "b"]),
        ("stream_name:s", None, []),
    ],
)
def test_keys_are_counted_and_listed_in_every_form(text, count, keys):
    assert (params.key_count(text), params.listed_keys(text)) == (count, keys)


@pytest.mark.parametrize(
    ("text", "waits"),
    [
        ("Object_key:k,timeout:50", True),
        ("Object_key:k,count:1,sub_timeout:50,logSampled:true", True),
        ("Object_key:[a,timeout:0],timeout:50", True),
        ("Object_key:k,timeout:0", False),
        ("Object_key:session_timeout:30,is_seal:0", False),
        ("Object_key:[a,timeout:30]", False),
        ("Object_key:k,Nested_keys:[a,timeout:30],keep:0", False),
    ],
)
def test_no_key_passes_for_the_timeout(text, waits):
    assert params.waits_for_key(text) is waits


def test_parameters_are_named_without_keys_and_the_summary():
    text = "Object_key:[a,keep:1],Nested_keys:[],keep:0,transportType:UB,latencySummary:{a.b:1,c:2},logSampled:true"

    assert params.named_params(text) == {"keep": "0", "transportType": "UB", "logSampled": "true"}


def test_a_list_of_ten_thousand_keys_is_shortened_and_keeps_its_count_and_parameters():
    short = params.shortened(f"Object_key:[{','.join(f'key-{n}' for n in range(10_000))}],timeout:7")

    assert short == "Object_key:[key-0,total:10000],timeout:7"
