"""`kvwatch incidents`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import command

from kvwatch.base.errors import KvwatchError
from kvwatch.base.units import duration_us
from kvwatch.cli import reading, serving

if TYPE_CHECKING:
    from kvwatch.incidents.incident import Incident
    from kvwatch.offline.times import Window


@command(
    params=[
        reading.PATHS, reading.STATE_DIR, serving.SLOW, *reading.WINDOW, serving.LANG, reading.JSON, *reading.OPTIONS,
    ]
)  # fmt: skip
def incidents(
    paths: tuple[str, ...], state_dir: Path | None, slow: str, lang: str, as_json: bool, **given: Any
) -> None:
    """Say when it was bad, in which phase, and because of whom."""
    from kvwatch.query import incident_list

    clock = reading.clock(given)
    window = reading.window(given, clock)
    slow_us = duration_us("--slow", slow)
    if state_dir is not None and not paths:
        found, requests = _kept(state_dir, window), None
    else:
        found, requests = _found(reading.paths(paths), slow_us, window, reading.memory_bytes(given))
    if as_json:
        incident_list.write_as_json(found, clock, lang)
    else:
        incident_list.write_as_text(found, requests, clock, lang)


def _found(paths: list[str], slow_us: int, window: "Window", memory_bytes: int | None) -> tuple[list["Incident"], int]:
    """Also the number of requests that were looked at."""
    from kvwatch.incidents.offline import TOO_MUCH, find_incidents
    from kvwatch.incidents.second_counts import MAX_BYTES, SecondCounts
    from kvwatch.logs.resources import resource_samples
    from kvwatch.offline.analyse import analyse

    with reading.progress() as progress:
        tally, survey = analyse(
            paths,
            lambda: SecondCounts(memory_bytes or MAX_BYTES),
            slow_us=slow_us,
            window=window,
            max_memory_bytes=memory_bytes,
            progress=progress,
        )
    reading.warn(survey)
    if tally.dropped:
        raise KvwatchError(TOO_MUCH.en)
    found = find_incidents(tally, survey.offsets, survey.directory, resource_samples(survey.resources))
    return found, sum(cell.requests for cell in tally.cells.values())


def _kept(state_dir: Path, window: "Window") -> list["Incident"]:
    """Those that overlap the window."""
    from kvwatch.incidents.incident import incident_from_json
    from kvwatch.store.reader import StoreReader

    try:
        kept = [incident_from_json(fields) for fields in StoreReader(state_dir).incidents()]
    except ValueError as error:
        raise KvwatchError(f"cannot read the incidents in {state_dir}: {error}") from None
    if not kept:
        return []
    kept.sort(key=lambda incident: (incident.start_us, incident.suspects))
    since_us, until_us = window.resolve(kept[0].start_us, max(incident.end_us for incident in kept))
    return [
        incident
        for incident in kept
        if (since_us is None or incident.end_us > since_us) and (until_us is None or incident.start_us < until_us)
    ]
