import pytest

from kvwatch.stats.main_span import MainSpan, main_span

SECOND, DAY = 10**6, 86_400 * 10**6
NOW = 20_000 * DAY
MINUTE_OF_TRAFFIC = [(NOW + at * SECOND, 10) for at in range(60)]


@pytest.mark.parametrize(
    "strays",
    [[], [(0, 1)], [(0, 1), (47_000 * DAY, 1)], [(0, 200)], [(NOW - 7 * DAY, 2), (NOW + 7 * DAY, 2), (5, 1)]],
)
def test_records_far_from_the_rest_are_left_out(strays):
    assert main_span(MINUTE_OF_TRAFFIC + strays) == MainSpan(NOW, NOW + 59 * SECOND, 600)


@pytest.mark.parametrize("other", [(NOW - DAY // 2, 1), (NOW - 7 * DAY, 100)])
def test_a_record_of_the_same_day_and_a_second_run_of_some_size_are_no_strays(other):
    assert main_span([*MINUTE_OF_TRAFFIC, other]) == MainSpan(other[0], NOW + 59 * SECOND, 600 + other[1])


def test_no_records_have_an_empty_span():
    assert main_span([]).count == 0
