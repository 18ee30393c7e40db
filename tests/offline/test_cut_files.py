"""A copy of a running process's log ends anywhere."""

import pytest

from kvwatch.offline.findings import warnings
from support.offline import analysed
from support.samples import RECORDINGS, read

INFO = read(RECORDINGS / "steady/node-0/worker/datasystem_worker.INFO.log.gz").splitlines(keepends=True)


@pytest.mark.parametrize("words", [b"network_residual_us", b"Remote get success", b"[Get] Done", b"Processing pull"])
def test_a_log_that_ends_in_the_middle_of_a_record_raises_no_warning_and_invents_no_address(words, tmp_path):
    at = [number for number, line in enumerate(INFO) if words in line][30]
    log = tmp_path / "datasystem_worker.INFO.log"
    log.write_bytes(b"".join(INFO[at - 30 : at + 1]))
    addresses = analysed(log)[1].directory.pods.keys()

    for size in [*range(1, len(INFO[at]), 7), *range(len(INFO[at]) - 8, len(INFO[at]))]:
        log.write_bytes(b"".join(INFO[at - 30 : at]) + INFO[at][:size])
        survey = analysed(log)[1]

        assert not warnings(survey), INFO[at][:size]
        assert survey.directory.pods.keys() <= addresses
    assert survey.records == 31  # the last one lacks only its line break


def test_the_half_line_that_a_killed_worker_left_raises_no_warning_once_the_worker_has_started_again(tmp_path):
    log = tmp_path / "datasystem_worker.INFO.log"
    log.write_bytes(b"".join(INFO[-30:])[:-60] + INFO[0])
    assert not warnings(analysed(log)[1])

    log.write_bytes(b"".join(INFO[-30:])[:-60] + INFO[-40])
    assert warnings(analysed(log)[1])
