from kvwatch.demo import rehearsal
from kvwatch.demo.player import RECORDING
from support.samples import access_records


def test_the_rehearsal_takes_every_request_of_its_recording_both_ways():
    assert rehearsal.read_live() == rehearsal.read_offline() == len(access_records(RECORDING))
