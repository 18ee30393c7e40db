"""The real daemon, with more logs than it may open."""

import resource

import pytest

from support.lines import append, sdk
from support.processes import Daemon

REQUESTS = "kvwatch_requests_total"


@pytest.mark.parametrize(("soft", "hard"), [(256, 1000), (64, 64)])
def test_every_file_is_counted_and_pages_are_served_whatever_the_limit(tmp_path, soft, hard):
    def write(turn):
        files = {f"ds_client_access_{n}.log": sdk(n + 1000 * turn, 100, trace=f"{turn}-{n}") for n in range(600)}
        append(tmp_path / "logs", files)

    write(0)
    limited = ["prlimit", f"--nofile={soft}:{hard}"]
    with Daemon(tmp_path, tmp_path / "logs", "--from-start", "--ttl", "1s", prefix=limited) as daemon:
        daemon.wait_for(REQUESTS, 600)
        write(1)
        scrape = daemon.wait_for(REQUESTS, 1200)
        assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
        daemon.stop()

    assert (scrape.total(REQUESTS), scrape.total("kvwatch_files", state="followed")) == (1200, 600)
    assert "Too many open files" not in daemon.output()
