from contextlib import closing

from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.spilling_counts import SpillingCounts
from kvwatch.offline.scratch import Scratch
from support.traffic import Fault, directory_of, incidents_of, traffic


def test_counts_that_went_to_disk_in_any_order_give_the_same_incidents():
    requests, offsets_us = list(traffic(150, faults=[Fault((1,), 80, 100)])), {"app-2": 8 * 3600 * 10**6}
    in_memory = SecondCounts()
    for request in requests:
        request.end_us += offsets_us.get(request.client, 0)
        in_memory.observe(request)
    expected = incidents_of(in_memory, offsets_us, directory_of(range(3)))

    with closing(Scratch()) as scratch:
        merged, other = SpillingCounts(scratch, 50_000), SpillingCounts(scratch, 50_000)
        for counts, some in (merged, requests[::-2]), (other, requests[-2::-2]):
            for request in some:
                counts.observe(request)
        merged.merge(other)

        assert max(map(len, merged.in_order(offsets_us))) == 3
        assert incidents_of(merged, offsets_us, directory_of(range(3))) == expected
    assert [incident.culprit for incident in expected] == ["kvw-1"]
