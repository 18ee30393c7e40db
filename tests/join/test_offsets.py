from kvwatch.join.offsets import ClockOffsets
from kvwatch.join.watermarks import StreamProgress
from kvwatch.logs import kinds
from kvwatch.logs.event import Process


def test_a_pod_leaves_ten_minutes_after_its_last_trace():
    offsets = ClockOffsets()
    offsets.add("dead", "worker", [5])
    for now_s in range(1000, 1600, 10):
        offsets.add("living", "worker", [7])
        offsets.forget_idle(now_s)
    assert set(offsets.by_pod()) == {"dead", "living", "worker"}

    offsets.forget_idle(1600)

    assert set(offsets.by_pod()) == {"living", "worker"}


def test_the_pods_seen_last_come_first():
    offsets = ClockOffsets()
    offsets.add("living", "worker", [7])
    for number in range(500):
        offsets.add(f"dead-{number}", "worker", [5])
    offsets.add("living", "worker", [7])

    assert list(offsets.by_pod())[:3] == ["living", "worker", "dead-499"]


def test_short_lived_processes_do_not_push_a_busy_writer_out_of_its_stream():
    stream, busy = StreamProgress(kinds.SDK_ACCESS), Process("app", 1)
    progress = stream.writer(busy, 0)

    for pid in range(2, 3000):
        stream.writer(Process("app", pid), 0)
        assert stream.writer(busy, 0) is progress
