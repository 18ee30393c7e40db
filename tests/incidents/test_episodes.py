"""Which requests are left for the open incidents when another one closes."""

from kvwatch.incidents.episodes import Basis, Episode, outlasts
from kvwatch.incidents.symptoms import FAILED, VALUE_LOST, Symptom

RESTART = Episode(("w0",), Basis.SILENCE, FAILED, 100, 110)
LOSSES = Episode((), Basis.LOST, FAILED, 90, 150)


def failed_at_w0(*findings):
    return Symptom(FAILED, (), "entry_process", "app", "w0", (), 5, 0, findings)


def test_a_lost_value_stays_with_the_losses_when_its_entry_worker_s_incident_closes():
    assert outlasts(failed_at_w0(VALUE_LOST), [RESTART], [LOSSES])
    assert not outlasts(failed_at_w0(), [RESTART], [LOSSES])


def test_losses_that_close_take_only_lost_values_with_them():
    assert outlasts(failed_at_w0(), [LOSSES], [])
    assert not outlasts(failed_at_w0(VALUE_LOST), [LOSSES], [RESTART])
