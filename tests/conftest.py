import pytest
from hypothesis import HealthCheck, settings

from kvwatch.diagnose.lists import NOTHING

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def the_shared_empty_list_stays_empty():
    yield
    assert NOTHING == []
