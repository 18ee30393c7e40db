"""Findings: what these logs lack, and how to get it. `kvwatch check` and the report both list them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

from kvwatch.base.stamps import SECOND_US, format_stamp, without_zone
from kvwatch.base.text import Text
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


_AND_MORE: Final = Text("{listed} and {more:,} more", "{listed} 等 {total:,} 项")
_MORE_FILES: Final = Text(
    "{count:,} more files were not read in full; see kvwatch check",
    "另有 {count:,} 个文件未能完整读取，详见 kvwatch check",
)
_BOTH: Final = Text("{first} {second}", "{first}{second}")
_MONITOR: Final = Text(
    "Access logs need log_monitor=true (worker) and DATASYSTEM_LOG_MONITOR_ENABLE=true (SDK).",
    "access 日志需要 worker 的 log_monitor=true 和 SDK 的 DATASYSTEM_LOG_MONITOR_ENABLE=true。",
)
# fmt: off
# By code: what was found, and what to do about it.
WORDING: Final = {
    "thinned_bundle": (
        Text("This is a thinned bundle: it holds {share:.2g}% of the healthy requests, so counts, rates and "
             "percentiles from it are wrong.",
             "这是经过抽稀的证据包：只含 {share:.2g}% 的正常请求，因此由它得出的计数、速率和分位数都不准确。"),
        Text("Take such figures from the whole logs, or from the report.html of a bundle that was made from them.",
             "请以完整日志，或由完整日志生成的证据包中的 report.html 为准。")),
    "damaged_files": (
        Text("Files not read in full: {names}.", "未能完整读取的文件：{names}。"),
        Text("Their requests may be missing. Collect them again.", "其中的请求可能缺失，请重新收集。")),
    "no_requests": (
        Text("There are no access records, so there are no requests.", "没有 access 记录，因此没有请求。"),
        _MONITOR),
    "no_sdk_logs": (
        Text("There are no SDK access records: latency is the worker's view, without the way to and from the caller.",
             "没有 SDK access 记录：时延仅为 worker 视角，不含与调用方之间的耗时。"),
        Text("Collect ds_client* from DATASYSTEM_CLIENT_LOG_DIR (default ~/.datasystem/logs).",
             "请从 DATASYSTEM_CLIENT_LOG_DIR（默认 ~/.datasystem/logs）收集 ds_client* 文件。")),
    "no_worker_logs": (
        Text("No request has lines from its entry worker.", "所有请求都没有入口 worker 的日志。"),
        Text("Collect access.log and *.INFO.log from each worker's log_dir, for the same period.",
             "请从各 worker 的 log_dir 收集同一时段的 access.log 和 *.INFO.log。")),
    "low_join_rate": (
        Text("{count:,} of {total:,} SDK requests have no lines from their entry worker.",
             "{total:,} 个 SDK 请求中有 {count:,} 个没有入口 worker 的日志。"),
        Text("Look for missing nodes and rotated files (max_log_file_num). A request that expired unserved has none.",
             "请检查是否缺少节点或已轮转的文件（max_log_file_num）。未被处理就超时的请求本就没有 worker 日志。")),
    "no_sdk_info": (
        Text("No SDK INFO log for {names}: queueing and network before the worker cannot be told apart.",
             "缺少 {names} 的 SDK INFO 日志：无法区分到达 worker 之前的排队与网络耗时。"),
        Text("Collect ds_client*.INFO.log, which lies beside the SDK's access log.",
             "请收集与 SDK access 日志同目录的 ds_client*.INFO.log。")),
    "no_worker_info": (
        Text("No worker INFO log for {names}: time inside the worker cannot be split.",
             "缺少 {names} 的 worker INFO 日志：无法细分 worker 内部耗时。"),
        Text("Collect *.INFO.log from log_dir; it is named by log_filename.",
             "请收集 log_dir 下的 *.INFO.log（文件名由 log_filename 决定）。")),
    "unknown_peers": (
        Text("Workers were called that no log here names as its own: {names}.",
             "以下被调用的 worker 地址在现有日志中找不到对应节点：{names}。"),
        Text("Add their logs, to tell their time from the network's.", "请补充这些节点的日志，以区分节点与网络耗时。")),
    "gaps": (
        Text("Logs fall silent: {names}.", "日志存在空白时段：{names}。"),
        Text("Unless the process was idle or stopped, files are missing; max_log_file_num keeps more.",
             "若进程当时并非空闲或已停止，则缺少文件；可调大 max_log_file_num。")),
    "misdated_records": (
        Text("Records dated far from all the others: {count:,}, in {names}.",
             "日期远离其余日志的记录：{count:,} 条，位于 {names}。"),
        Text("They are counted, but rates, charts and times such as +60s or 02:00 go by the others. Check that "
             "node's clock.",
             "这些记录仍会计数，但速率、图表以及 +60s、02:00 这类时间以其余日志为准。请检查该节点的时钟。")),
    "clock_offsets": (
        Text("Clocks differ from the majority: {names}.", "以下节点的时钟与多数节点不一致：{names}。"),
        Text("Durations and joins are unaffected. Time filters follow the majority; a request's end is as logged.",
             "耗时与关联不受影响；时间过滤以多数节点的时钟为准，请求的结束时间保持日志原样。")),
    "sampling": (
        Text("Log sampling is on: {share:.0%} of the access records of {names} belong to traces that were kept.",
             "已开启日志采样：{names} 的 access 记录中有 {share:.0%} 属于被保留的 trace。"),
        Text("The others lack INFO lines. {settings}", "其余请求缺少 INFO 日志。{settings}")),
    "changed_messages": (
        Text("Timing lines or operations that kvwatch does not understand: {names}. For example: “{sample}”.",
             "kvwatch 无法理解的耗时日志或操作：{names}。例如：“{sample}”。"),
        Text("Their time stays in remainder phases, and names no culprit. kvwatch check shows a sample of each kind. "
             "Upgrade kvwatch, or add a [[message]] row to its configuration.",
             "相应耗时会留在未细分阶段，且不据此判定责任节点。kvwatch check 会列出每一类的样例。"
             "请升级 kvwatch，或在配置中添加 [[message]] 规则。")),
    "unknown_resource_layout": (
        Text("The columns of resource.log are not the known ones, on {names}. Memory, pools and hits are not read.",
             "{names} 的 resource.log 列布局未知，因此未读取内存、线程池和命中数。"),
        Text("Collect kv_resource.log, which lies beside it and names its values. It needs json_log_monitor=true.",
             "请收集同目录的 kv_resource.log，其中的数值带有名称。该文件需要 json_log_monitor=true。")),
    "unused_site_messages": (
        Text("Message rows in the configuration that match no line: {names}.",
             "配置中没有匹配到任何日志的消息规则：{names}。"),
        Text("If these logs should have such lines, compare the row with one of them.",
             "如果这些日志中应有此类消息，请对照原文检查该规则。")),
    "broken_records": (
        Text("Records that are malformed or torn: {count:,}.", "格式错误或被截断的记录：{count:,} 条。"),
        Text("They are left out. Editing or pasting can break a record, and so can processes that share a log file; "
             "DATASYSTEM_CLIENT_LOG_WITHOUT_PID=false gives each process its own.",
             "这些记录已被跳过。编辑、粘贴或多个进程共用一个日志文件都会写坏记录；"
             "设置 DATASYSTEM_CLIENT_LOG_WITHOUT_PID=false 可各写各的文件。")),
    "unplaced_lines": (
        Text("Lines of error statuses that are too far out of order to find their records: {count:,}, in {names}.",
             "因顺序混乱而找不到所属记录的错误状态行：{count:,} 行，位于 {names}。"),
        Text("Some failed requests may lack their culprit. Export the lines in order of time, or use the log files.",
             "部分失败请求可能缺少责任节点。请按时间顺序导出，或直接使用日志文件。")),
    "truncated_traces": (
        Text("Traces too long to be held whole: {count:,}.", "过长而无法完整处理的 trace：{count:,} 个。"),
        Text("Their requests are all counted, with coarser phases and the tag truncated.",
             "其中的请求均已计数，但阶段较粗，并带有 truncated 标签。")),
    "internal_errors": (
        Text("Traces that met a bug in kvwatch: {count:,}.", "触发 kvwatch 内部错误的 trace：{count:,} 个。"),
        Text("Their requests are counted, without phases and with the tag truncated. Please report the internal_error "
             "line that kvwatch printed.",
             "其中的请求均已计数，但没有阶段，并带有 truncated 标签。请反馈 kvwatch 打印的 internal_error 日志。")),
    "old_release": (
        Text("{share:.0%} of the time is in remainder phases: releases before 0.8.1 print few timings.",
             "{share:.0%} 的耗时落在未细分阶段：0.8.1 之前的版本很少打印耗时。"),
        Text("Counts and totals are exact. Finer phases need 0.8.1 or later.",
             "计数与总耗时是准确的；更细的阶段需要 0.8.1 或更新版本。")),
    "coarse_phases": (
        Text("{share:.0%} of the time is in remainder phases, which the lines do not split.",
             "{share:.0%} 的耗时落在日志无法细分的阶段。"),
        Text("Most timings are printed only when slow. {settings}", "多数耗时日志仅在慢时打印。{settings}")),
    "no_rpc_breakdowns": (
        Text("This release seldom prints the RPC framework's line, so network and queue time stay in the *_rpc phases.",
             "该版本很少打印 RPC 框架耗时日志，网络与排队耗时会留在 *_rpc 阶段。"),
        Text("From 0.9.2.rc15 on, while you look for such a problem, set enable_perf_trace_log=true on the workers and "
             "DATASYSTEM_PERF_TRACE_LOG=true in the SDK. Each RPC then logs about 390 bytes more.",
             "0.9.2.rc15 起，排查此类问题期间，请在 worker 上设置 enable_perf_trace_log=true，在 SDK 中设置 "
             "DATASYSTEM_PERF_TRACE_LOG=true。每次 RPC 会多写约 390 字节日志。")),
}
# fmt: on


def findings(survey: Survey) -> list[InputFinding]:
    """`survey` must be complete: the logs have been reduced."""
    return [*_of_files(survey), *_of_sides(survey), *_of_time(survey), *_of_lines(survey)]


def warnings(survey: Survey) -> list[Text]:
    """What every command prints beside its result. Some are known only once the logs have been reduced."""
    damaged = [f"{file.name} {file.problem}" for file in survey.files if file.problem]
    texts = [Text(each, each) for each in damaged[:_MAX_FILE_WARNINGS]]
    if len(damaged) > _MAX_FILE_WARNINGS:
        texts.append(_MORE_FILES.filled(count=len(damaged) - _MAX_FILE_WARNINGS))
    found = [finding for finding in findings(survey) if finding.code in _WARNED]
    return (
        thinned_warning(survey.thinning)
        + texts
        + [_BOTH.filled(first=finding.text, second=finding.advice) for finding in found]
    )


def thinned_warning(thinning: int) -> list[Text]:
    return [_BOTH.filled(first=each.text, second=each.advice) for each in _of_thinning(thinning)]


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


def offset_text(offset_us: int) -> str:
    """A time zone's part is set apart: `+8h00m -0.002s`."""
    rest_us = without_zone(offset_us)
    hours, minutes = divmod(abs(offset_us - rest_us) // (60 * SECOND_US), 60)
    zone = f"{'+' if offset_us > 0 else '-'}{hours}h{minutes:02}m " if hours or minutes else ""
    return f"{zone}{rest_us / SECOND_US:+z.3f}s"


def _is_in_span(stretch_s: tuple[int, int], survey: Survey) -> bool:
    return stretch_s[0] * SECOND_US <= survey.last_us and stretch_s[1] * SECOND_US >= survey.first_us


def _gap(pod: str, role: str, first_s: int, last_s: int) -> Gap:
    return Gap(pod, role, first_s * SECOND_US, last_s * SECOND_US)


def _finding(code: str, names: Sequence[str] = (), **values: Any) -> InputFinding:
    text, advice = WORDING[code]
    listed = ", ".join(names[:_MAX_NAMES])
    more = len(names) - _MAX_NAMES
    shown = _AND_MORE.filled(listed=listed, more=more, total=len(names)) if more > 0 else listed
    return InputFinding(code, text.filled(names=shown, **values), advice.filled(names=shown, **values))


def _of_thinning(thinning: int) -> Iterator[InputFinding]:
    if thinning != 1:
        yield _finding("thinned_bundle", share=thinning and 100 / thinning)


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
    if apart := [f"{pod} {offset_text(us)}" for pod, us in furthest_first]:
        yield _finding("clock_offsets", apart)


def _of_lines(survey: Survey) -> Iterator[InputFinding]:
    if survey.sampling:
        sampled, total = map(sum, zip(*survey.sampling.values(), strict=True))
        yield _finding("sampling", list(survey.sampling), share=sampled / total, settings=_release(survey).no_sampling)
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
        yield _finding(code, share=survey.remainder_us / survey.total_us, settings=_release(survey).more_timings)
    is_quiet = not QUIET_RELEASES.isdisjoint(survey.releases)
    if is_quiet and survey.breakdowns < sum(survey.requests.values()) * _LEAST_BREAKDOWNS:
        yield _finding("no_rpc_breakdowns")


def _release(survey: Survey) -> Release:
    """The release whose settings to advise. If the logs are of releases with different settings, advice names both."""
    seen = summed_up({file.release for file in survey.files})
    return seen[0] if len({release.more_timings for release in seen}) == 1 else UNKNOWN_RELEASE
