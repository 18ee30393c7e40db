"""Findings: what these logs lack, and how to get it. `kvwatch check` and the report both list them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

from kvwatch.base import formats
from kvwatch.base.stamps import SECOND_US, format_stamp
from kvwatch.base.text import Text, joined, listed, phrase
from kvwatch.join.offsets import real_offsets
from kvwatch.logs.kinds import SDK_ACCESS, WORKER_ACCESS
from kvwatch.logs.operations import SDK
from kvwatch.logs.resources import pods_without_values
from kvwatch.offline.releases import OLDEST, QUIET_RELEASES, UNKNOWN_RELEASE, Release, summed_up
from kvwatch.offline.splitter import INFO
from kvwatch.offline.survey import MIN_SILENCE_S, Survey

_LEAST_JOIN_RATE: Final = 0.98
_LEAST_BREAKDOWNS: Final = 0.5  # for each request; with enable_perf_trace_log there is at least one
_MOST_REMAINDER: Final = 0.5
_MAX_NAMES: Final = 4
_MAX_SAMPLE_CHARS: Final = 160
_MAX_FILE_WARNINGS: Final = 5
# These findings mean that a result may be smaller or other than the logs' truth, so every command prints them.
_WARNED: Final = frozenset(
    {"misdated_records", "changed_messages", "broken_records", "unplaced_lines", "internal_errors"}
)


class InputFinding(NamedTuple):
    """One thing that is missing or wrong in the logs. `code` names it for programs."""

    code: str
    text: Text
    advice: Text


class Gap(NamedTuple):
    """A stretch of time in which one log of a pod has no records, though some were to be expected."""

    pod: str
    role: str
    first_us: int
    last_us: int


def findings(survey: Survey) -> list[InputFinding]:
    """`survey` must be complete: the logs have been reduced."""
    return [*_of_files(survey), *_of_sides(survey), *_of_time(survey), *_of_lines(survey)]


def warnings(survey: Survey) -> list[Text]:
    """What every command prints beside its result. Some are known only once the logs have been reduced."""
    damaged = [f"{file.name} {file.problem}" for file in survey.files if file.problem]
    texts = [Text(each, each) for each in damaged[:_MAX_FILE_WARNINGS]]
    if len(damaged) > _MAX_FILE_WARNINGS:
        texts.append(phrase("finding.more_files", count=len(damaged) - _MAX_FILE_WARNINGS))
    found = [finding for finding in findings(survey) if finding.code in _WARNED]
    return thinned_warning(survey.thinning) + texts + [joined([each.text, each.advice]) for each in found]


def thinned_warning(thinning: int) -> list[Text]:
    return [joined([each.text, each.advice]) for each in _of_thinning(thinning)]


def gaps(survey: Survey) -> list[Gap]:
    """Silences within an access log, and stretches of it that the same pod's INFO log does not reach."""
    found, quiet_pods = [], _quiet_pods(survey)
    for (pod, role), coverage in sorted(survey.coverage.items()):
        if role not in (SDK_ACCESS, WORKER_ACCESS):
            continue
        active = [stretch for stretch in coverage.stretches() if _is_in_span(stretch, survey)]
        if not active:
            continue
        found += [_gap(pod, role, earlier[1], later[0]) for earlier, later in pairwise(active)]
        if (info := survey.coverage.get((pod, INFO))) is not None and pod not in quiet_pods:
            edges = [0, *(second for stretch in info.stretches() for second in stretch), active[-1][1]]
            for silent_from_s, silent_to_s in zip(edges[::2], edges[1::2], strict=True):
                overlaps = [(max(first_s, silent_from_s), min(last_s, silent_to_s)) for first_s, last_s in active]
                found += [_gap(pod, INFO, first, last) for first, last in overlaps if last - first > MIN_SILENCE_S]
    return sorted(set(found))


def _quiet_pods(survey: Survey) -> set[str]:
    """Their INFO logs may be silent just because nothing was slow: they run 0.9, and log less than a line a request."""
    if QUIET_RELEASES.isdisjoint(survey.releases):
        return set()
    surplus: Counter[str] = Counter()  # INFO records, less access records
    chatty: set[str] = set()
    for file in survey.files:
        accesses = file.roles.get(SDK_ACCESS, 0) + file.roles.get(WORKER_ACCESS, 0)
        surplus.update(dict.fromkeys(file.pods, file.roles.get(INFO, 0) - accesses))
        if file.release in survey.releases and file.release not in QUIET_RELEASES:
            chatty.update(file.pods)
    return {pod for pod, lines in surplus.items() if lines < 0} - chatty


def _is_in_span(stretch_s: tuple[int, int], survey: Survey) -> bool:
    return stretch_s[0] * SECOND_US <= survey.last_us and stretch_s[1] * SECOND_US >= survey.first_us


def _gap(pod: str, role: str, first_s: int, last_s: int) -> Gap:
    return Gap(pod, role, first_s * SECOND_US, last_s * SECOND_US)


def _finding(code: str, names: Sequence[str] = (), **values: Any) -> InputFinding:
    values["names"] = listed(names, _MAX_NAMES)
    return InputFinding(code, phrase(f"finding.{code}.text", **values), phrase(f"finding.{code}.advice", **values))


def _of_thinning(thinning: int) -> Iterator[InputFinding]:
    if thinning != 1:
        yield _finding("thinned_bundle", share=formats.percent(thinning and 1 / thinning))


def _of_files(survey: Survey) -> Iterator[InputFinding]:
    yield from _of_thinning(survey.thinning)
    if damaged := [f"{file.name} ({file.problem})" for file in survey.files if file.problem]:
        yield _finding("damaged_files", damaged)
    if disordered := [file for file in survey.files if file.unplaced_lines]:
        count = sum(file.unplaced_lines for file in disordered)
        yield _finding("unplaced_lines", [file.name for file in disordered], count=count)


def _of_sides(survey: Survey) -> Iterator[InputFinding]:
    from_sdk = survey.requests.get(SDK, 0)
    expected = from_sdk - survey.unserved
    if not any(survey.requests.values()):
        yield _finding("no_requests")
    elif not from_sdk:
        yield _finding("no_sdk_logs")
    elif expected and not survey.joined:
        yield _finding("no_worker_logs")
    elif survey.joined < expected * _LEAST_JOIN_RATE:
        yield _finding("low_join_rate", count=expected - survey.joined, total=expected)
    for code, role in (("no_sdk_info", SDK_ACCESS), ("no_worker_info", WORKER_ACCESS)):
        if pods := _without_info(survey, role):
            yield _finding(code, pods)
    if unknown := [peer for peer in survey.peers if survey.directory.name(peer) == peer]:
        yield _finding("unknown_peers", unknown)


def _without_info(survey: Survey, role: str) -> list[str]:
    logs = survey.coverage
    lacking = sorted(pod for pod, each in logs if each == role and (pod, INFO) not in logs)
    # A process may call its pod by name in its access log and by IP in its INFO log.
    aliases = [
        pod
        for pod, each in logs
        if each == INFO and pod[:1].isdigit() and (pod, SDK_ACCESS) not in logs and (pod, WORKER_ACCESS) not in logs
    ]
    named = [pod for pod in lacking if not pod[:1].isdigit()]
    return [pod or "?" for pod in lacking if pod not in named or len(aliases) < len(named)]


def _of_time(survey: Survey) -> Iterator[InputFinding]:
    if survey.misdated:
        places = [
            f"{file.name} ({format_stamp(at_us)[:10]})"
            for file in survey.files
            for at_us in (file.first_us, file.last_us)
            if at_us is not None and not survey.first_us <= at_us <= survey.last_us
        ]
        yield _finding("misdated_records", list(dict.fromkeys(places)), count=survey.misdated)
    longest_first = sorted(gaps(survey), key=lambda gap: gap.first_us - gap.last_us)
    if silences := [
        f"{gap.pod} {gap.role} {format_stamp(gap.first_us)[:19]} +{(gap.last_us - gap.first_us) // SECOND_US}s"
        for gap in longest_first
    ]:
        yield _finding("gaps", silences)
    furthest_first = sorted(real_offsets(survey.offsets).items(), key=lambda item: -abs(item[1]))
    if apart := [f"{pod} {formats.clock_offset(us)}" for pod, us in furthest_first]:
        yield _finding("clock_offsets", apart)


def _of_lines(survey: Survey) -> Iterator[InputFinding]:
    if survey.sampling:
        sampled, total = map(sum, zip(*survey.sampling.values(), strict=True))
        settings = phrase(f"finding.no_sampling.{_release(survey).no_sampling}")
        yield _finding("sampling", list(survey.sampling), share=formats.percent(sampled / total, 0), settings=settings)
    if survey.changed:
        kinds = sorted(survey.changed, key=lambda kind: (-survey.changed[kind], kind))
        sample = survey.changed_samples.get(kinds[0], kinds[0])[:_MAX_SAMPLE_CHARS]
        counted = [f"{kind} ×{survey.changed[kind]:,}" for kind in kinds]
        yield _finding("changed_messages", counted, sample=sample)
    if pods := pods_without_values(survey.resources):
        yield _finding("unknown_resource_layout", pods)
    if unused := [name for name, lines in survey.site_matches.items() if not lines]:
        yield _finding("unused_site_messages", unused)
    if survey.malformed + survey.torn:
        yield _finding("broken_records", count=survey.malformed + survey.torn)
    if survey.truncated_traces:
        yield _finding("truncated_traces", count=survey.truncated_traces)
    if survey.internal_errors:
        yield _finding("internal_errors", count=survey.internal_errors)
    if survey.remainder_us > survey.total_us * _MOST_REMAINDER:
        code = "old_release" if survey.releases == [OLDEST] else "coarse_phases"
        settings = phrase(f"finding.more_timings.{_release(survey).more_timings}")
        yield _finding(code, share=formats.percent(survey.remainder_us / survey.total_us, 0), settings=settings)
    is_quiet = not QUIET_RELEASES.isdisjoint(survey.releases)
    if is_quiet and survey.breakdowns < sum(survey.requests.values()) * _LEAST_BREAKDOWNS:
        yield _finding("no_rpc_breakdowns")


def _release(survey: Survey) -> Release:
    """The release whose settings to advise. If the logs are of releases with different settings, advice names both."""
    seen = summed_up({file.release for file in survey.files})
    return seen[0] if len({release.more_timings for release in seen}) == 1 else UNKNOWN_RELEASE
