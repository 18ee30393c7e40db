"""What went wrong for other tailers, each with its public report, and what the datasystem does to its files."""

import calendar
import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile
import time
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvwatch.logs.parser import Parser
from kvwatch.tail import registry
from kvwatch.tail.tailer import Tailer
from support.lines import append, info, worker

STATUS = "Thread ID 14 Key not found.\nLine of code : 1\nFile         : a.cpp\ntraceId      : t"
OLD = "access.20260510020000.log"


def records(first, last):
    return "".join(worker(n, n + 1, trace=f"r{n}") for n in range(first, last)).encode()


def ids(first, last):
    return [f"r{n}" for n in range(first, last)]


class Follower:
    def __init__(self, *paths, from_start=True, saved=None):
        self.paths = [str(path) for path in paths]
        self.tailer = Tailer(self.paths, from_start=from_start, hold_s=11, saved=saved)
        self.parser = Parser()
        self.now_s = 0

    def events(self, after_s=0):
        """What has come since the last call."""
        found = []
        for step_s in (after_s, 0):
            self.now_s += step_s
            self.tailer.scan(self.now_s, time.time())
            for stream in self.tailer.streams.values():
                while stream.has_unread():
                    block = self.tailer.read(stream, self.now_s)
                    found += self.parser.parse(block.text, keep_text=True) if block else []
        return found

    def ids(self, after_s=0):
        return [event.trace_id for event in self.events(after_s)]

    def restarted(self):
        self.tailer.close()
        return Follower(*self.paths, from_start=False, saved=self.tailer.positions())


@pytest.fixture
def live(tmp_path):
    (tmp_path / "access.log").write_bytes(records(0, 10))
    return tmp_path / "access.log"


@pytest.fixture
def follower(live):
    following = Follower(live.parent)
    assert following.ids() == ids(0, 10)
    yield following
    following.tailer.close()


def open_files(root):
    links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return [link for link in links if link.startswith(str(root))]


def compress(path):
    path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_an_inode_with_other_content_is_read_from_its_start(live, follower):
    """elastic/beats#1341, grafana/loki#924"""
    live.write_bytes(records(100, 130))
    restarted = follower.restarted()

    assert restarted.ids() == ids(100, 130)
    assert restarted.tailer.troubles["truncations"] == 1


def test_a_rotation_between_the_scan_and_the_read_mixes_nothing_up(live):
    """bgreenlee/pygtail#58"""
    follower = Follower(live.parent)
    follower.tailer.scan(0, time.time())
    follower.tailer.close()
    live.rename(live.with_name(OLD))
    live.write_bytes(records(10, 12))

    assert follower.tailer.read(follower.tailer.streams[str(live)], 0) is None
    assert follower.ids() == ids(0, 12)


@pytest.mark.parametrize("more", [2, 30])
def test_a_new_file_that_begins_like_the_old_one_is_read(live, follower, more):
    """open-telemetry/opentelemetry-collector-contrib#10481"""
    live.unlink()
    live.write_bytes(records(0, 1) + records(100, 100 + more))

    assert follower.ids() + follower.ids() == ["r0", *ids(100, 100 + more)]


def test_quick_rotations_behind_a_link_are_all_read_oldest_first(live, tmp_path_factory):
    """fluent/fluent-bit#2110"""
    link = tmp_path_factory.mktemp("links") / "current.log"
    link.symlink_to(live)
    follower = Follower(link)
    assert follower.ids() == ids(0, 10)
    for turn in range(1, 5):
        live.rename(live.with_name(f"access.2026051002000{turn}.log"))
        live.write_bytes(records(10 * turn, 10 * turn + 10))

    assert sorted(follower.ids()) == ids(10, 50)


def test_a_file_that_cannot_be_opened_is_shown_and_tried_again(live, monkeypatch):
    """fluent/fluentd#3614. Permissions do not stop root, so the refusal is injected."""

    def refuse(path, *flags):
        raise PermissionError(13, "Permission denied", path)

    follower = Follower(live.parent)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        assert (follower.ids(), list(follower.tailer.unreadable)) == ([], [str(live)])

    assert (follower.ids(), follower.tailer.unreadable) == (ids(0, 10), {})


def test_a_repointed_directory_link_is_drained_and_then_followed(tmp_path):
    """fluent/fluent-bit#1118"""
    append(tmp_path, {"one/access.log": records(0, 3), "two/access.log": records(5, 8)})
    (tmp_path / "logs").symlink_to("one")
    follower = Follower(tmp_path / "logs")
    assert follower.ids() == ids(0, 3)
    append(tmp_path, {"one/access.log": records(3, 5)})
    (tmp_path / "logs").unlink()
    (tmp_path / "logs").symlink_to("two")

    assert follower.ids() == ids(3, 8)


def test_copytruncate_loses_and_repeats_nothing_and_its_hole_is_counted(live, follower):
    """fluent/fluent-bit#3124, papertrail/remote_syslog2#192"""
    append(live.parent, {live.name: records(10, 12)})
    shutil.copy(live, live.with_name("access.log.1"))
    with live.open("wb") as file:
        file.seek(3_000_000)
        file.write(records(12, 15))

    assert follower.ids() + follower.ids(6) == ids(10, 15)
    assert follower.tailer.troubles["hole_bytes"] == 3_000_000


CUTS = [
    "tail -n 600 access.log > ../t; cat ../t > access.log",
    "tail -n 600 access.log > t; cat t > access.log",
    "tail -n 600 access.log > t; mv t access.log",
    "tail -n 6 access.log > t; mv t access.log",
    "tail -c 50001 access.log > ../t; cat ../t > access.log",
    "sed -i 1,600d access.log",
    "sed -i.bak 1,600d access.log",
    "sed -i 2,600d access.log",
    "fallocate --collapse-range -o 0 -l 65536 access.log",
]


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("command", CUTS)
def test_a_log_whose_head_is_cut_off_goes_on_where_it_was(tmp_path, command, restart):
    logs = tmp_path / "logs"
    append(logs, {"access.log": records(0, 1200)})
    follower = Follower(logs)
    assert follower.ids() == ids(0, 1200)
    source, last = follower.tailer.positions()[0].source, records(1199, 1200)
    for first in (1200, 1900):
        follower = follower.restarted() if restart else follower
        append(logs, {"access.log": records(first, first + 2)})
        if subprocess.run(command, shell=True, cwd=logs).returncode and "fallocate" in command:
            pytest.skip("this file system cannot collapse a range")
        append(logs, {"access.log": records(first + 2, first + 700)})

        assert follower.ids() + follower.ids(4) + follower.ids() == ids(first, first + 700)
        if first == 1200:  # an open trace can still read its line
            assert list(follower.tailer.texts(source, [(len(records(0, 1199)), len(last))])) == [last.decode()]
    assert follower.tailer.troubles["gaps"] == 0
    follower = follower.restarted()
    assert follower.ids() + follower.ids(4) == []


def test_a_cut_that_is_seen_half_done_or_drops_the_last_lines_repeats_nothing(live, follower):
    for first in range(10, 100, 10):
        append(live.parent, {live.name: records(first, first + 10)})
        assert follower.ids() == ids(first, first + 10)
    live.write_bytes(records(41, 44))
    assert follower.ids() == []
    live.write_bytes(records(41, 93) + records(100, 105))

    assert follower.ids(1) + follower.ids(3) == ids(100, 105)


def test_other_records_of_the_same_time_are_no_cut(live, follower):
    live.write_text("".join(worker(n, 7, trace=f"other{n}") for n in range(5, 12)))

    assert follower.ids() + follower.ids(4) == [f"other{n}" for n in range(5, 12)]


def test_lines_from_before_the_start_are_not_read_after_a_cut(live):
    follower = Follower(live.parent, from_start=False)
    assert follower.ids() == []
    live.write_bytes(records(5, 12))

    assert follower.ids() == ids(10, 12)


def test_fresh_zeros_are_waited_for_since_data_may_still_come(live, follower):
    """logstash-plugins/logstash-input-file#189"""
    late = records(10, 12)
    append(live.parent, {live.name: bytes(len(late)) + records(12, 13)})
    assert follower.ids(1) == []
    live.write_bytes(records(0, 13))

    assert follower.ids(1) == ids(10, 13)
    assert follower.tailer.troubles["hole_bytes"] == 0


def test_a_stale_size_is_no_truncation(live, follower, monkeypatch):
    """fluent/fluent-bit#10276"""
    real = os.fstat

    def stale(descriptor):
        status = real(descriptor)
        return os.stat_result((*status[:6], 100, *status[7:]), {"st_mtime_ns": status.st_mtime_ns})

    append(live.parent, {live.name: records(10, 11)})
    monkeypatch.setattr(os, "fstat", stale)

    assert follower.ids() + follower.ids() == ["r10"]


def test_a_deleted_file_is_drained_and_closed(live, follower):
    """google/mtail#129, grafana/loki#3914"""
    append(live.parent, {live.name: records(10, 12)})
    live.unlink()

    assert follower.ids() == ids(10, 12)
    assert (open_files(live.parent), follower.tailer.troubles["gaps"]) == ([], 0)


def test_a_deleted_file_that_is_not_read_is_closed_by_a_deadline_as_a_gap(live, follower):
    append(live.parent, {live.name: records(10, 12)})
    live.unlink()
    for now_s in (1, 32, 33):
        follower.tailer.scan(now_s, time.time())

    assert open_files(live.parent) == []
    assert follower.tailer.troubles["gap_bytes"] == len(records(10, 12))


def test_half_a_line_waits_for_as_long_as_it_takes(live, follower):
    """open-telemetry/opentelemetry-collector-contrib#32170"""
    append(live.parent, {live.name: records(10, 11)[:-9]})
    assert follower.ids(1) + follower.ids(3600) == []
    append(live.parent, {live.name: records(10, 11)[-9:]})

    assert follower.ids() == ["r10"]


def test_a_last_record_that_may_go_on_is_released_after_the_flush_delay(live, follower):
    """elastic/logstash#1482"""
    append(live.parent, {live.name: worker(10, 1, trace="r10", reply=STATUS.partition("\n")[0])})

    assert (follower.ids(1), follower.ids(10), follower.ids(2)) == ([], [], ["r10"])


MIXED = [
    worker(0, 5, status=3, reply=STATUS),
    info(1, "kvw-a", f"Get from remote failed: code: [RPC unavailable], msg: [{STATUS}\n{STATUS}], dst=a:1", level="E"),
    info(2, "kvw-a", "no status\nbut a second line", level="W"),
    info(3, "kvw-a", "caf\xc3\xa9 \xff"),
    worker(4, 5),
]


@settings(max_examples=60)
@given(st.lists(st.integers(0, len("".join(MIXED))), max_size=12).map(sorted))
def test_records_do_not_depend_on_where_the_bytes_were_cut(tmp_path_factory, cuts):
    """fluent/fluent-bit#8439"""
    root, text, found = tmp_path_factory.mktemp("cuts"), "".join(MIXED), []
    follower = Follower(root)
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        append(root, {"access.log": text[start:end]})
        found += follower.events(1)
    follower.tailer.close()

    assert [event.text + "\n" for event in found] == MIXED


def test_lines_that_a_rotation_cut_off_their_record_are_counted(live, follower):
    """fluent/fluent-bit#3538"""
    first, _, rest = worker(10, 1, trace="r10", reply=STATUS).partition("\n")
    append(live.parent, {live.name: first + "\n"})
    live.rename(live.with_name(OLD))
    live.write_bytes(rest.encode() + records(11, 12))

    assert sorted(follower.ids() + follower.ids(12)) == ids(10, 12)
    assert follower.parser.stray_lines == 3


def test_only_the_unread_rest_of_a_gzip_is_read(live, follower):
    """vectordotdev/vector#7990, open-telemetry/opentelemetry-collector-contrib#46105"""
    append(live.parent, {live.name: records(10, 5000)})
    compress(live.rename(live.with_name(OLD)))
    restarted = follower.restarted()

    assert restarted.ids() == ids(10, 5000)
    assert restarted.restarted().ids() == []


def test_a_half_written_gzip_and_its_plain_twin_are_one_file(tmp_path):
    """vectordotdev/vector#13193"""
    packed = gzip.compress(records(0, 3000))
    append(tmp_path, {OLD: records(0, 3000), OLD + ".gz": packed[:9000]})
    follower = Follower(tmp_path)
    assert follower.ids() == ids(0, 3000)
    append(tmp_path, {OLD + ".gz": packed[9000:]})
    (tmp_path / OLD).unlink()

    assert follower.ids() + follower.ids() == []


def test_a_gzip_of_several_members_is_read_whole_and_a_damaged_one_is_a_gap(tmp_path):
    damaged = gzip.compress(records(100, 9000))
    append(tmp_path, {"a/access.log.gz": gzip.compress(records(0, 5)) + gzip.compress(records(5, 9))})
    append(tmp_path, {"b/access.log.gz": damaged[:40_000] + b"\xff" * 50 + damaged[40_050:]})
    follower = Follower(tmp_path)

    assert set(follower.ids()) >= {*ids(0, 9), *ids(100, 1000)}
    assert follower.tailer.troubles["gaps"] == 1


def test_a_renamed_file_that_still_grows_is_still_followed(live, follower):
    live.rename(live.with_name(OLD))
    append(live.parent, {live.name: records(20, 22)})
    assert follower.ids() == ids(20, 22)
    append(live.parent, {OLD: records(10, 12)})

    assert follower.ids(700) == ids(10, 12)


def test_a_backup_copy_is_not_counted_even_once_its_original_is_gone(live, follower):
    shutil.copy(live, live.with_name("access.log.bak"))
    append(live.parent, {live.name: records(10, 12)})
    assert follower.ids() == ids(10, 12)
    live.unlink()

    assert follower.ids() + follower.ids() == []


def test_files_pruned_while_nobody_followed_are_a_gap(live, follower):
    restarted = follower.restarted()
    live.unlink()
    append(live.parent, {live.name: records(50, 52)})

    assert restarted.ids() == ids(50, 52)
    assert restarted.tailer.troubles["gaps"] == 1


def test_old_files_are_followed_from_their_end_and_new_ones_whole(live):
    append(live.parent, {live.name: records(10, 11)[:50], OLD + ".gz": gzip.compress(records(90, 99))})
    follower = Follower(live.parent, from_start=False)
    assert follower.ids() == []
    append(live.parent, {live.name: records(10, 11)[50:], "new/deeper/access.log": records(20, 22)})

    assert sorted(follower.ids()) == ["r10", "r20", "r21"]
    assert follower.restarted().ids() == []


def test_thousands_of_files_of_dead_processes_hold_few_descriptors(tmp_path):
    append(tmp_path, {f"ds_client_access_{n}.log": records(n, n + 1) for n in range(3000)})
    follower = Follower(tmp_path)

    assert sorted(follower.ids()) == sorted(ids(0, 3000))
    assert len(open_files(tmp_path)) <= 256
    assert (follower.ids(700), open_files(tmp_path)) == ([], [])


def test_a_log_is_known_by_its_content_and_other_files_are_ignored(tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("access.log")
        member.size = len(records(50, 60))
        tar.addfile(member, io.BytesIO(records(50, 60)))
    append(tmp_path, {
        os.fsdecode(b"odd name \xff"): records(0, 2),
        "web/access.log": '10.0.0.1 - - [10/May/2026] "GET / HTTP/1.1" 200 5\n' * 3000,
        "datasystem_worker.WARNING.log": records(10, 12),
        "datasystem_worker.ERROR.20260510020000_001.log": records(12, 14),
        "bundle.gz": archive.getvalue(),
        "core": os.urandom(200_000),
    })  # fmt: skip
    os.mkfifo(tmp_path / "pipe.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    follower = Follower(tmp_path)

    assert follower.ids() == ids(0, 2)
    assert follower.tailer.file_counts() == {"followed": 1, "ignored": 5, "unreadable": 0, "unsupported": 0}


def test_a_glob_and_a_missing_path_are_waited_for(tmp_path):
    follower = Follower(tmp_path / "node-*" / "access.log", tmp_path / "later")
    assert (follower.ids(), len(follower.tailer.missing_paths)) == ([], 2)
    append(tmp_path, {"node-1/access.log": records(0, 1), "node-1/other.log": records(1, 2), "later/x": records(2, 3)})

    assert (sorted(follower.ids()), follower.tailer.missing_paths) == (["r0", "r2"], [])


def test_an_overlong_record_loses_its_end_and_nothing_else(live, follower):
    append(live.parent, {live.name: worker(10, 1, trace="r10", params="k" * 5_000_000).encode() + records(11, 12)})

    assert follower.ids() == ids(10, 12)
    assert follower.tailer.troubles["oversize_record"] == 1


def test_rotated_files_keep_their_order_across_the_end_of_summer_time(tmp_path):
    for n, (local, utc_s) in enumerate([("025000", 3000), ("021000", 4200), ("025500", 6900)]):
        path = tmp_path / f"access.20261025{local}.log"
        path.write_bytes(records(n, n + 1))
        os.utime(path, (0, calendar.timegm((2026, 10, 25, 0, 0, 0)) + utc_s))

    assert Follower(tmp_path).ids() == ids(0, 3)


def test_a_file_that_was_compressed_unseen_is_finished_before_its_successors(live, follower):
    append(live.parent, {live.name: records(10, 20)})
    compress(live.rename(live.with_name(OLD)))
    append(live.parent, {"access.20260510020001.log": records(20, 30), live.name: records(30, 40)})

    assert follower.ids() == ids(10, 40)


def test_a_file_that_is_replaced_before_its_first_read_is_read_once(live):
    follower = Follower(live.parent)
    follower.tailer.scan(0, time.time())
    live.write_bytes(records(20, 22))

    assert follower.tailer.read(follower.tailer.streams[str(live)], 0) is None
    assert follower.ids() == ids(20, 22)


def sdk_files(first, last):
    return {f"ds_client_access_{n}.log": records(n, n + 1) for n in range(first, last)}


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize(("staying", "passing"), [(0, 2100), (2100, 0)])
def test_a_directory_that_is_away_for_a_while_is_not_read_again(tmp_path, restart, staying, passing):
    logs = tmp_path / "logs"
    append(logs, {"access.log": records(9000, 9010)} | sdk_files(0, staying + passing))
    follower = Follower(logs)
    assert len(follower.ids()) == 10 + staying + passing
    for name in sdk_files(0, passing):
        (logs / name).unlink()
    follower.ids(1)

    logs.rename(tmp_path / "away")
    follower = follower.restarted() if restart else follower
    assert follower.ids(1) + follower.ids(3) == [] and follower.tailer.is_waiting_for_files()
    (tmp_path / "away").rename(logs)

    assert (follower.ids(1), follower.tailer.troubles["gaps"], follower.tailer.is_waiting_for_files()) == ([], 0, False)


def test_files_are_forgotten_in_the_order_in_which_they_went(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "LATEST_GONE", 2)
    append(tmp_path, sdk_files(0, 5))
    tailer = Tailer([str(tmp_path)], from_start=True, hold_s=11)
    tailer.scan(0, time.time())
    tailer.close()
    for turn, number in enumerate([4, 2, 3, 0], 1):
        (tmp_path / f"ds_client_access_{number}.log").unlink()
        tailer.scan(turn, time.time() + 7200 * turn)

    assert sorted(os.fsdecode(each.stream)[-5] for each in tailer.positions()) == ["0", "1", "3"]


@pytest.mark.parametrize("empty_mount_point", [False, True])
@pytest.mark.parametrize(("away_s", "gaps"), [(20, 0), (70, 1)])
def test_unread_bytes_are_a_gap_only_if_their_directory_stays_away(tmp_path, empty_mount_point, away_s, gaps):
    append(tmp_path, {"logs/access.log": records(0, 10)})
    follower = Follower(tmp_path / "logs")
    follower.tailer.scan(0, time.time())
    follower.tailer.close()
    (tmp_path / "logs").rename(tmp_path / "away")
    if empty_mount_point:
        (tmp_path / "logs").mkdir()

    assert follower.ids(1) + follower.ids(away_s) == []
    assert follower.tailer.troubles["gaps"] == gaps


@pytest.mark.parametrize("from_start", [True, False])
def test_files_renamed_in_a_cascade_during_scans_are_no_gap_and_are_read_once(tmp_path, monkeypatch, from_start):
    """As logrotate does: each number goes up by one. Here that happens between each listing and its use."""
    append(tmp_path, {f"access.log.{n + 1}": records(n, n + 1) for n in range(300)})
    follower, lowest, scandir = Follower(tmp_path, from_start=from_start), 1, os.scandir

    def list_and_rotate(directory):
        nonlocal lowest
        with scandir(directory) as listing:
            entries = list(listing)
        for number in reversed(range(lowest, lowest + 300)):
            os.rename(tmp_path / f"access.log.{number}", tmp_path / f"access.log.{number + 1}")
        lowest += 1
        return nullcontext(entries)

    if from_start:
        follower.tailer.scan(0, time.time())
        follower.tailer.close()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", list_and_rotate)
        for now_s in range(3):
            follower.tailer.scan(now_s, time.time())

    assert sorted(follower.ids(3)) == (sorted(ids(0, 300)) if from_start else [])
    assert follower.tailer.troubles["gaps"] == 0


WRAPPERS = {
    "containerd": lambda line: f"2026-05-10T02:00:00.123456789Z stderr F {line}".encode(),
    "docker-json": lambda line: json.dumps({"log": line, "stream": "stderr"}, separators=",:").encode() + b"\n",
    "kubectl --timestamps": lambda line: f"2026-05-10T10:00:00.123456789+08:00 {line}".encode(),
    "prefixed lines": lambda line: f"worker/access.log:{line}".encode(),
    "UTF-16": lambda line: line.encode("utf-16"),
}


@pytest.mark.parametrize("form", WRAPPERS)
def test_a_file_of_wrapped_records_is_passed_over_by_name_of_its_form(live, follower, form):
    wrapped = live.with_name("0.log")
    wrapped.write_bytes(WRAPPERS[form]("starting\n"))
    assert (follower.ids(), follower.tailer.passed_over) == ([], {})
    append(live.parent, {"0.log": b"".join(map(WRAPPERS[form], records(20, 23).decode().splitlines(True)))})

    assert (follower.ids(), follower.tailer.passed_over) == ([], {str(wrapped): form})
    assert follower.tailer.file_counts() == {"followed": 1, "ignored": 0, "unreadable": 0, "unsupported": 1}
    wrapped.unlink()
    assert (follower.ids(), follower.tailer.passed_over) == ([], {})
