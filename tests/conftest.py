import pytest
import structlog
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_log_as_at_start():
    """A command that runs inside a test sets the log's level for the whole process."""
    yield
    structlog.reset_defaults()
