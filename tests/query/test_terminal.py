"""The tables and `watch` in a real terminal."""

import fcntl
import json
import os
import pty
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
import termios
import unicodedata
from contextlib import contextmanager, suppress

import pytest

from kvwatch.diagnose.request import Request
from kvwatch.stats.activity import Activity
from kvwatch.stats.tally import SharedTally
from support.offline import analysed, sdk_get
from support.processes import KVWATCH, Daemon, eventually, is_readable
from support.samples import FIELD_CASES

CASE = FIELD_CASES / "get-rpc-timeout-retry"
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
ROWS = 24


class Terminal:
    def __init__(self, near_end, device, process):
        self.device, self.process, self.output = device, process, b""
        self._near_end = near_end

    def read(self):
        while is_readable(self._near_end, 0.05):
            self.output += os.read(self._near_end, 1 << 16)
        return self.output.decode(errors="replace")

    def read_to_end(self):
        eventually(lambda: (self.read(), self.process.poll() is not None)[1], every_s=0)
        return self.read()

    def last_whole_screen(self):
        screens = self.read().split("\x1b[H")
        return ESCAPE.sub("", screens[-2]) if len(screens) > 2 else ""

    def press(self, key):
        os.write(self._near_end, key)

    def foreground(self):
        return os.tcgetpgrp(self._near_end)

    def modes(self):
        """Whether the alternate screen is on, the cursor is hidden, and keys are passed on without Enter."""
        text, by_line = self.read(), termios.tcgetattr(self.device)[3] & termios.ICANON
        return text.rfind("?1049h") > text.rfind("?1049l"), text.rfind("?25l") > text.rfind("?25h"), not by_line


@contextmanager
def terminal(command, columns):
    near_end, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, columns, 0, 0))
    environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    streams = {"stdin": device, "stdout": device, "stderr": device}
    with subprocess.Popen(
        list(map(str, command)), env=environment | {"TERM": "xterm", "PYTHONUTF8": "1"}, **streams
    ) as process:
        try:
            yield Terminal(near_end, device, process)
        finally:
            process.kill()
            os.close(near_end)
            os.close(device)


def widest(text):
    lines = ESCAPE.sub("", text).splitlines()
    return max(sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line) for line in lines)


@pytest.mark.parametrize("columns", [80, 160])
def test_every_command_fits_and_keeps_what_matters(cli, log, columns):
    (slowest,) = cli.json("top", CASE, "-n", 1)
    pods = ["推理服务-" * 12 + "0", "inference-" * 12 + "1"]
    long_names = log(
        *(sdk_get(at, f"t{at}", 900 + 9000 * (at % 2), pod=pods[at % 2], key="k" * 300) for at in range(99))
    )
    commands = [
        f"{command} {path}".split()
        for command in (
            "stats",
            "stats --by client,key,phase --every 1s",
            "freq",
            "top",
            "traces",
            "check",
            "check --lang zh",
            "explain",
            "incidents",
        )
        for path in (CASE, long_names)
    ]
    commands += [["show", slowest["trace_id"], str(CASE)], ["compare", str(long_names), "--split", "02:00:50"]]
    commands += [["worker", slowest["node"], str(CASE), "--at", slowest["end"]]]
    program = f"from kvwatch.cli.main import run\nfor each in {commands!a}: assert run(each) == 0, each"

    with terminal([sys.executable, "-P", "-c", program], columns) as screen:
        shown = screen.read_to_end()

    assert screen.process.returncode == 0, shown
    assert columns - 5 < widest(shown) <= columns
    assert re.search(rf"{slowest['trace_id'][:8]}.* {slowest['total_us'] / 1000:.3f} ", shown)
    assert re.search(r"COUNT +ERRORS .*P50 .*P99 ", ESCAPE.sub("", shown))
    assert "Not shown: " in shown


def test_piped_output_stays_whole(cli, log, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    printed = cli.text("stats", log(sdk_get(1, "t", key="k" * 300)), "--by", "key")

    assert "k" * 300 in printed
    assert "STDEV" in printed


def test_an_id_as_a_narrow_table_cuts_it_can_be_pasted_into_show(cli, log):
    assert cli.json("show", "abcdefgh…", log(sdk_get(1, "abcdefghijk")))[0]["trace_id"] == "abcdefghijk"


FOLLOWING = "--from-start", "--ttl", "200ms", "--slow", "3ms"


@pytest.fixture(scope="module")
def requests():
    return analysed(CASE)[0]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, requests):
    with Daemon(tmp_path_factory.mktemp("daemon"), CASE, *FOLLOWING, "--password", "secret") as daemon:
        daemon.wait_for("kvwatch_requests_total", len(requests))
        daemon.wait_for("kvwatch_recorder_kept_total", sum(bool(each["suspects"]) for each in requests))
        yield daemon


def test_a_daemons_screen_has_the_figures_of_its_logs(cli, daemon, requests):
    (screen,) = cli.json("watch", "--url", daemon.url, "--password", "secret", "--screens", 1)

    gets = [each for each in requests if (each["side"], each["op"]) == ("sdk", "get")]
    (row,) = [each for each in screen["ops"] if (each["side"], each["op"]) == ("sdk", "get")]
    assert (row["count"], row["max_us"]) == (len(gets), max(each["total_us"] for each in gets))
    troubled = [each for each in requests if each["total_us"] >= 3000 or each["outcome"] == "error"]
    assert sorted(map(json.dumps, screen["latest"])) == sorted(map(json.dumps, troubled))
    assert sum(phase["total_us"] for phase in screen["phases"]) == sum(
        each["total_us"] for each in troubled if each["side"] == "sdk"
    )


def test_a_state_directory_gives_the_latest_kept_requests(cli, daemon):
    (screen,) = cli.json("watch", "--state-dir", daemon.state_dir, "--screens", 1)

    assert screen["kept_only"]
    assert sorted(map(json.dumps, screen["latest"])) == sorted(
        map(json.dumps, cli.json("traces", "--state-dir", daemon.state_dir))
    )


def test_a_daemon_that_cannot_be_watched_says_why(cli, daemon):
    assert "asks for its password" in cli.refusal("watch", daemon.url, status=1)
    assert "cannot be filtered" in cli.refusal("watch", daemon.url, "--op", "get")
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"
        assert "no daemon answers" in cli.refusal("watch", "--url", url, status=1)


@pytest.mark.parametrize(("columns", "source"), [(80, "logs"), (160, "daemon")])
def test_watch_fills_the_terminal_and_gives_it_back(daemon, requests, columns, source):
    slowest = max(requests, key=lambda each: each["total_us"])
    arguments = [CASE, *FOLLOWING] if source == "logs" else [daemon.url, "--password", "secret"]

    with terminal([*KVWATCH, "watch", *arguments, "--interval", "200ms"], columns) as screen:
        shown = eventually(lambda: slowest["trace_id"][:8] in (text := screen.last_whole_screen()) and text)
        screen.press(b"q")
        everything = screen.read_to_end()
        is_echoing = termios.tcgetattr(screen.device)[3] & termios.ECHO

    assert widest(shown) <= columns and len(shown.splitlines()) <= ROWS
    assert all(word in shown for word in ("REQ/S", "P99", "SLOW TIME IN", "SUSPECT", "CLIENT", slowest["client"]))
    assert screen.process.returncode == 0
    assert is_echoing and "\x1b[?1049l" in everything


TAKEN, GIVEN_BACK = (True, True, True), (False, False, False)


@contextmanager
def watch_in_a_shell(daemon):
    """With job control. The interval is so long that only a signal can cause a second drawing."""
    with terminal(["setsid", "--ctty", "sh", "-i"], 120) as screen:
        command = [*KVWATCH, "watch", daemon.url, "--password", "secret", "--interval", "1h"]
        screen.press(f"{shlex.join(map(str, command))}\n".encode())
        eventually(lambda: "REQ/S" in screen.read())
        job = screen.foreground()
        try:
            yield screen, job
        finally:
            with suppress(ProcessLookupError):
                os.kill(job, signal.SIGKILL)


def test_watch_gives_the_terminal_back_for_ctrl_z_and_takes_it_again(daemon):
    with watch_in_a_shell(daemon) as (screen, job):
        for back in (b"fg\n", b"bg; sleep 0.2; fg\n"):
            screen.press(b"\x1a")
            eventually(lambda: screen.foreground() != job)
            assert screen.modes() == GIVEN_BACK
            screen.press(back)
            eventually(lambda: screen.modes() == TAKEN and "REQ/S" in screen.read().rpartition("?1049h")[2])
        screen.output = b""
        fcntl.ioctl(screen.device, termios.TIOCSWINSZ, struct.pack("HHHH", 12, 60, 0, 0))
        eventually(lambda: "REQ/S" in screen.read())
        assert (widest(screen.read()), len(screen.read().splitlines())) == (60, 12)

        screen.press(b"q")
        eventually(lambda: screen.foreground() != job)
        screen.press(b"echo status $?\n")
        eventually(lambda: "status 0" in screen.read())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT])
def test_watch_gives_the_terminal_back_when_a_signal_ends_it(daemon, ending):
    with watch_in_a_shell(daemon) as (screen, job):
        assert screen.modes() == TAKEN
        os.kill(job, ending)
        eventually(lambda: screen.foreground() != job)
        assert screen.modes() == GIVEN_BACK


def test_the_progress_bar_leaves_the_cursor_when_it_is_killed():
    program = "import os, kvwatch.query.progress as bar; shown = bar._start('Reading', 9); os._exit(0)"

    with terminal([sys.executable, "-P", "-c", program], 80) as screen:
        assert "Reading" in screen.read_to_end()
        assert screen.modes() == GIVEN_BACK


def test_requests_leave_the_screen_a_minute_after_they_were_counted():
    tally = SharedTally()
    activity = Activity(tally)
    activity.advance(1000)
    counts = []
    for second in range(1, 130):
        if second <= 10:
            tally.add([Request("", "sdk", "get", 0, second * 10**6, 100)])
        activity.advance(1000 + second)
        counts.append(sum(sums.count for sums in activity.window().ops["sdk"].values()))

    assert (counts[9], counts[59], counts[75]) == (10, 10, 0)
