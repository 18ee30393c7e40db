import pytest
from hypothesis import HealthCheck, settings

from kvwatch.diagnose.lists import NOTHING
from kvwatch.diagnose.share import NO_SHARES

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def what_is_shared_and_empty_stays_empty():
    yield
    assert NOTHING == []
    assert NO_SHARES.count == 0
