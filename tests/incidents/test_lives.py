"""Signs of life: what becomes of a worker, from its log files to its verdict, in simulated time."""

from types import SimpleNamespace

import pytest

from kvwatch.incidents.live import LiveIncidents
from kvwatch.logs.parser import Parser
from kvwatch.serve.sinks.watchdog import Watchdog
from support.offline import analysed, info, prefix
from support.traffic import START_US, directory_of, failed, healthy, slowed

COLUMNS = " | ".join(["9999999/1/99999999", *[""] * 8, "0/1/0.0", *[""] * 11, "{gets}/0/0/0/0"]) + " |\n"
LAUNCH, READY, SHUTDOWN = "Worker non-default flags:", "Worker start success", "Worker process executing a shutdown."


def beat(at_s, pod="kvw-0"):
    return at_s, prefix(at_s, "", pod, "res_metric_collector.cpp:1") + COLUMNS.format(gets=round(at_s))


def beats(from_s, to_s):
    return [beat(at_s) for at_s in range(from_s, to_s, 10)]


def says(at_s, message):
    return at_s, info(at_s, "", message, pod="kvw-0")


class Node:
    """A daemon's watchdog and judge. All processes have the same pid, as in a container."""

    def __init__(self, lines, saved=None):
        self.lines, self.live, self.parser = lines, LiveIncidents(), Parser()
        context = SimpleNamespace(incidents=self.live, directory=directory_of([0]))
        self.watchdog = Watchdog(context, self.observe)
        if saved:
            self.live.load(saved.live.dump())
            self.watchdog.restore(saved.watchdog.save())

    def observe(self, records):
        self.live.add_resources(records)
        self.watchdog.observe_resources(records)

    def verdicts(self, until_s, from_s=0):
        """Each change, as the second and the (kind, cause) of the verdicts that stand from then on."""
        changes = [(from_s, [])]
        for now_s in range(from_s, until_s):
            self.watchdog.observe_events(
                self.parser.parse("".join(text for at, text in self.lines if int(at) == now_s))
            )
            records, self.parser.resources = self.parser.resources, []
            self.observe(records)
            self.watchdog.advance(now_s)
            self.live.advance(now_s, {}, directory_of([0]))
            standing = [(each.kind, each.incident.cause) for each in self.live.verdicts]
            changes += [(now_s, standing)] * (standing != changes[-1][1])
        return changes[1:]


def after(second):
    return pytest.approx(second + 1, abs=2)


def test_a_killed_worker_is_gone_after_three_heartbeats_and_until_it_serves_again():
    node = Node([*beats(0, 101), says(500, LAUNCH), says(503, READY), *beats(504, 900)])

    assert node.verdicts(900) == [(after(130), [("gone", "gone")]), (after(503), [])]
    (incident,) = node.live.recent + node.live.open
    assert (incident.culprit, incident.start_us) == ("kvw-0", START_US + 100 * 10**6)
    assert "kvw-0 went down" in incident.summary()


def test_the_end_of_old_logs_is_no_death():
    assert Node([(0, text) for _, text in beats(0, 101)]).verdicts(400) == []


def test_a_worker_that_is_back_is_not_at_fault_for_what_it_cost_while_it_was_gone():
    node = Node([*beats(0, 101), says(200, LAUNCH), says(203, READY), *beats(204, 400)])
    assert node.verdicts(115) == []
    for at_s in range(105, 115):
        node.live.waiting.observe(failed(slowed(healthy(at_s, 1 + at_s % 2, 0), 60, "meta_rpc", "kvw-0"), 1002))

    changes = node.verdicts(400, from_s=115)

    assert [standing for _, standing in changes] == [[("gone", "gone")], []]
    assert (node.live.recent + node.live.open)[0].suspected_requests == 10


def test_a_crash_loop_is_no_orderly_stop():
    failed_starts = [line for at_s in range(105, 900, 20) for line in (says(at_s, LAUNCH), says(at_s + 2, SHUTDOWN))]

    assert Node(beats(0, 101) + failed_starts).verdicts(900) == [(after(130), [("gone", "gone")])]


def test_an_orderly_restart_is_no_verdict():
    lines = [*beats(0, 111), says(105, SHUTDOWN), says(200, LAUNCH), says(203, READY), *beats(204, 900)]

    assert Node(lines).verdicts(900) == []


def test_a_worker_that_was_stopped_and_does_not_come_back_is_gone_after_five_minutes():
    assert Node([*beats(0, 101), says(105, SHUTDOWN)]).verdicts(900) == [(after(400), [("gone", "stopped")])]


def test_a_worker_whose_monitor_was_switched_off_lives_while_it_logs():
    lines = beats(0, 101) + [says(at_s, "hello") for at_s in range(105, 500, 10)]

    assert Node(lines).verdicts(600) == [(after(525), [("gone", "gone")])]


def test_the_lines_of_a_shutdown_that_hangs_are_no_sign_of_life():
    lines = [*beats(0, 101), says(105, SHUTDOWN), *(says(at_s, "hello") for at_s in range(110, 900, 10))]

    assert Node(lines).verdicts(900) == [(after(400), [("gone", "stopped")])]


def test_a_dead_worker_stays_gone_when_its_daemon_is_restarted():
    before = Node(beats(0, 101))
    before.verdicts(200)
    before.watchdog.leave()

    again = Node([], saved=before)

    assert again.verdicts(5000, from_s=200) == [(after(199), [("gone", "gone")])]
    assert [each.key for each in again.live.open] == [each.key for each in before.live.open]


@pytest.mark.parametrize(("leaves", "kind"), [(False, "log_ended"), (True, None)])
def test_silence_after_kvwatch_was_stopped_says_nothing_of_the_worker(leaves, kind):
    node = Node(beats(0, 101))
    node.verdicts(104)
    if leaves:
        node.watchdog.leave()

    absence = node.live.lives.absence("kvw-0", START_US / 1e6 + 110, START_US / 1e6 + 120, START_US / 1e6 + 200)
    assert (absence and absence.kind) == kind


def test_one_step_of_the_clock_is_no_pause_ever_after():
    node = Node(beats(0, 101) + [beat(at_s) for at_s in range(108, 400, 10)])
    node.verdicts(400)

    assert node.live.lives.ran_throughout("kvw-0", START_US / 1e6 + 200, START_US / 1e6 + 390)


def test_two_hours_of_64_workers_keep_every_heartbeat(tmp_path):
    for node in range(64):
        late = [3 * (node == 7 and at_s > 3000) + at_s for at_s in range(0, 7200, 10)]
        (tmp_path / f"{node}.log").write_text("".join(beat(at_s, f"kvw-{node}")[1] for at_s in late))

    _, survey = analysed(tmp_path)

    at_s = (START_US + 3005 * 10**6) / 1e6
    assert survey.lives.absence("kvw-7", at_s, at_s + 2, at_s + 60).lost_s == pytest.approx(3)
    assert survey.lives.absence("kvw-8", at_s, at_s + 2, at_s + 60) is None
