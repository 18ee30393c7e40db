"""The seam for work that goes on beside a daemon, such as a cluster's agent."""

from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.open_trace import Trace
from kvwatch.logs.event import Process
from kvwatch.metrics.readings import Readings


class Companion:
    """This one does nothing. Every method is called on the event loop."""

    url = ""  # where the daemon serves; set before `restore`
    news = 0  # change it when `save` has something new, so that an idle daemon checkpoints too

    def restore(self, attachments: dict[str, bytes]) -> None:
        """Once, after the first scan, with what `save` gave the last checkpoint."""

    async def run(self) -> None:
        """Is cancelled before the last checkpoint."""

    async def close(self) -> None:
        """After the last checkpoint."""

    def observe(self, closed: list[Trace], diagnoses: list[Diagnosis]) -> None:
        """A few hundred closed traces at a time. Troubled requests are blamed."""

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        """New records of resource.log."""

    async def advance(self, now_s: float) -> None:
        """After each sweep. No file is read and no trace closes meanwhile."""

    def save(self) -> dict[str, bytes]:
        """Is committed together with the positions in the files."""
        return {}

    def add_readings(self, readings: Readings) -> None:
        """For each scrape."""
